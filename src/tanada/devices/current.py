"""`td.device()`: the same lines of PyTorch, TensorFlow and ONNX Runtime on every vendor's card."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from tanada.devices import frameworks
from tanada.devices.device import WHOLE, Assignment
from tanada.devices.faults import CANNOT_USE, FALLS_BACK, DeviceUnusable


class Handle:
    """A device as each framework names it. A framework is imported when its attribute is first read.

    With several cards, this is the first; frameworks number the others from 1.
    """

    def __init__(self, assignment: Assignment, ordinal: int = 0) -> None:
        self._assignment, self._ordinal = assignment, ordinal
        self.is_gpu = bool(assignment.devices)
        self.count = len(assignment.devices)
        self.vendor = assignment.devices[0].vendor if self.is_gpu else "cpu"
        self.name = assignment.devices[0].name if self.is_gpu else "CPU"
        self._torch: Any = None
        self._providers: list[frameworks.Provider] | None = None

    @property
    def torch(self) -> Any:
        """A `torch.device` that has done a computation."""
        if self._torch is None:
            self._torch = self._tried_torch_device()
        return self._torch

    def _tried_torch_device(self) -> Any:
        import torch

        if not self.is_gpu:
            return torch.device("cpu")
        try:
            device = frameworks.torch_device(self._assignment.devices, self._ordinal)
        except Exception as error:
            raise self._unusable(f"PyTorch {torch.__version__}", error) from None
        if device.type == "cuda" and self._assignment.share < WHOLE:
            torch.cuda.set_per_process_memory_fraction(self._assignment.share / WHOLE, device)
        return device

    @property
    def tensorflow(self) -> str:
        """The name for `tf.device(...)`."""
        if not self.is_gpu:
            return "/CPU:0"
        import tensorflow

        try:
            return frameworks.tensorflow_device(self._ordinal)
        except Exception as error:
            raise self._unusable(f"TensorFlow {tensorflow.__version__}", error) from None

    @property
    def onnx_providers(self) -> list[Any]:
        """For `InferenceSession(providers=...)`. `onnx_session` also makes sure that they are used."""
        return [*self._gpu_providers(), frameworks.CPU_PROVIDER]

    def onnx_session(self, model: bytes | str | os.PathLike[str], options: Any = None) -> Any:
        """An `InferenceSession` of a model or its file, which is never on the CPU unannounced."""
        model = model if isinstance(model, bytes) else os.fspath(model)
        for provider in self._gpu_providers():
            try:
                return frameworks.onnx_session(model, options, provider)
            except Exception as error:
                on_the_cpu = frameworks.onnx_session(model, options, None)  # raises if the model is to blame
                self._onnx_failed(error)
                return on_the_cpu
        return frameworks.onnx_session(model, options, None)

    def _gpu_providers(self) -> list[frameworks.Provider]:
        """One, or none."""
        if self._providers is None:
            try:
                self._providers = [
                    frameworks.onnx_provider(card, self._ordinal) for card in self._assignment.devices[:1]
                ]
            except LookupError as error:
                self._onnx_failed(error)
                self._providers = []
        return self._providers

    def _onnx_failed(self, error: Exception) -> None:
        """The step goes on where it may, since another framework in it can be using the card."""
        import onnxruntime

        framework = f"ONNX Runtime {onnxruntime.__version__}"
        if not self._assignment.optional:
            raise self._unusable(framework, error) from None
        print(f"{framework} failed on {self.name}: {_first_line(error):.200}. {FALLS_BACK}", file=sys.stderr)

    def _unusable(self, framework: str, error: Exception) -> DeviceUnusable:
        return DeviceUnusable(
            f"{framework} {CANNOT_USE} {self.name}: {_first_line(error)}. `tanada doctor` shows how to mend that."
        )

    def __repr__(self) -> str:
        return f"<Device: {self._assignment}>"


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


@functools.cache
def device() -> Handle:
    """The device of this step. Outside a run: the best GPU that the installed framework can use, or else the CPU."""
    if (assignment := Assignment.inherited()) is not None:
        return Handle(assignment)
    from tanada.devices.discovery import survey

    found = survey()
    if not found.bookable or not (framework := next(iter(frameworks.installed()), None)):
        return Handle(Assignment())
    best = found.bookable[0]
    handle = Handle(Assignment((best,), optional=framework != "onnxruntime"), found.visible.index(best))
    try:
        getattr(handle, frameworks.ATTRIBUTES[framework])
    except DeviceUnusable as error:
        import warnings

        warnings.warn(f"{error} {FALLS_BACK}", stacklevel=2)
        return Handle(Assignment())
    return handle
