"""A device as data, and the note that tells a process which ones are its own."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

VARIABLE = "TANADA_DEVICES"
WHOLE = 1000  # cards are booked in thousandths


class Device(NamedTuple):
    """What is None is unknown."""

    id: str  # the same for every user and under every API, so never an index
    vendor: str  # the API that reaches it
    name: str
    memory: int | None = None
    driver: str | None = None
    architecture: str | None = None  # such as "6.1" or "gfx1030"
    selector: str = ""  # its name in the vendor's mask
    pci: str | None = None
    hardware: str | None = None  # PCI vendor and product, such as "10de:1b02"
    integrated: bool = False
    files: Sequence[str] = ()  # under /dev
    luid: int | None = None  # its name in Windows
    problem: str | None = None  # why nothing can run on it


class Reading(NamedTuple):
    """Of the whole card, whoever uses it."""

    utilisation: float | None = None  # percent
    memory_used: int | None = None


class Assignment(NamedTuple):
    """The cards of one step; with none, it runs on the CPU."""

    devices: tuple[Device, ...] = ()
    share: int = WHOLE  # of each
    optional: bool = False  # whether the CPU may stand in

    def to_text(self) -> str:
        return json.dumps(self)

    @classmethod
    def inherited(cls) -> Assignment | None:
        """None outside a step and the programs that it starts."""
        if not (text := os.environ.get(VARIABLE)):
            return None
        devices, share, optional = json.loads(text)
        return cls(tuple(Device(*fields) for fields in devices), share, optional)

    def __str__(self) -> str:
        part = f"{self.share / WHOLE:g} of " * (self.share < WHOLE)
        return part + names_of(self.devices) if self.devices else "the CPU"


def names_of(devices: Sequence[Device]) -> str:
    names = [device.name for device in devices]
    return ", ".join(f"{names.count(name)} × " * (names.count(name) > 1) + name for name in dict.fromkeys(names))
