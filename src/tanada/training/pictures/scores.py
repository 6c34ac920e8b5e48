"""The scores of labels, masks and boxes, in training and in `evaluate` alike. Of each, more is better."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tanada.models.neural.heads import overlaps
from tanada.models.signature import Array

_RECALLS = np.linspace(0, 1, 101)
_OVERLAPS = np.linspace(0.5, 0.95, 10)


def label_scores(said: Array, actual: Array) -> dict[str, float]:
    """From booleans with a column per class. A class that neither has does not count."""
    hits, totals = (said & actual).sum(axis=0), said.sum(axis=0) + actual.sum(axis=0)
    if not totals.any():
        return {"macro_f1": 1.0, "micro_f1": 1.0}
    each = 2 * hits[totals > 0] / totals[totals > 0]
    return {"macro_f1": float(each.mean()), "micro_f1": float(2 * hits.sum() / totals.sum())}


def confusion(said: Array, actual: Array, classes: int) -> Array:
    """Counts by the actual class, then the one said. A pixel whose actual value is no class is left out."""
    is_known = actual < classes
    codes = actual[is_known].astype(np.int64) * classes + said[is_known]
    return np.bincount(codes, minlength=classes**2).reshape(classes, classes)


def mask_scores(counts: Array) -> dict[str, float]:
    hits = counts.diagonal()
    unions = counts.sum(axis=0) + counts.sum(axis=1) - hits
    if not unions.any():
        return {"miou": float("nan"), "pixel_accuracy": float("nan")}
    miou = (hits[unions > 0] / unions[unions > 0]).mean()
    return {"miou": float(miou), "pixel_accuracy": float(hits.sum() / counts.sum())}


def box_scores(said: Sequence[Array], actual: Sequence[Array]) -> dict[str, float]:
    """COCO's average precision: over overlaps from 0.5 to 0.95, and at 0.5. A row is corners, class and score."""
    found = np.concatenate(said)
    is_hit = np.concatenate([_hits(*pair) for pair in zip(said, actual, strict=True)])
    areas = []
    for place, count in zip(*np.unique(np.concatenate(actual)[:, 4], return_counts=True), strict=True):
        is_of_class = found[:, 4] == place
        hits = is_hit[is_of_class][np.argsort(-found[is_of_class, 5], kind="stable")].cumsum(axis=0)
        precisions = np.vstack([hits / np.arange(1, len(hits) + 1)[:, None], np.zeros(len(_OVERLAPS))])
        best_onward = np.maximum.accumulate(precisions[::-1])[::-1]
        areas.append(
            [best_onward[(column / count).searchsorted(_RECALLS), level].mean() for level, column in enumerate(hits.T)]
        )
    means = np.mean(areas, axis=0) if areas else np.full(len(_OVERLAPS), np.nan)
    return {"ap": float(means.mean()), "ap50": float(means[0])}


def _hits(said: Array, actual: Array) -> Array:
    """For each box said and each overlap, whether it is the surest to claim an actual box."""
    is_hit, levels = np.zeros((len(said), len(_OVERLAPS)), bool), np.arange(len(_OVERLAPS))
    shares = overlaps(said, actual) * (said[:, 4:5] == actual[:, 4])
    is_free = np.ones((len(_OVERLAPS), len(actual)), bool)
    for row in np.argsort(-said[:, 5], kind="stable"):
        if shares[row].max(initial=0) >= _OVERLAPS[0]:
            nearest = (shares[row] * is_free).argmax(axis=1)
            is_hit[row] = is_free[levels, nearest] & (shares[row, nearest] >= _OVERLAPS)
            is_free[levels, nearest] &= ~is_hit[row]
    return is_hit
