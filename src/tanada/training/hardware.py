"""Puts a network, for a while, on the device and in the number format and memory layout that are quick there."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from tanada.devices.current import device
from tanada.models.neural.process import reusing_memory
from tanada.models.neural.runtimes import channels_last, evaluating
from tanada.training.batches import Batch, Examples, ahead, each_tensor, tensors_of
from tanada.training.plan import Precision

_FEWEST_WEIGHTS_TO_MIX = 200_000  # in a smaller network, the casts cost more than they save


class Hardware:
    def __init__(self, network: torch.nn.Module, precision: Precision) -> None:
        handle = device()
        self.network, self.device, self.name = network, handle.torch, handle.name
        self.is_cuda = self.device.type == "cuda"
        is_large = sum(weight.numel() for weight in network.parameters()) >= _FEWEST_WEIGHTS_TO_MIX
        is_plain = all(weight.dtype == torch.float32 for weight in network.parameters())
        self.half = (
            self._quick_half() if is_plain and (precision == "mixed" or (precision == "auto" and is_large)) else None
        )
        has_filters = any(isinstance(module, torch.nn.Conv2d) for module in network.modules())
        self._is_channels_last = has_filters and (self.device.type == "cpu" or self.half is not None)

    @property
    def precision(self) -> str:
        return str(self.half or next(self.network.parameters()).dtype).removeprefix("torch.")

    def _quick_half(self) -> torch.dtype | None:
        """Only a format that the hardware computes in: emulated, it is slower than float32."""
        if self.device.type == "cpu":
            return torch.bfloat16 if getattr(torch.cpu, "_is_avx512_bf16_supported", bool)() else None
        if self.is_cuda and torch.version.hip:
            chip = torch.cuda.get_device_properties(self.device).gcnArchName
            return torch.bfloat16 if chip.startswith(("gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")) else None
        if self.is_cuda:
            major = torch.cuda.get_device_capability(self.device)[0]
            return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else None
        return torch.bfloat16 if self.device.type == "xpu" else None

    @contextlib.contextmanager
    def holding(self, examples: Examples, batch: Batch) -> Iterator[None]:
        """Afterwards the network is on the device, in the layout and in the modes that it came in."""
        home, tunes = next(self.network.parameters()).device, torch.backends.cudnn.benchmark
        modes = {module: module.training for module in self.network.modules()}
        slow = [module for module in modes if self.device.type == "cpu" and _is_slow_in_half(module)]
        try:
            self.network.to(self.device)
            torch.backends.cudnn.benchmark = self._is_channels_last or tunes
            with reusing_memory():
                self._settle(examples, batch)
                for module in slow if self.half else ():
                    vars(module)["forward"] = functools.partial(_in_float32, module.forward)
                yield
        finally:
            torch.backends.cudnn.benchmark = tunes
            for module in slow:
                vars(module).pop("forward", None)
            for module, mode in modes.items():
                module.training = mode
            self.network.zero_grad()
            self._lay_out(torch.Tensor.contiguous)
            self.network.to(home)

    def _settle(self, examples: Examples, batch: Batch) -> None:
        """Gives up what the network refuses: view() fails on channels-last, and some layers on mixed formats."""
        for choice in dict.fromkeys([(self.half, self._is_channels_last), (self.half, False), (None, False)]):
            self.half, self._is_channels_last = choice
            self._lay_out(channels_last if self._is_channels_last else torch.Tensor.contiguous)
            try:
                with evaluating(self.network):
                    self.forward(self._placed(examples, batch))
                return
            except (RuntimeError, TypeError) as error:
                if isinstance(error, torch.cuda.OutOfMemoryError) or not (self.half or self._is_channels_last):
                    raise

    def _lay_out(self, layout: Callable[[torch.Tensor], torch.Tensor]) -> None:
        for weight in self.network.parameters():
            if weight.ndim == 4:
                weight.data = layout(weight.data)

    def delivered(self, examples: Examples, batches: Iterable[Batch]) -> Iterator[Batch]:
        if self.device.type != "cpu":  # there, a thread would only take turns with the network
            batches = ahead(batches, functools.partial(each_tensor, self._pinned))
        return (self._placed(examples, batch) for batch in batches)

    def _pinned(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory() if self.is_cuda and tensor.is_cpu else tensor

    def _placed(self, examples: Examples, batch: Batch) -> Batch:
        *inputs, target = examples.finish(
            each_tensor(lambda each: each.to(self.device, non_blocking=self.is_cuda), batch)
        )
        return [*(each_tensor(channels_last, inputs) if self._is_channels_last else inputs), target]

    def forward(self, batch: Batch) -> Any:
        """The outputs are in float32 and the usual layout again, for the loss."""
        inputs = batch[:-1]
        is_named = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        mixing = torch.autocast(self.device.type, self.half, cache_enabled=False) if self.half else None
        with mixing or contextlib.nullcontext():
            outputs = self.network(**inputs[0]) if is_named else self.network(*inputs)
        if not any(each.dtype == self.half or not each.is_contiguous() for each in tensors_of(outputs)):
            return outputs
        return each_tensor(lambda each: (each.float() if each.dtype == self.half else each).contiguous(), outputs)


def _is_slow_in_half(module: torch.nn.Module) -> bool:
    """oneDNN has no quick bfloat16 gradient for a strided depthwise convolution: it takes 30 times as long."""
    is_grouped = isinstance(module, torch.nn.Conv2d) and module.groups > 1 and max(module.stride) > 1
    return is_grouped and "forward" not in vars(module)


def _in_float32(forward: Callable[[torch.Tensor], torch.Tensor], values: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(values.float()).to(values.dtype)
