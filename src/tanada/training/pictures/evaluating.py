"""Scores a model's labels, masks or boxes against a labelled folder. It needs no PyTorch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from tanada.errors import InvalidInput
from tanada.models.model import Model
from tanada.models.pictures import opened, upright_size
from tanada.training.pictures import masks, scores
from tanada.training.pictures.boxes import read_boxes
from tanada.training.pictures.classes import read_classes

_MASKS_AT_ONCE = 8


def classes_in(folder: Path) -> tuple[list[Path], Any]:
    """The pictures, and an Arrow column of the one class of each."""
    import pyarrow as pa

    pictures, labels, *_ = read_classes(folder, for_test=True)
    if isinstance(labels[0], list):
        raise InvalidInput(f"The model gives one class, but the pictures in {folder} have any number. Give each one.")
    return pictures, pa.chunked_array([labels])


def _of_labels(model: Model, folder: Path) -> dict[str, float]:
    pictures, labels, *_ = read_classes(folder, for_test=True)
    actual = [set(map(str, label if isinstance(label, list) else [label])) for label in labels]
    said = [set(map(str, each)) for each in model.predict(pictures)]
    classes = sorted(set[str]().union(*actual, *said))
    flags = (np.array([[name in row for name in classes] for row in rows], bool) for rows in (said, actual))
    return scores.label_scores(*flags)


def _of_masks(model: Model, folder: Path) -> dict[str, float]:
    """At each picture's own size."""
    (pictures, files, *_), values = masks.read_masks(folder, for_test=True), model.summary["mask_values"]
    counts = np.zeros((len(values), len(values)), np.int64)
    for start in range(0, len(pictures), _MASKS_AT_ONCE):
        part = slice(start, start + _MASKS_AT_ONCE)
        for said, picture, file in zip(model.predict(pictures[part]), pictures[part], files[part], strict=True):
            mask = masks.resized(masks.mask_values(file, picture), said.shape[::-1])
            actual = masks.places_of(mask, values)
            if len(others := mask[(actual == masks.IGNORED) & (mask != masks.IGNORED)]):
                raise InvalidInput(
                    f"The mask {file} holds the value {others[0]}, which no mask in training had. Mend it."
                )
            counts += scores.confusion(said, actual, len(values))
    return scores.mask_scores(counts)


def _of_boxes(model: Model, folder: Path) -> dict[str, float]:
    pictures, labels, *_ = read_boxes(folder, for_test=True)
    classes = sorted({*(model.classes or ()), *(box.label for boxes in labels for box in boxes)})
    places, said = {label: place for place, label in enumerate(classes)}, []
    for picture, found in zip(pictures, model.predict(pictures), strict=True):
        with opened(picture) as stored:
            sides = [*2 * upright_size(stored), 1, 1]
        rows = [[*each["box"], places[each["label"]], each["score"]] for each in found]
        said.append(np.array(rows).reshape(-1, 6) / sides)
    actual = [np.array([[*corners, places[label]] for label, corners in boxes]).reshape(-1, 5) for boxes in labels]
    return scores.box_scores(said, actual)


SCORERS = {"multilabel": _of_labels, "segmentation": _of_masks, "detection": _of_boxes}
