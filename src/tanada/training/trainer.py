"""The one training loop."""

from __future__ import annotations

import dataclasses
import math
import sys
import time
from dataclasses import dataclass, field
from typing import Any

import torch

from tanada.engine.logbook import log_metric
from tanada.models.neural.runtimes import evaluating
from tanada.training.batches import Examples, each_tensor, tensors_of
from tanada.training.checkpoints import Checkpoints, random_state, restore_random, seeded
from tanada.training.hardware import Hardware
from tanada.training.plan import Diverged, Goal, History, Plan
from tanada.training.stepping import MakeOptimizer, Stepper

_STEPS_PER_POINT = 50  # reading the loss waits for the device
_PATIENT_AFTER = 0.3  # of the epochs: before that the rate is rising or at its highest, and scores swing


@dataclass
class _Progress:
    step: int = 0
    loss_of_epoch: float = 0
    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0


def train(
    network: torch.nn.Module,
    examples: Examples,
    held_out: Examples | None,
    goal: Goal,
    plan: Plan,
    optimizer: MakeOptimizer | None = None,
) -> History:
    hardware = Hardware(network, plan.precision)
    with seeded(plan.seed), hardware.holding(examples, next(examples.in_order(plan.batch_size))):
        return _Training(hardware, examples, held_out or None, goal, plan, optimizer).run()


