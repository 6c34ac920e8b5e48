"""NVIDIA's cards, through NVML."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tanada.devices import system
from tanada.devices.device import Device, Reading
from tanada.devices.vendors.common import mask_of, selected

HIDDEN = {"CUDA_VISIBLE_DEVICES": ""}
SLICE = "MIG-"


def status() -> int:
    """0 if NVML starts, or else its error code."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return int(error.value)
    return 0


def _asked(question: Callable[..., Any], *arguments: Any) -> Any:
    """None where the card or the driver has no answer."""
    import pynvml

    try:
        return question(*arguments)
    except pynvml.NVMLError:
        return None


def find() -> list[Device]:
    import pynvml

    if status():
        return []
    count = _asked(pynvml.nvmlDeviceGetCount) or 0
    handles = [_asked(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
    return [device for handle in handles if handle for device in _devices_of(handle)]


def _devices_of(handle: Any) -> Iterator[Device]:
    """The card, or the slices that MIG has cut it into."""
    import pynvml

    pci = _asked(pynvml.nvmlDeviceGetPciInfo, handle)
    capability = _asked(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    parts = [handle]
    if (_asked(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0]:
        places = range(_asked(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
        parts = [_asked(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, place) for place in places]
    for part in list(filter(None, parts)) or [handle]:
        if uuid := _asked(pynvml.nvmlDeviceGetUUID, part):
            memory = _asked(pynvml.nvmlDeviceGetMemoryInfo, part)
            yield Device(
                uuid,
                "nvidia",
                _asked(pynvml.nvmlDeviceGetName, part) or "NVIDIA GPU",
                memory and memory.total,
                _asked(pynvml.nvmlSystemGetDriverVersion),
                capability and "{}.{}".format(*capability),
                selector=uuid,
                pci=pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
                hardware=pci and f"{pci.pciDeviceId & 0xFFFF:04x}:{pci.pciDeviceId >> 16:04x}",
                problem=None if any(parts) else "MIG is on, and it has no slices",
            )


def visible(devices: Sequence[Device], variables: Mapping[str, str]) -> list[Device]:
    return selected(devices, variables.get("CUDA_VISIBLE_DEVICES"))


def pin(devices: Sequence[Device]) -> dict[str, str | None]:
    return {"CUDA_VISIBLE_DEVICES": mask_of(devices), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def container_flags(devices: Sequence[Device], is_podman: bool) -> list[str]:
    # Podman may accept --gpus and do nothing. Docker reads its value as a line of CSV.
    cdi = [f"--device=nvidia.com/gpu={device.id}" for device in devices]
    in_wsl = system.path("/dev/dxg").exists()  # where the cards can only be passed together
    flags = (
        (["--device=nvidia.com/gpu=all"] if in_wsl else cdi) if is_podman else [f'--gpus="device={mask_of(devices)}"']
    )
    return [*flags, f"--env=CUDA_VISIBLE_DEVICES={mask_of(devices)}"]


def read(device: Device) -> Reading:
    import pynvml

    handle = None if status() else _asked(pynvml.nvmlDeviceGetHandleByUUID, device.id)
    if handle is None:
        return Reading()
    rates = _asked(pynvml.nvmlDeviceGetUtilizationRates, handle)
    memory = _asked(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Reading(rates and rates.gpu, memory and memory.used)
