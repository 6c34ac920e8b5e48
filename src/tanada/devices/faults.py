"""Recognises what frameworks say when a GPU lets them down. They have no error class for it, only words."""

from __future__ import annotations

import re

from tanada.errors import TanadaError

CANNOT_USE = "cannot use the GPU"
FALLS_BACK = "It will fall back to run on the CPU."

_ONLY_THE_CPU_CAN = (
    CANNOT_USE,
    # PyTorch
    r"Torch not compiled with \w+ enabled",
    "no kernel image is available",
    "invalid device function",
    r"(Cannot read|Could not initialize|Could not load) .*Tensile",
    r"No (CUDA|HIP|XPU) (GPUs|devices) are available",
    "driver on your system is too old",
    "Found no NVIDIA driver",
    "_STATUS_ARCH_MISMATCH",
    r"Could not run '.+' with arguments from the '\w*(CUDA|HIP|MPS|XPU|PrivateUse1|privateuseone|DML)'",
    r"is not currently implemented for the (MPS|XPU) device",
    r"_(cuda|hip|mps|xpu)\w*\" not implemented for '",
    "MPS framework doesn't support float64",
    "aspect fp64 is not supported",
    # TensorFlow
    "Cannot assign a device for operation",
    # LightGBM
    "Tree Learner was not enabled in this build",
    "No OpenCL device found",
)
_WENT_ON_THE_CPU = (
    "fall back to run on the CPU",  # PyTorch on DirectML and MPS, and Tanada's own handle
    "Aten Op fallback from XPU to CPU",
    r"Falling back to \[?'?CPUExecutionProvider",
    r"Failed to create \w+ExecutionProvider",
    r"Specified provider '\w+' is not in available provider names",
)


class DeviceUnusable(TanadaError):
    """A framework cannot compute on the GPU that the step was given."""

    retryable = False


def lack_in(text: str) -> str | None:
    """The line of a failure which shows that the CPU could do what the GPU could not."""
    return next(iter(_lines(_ONLY_THE_CPU_CAN, text)), None)


def fallbacks_in(text: str) -> list[str]:
    """The lines in which a framework says that it went on without the GPU."""
    return _lines(_WENT_ON_THE_CPU, text)


def _lines(patterns: tuple[str, ...], text: str) -> list[str]:
    wanted = re.compile("|".join(patterns))
    if not wanted.search(text):
        return []
    lines = [line for line in text.splitlines() if wanted.search(line) and not line.startswith("    ")]  # not source
    # Where the line was raised or warned from is in the log.
    return [re.sub(r"^(\S+:\d+: \w*Warning|\S*DeviceUnusable): ", "", line.strip())[:400] for line in lines]
