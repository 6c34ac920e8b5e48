"""The way out of a network: each head turns a batch's outputs into one answer per row. None needs PyTorch."""

from __future__ import annotations

import base64
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tanada.errors import InvalidInput
from tanada.models.signature import Array, label_array

Classes = tuple[Any, ...]
Sizes = Sequence[tuple[int, int]]
MOST_BOXES = 300
_MOST_CANDIDATES = 3000


class Head(ABC):
    """A dataclass whose fields are JSON data."""

    kind: ClassVar[str]  # stored in model files, so it never changes
    gives_probabilities: ClassVar[bool] = False

    @abstractmethod
    def values(self, outputs: Sequence[Array], sizes: Sizes, classes: Classes) -> Array:
        """The probabilities if it gives those, else the predictions."""

    def predictions(self, values: Array, classes: Classes) -> Array:
        return values

    def nothing(self, classes: Classes) -> Array:
        """The values of no rows."""
        import numpy as np

        return np.empty((0, len(classes)) if self.gives_probabilities else 0)

    def column(self, predictions: Array, classes: Classes) -> Any:
        """The predictions as Arrow, where an array would not tell their type."""
        return None


def _objects(items: Sequence[Any]) -> Array:
    import numpy as np

    return np.fromiter(items, object, len(items))


def _arrow_type(classes: Classes) -> Any:
    import pyarrow as pa

    return pa.array(classes).type


@dataclass
class Raw(Head):
    kind = "raw"

    def values(self, outputs: Sequence[Array], sizes: Sizes, classes: Classes) -> Array:
        return outputs[0]


@dataclass
class Amount(Head):
    kind = "amount"
    origin: float
    unit: float

    def values(self, outputs: Sequence[Array], sizes: Sizes, classes: Classes) -> Array:
        amounts: Array = outputs[0][:, 0].astype(float) * self.unit + self.origin
        return amounts


@dataclass
class OneClass(Head):
    kind, gives_probabilities = "class", True
    are_shares: bool = False  # the network ends with its own softmax or sigmoid

    def values(self, outputs: Sequence[Array], sizes: Sizes, classes: Classes) -> Array:
        import numpy as np

        scores = outputs[0].astype(float)
        if len(classes) == 2 and scores.size == len(scores):  # two classes may share one score
            scores = np.column_stack([1 - scores if self.are_shares else np.zeros(len(scores)), scores])
        if scores.shape[1:] != (len(classes),):
            raise InvalidInput(
                f"The network gives the shape {scores.shape[1:]} for each row, but has {len(classes)} classes. "
                "List a class for each of its scores, in their order."
            )
        if not np.isfinite(scores.max(axis=1)).all():
            raise InvalidInput("The network's scores are not finite for a row. Look for gaps in its input.")
        odds = scores if self.are_shares else np.exp(scores - scores.max(axis=1, keepdims=True))
        shares: Array = odds / odds.sum(axis=1, keepdims=True)
        return shares

    def predictions(self, values: Array, classes: Classes) -> Array:
        labels: Array = label_array(classes)[values.argmax(axis=1)]
        return labels


@dataclass
class Labels(Head):
    """Any number of labels for a row: those that are more likely than not."""

    kind, gives_probabilities = "labels", True

    def values(self, outputs: Sequence[Array], sizes: Sizes, classes: Classes) -> Array:
        import numpy as np

        shares: Array = (1 + np.tanh(outputs[0].astype(float) / 2)) / 2  # the sigmoid, without overflow
        return shares

    def predictions(self, values: Array, classes: Classes) -> Array:
        return _objects([[classes[place] for place in (row > 0.5).nonzero()[0]] for row in values])

    def column(self, predictions: Array, classes: Classes) -> Any:
        import pyarrow as pa

        return pa.array(predictions, pa.list_(_arrow_type(classes)))


@dataclass
class Masks(Head):
    """For each picture, an array of its own height and width that holds each pixel's place among the classes."""

    kind = "masks"

    def values(self, outputs: Sequence[Array], sizes: Sizes, classes: Classes) -> Array:
        return _objects([self._mask(logits, size) for logits, size in zip(outputs[0], sizes, strict=True)])

    @staticmethod
    def _mask(logits: Array, size: tuple[int, int]) -> Array:
        import numpy as np
        from PIL import Image

        mask, best = np.zeros(size[::-1], np.uint8), np.full(size[::-1], -np.inf, np.float32)
        for place in np.unique(logits.argmax(axis=0)):  # scores are enlarged, not the mask, so that edges are smooth
            scores = np.asarray(Image.fromarray(logits[place]).resize(size, Image.Resampling.BILINEAR))
            mask[scores > best] = place
            np.maximum(best, scores, out=best)
        return mask

    def column(self, predictions: Array, classes: Classes) -> Any:
        import pyarrow as pa
        from PIL import Image

        addresses = []
        for mask in predictions:
            Image.fromarray(mask).save(file := io.BytesIO(), "PNG")
            addresses.append(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}")
        return pa.array(addresses, pa.string())


@dataclass
class Boxes(Head):
    """The outputs are a score for each place and class, and a box for each place, as shares of the picture's sides."""

    kind = "boxes"
    least_score: float = 0.05
    most_overlap: float = 0.5

    def values(self, outputs: Sequence[Array], sizes: Sizes, classes: Classes) -> Array:
        pictures = []
        for scores, boxes, size in zip(outputs[0], outputs[1], sizes, strict=True):
            found = self.found(scores, boxes).tolist()
            pictures.append(
                [
                    {
                        "label": classes[int(place)],
                        "score": round(score, 4),
                        "box": [round(share * side, 1) for share, side in zip(box, 2 * size, strict=True)],
                    }
                    for *box, place, score in found
                ]
            )
        return _objects(pictures)

    def found(self, scores: Array, boxes: Array) -> Array:
        """Rows of left, top, right, bottom, class and score, the surest first. Of overlapping boxes, one is left."""
        import numpy as np

        places, classes = np.nonzero(scores > self.least_score)
        waiting = np.column_stack([boxes[places].clip(0, 1), classes, scores[places, classes]])
        waiting, kept = waiting[np.argsort(-waiting[:, 5], kind="stable")[:_MOST_CANDIDATES]], list[Array]()
        while len(waiting) and len(kept) < MOST_BOXES:
            kept.append(best := waiting[0])
            waiting = waiting[1:]
            waiting = waiting[(waiting[:, 4] != best[4]) | (overlaps(best[None], waiting)[0] <= self.most_overlap)]
        return np.array(kept).reshape(-1, 6)

    def column(self, predictions: Array, classes: Classes) -> Any:
        import pyarrow as pa

        fields = {"label": _arrow_type(classes), "score": pa.float64(), "box": pa.list_(pa.float64())}
        return pa.array(predictions, pa.list_(pa.struct(fields)))


def overlaps(boxes: Array, others: Array) -> Array:
    """The intersection over the union of each box with each of the others."""
    import numpy as np

    one, two = boxes[:, None, :4], others[None, :, :4]
    shared = (np.minimum(one[..., 2:], two[..., 2:]) - np.maximum(one[..., :2], two[..., :2])).clip(0).prod(axis=2)
    areas = sum((each[..., 2:] - each[..., :2]).prod(axis=2) for each in (one, two))
    shares: Array = shared / np.maximum(areas - shared, 1e-12)
    return shares


HEADS: dict[str, type[Head]] = {kind.kind: kind for kind in (Raw, Amount, OneClass, Labels, Masks, Boxes)}
