"""One update of the weights."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

from tanada.training.batches import Batch, each_tensor, tensors_of
from tanada.training.hardware import Hardware
from tanada.training.plan import Goal, Plan

MakeOptimizer = Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer]
_WARM_UP = 0.1  # of all steps
_LONGEST_GRADIENT = 1.0
_STEPS_BEFORE_CAPTURE = 3
_MOST_GRAPHS = 32


class Stepper:
    """AdamW with clipped gradients, unless the user gives an optimizer. Its rates rise, then fall along a cosine."""

    def __init__(self, hardware: Hardware, goal: Goal, plan: Plan, steps: int, make: MakeOptimizer | None) -> None:
        self._hardware, self._loss, self._steps, self._clips = hardware, goal.loss, steps, make is None
        self._weights = [weight for weight in hardware.network.parameters() if weight.requires_grad]
        self._scaler = torch.amp.GradScaler("cuda") if hardware.half == torch.float16 else None
        may_capture = plan.graphs and hardware.is_cuda and not (torch.version.hip or self._scaler or make)
        self._graphs = _Graphs(self._update) if may_capture else None
        self._optimizer = make(self._weights) if make else self._adamw(plan)
        self._rates = [float(group["lr"]) for group in self._optimizer.param_groups]

    def _adamw(self, plan: Plan) -> torch.optim.Optimizer:
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self._weights if weight.ndim > 1], "weight_decay": plan.weight_decay},
            {"params": [weight for weight in self._weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        for group in groups:  # a graph would keep a number for ever, but reads a tensor anew
            group["lr"] = torch.tensor(plan.learning_rate, device="cuda") if self._graphs else plan.learning_rate
        is_fused = self._hardware.device.type in ("cpu", "cuda")
        return torch.optim.AdamW(groups, fused=is_fused or None, capturable=bool(self._graphs))

    def __call__(self, batch: Batch, step: int) -> torch.Tensor:
        rising = max(1, round(_WARM_UP * self._steps))
        falling = (1 + math.cos(math.pi * max(0, step - rising) / max(1, self._steps - rising))) / 2
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            now = rate * min(1, (step + 1) / rising) * falling
            group["lr"] = group["lr"].fill_(now) if isinstance(group["lr"], torch.Tensor) else now
        return (self._graphs or self._update)(batch)

    def _update(self, batch: Batch) -> torch.Tensor:
        self._optimizer.zero_grad()
        loss: torch.Tensor = self._loss(self._hardware.forward(batch), batch[-1])
        torch.autograd.backward(self._scaler.scale(loss) if self._scaler else loss)
        if self._scaler:
            self._scaler.unscale_(self._optimizer)
        if self._clips:
            self._clip()
        if self._scaler:
            self._scaler.step(self._optimizer)
            self._scaler.update()
        else:
            self._optimizer.step()
        return loss.detach()

    def _clip(self) -> None:
        if self._hardware.device.type != "cpu":
            torch.nn.utils.clip_grad_norm_(self._weights, _LONGEST_GRADIENT)
            return
        # On a CPU, dot products take a tenth of the time of PyTorch's norms.
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        length = math.sqrt(sum(float(flat @ flat) for flat in map(torch.ravel, gradients)))
        for gradient in gradients if length > _LONGEST_GRADIENT else ():
            gradient.mul_(_LONGEST_GRADIENT / length)

    def state(self) -> dict[Any, Any]:
        return dict(self._optimizer.state_dict()["state"])

    def restore(self, state: dict[Any, Any]) -> None:
        """The groups' settings stay, since they belong to this device."""
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        for weight, moments in self._optimizer.state.items():  # a fused update takes their layout for the weight's
            for name, moment in moments.items():
                if isinstance(moment, torch.Tensor) and moment.shape == weight.shape and weight.ndim == 4:
                    moments[name] = torch.empty_like(weight).copy_(moment)


class _Graphs:
    """Records the update for each shape of batch once. A replay is one launch, where the update is hundreds."""

    def __init__(self, update: Callable[[Batch], torch.Tensor]) -> None:
        self._update, self._pool = update, torch.cuda.graph_pool_handle()
        self._stream: Any = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._waits = False
        self._seen: dict[Any, int] = {}
        self._recorded: dict[Any, tuple[torch.cuda.CUDAGraph, list[torch.Tensor], torch.Tensor]] = {}

    def __call__(self, batch: Batch) -> torch.Tensor:
        given = tensors_of(batch)
        shapes = tuple(each.shape for each in given)
        self._seen[shapes] = self._seen.get(shapes, 0) + 1
        if shapes not in self._recorded:
            if self._seen[shapes] == _STEPS_BEFORE_CAPTURE:
                return self._watched(batch)
            if self._seen[shapes] < _STEPS_BEFORE_CAPTURE or self._waits or len(self._recorded) == _MOST_GRAPHS:
                return self._aside(batch)
            fixed, graph = each_tensor(torch.clone, batch), torch.cuda.CUDAGraph()
            # Another thread pins the next batches meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                self._recorded[shapes] = graph, tensors_of(fixed), self._update(fixed)
        graph, inputs, loss = self._recorded[shapes]
        for target, source in zip(inputs, given, strict=True):
            target.copy_(source)
        graph.replay()
        return loss.clone()  # the graphs share their memory

    def _watched(self, batch: Batch) -> torch.Tensor:
        """An update that waits for the device cannot be recorded, and a recording that fails cannot be undone."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = self._aside(batch)
            finally:
                torch.cuda.set_sync_debug_mode(before)
        self._waits |= any("called a synchronizing" in str(warning.message) for warning in caught)
        return loss

    def _aside(self, batch: Batch) -> torch.Tensor:
        """On the stream that will be recorded, so that its libraries are set up by then."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._update(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss
