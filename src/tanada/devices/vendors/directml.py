"""Any DirectX 12 card, on Windows and in WSL."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence

from tanada.devices import system
from tanada.devices.device import Device, Reading
from tanada.devices.vendors.common import mask_of, selected

HIDDEN = {"DML_VISIBLE_DEVICES": "-1"}
_SOFTWARE = "1414:008c"


def _library() -> str | None:
    if sys.platform == "win32":
        return "dxcore.dll"
    return str(system.path("/usr/lib/wsl/lib/libdxcore.so")) if system.path("/dev/dxg").exists() else None


def find() -> list[Device]:
    if not (library := _library()):
        return []
    from tanada.devices.vendors import directx

    cards = [each for each in directx.adapters(library) if each.is_hardware and each.hardware != _SOFTWARE]
    return [
        Device(
            f"LUID-{card.luid:x}",
            "directml",
            card.name,
            card.memory,
            card.driver,
            selector=str(index),
            hardware=card.hardware,
            integrated=card.integrated,
            luid=card.luid,
        )
        for index, card in enumerate(cards)
    ]


def visible(devices: Sequence[Device], variables: Mapping[str, str]) -> list[Device]:
    return selected(devices, variables.get("DML_VISIBLE_DEVICES") or None)  # an empty one means all


def pin(devices: Sequence[Device]) -> dict[str, str | None]:
    return {"DML_VISIBLE_DEVICES": mask_of(devices)}


def container_flags(devices: Sequence[Device], is_podman: bool) -> list[str]:
    """The one device file stands for every card, so the mask goes along."""
    return [
        f"--device={system.path('/dev/dxg')}:/dev/dxg",
        f"--volume={system.path('/usr/lib/wsl')}:/usr/lib/wsl:ro",
        "--env=LD_LIBRARY_PATH=/usr/lib/wsl/lib",
        f"--env=DML_VISIBLE_DEVICES={mask_of(devices)}",
    ]


def read(device: Device) -> Reading:
    from tanada.devices.vendors import directx

    cards = directx.adapters(library) if (library := _library()) else []
    return Reading(None, next((card.memory_used for card in cards if card.luid == device.luid), None))
