"""Trains the network for tables. Stored models name its class and attributes, so those never change."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from tanada.models.signature import Array
from tanada.training import goals
from tanada.training.batches import Arrays, Batch, Random, held_out
from tanada.training.checkpoints import seeded
from tanada.training.plan import History, Plan
from tanada.training.trainer import train

_CATEGORY_WIDTH = 8


class TableNetwork(nn.Module):
    """Layers of ReLUs over the numbers and a learnt vector for each category, beside a straight path to the output."""

    def __init__(self, numbers: int, columns: int, codes: int, layers: Sequence[int], dropout: float, outputs: int):
        super().__init__()
        self.categories = nn.Embedding(codes, _CATEGORY_WIDTH)
        nn.init.normal_(self.categories.weight, std=0.05)  # so that a code that is never trained says little
        widths = [numbers + columns * _CATEGORY_WIDTH, *layers]
        blocks = [(nn.Linear(*pair), nn.ReLU(), nn.Dropout(dropout)) for pair in pairwise(widths)]
        self.deep = nn.Sequential(*(layer for block in blocks for layer in block), nn.Linear(widths[-1], outputs))
        self.straight = nn.Linear(widths[0], outputs, bias=False)
        nn.init.zeros_(self.straight.weight)

    def forward(self, numbers: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        values = torch.cat([numbers, self.categories(codes).flatten(1)], dim=1)
        scores: torch.Tensor = self.deep(values) + self.straight(values)
        return scores


class _Noisy(Arrays):
    def __init__(self, arrays: Sequence[Array], rows: Array, noise: float) -> None:
        super().__init__(arrays, rows)
        self._noise = noise

    def gather(self, chosen: Array, random: Random) -> Batch:
        numbers, *rest = super().gather(chosen, random)
        if random and self._noise:
            numbers += self._noise * torch.from_numpy(random.standard_normal(numbers.shape, np.float32))
        return [numbers, *rest]


def trained(
    inputs: tuple[Array, Array],
    codes: int,
    target: Array,
    layers: Sequence[int],
    dropout: float,
    noise: float,
    validation: float,
    plan: Plan,
) -> tuple[nn.Module, History]:
    """`target` holds places among the classes, or standardized amounts."""
    is_class = target.dtype.kind != "f"
    with seeded(plan.seed):
        outputs = int(target.max()) + 1 if is_class else 1
        network = TableNetwork(inputs[0].shape[1], inputs[1].shape[1], codes, layers, dropout, outputs)
    rows, held = held_out(len(target), validation, plan.seed, target if is_class else None)
    examples, checked = (_Noisy([*inputs, target], part, noise) for part in (rows, held))
    return network, train(network, examples, checked, goals.CLASSES if is_class else goals.AMOUNTS, plan)
