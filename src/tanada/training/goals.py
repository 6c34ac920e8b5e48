"""The usual losses and scores."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tanada.errors import InvalidInput
from tanada.models.neural.runtimes import tensors_in
from tanada.training.plan import Goal

Loss = Callable[[Any, Any], torch.Tensor]
_IGNORED = -100
_ELEMENTWISE = (nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss, nn.BCELoss, nn.BCEWithLogitsLoss)
_FUNCTIONS = (functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss)


def _scores_in(outputs: Any) -> torch.Tensor:
    """With the classes second, where transformers has them last."""
    scores: torch.Tensor = tensors_in(outputs)[0]
    return scores.movedim(-1, 1) if hasattr(outputs, "logits") and scores.ndim == 3 else scores


def _per_target(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """PyTorch's own mean is NaN for a batch in which every target is ignored."""
    return functional.cross_entropy(scores, targets, reduction="sum") / (targets != _IGNORED).sum().clamp(min=1)


def _cross_entropy(outputs: Any, targets: torch.Tensor, loss: Loss = _per_target) -> torch.Tensor:
    scores = _scores_in(outputs)
    # The loss of one class is always 0.
    if scores.ndim < 2 or scores.shape[1] < 2 or targets.numel() * scores.shape[1] != scores.numel():
        raise InvalidInput(
            f"Whole-number targets are classes, which need a score each, but the shapes are {tuple(targets.shape)} "
            f"and {tuple(scores.shape)}. Give the network an output per class, make the targets floats, or pass loss=."
        )
    try:
        return loss(scores, targets.long().reshape(len(scores), *scores.shape[2:]))
    except IndexError as error:
        raise InvalidInput(f"{error} Number the network's {scores.shape[1]} classes from 0.") from None


def _accuracy(said: Any, targets: Any, ignored: int = _IGNORED) -> dict[str, float]:
    said, targets = (
        torch.cat([row.ravel() for row in each]) if isinstance(each, list) else each for each in (said, targets)
    )
    return {"accuracy": float((said.ravel() == targets.ravel())[targets.ravel() != ignored].double().mean())}


def _elementwise(outputs: Any, targets: torch.Tensor, loss: Loss = functional.mse_loss) -> torch.Tensor:
    amounts = tensors_in(outputs)[0]
    if amounts.numel() != targets.numel():  # broadcasting would learn the mean
        raise InvalidInput(
            f"The loss needs a target for each output, but the shapes are {tuple(targets.shape)} and "
            f"{tuple(amounts.shape)}. Match the two; for classes, make the targets whole numbers."
        )
    return loss(amounts, targets.reshape(amounts.shape).to(amounts.dtype))


def goal_for(loss: Loss | None, *, has_classes: bool) -> Goal:
    """PyTorch's own losses get their arguments in the shapes that they need."""
    if loss is None:
        return CLASSES if has_classes else AMOUNTS
    if isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) and has_classes:
        accuracy = partial(_accuracy, ignored=loss.ignore_index)
        return CLASSES._replace(loss=partial(_cross_entropy, loss=loss), scores=accuracy)
    return Goal(partial(_elementwise, loss=loss) if isinstance(loss, _ELEMENTWISE) or loss in _FUNCTIONS else loss)


CLASSES = Goal(_cross_entropy, _accuracy, keep=lambda outputs: _scores_in(outputs).argmax(1))
ACCURATE_CLASSES = CLASSES._replace(best_by="accuracy")
AMOUNTS = Goal(_elementwise)
