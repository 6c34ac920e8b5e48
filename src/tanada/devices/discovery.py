"""Which cards this machine has, and which of them its runs may book."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from tanada.devices import system
from tanada.devices.device import Assignment, Device
from tanada.devices.vendors import VENDORS
from tanada.errors import InvalidInput, listed


class Survey(NamedTuple):
    found: tuple[Device, ...]  # a card that two APIs reach is here twice, under one id
    visible: tuple[Device, ...]  # of the vendor in use, as its frameworks count them
    bookable: tuple[Device, ...]  # the largest first

    @property
    def cards(self) -> list[Device]:
        """Each card once."""
        by_id: dict[str, Device] = {}
        for device in (*self.bookable, *self.found):
            by_id.setdefault(device.id, device)
        return list(by_id.values())

    def why_unused(self, device: Device) -> str | None:
        if device in self.bookable:
            return None
        if device.problem:
            return device.problem
        if device in self.visible:
            return "integrated, beside a card of its own"
        if device.vendor != (vendor := chosen_vendor(self.found)):
            return f"runs use {vendor}; TANADA_GPU_VENDOR={device.vendor} changes that"
        masks = [f"{name}={os.environ[name]}" for name in VENDORS[vendor].pin([device]) if name in os.environ]
        return f"hidden by {' '.join(masks)}" if masks else "not booked by this step"


def survey() -> Survey:
    found = _merged([device for vendor in VENDORS.values() for device in vendor.find()])
    found += _out_of_reach(found)
    vendor = chosen_vendor(found)
    working = [device for device in found if device.vendor == vendor and not device.problem]
    visible = VENDORS[vendor].visible(working, os.environ) if working else []
    if (ours := Assignment.inherited()) is not None:  # not every vendor has a mask
        visible = [device for device in visible if device.id in {each.id for each in ours.devices}]
    bookable = [device for device in visible if not device.integrated] or visible
    return Survey(tuple(found), tuple(visible), tuple(sorted(bookable, key=lambda device: -(device.memory or 0))))


def chosen_vendor(found: Sequence[Device]) -> str:
    """A framework is built for one vendor, so runs use one. Masks play no part, so that hiding it leaves the CPU."""
    if chosen := os.environ.get("TANADA_GPU_VENDOR"):
        if chosen not in (known := [*VENDORS, "cpu"]):
            raise InvalidInput(f"TANADA_GPU_VENDOR must be one of {listed(known)}, not {chosen!r}.")
        return chosen
    working = sorted((device for device in found if not device.problem), key=lambda device: device.integrated)
    return working[0].vendor if working else "cpu"


def _merged(found: list[Device]) -> list[Device]:
    """DirectX gives no PCI address, so its adapters pair up in order with the same models under other APIs."""
    unpaired = [device for device in found if device.vendor != "directml"]
    merged = unpaired.copy()
    for adapter in found[len(merged) :]:
        twin = next((device for device in unpaired if device.hardware == adapter.hardware), None)
        if twin:
            unpaired.remove(twin)
        merged.append(adapter._replace(id=twin.id, pci=twin.pci) if twin else adapter)
    return merged


def _out_of_reach(found: list[Device]) -> list[Device]:
    """The cards in the machine that no vendor's library reports."""
    reached = {device.pci[:-2] for device in found if device.pci}
    return [
        Device(
            card.address,
            card.maker.lower(),
            f"{card.maker} {card.hardware}",
            pci=card.address,
            hardware=card.hardware,
            files=card.files,
            problem=f"no compute driver answers; {card.driver} owns it" if card.driver else "it has no driver",
        )
        for card in system.pci_cards()
        if card.address[:-2] not in reached
    ]
