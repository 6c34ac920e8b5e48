"""Makes a process, or a container, see the cards of its step and no others."""

from __future__ import annotations

from collections.abc import Mapping

from tanada.devices.device import VARIABLE, Assignment
from tanada.devices.vendors import VENDORS

# Frameworks read these as they are imported. A value of the user's own stands.
GPU_DEFAULTS = {
    "PYTORCH_ENABLE_MPS_FALLBACK": "1",
    "PYTORCH_ENABLE_XPU_FALLBACK": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # or TensorFlow takes the whole of a shared card
}


def pinned(variables: Mapping[str, str], assignment: Assignment) -> dict[str, str]:
    devices = assignment.devices
    changed: dict[str, str | None] = {**(GPU_DEFAULTS if devices else {}), **variables, VARIABLE: assignment.to_text()}
    for vendor in VENDORS.values():
        changed |= vendor.HIDDEN
    if devices:
        changed |= VENDORS[devices[0].vendor].pin(devices)
    return {name: value for name, value in changed.items() if value is not None}


def container_flags(assignment: Assignment, *, is_podman: bool) -> list[str]:
    """Cards are numbered anew inside, so the host's masks stay outside."""
    devices = assignment.devices
    flags = VENDORS[devices[0].vendor].container_flags(devices, is_podman) if devices else []
    if not any(flag.startswith("--gpus") for flag in flags):
        flags.append("--env=NVIDIA_VISIBLE_DEVICES=void")  # NVIDIA's images set it to "all"
    own = {VARIABLE: assignment.to_text(), **(GPU_DEFAULTS if devices else {})}
    return flags + [f"--env={name}={value}" for name, value in own.items()]
