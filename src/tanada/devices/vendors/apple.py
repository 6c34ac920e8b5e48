"""The one GPU of an Apple chip, which shares the machine's memory and which no variable hides."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence

from tanada.devices import system
from tanada.devices.device import Device, Reading

HIDDEN: dict[str, str] = {}


def find() -> list[Device]:
    import platform

    if (sys.platform, platform.machine()) != ("darwin", "arm64"):
        return []
    memory = system.said_by("sysctl", "-n", "hw.memsize").strip()
    name, driver = f"{system.processor_name()} GPU", platform.mac_ver()[0] or None
    return [Device("apple-gpu", "apple", name, int(memory) if memory.isdecimal() else None, driver, integrated=True)]


def visible(devices: Sequence[Device], variables: Mapping[str, str]) -> list[Device]:
    return list(devices)


def pin(devices: Sequence[Device]) -> dict[str, str | None]:
    return {}


def container_flags(devices: Sequence[Device], is_podman: bool) -> list[str]:
    """A container is a Linux machine, without Metal."""
    return []


def read(device: Device) -> Reading:
    report = system.said_by("ioreg", "-r", "-d", "1", "-c", "IOAccelerator")
    busy, used = (re.search(rf'"{key}"=(\d+)', report) for key in ("Device Utilization %", "In use system memory"))
    return Reading(int(busy[1]) if busy else None, int(used[1]) if used else None)
