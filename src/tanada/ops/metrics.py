"""The metrics that `evaluate` knows. Each equals scikit-learn's, and is NaN where it is undefined."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tanada.models.signature import Array, Task


class Outcome(NamedTuple):
    """What was true and what the model said. In a classification, both are places among `classes` classes."""

    actual: Array
    predicted: Array  # for a metric that needs probabilities: a column per class
    classes: int = 0


class Metric(NamedTuple):
    compute: Callable[[Outcome], float] | None  # None: it comes with the other scores of its kind of folder
    higher_is_better: bool
    tasks: tuple[Task, ...]
    needs_probabilities: bool = False


def _accuracy(outcome: Outcome) -> float:
    return float((outcome.actual == outcome.predicted).mean())


def _hit_rate(outcome: Outcome, actual_weight: float) -> float:
    """Hits over a blend of each class's actual and predicted counts: of the second class of two, else their mean."""
    import numpy as np

    actual, predicted, classes = outcome
    hits, real, claimed = (
        np.bincount(codes, minlength=classes) for codes in (actual[actual == predicted], actual, predicted)
    )
    totals = actual_weight * real + (1 - actual_weight) * claimed
    rates = np.divide(hits, totals, out=np.zeros(classes), where=totals > 0)
    return float(rates[1] if classes == 2 else rates[real + claimed > 0].mean())


def _logloss(outcome: Outcome) -> float:
    import numpy as np

    actual, probabilities, _ = outcome
    tiny = np.finfo(probabilities.dtype).eps
    return float(-np.log(probabilities[np.arange(len(actual)), actual].clip(tiny, 1 - tiny)).mean())


def _auc(outcome: Outcome) -> float:
    """Of the second class of two, else the mean over the classes present of each against the rest."""
    import numpy as np

    actual, probabilities, classes = outcome
    present = np.unique(actual)
    if len(present) < 2:
        return math.nan
    areas = []
    for code in [1] if classes == 2 else present:
        scores = probabilities[:, code]
        positive, negative = np.sort(scores[actual == code]), np.sort(scores[actual != code])
        beaten = negative.searchsorted(positive, "left") + negative.searchsorted(positive, "right")  # a tie is half
        areas.append(beaten.mean() / (2 * len(negative)))
    return float(np.mean(areas))


def _mse(outcome: Outcome) -> float:
    return float(((outcome.actual - outcome.predicted) ** 2).mean())


def _mae(outcome: Outcome) -> float:
    return float(abs(outcome.actual - outcome.predicted).mean())


def _r2(outcome: Outcome) -> float:
    if len(outcome.actual) < 2:
        return math.nan
    error, variance = _mse(outcome), float(outcome.actual.var())
    return 1 - error / variance if variance else float(error == 0)


_CLASSES: tuple[Task, ...] = ("classification",)
_AMOUNTS: tuple[Task, ...] = ("regression",)
_OF_FOLDERS: dict[Task, tuple[str, ...]] = {
    "multilabel": ("macro_f1", "micro_f1"),
    "segmentation": ("miou", "pixel_accuracy"),
    "detection": ("ap", "ap50"),
}

METRICS: dict[str, Metric] = {
    "accuracy": Metric(_accuracy, True, _CLASSES),
    "logloss": Metric(_logloss, False, _CLASSES, needs_probabilities=True),
    "auc": Metric(_auc, True, _CLASSES, needs_probabilities=True),
    "f1": Metric(lambda outcome: _hit_rate(outcome, 0.5), True, _CLASSES),
    "precision": Metric(lambda outcome: _hit_rate(outcome, 0), True, _CLASSES),
    "recall": Metric(lambda outcome: _hit_rate(outcome, 1), True, _CLASSES),
    "mse": Metric(_mse, False, _AMOUNTS),
    "rmse": Metric(lambda outcome: math.sqrt(_mse(outcome)), False, _AMOUNTS),
    "mae": Metric(_mae, False, _AMOUNTS),
    "r2": Metric(_r2, True, _AMOUNTS),
    **{name: Metric(None, True, (task,)) for task, names in _OF_FOLDERS.items() for name in names},
}
DEFAULT_METRICS: dict[Task, tuple[str, ...]] = {
    "classification": ("accuracy", "logloss", "auc", "f1"),
    "regression": ("rmse", "mae", "r2"),
    **_OF_FOLDERS,
}
