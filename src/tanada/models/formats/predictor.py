"""What every model format provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from tanada.models.signature import Array, Signature


class Predictor(ABC):
    """A model of one format, ready to predict. `rows` is a table, or whatever else the model takes."""

    format: ClassVar[str]  # stored in model files, so it never changes
    libraries: ClassVar[tuple[str, ...]] = ()  # the modules that made it, apart from those that a pickle names
    algorithm: str
    signature: Signature

    @abstractmethod
    def predict(self, rows: Any) -> Array: ...

    @property
    def has_probabilities(self) -> bool:
        return self.signature.classes is not None

    @abstractmethod
    def predict_proba(self, rows: Any) -> Array:
        """One column per class. Called only if `has_probabilities`."""

    def predict_with_proba(self, rows: Any) -> tuple[Array, Array]:
        """Both, which some formats get from one pass."""
        return self.predict(rows), self.predict_proba(rows)

    def column(self, predictions: Array) -> Any:
        """The predictions as Arrow, where an array would not tell their type; else None."""
        return None

    def classify(self, rows: Any) -> Array:
        """The class of each row, even where the library's `predict` gives something else."""
        return self.predict(rows)

    @abstractmethod
    def unwrap(self) -> Any:
        """The library's own object."""

    @abstractmethod
    def dump(self) -> dict[str, bytes]:
        """The files that `load` needs. A pickle's name ends in ".pickle"."""

    @classmethod
    @abstractmethod
    def load(cls, files: dict[str, bytes], signature: Signature) -> Self: ...
