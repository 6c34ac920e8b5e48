"""How each framework names a vendor's card. Each function raises if the framework cannot compute there."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from tanada.devices.device import Device
from tanada.settings import thread_limit

ATTRIBUTES = {"torch": "torch", "tensorflow": "tensorflow", "onnxruntime": "onnx_providers"}  # of the handle
CPU_PROVIDER = "CPUExecutionProvider"
Provider = tuple[str, dict[str, Any]]

TORCH_BUILDS = {"nvidia": "cuda", "amd": "hip", "intel": "xpu"}  # the attributes of torch.version
_TORCH_TYPES = {"nvidia": "cuda", "amd": "cuda", "intel": "xpu", "apple": "mps"}
_PROVIDERS = {
    "nvidia": ["CUDAExecutionProvider"],
    "amd": ["MIGraphXExecutionProvider", "ROCMExecutionProvider"],
    "intel": ["OpenVINOExecutionProvider"],
    "apple": ["CoreMLExecutionProvider"],
    "directml": ["DmlExecutionProvider"],
}


def installed() -> list[str]:
    from importlib.util import find_spec

    return [name for name in ATTRIBUTES if find_spec(name)]


def torch_device(devices: Sequence[Device], ordinal: int) -> Any:
    import torch

    vendor = devices[0].vendor
    if vendor == "directml":
        import torch_directml

        heeds_mask = torch_directml.device_count() <= len(devices)
        device = torch_directml.device(ordinal if heeds_mask else int(devices[0].selector))
    elif vendor in TORCH_BUILDS and not getattr(torch.version, TORCH_BUILDS[vendor], None):
        raise LookupError(f"it is not a build for {TORCH_BUILDS[vendor].upper()}")
    else:
        device = torch.device(_TORCH_TYPES[vendor], ordinal)
    # A build without kernels for the card still calls it available.
    ones = torch.ones(8, 8, device=device)
    if (product := (ones @ ones).sum().item()) != 8**3:
        raise ArithmeticError(f"a matrix product gave {product} for {8**3}")
    return device


def tensorflow_device(ordinal: int) -> str:
    import tensorflow

    config = tensorflow.config
    for kind in ("GPU", "XPU", "DML"):
        if len(config.experimental.list_physical_devices(kind)) > ordinal:
            config.set_soft_device_placement(True)
            return f"/{kind}:{ordinal}"
    raise LookupError("it lists no such device")


def onnx_provider(device: Device, ordinal: int) -> Provider:
    import onnxruntime

    names = _PROVIDERS[device.vendor]
    if not (name := next((name for name in names if name in onnxruntime.get_available_providers()), None)):
        raise LookupError(f"it is a build without {names[0]}")
    if device.vendor == "intel":
        return name, {"device_type": f"GPU.{ordinal}" if ordinal else "GPU"}
    if device.vendor == "apple":
        return name, {"ModelFormat": "MLProgram", "MLComputeUnits": "ALL"}
    if device.vendor == "directml":
        from tanada.devices.vendors.directx import dxgi_order

        if device.luid not in (order := dxgi_order()):
            raise LookupError("DXGI does not list the card")
        return name, {"device_id": order.index(device.luid)}
    if device.vendor == "nvidia" and hasattr(onnxruntime, "preload_dlls"):  # CUDA's libraries, from their wheels
        onnxruntime.preload_dlls()
    return name, {"device_id": ordinal}


def onnx_session(model: bytes | str, options: Any, provider: Provider | None) -> Any:
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.intra_op_num_threads or thread_limit() or 0
    if provider is None:
        return onnxruntime.InferenceSession(model, options, providers=[CPU_PROVIDER])
    is_directml = provider[0] in _PROVIDERS["directml"]
    if is_directml:
        options.enable_mem_pattern, options.execution_mode = False, onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    session = onnxruntime.InferenceSession(model, options, providers=[provider, CPU_PROVIDER], enable_fallback=0)
    if provider[0] not in session.get_providers():
        raise LookupError(f"it lists {provider[0]}, but could not load it")
    if is_directml:
        session.run = _one_at_a_time(session.run)
    return session


def _one_at_a_time(run: Any) -> Any:
    lock = threading.Lock()

    def locked(*positional: Any, **named: Any) -> Any:
        with lock:
            return run(*positional, **named)

    return locked