class _Training:
    def __init__(
        self,
        hardware: Hardware,
        examples: Examples,
        held_out: Examples | None,
        goal: Goal,
        plan: Plan,
        optimizer: MakeOptimizer | None,
    ) -> None:
        self._hardware, self._network, self._goal, self._plan = hardware, hardware.network, goal, plan
        self._examples, self._held_out, self._per_epoch = examples, held_out, examples.count(plan.batch_size)
        self._stepper = Stepper(hardware, goal, plan, plan.epochs * self._per_epoch, optimizer)
        shapes = [(name, *weight.shape, weight.requires_grad) for name, weight in self._network.named_parameters()]
        self._checkpoints = Checkpoints(repr([plan, len(examples), len(held_out or ()), goal.best_by, shapes]))
        name = plan.name or (f"fit{self._checkpoints.number}" if self._checkpoints.number > 1 else "")
        self._prefix = name and f"{name}_"
        self._frozen = list(filter(_is_frozen, self._network.modules()))
        self._progress = _Progress()
        self._best: dict[str, Any] | None = None  # the weights

    def run(self) -> History:
        _say(f"Training on {self._hardware.name} in {self._hardware.precision}, {self._per_epoch:,} steps an epoch.")
        self._resume()
        progress = self._progress
        while not self._is_over():
            began = time.monotonic()
            self._conclude({"loss": self._epoch(), **self._validation()}, began)
            if self._is_over() or self._checkpoints.is_due(ends_epoch=True):
                self._checkpoints.save(self._state)
        if self._best:
            self._load(self._best)
            early = "Stopped early. " * (len(progress.epochs) < self._plan.epochs)
            _say(f"{early}Kept the weights of epoch {progress.best_epoch}.")
        history = History(progress.epochs, progress.best_epoch, self._hardware.name, self._hardware.precision)
        for name, value in history.best.items():
            if name != "loss":
                log_metric(f"{self._prefix}best_{name}", value, 0)
        return history

    def _is_over(self) -> bool:
        done, (epochs, patience) = len(self._progress.epochs), (self._plan.epochs, self._plan.patience)
        waited = done - max(self._progress.best_epoch, int(_PATIENT_AFTER * epochs))
        return done == epochs or (patience is not None and waited >= patience)

    def _epoch(self) -> float:
        progress, examples, epoch = self._progress, self._examples, len(self._progress.epochs)
        self._network.train()
        for module in self._frozen:
            module.training = False
        batches = examples.shuffled(self._plan.batch_size, self._plan.seed, epoch, progress.step % self._per_epoch)
        losses: list[torch.Tensor] = []
        for batch in self._hardware.delivered(examples, batches):
            losses.append(self._stepper(batch, progress.step))
            progress.step += 1
            if progress.step % _STEPS_PER_POINT == 0:
                self._account(losses)
            is_within = examples.resumes_within_epoch and progress.step % self._per_epoch
            if is_within and self._checkpoints.is_due(ends_epoch=False):
                self._account(losses)
                self._checkpoints.save(self._state)
        self._account(losses)
        total, progress.loss_of_epoch = progress.loss_of_epoch, 0
        return total / self._per_epoch

    def _account(self, losses: list[torch.Tensor]) -> None:
        if losses:
            total = float(torch.stack(losses).sum())
            if not math.isfinite(total):
                raise Diverged(
                    f"The loss is {total} by step {self._progress.step:,}. Look for NaN or infinities in the data, "
                    'lower learning_rate, or pass precision="full".'
                )
            log_metric(f"{self._prefix}batch_loss", total / len(losses), self._progress.step)
            self._progress.loss_of_epoch += total
            losses.clear()

    def _validation(self) -> dict[str, float]:
        if self._held_out is None:
            return {}
        goal, losses, counts, kept = self._goal, [], [], []
        with evaluating(self._network):
            for batch in self._hardware.delivered(self._held_out, self._held_out.in_order(self._plan.batch_size)):
                outputs = self._hardware.forward(batch)
                counts.append(len(tensors_of(batch)[0]))
                losses.append(goal.loss(outputs, batch[-1]) * counts[-1])
                if goal.scores:
                    kept.append(
                        each_tensor(torch.Tensor.cpu, [goal.keep(outputs) if goal.keep else outputs, batch[-1]])
                    )
        scores = goal.scores(*map(_joined, zip(*kept, strict=True))) if goal.scores else {}
        found = {"loss": float(torch.stack(losses).sum()) / sum(counts), **scores}
        if math.isnan(found["loss"]):
            raise Diverged("The validation loss is nan. Look for NaN in the held-out data, or lower learning_rate.")
        return {f"validation_{name}": float(value) for name, value in found.items()}

    def _conclude(self, figures: dict[str, float], began: float) -> None:
        progress = self._progress
        progress.epochs.append(figures)
        epoch, best = len(progress.epochs), progress.epochs[progress.best_epoch - 1]
        if self._held_out is None:
            progress.best_epoch = epoch
        elif epoch == 1 or self._rank(figures) > self._rank(best):
            progress.best_epoch = epoch
            self._best = each_tensor(lambda each: each.to("cpu", copy=True), self._network.state_dict())
        self._log(epoch)
        shown = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in figures.items())
        _say(f"Epoch {epoch} of {self._plan.epochs}: {shown} ({time.monotonic() - began:.3g} s)")

    def _log(self, epoch: int) -> None:
        for name, value in self._progress.epochs[epoch - 1].items():
            log_metric(self._prefix + name, value, epoch)

    def _rank(self, figures: dict[str, float]) -> tuple[float, float]:
        score = figures[f"validation_{self._goal.best_by}"] if self._goal.best_by else 0
        return -math.inf if math.isnan(score) else score, -figures["validation_loss"]

    def _state(self) -> dict[str, Any]:
        state = {"progress": dataclasses.asdict(self._progress), "best": self._best, "random": random_state()}
        if self._is_over():
            return {**state, "weights": self._best or self._network.state_dict(), "optimizer": {}}
        return {**state, "weights": self._network.state_dict(), "optimizer": self._stepper.state()}

    def _load(self, weights: dict[str, Any]) -> None:
        versioned = self._network.state_dict()  # some layers read the version that it carries
        versioned.update(weights)
        self._network.load_state_dict(versioned)

    def _resume(self) -> None:
        if state := self._checkpoints.load():
            self._progress, self._best = _Progress(**state["progress"]), state["best"]
            self._load(state["weights"])
            self._stepper.restore(state["optimizer"])
            restore_random(state["random"])
            for epoch in range(len(self._progress.epochs)):  # a kill may have taken the last points with it
                self._log(epoch + 1)
            _say(f"Going on from the checkpoint after step {self._progress.step:,}.")


def _is_frozen(module: torch.nn.Module) -> bool:
    """The user has put it in eval mode and fixed its weights, so its statistics stay too."""
    weights = list(module.parameters(recurse=False))
    return not module.training and bool(weights) and not any(weight.requires_grad for weight in weights)


def _joined(parts: tuple[Any, ...]) -> Any:
    """One tensor, if the parts are tensors of one shape; else the items of lists, or the parts as they are."""
    if all(isinstance(part, torch.Tensor) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return torch.cat(parts)
    return [item for part in parts for item in part] if isinstance(parts[0], list | torch.Tensor) else list(parts)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
