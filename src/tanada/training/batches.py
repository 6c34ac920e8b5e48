"""Cuts examples into batches. A batch depends only on the seed and its place, so a training can go on anywhere."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from tanada.models.signature import Array

Batch = Sequence[Any]  # the network's inputs, then the target
Random = np.random.Generator | None  # None for held-out examples, which are never augmented
_BATCHES_SORTED_TOGETHER = 50
_BATCHES_AHEAD = 4


class Examples(ABC):
    lengths: Array | None = None  # if given, examples of like length share a batch
    resumes_within_epoch = True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def gather(self, chosen: Array, random: Random) -> Batch:
        """On the CPU, perhaps in another thread."""

    def finish(self, batch: Batch) -> Batch:
        """On the device."""
        return batch

    def count(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def shuffled(self, batch_size: int, seed: int, epoch: int, start: int) -> Iterator[Batch]:
        """The last batch is filled up with repeats: a small one would upset batch norm, and cost a new kernel."""
        random, size = np.random.default_rng([seed, epoch]), min(batch_size, len(self))
        order = np.resize(random.permutation(len(self)), self.count(batch_size) * size)
        if self.lengths is not None:
            for pool in np.array_split(order.reshape(-1, size), -(-len(order) // (size * _BATCHES_SORTED_TOGETHER))):
                pool[:] = pool.ravel()[self.lengths[pool.ravel()].argsort(kind="stable")].reshape(pool.shape)
        for place, chosen in itertools.islice(enumerate(random.permutation(order.reshape(-1, size))), start, None):
            yield self.gather(chosen, np.random.default_rng([seed, epoch, place + 1]))

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        order = np.arange(len(self)) if self.lengths is None else self.lengths.argsort(kind="stable")
        return (self.gather(order[start : start + batch_size], None) for start in range(0, len(self), batch_size))


class Arrays(Examples):
    """Some rows, by default all, of arrays or tensors."""

    def __init__(self, arrays: Sequence[Any], rows: Array | None = None) -> None:
        self._arrays, self._rows = arrays, np.arange(len(arrays[0])) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    def gather(self, chosen: Array, random: Random) -> Batch:
        return [torch.as_tensor(array[self._rows[chosen]]) for array in self._arrays]


def held_out(count: int, share: float, seed: int, groups: Array | None = None) -> tuple[Array, Array]:
    """The rows to train on and those to validate on. Each group keeps its share, and a row to train on."""
    order = np.random.default_rng(seed).permutation(count)
    groups = np.zeros(count, np.int64) if groups is None else groups
    order, sizes = order[groups[order].argsort(kind="stable")], np.bincount(groups)
    is_held = np.zeros(count, bool)
    # Rounding the running total, so that many small groups together still give their share.
    quotas = np.diff(np.ceil(np.cumsum([0, *sizes]) * share - 1e-9)).astype(int)
    for start, size, quota in zip(np.cumsum(sizes) - sizes, sizes, quotas, strict=True):
        is_held[order[start : start + max(0, min(quota, size - 1))]] = True
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def each_tensor(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, Mapping):
        items = {name: each_tensor(change, item) for name, item in value.items()}
        return type(value)(**items) if hasattr(value, "to_tuple") else items  # the outputs of transformers
    if isinstance(value, list | tuple):
        parts = [each_tensor(change, item) for item in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return value


def tensors_of(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    each_tensor(found.append, value)
    return found


def ahead(batches: Iterable[Batch], prepare: Callable[[Batch], Batch]) -> Iterator[Batch]:
    """Makes the next batches in a thread while the device works."""
    remaining = map(prepare, batches)
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(lambda: next(remaining, None)) for _ in range(_BATCHES_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(thread.submit(lambda: next(remaining, None)))
            yield batch
