"""What several vendors do alike."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tanada.devices import system
from tanada.devices.device import Device


def selected(devices: Sequence[Device], mask: str | None) -> list[Device]:
    """A mask lists indices or the starts of UUIDs, and ends at an entry that names no one new card."""
    if mask is None:
        return list(devices)
    chosen: list[Device] = []
    for entry in map(str.strip, mask.lower().split(",")):
        if entry.isdecimal():
            named = list(devices[int(entry) :][:1])
        else:
            named = [device for device in devices if entry and device.selector.lower().startswith(entry)]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


def mask_of(devices: Sequence[Device]) -> str:
    return ",".join(device.selector for device in devices)


def file_flags(devices: Sequence[Device], is_podman: bool) -> list[str]:
    """Hands the device files into a container, with the groups that may open them."""
    files = {name: system.path(name) for device in devices for name in device.files}
    flags = [f"--device={file}:{name}" for name, file in files.items()]
    if is_podman:  # without root, the host's group numbers mean nothing inside
        return flags + ["--group-add=keep-groups"] * bool(files and os.getuid())
    return flags + [f"--group-add={group}" for group in sorted({file.stat().st_gid for file in files.values()})]
