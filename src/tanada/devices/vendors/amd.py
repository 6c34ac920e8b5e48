"""AMD's cards on Linux, from sysfs, so that ROCm need not be installed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tanada.devices import system
from tanada.devices.device import Device, Reading
from tanada.devices.vendors.common import file_flags, mask_of, selected

HIDDEN = {"ROCR_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
container_flags = file_flags
_INTEGRATED = ("gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103", "gfx115")
_VIDEO_HEAPS = (1, 2)


def find() -> list[Device]:
    folders = sorted(system.path("/sys/class/kfd/kfd/topology/nodes").glob("[0-9]*"), key=lambda node: int(node.name))
    nodes = {folder: keys for folder in folders if (keys := _properties(folder)).get("simd_count")}
    unique_ids = [keys.get("unique_id") for keys in nodes.values()]
    devices: list[Device] = []
    for (folder, keys), unique_id in zip(nodes.items(), unique_ids, strict=True):
        index = sum(not device.problem for device in devices)  # the runtime skips the cards that it cannot open
        is_named = unique_id and unique_ids.count(unique_id) == 1  # the partitions of a card can share one
        devices.append(_device(folder, keys, f"GPU-{unique_id:016x}" if is_named else str(index)))
    return devices


def _properties(folder: Path) -> dict[str, int]:
    """Empty for a card that a container may not use."""
    pairs = (line.partition(" ") for line in (system.text(folder / "properties") or "").splitlines())
    return {key: int(value) for key, _, value in pairs if value.isdecimal()}


def _device(folder: Path, keys: dict[str, int], selector: str) -> Device:
    version, place = keys.get("gfx_target_version", 0), keys["location_id"]
    architecture = architecture_of(version // 10_000, version // 100 % 100, version % 100) if version else None
    pci = f"{keys.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
    files = "/dev/kfd", f"/dev/dri/renderD{keys['drm_render_minor']}"
    banks = [_properties(bank) for bank in folder.glob("mem_banks/*")]
    return Device(
        pci,
        "amd",
        _name(_live_folder(files), keys["device_id"]) or f"AMD {architecture or 'GPU'}",
        sum(bank["size_in_bytes"] for bank in banks if bank.get("heap_type") in _VIDEO_HEAPS) or None,
        system.text(system.path("/sys/module/amdgpu/version"))
        or system.text(system.path("/proc/sys/kernel/osrelease")),
        _claimed(folder.name) or architecture,
        selector,
        pci,
        f"{keys['vendor_id']:04x}:{keys['device_id']:04x}",
        (architecture or "").startswith(_INTEGRATED),
        files,
        problem=system.access_problem(files),
    )


def architecture_of(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _claimed(node: str) -> str | None:
    """The relative that the user makes the card pass for."""
    claim = os.environ.get(f"HSA_OVERRIDE_GFX_VERSION_{node}") or os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    parts = claim.split(".")
    return architecture_of(*map(int, parts)) if len(parts) == 3 and all(map(str.isdecimal, parts)) else None


def _live_folder(files: Sequence[str]) -> Path:
    return system.path(f"/sys/class/drm/{Path(files[-1]).name}/device")


def _name(live: Path, product: int) -> str | None:
    """One product id can be several models, which libdrm's list tells apart by revision."""
    key = [f"{product:04X}", (system.text(live / "revision") or "")[2:].upper()]
    lines = (system.text(system.path("/usr/share/libdrm/amdgpu.ids")) or "").splitlines()
    rows = ([cell.strip() for cell in line.split(",", 2)] for line in lines)
    return next((row[-1] for row in rows if row[:2] == key), None) or system.text(live / "product_name")


def visible(devices: Sequence[Device], variables: Mapping[str, str]) -> list[Device]:
    left = selected(devices, variables.get("ROCR_VISIBLE_DEVICES"))
    return selected(left, variables.get("HIP_VISIBLE_DEVICES") or variables.get("CUDA_VISIBLE_DEVICES"))


def pin(devices: Sequence[Device]) -> dict[str, str | None]:
    """HIP counts within what ROCR left, and without its own mask it would read CUDA's."""
    return {
        "ROCR_VISIBLE_DEVICES": mask_of(devices),
        "HIP_VISIBLE_DEVICES": ",".join(map(str, range(len(devices)))),
        "CUDA_VISIBLE_DEVICES": None,
    }


def read(device: Device) -> Reading:
    live = _live_folder(device.files)
    return Reading(system.number(live / "gpu_busy_percent"), system.number(live / "mem_info_vram_used"))
