"""`fit`: the trainer for the user's own module and data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from tanada.devices.current import device
from tanada.errors import InvalidInput
from tanada.models.signature import Array
from tanada.training import goals
from tanada.training.batches import Arrays, Batch, Examples, Random, each_tensor, held_out
from tanada.training.checkpoints import seeded
from tanada.training.plan import Goal, History, Plan, Precision, require_plan
from tanada.training.stepping import MakeOptimizer
from tanada.training.trainer import train

__all__ = ["History", "fit"]


def fit(
    network: torch.nn.Module,
    data: Any,
    validation: Any = None,
    *,
    loss: Callable[[Any, Any], torch.Tensor] | None = None,
    score: Callable[[Any, Any], float] | None = None,
    optimizer: MakeOptimizer | None = None,
    epochs: int = 10,
    batch_size: int = 32,
    learning_rate: float = 1e-3,
    weight_decay: float = 0.01,
    patience: int | None = 3,
    seed: int = 0,
    precision: Precision = "auto",
    graphs: bool = False,
    name: str | None = None,
) -> History:
    """Trains the network in place on this step's device, with curves, early stopping and checkpoints.

    `data` is a tuple of arrays, a PyTorch Dataset or a DataLoader. An example is the network's inputs, then its
    target. `validation` is more of the same, or a share of `data`. Whole-number targets are taken for classes and
    floats for amounts, unless `loss` is given. `score(outputs, targets)`, of which more is better, picks the epoch
    that is kept in place of the loss. `optimizer` makes one from the parameters, in place of AdamW.
    """
    plan = Plan(epochs, batch_size, learning_rate, weight_decay, patience, seed, precision, graphs, name)
    require_plan("fit", plan, validation if isinstance(validation, int | float) else 0)
    if not isinstance(network, torch.nn.Module) or not any(each.requires_grad for each in network.parameters()):
        raise InvalidInput(f"fit needs a torch.nn.Module with weights to train, but got {network!r:.80}.")
    if any(map(torch.nn.parameter.is_lazy, network.parameters())):
        raise InvalidInput("fit needs to know the weights' shapes. Call the network once, so that its lazy layers do.")
    if optimizer is not None and not callable(optimizer):
        raise InvalidInput("fit(optimizer=...) needs a function: lambda weights: torch.optim.SGD(weights, lr=0.1).")
    kind = next(network.parameters()).dtype
    examples: Examples
    checked: Examples | None
    if isinstance(validation, int | float):
        if isinstance(data, DataLoader):
            raise InvalidInput("fit cannot hold out a share of a DataLoader. Give a second one as validation.")
        whole = _examples(data, kind)
        rows, held = held_out(len(whole), validation, seed)
        examples, checked = _Part(whole, rows), _Part(whole, held) if len(held) else None
    else:
        examples, checked = _examples(data, kind), None if validation is None else _examples(validation, kind)
    if score and checked is None:
        raise InvalidInput("fit(score=...) needs held-out examples to score. Pass validation=, such as 0.1.")
    with seeded(seed):
        target = next(examples.in_order(1))[-1]
    is_class = isinstance(target, torch.Tensor) and not target.is_floating_point()
    if loss is None and not isinstance(target, torch.Tensor):
        raise InvalidInput(f"fit has no usual loss for targets that are {type(target).__name__}. Pass loss=.")
    goal = goals.goal_for(loss, has_classes=is_class)
    if score:
        called = _name_of(score)
        goal = Goal(goal.loss, lambda outputs, targets: {called: score(outputs, targets)}, called)
    if precision == "auto" and not is_class:  # 16 bits hold an amount to two or three digits
        plan = plan._replace(precision="full")
    home = next(network.parameters()).device
    weighted = loss.to(device().torch) if isinstance(loss, torch.nn.Module) else None  # it may hold class weights
    try:
        return train(network, examples, checked, goal, plan, optimizer)
    finally:
        if weighted is not None:
            weighted.to(home)


def _name_of(score: Any) -> str:
    name = getattr(score, "__name__", "")
    return name if name.isidentifier() and name != "loss" else "score"


def _examples(data: Any, kind: torch.dtype) -> Examples:
    examples: Examples
    if (
        isinstance(data, tuple | list)
        and len(data) >= 2
        and all(hasattr(each, "shape") or (type(data), type(each)) == (tuple, list) for each in data)
    ):
        if len(counts := {len(each) for each in data}) > 1:
            raise InvalidInput(f"fit needs arrays with the same number of rows, but they have {sorted(counts)}.")
        examples = Arrays([_tensor(each, place, kind) for place, each in enumerate(data)])
    elif isinstance(getattr(data, "dataset", data), IterableDataset) and not isinstance(
        getattr(data, "dataset", data), Sized
    ):
        raise InvalidInput("fit needs to know how many examples there are. Give the IterableDataset a __len__.")
    elif isinstance(data, DataLoader):
        examples = _Loader(data, kind)
    elif (
        isinstance(data, Sized)
        and hasattr(data, "__getitem__")
        and not hasattr(data, "columns")
        and not isinstance(data, IterableDataset | Mapping | str)
    ):
        examples = _Items(data, kind)
    else:
        raise InvalidInput(
            f"fit needs a tuple of arrays, a PyTorch Dataset or a DataLoader, not {type(data).__name__}."
        )
    if not len(examples):
        raise InvalidInput("fit got no examples. Check what made them.")
    return examples


def _tensor(values: Any, place: int, kind: torch.dtype) -> torch.Tensor:
    import numpy as np

    try:
        tensor = values if isinstance(values, torch.Tensor) else torch.tensor(np.ascontiguousarray(values))
    except (TypeError, ValueError):
        raise InvalidInput(f"fit needs numbers, but array {place + 1} holds others. Encode them first.") from None
    return tensor.detach().to(kind) if tensor.is_floating_point() else tensor


def _parts(batch: Any, kind: torch.dtype) -> Batch:
    """A dict, as transformers has them, holds its target under "labels"."""
    batch = each_tensor(lambda each: each.to(kind) if each.dtype == torch.float64 else each, batch)
    if isinstance(batch, Mapping) and "labels" in batch:
        return [{name: part for name, part in batch.items() if name != "labels"}, batch["labels"]]
    if not isinstance(batch, list | tuple) or len(batch) < 2:
        raise InvalidInput(f"An example is a tuple of the inputs and the target, but fit got {type(batch).__name__}.")
    return batch


class _Items(Examples):
    def __init__(self, items: Any, kind: torch.dtype) -> None:
        self._items, self._kind = items, kind

    def __len__(self) -> int:
        return len(self._items)

    def gather(self, chosen: Array, random: Random) -> Batch:
        return _parts(default_collate([self._items[int(row)] for row in chosen]), self._kind)


class _Part(Examples):
    def __init__(self, whole: Examples, rows: Array) -> None:
        self._whole, self._rows = whole, rows

    def __len__(self) -> int:
        return len(self._rows)

    def gather(self, chosen: Array, random: Random) -> Batch:
        return self._whole.gather(self._rows[chosen], random)


class _Loader(Examples):
    """It makes its own batches, in its own order."""

    resumes_within_epoch = False

    def __init__(self, loader: DataLoader[Any], kind: torch.dtype) -> None:
        self._loader, self._kind = loader, kind

    def __len__(self) -> int:
        return len(self._loader)

    def gather(self, chosen: Array, random: Random) -> Batch:
        raise TypeError("A DataLoader chooses its own examples.")

    def count(self, batch_size: int) -> int:
        return len(self)

    def shuffled(self, batch_size: int, seed: int, epoch: int, start: int) -> Iterator[Batch]:
        return self.in_order(batch_size)

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        return (_parts(batch, self._kind) for batch in self._loader)
