"""The usual losses and scores."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from tanada.errors import InvalidInput
from tanada.training.plan import Goal


def _scores_in(outputs: Any) -> torch.Tensor:
    scores: torch.Tensor = getattr(outputs, "logits", outputs)
    return scores


def _cross_entropy(outputs: Any, targets: torch.Tensor) -> torch.Tensor:
    scores = _scores_in(outputs)
    if scores.ndim < 2 or scores.shape[1] < 2:  # the loss of one class is always 0
        raise InvalidInput(
            f"Whole-number targets are classes, which need a score each, but the network gives the shape "
            f"{tuple(scores.shape)}. Give it an output per class, make the targets floats, or pass loss=."
        )
    return functional.cross_entropy(scores, targets.long().reshape(len(scores), *scores.shape[2:]))


def _accuracy(said: torch.Tensor, targets: torch.Tensor) -> dict[str, float]:
    return {"accuracy": float((said == targets.reshape(said.shape)).double().mean())}


def _squared_error(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    if outputs.numel() != targets.numel():  # broadcasting would learn the mean
        raise InvalidInput(
            f"Float targets are amounts, but they have the shape {tuple(targets.shape)} and the network gives "
            f"{tuple(outputs.shape)}. Match the two, make the targets whole numbers for classes, or pass loss=."
        )
    return functional.mse_loss(outputs, targets.reshape(outputs.shape).to(outputs.dtype))


CLASSES = Goal(_cross_entropy, _accuracy, keep=lambda outputs: _scores_in(outputs).argmax(1))
ACCURATE_CLASSES = CLASSES._replace(best_by="accuracy")
AMOUNTS = Goal(_squared_error)
