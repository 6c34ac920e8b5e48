"""What a model takes and gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from tanada.tables.schema import Column

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
else:
    Array = Any  # so that annotations resolve without NumPy

Task: TypeAlias = Literal["classification", "regression", "multilabel", "segmentation", "detection"]


class Signature(NamedTuple):
    """The columns that a model reads and the label that it predicts. A part is None where it is unknown."""

    inputs: tuple[Column, ...] | None = None
    label: str | None = None
    task: Task | None = None
    classes: tuple[Any, ...] | None = None
    reads: str | None = None  # "pictures"

    @property
    def input_names(self) -> list[str]:
        return [column.name for column in self.inputs or ()]

    def to_json(self) -> dict[str, Any]:
        inputs = [{"name": name, "kind": kind, "optional": optional} for name, kind, optional, _ in self.inputs or ()]
        return {**self._asdict(), "inputs": inputs or None, "classes": list(self.classes or ()) or None}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Signature:
        inputs = tuple(Column(**column) for column in data["inputs"] or ())
        return cls(inputs or None, data["label"], data["task"], tuple(data["classes"] or ()) or None, data.get("reads"))


def label_array(classes: tuple[Any, ...]) -> Array:
    """Classes as an array to index. Text stays in objects: a fixed width would cost the longest label in every row."""
    import numpy as np

    return np.array(classes, dtype=object if isinstance(classes[0], str) else None)
