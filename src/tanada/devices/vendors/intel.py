"""Intel's cards, through Level Zero."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tanada.devices import system
from tanada.devices.device import Device, Reading
from tanada.devices.vendors.common import file_flags, mask_of

HIDDEN = {"ONEAPI_DEVICE_SELECTOR": "!*:gpu"}  # no value of ZE_AFFINITY_MASK is documented to hide every card
_INTEGRATED_AT = "0000:00:02.0"


def find() -> list[Device]:
    from tanada.devices.vendors import level_zero

    cards = level_zero.cards()
    files = {card.address: card.files for card in system.pci_cards()} if cards else {}
    return [
        Device(
            pci,
            "intel",
            card.name,
            card.memory()[0],
            card.driver,
            selector=str(index),
            pci=pci,
            hardware=card.hardware,
            integrated=pci == _INTEGRATED_AT,
            files=files.get(pci, ()),
            problem=system.access_problem(files.get(pci, ())),
        )
        # The order of ZE_ENABLE_PCI_ID_DEVICE_ORDER: by address, with an integrated card last.
        for index, (pci, card) in enumerate(
            sorted(cards.items(), key=lambda item: (item[0] == _INTEGRATED_AT, item[0]))
        )
    ]


def visible(devices: Sequence[Device], variables: Mapping[str, str]) -> list[Device]:
    if variables.get("ONEAPI_DEVICE_SELECTOR") == HIDDEN["ONEAPI_DEVICE_SELECTOR"]:
        return []
    mask = variables.get("ZE_AFFINITY_MASK")
    named = {entry.partition(".")[0] for entry in re.split(r"[,\s]+", mask or "")}
    return [device for device in devices if not mask or device.selector in named]


def pin(devices: Sequence[Device]) -> dict[str, str | None]:
    return {
        "ZE_AFFINITY_MASK": mask_of(devices),
        "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1",
        "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE",  # or the indices would count tiles
        "ONEAPI_DEVICE_SELECTOR": None,
    }


def container_flags(devices: Sequence[Device], is_podman: bool) -> list[str]:
    by_path = system.path("/dev/dri/by-path")
    return file_flags(devices, is_podman) + [f"--volume={by_path}:/dev/dri/by-path:ro"] * by_path.is_dir()


def read(device: Device) -> Reading:
    from tanada.devices.vendors import level_zero

    card = level_zero.cards().get(device.id)
    return Reading(card.utilisation(), card.memory()[1]) if card else Reading()
