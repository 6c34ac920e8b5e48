"""Model: a trained model of any format, with the one path by which it predicts."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput
from tanada.models.container import Container
from tanada.models.files import read_model_file
from tanada.models.formats import predictor_for
from tanada.models.pipeline import Pipeline
from tanada.models.signature import Array, Signature
from tanada.opaque import Opaque

__all__ = ["Model", "Signature", "as_model"]


class Model(Opaque):
    """A trained model: a scikit-learn or LightGBM object, any object with `predict`, or a model's file.

    `preprocess` gets the rows before the model does, as a pandas frame if they are a table, and is stored with it.
    """

    stored: tuple[str, dict[str, Any]] | None = None  # the store that it came from, and its form there
    version: str | None = None  # such as "churn:3", when it came from the registry
    _read: Callable[[], Container] | None = None  # None while it exists only in memory
    _description: dict[str, Any] | None = None

    def __init__(self, model: Any, preprocess: Callable[[Any], Any] | None = None) -> None:
        if preprocess is not None and not callable(preprocess):
            raise InvalidInput(f"preprocess must be a function of the rows, but got {type(preprocess).__name__}.")
        if isinstance(model, str | os.PathLike):
            model = read_model_file(model)
        if isinstance(model, Container):
            container = model
            model = Model.deferred(lambda: container, container.description)
        if not isinstance(model, Model):
            pipeline = model if isinstance(model, Pipeline) else Pipeline(predictor_for(model), {})
        elif preprocess is None:
            vars(self).update(vars(model))
            return
        else:
            pipeline = model._pipeline
        self._pipeline = pipeline._replace(steps=(preprocess, *pipeline.steps)) if preprocess else pipeline

    @classmethod
    def deferred(cls, read: Callable[[], Container], description: dict[str, Any]) -> Model:
        """A stored model, which is read when something beyond its description is wanted."""
        model = cls.__new__(cls)
        model._read, model._description = read, description
        return model

    @functools.cached_property
    def _pipeline(self) -> Pipeline:
        return Pipeline.unpacked(self.packed())

    def predict(self, rows: Any) -> Array:
        """One result per row. A table's columns are matched by name; an array's are taken in order."""
        return self._pipeline.predictor.predict(self._pipeline.prepared(rows))

    def predict_proba(self, rows: Any) -> Array:
        """For each row, the probability of each of `classes`."""
        if not self.has_probabilities:
            raise InvalidInput(f"{self!r} gives no probabilities: it is not a classifier with predict_proba.")
        return self._pipeline.predictor.predict_proba(self._pipeline.prepared(rows))

    def classify(self, rows: Any) -> Array:
        """Like `predict`, but gives classes even where the library's own `predict` gives probabilities."""
        return self._pipeline.predictor.classify(self._pipeline.prepared(rows))

    @property
    def has_probabilities(self) -> bool:
        return self._pipeline.predictor.has_probabilities

    @property
    def signature(self) -> Signature:
        return Signature.from_json(self._description["signature"]) if self._description else self._pipeline.signature

    @property
    def classes(self) -> tuple[Any, ...] | None:
        return self.signature.classes

    @property
    def algorithm(self) -> str:
        return self._description["algorithm"] if self._description else self._pipeline.predictor.algorithm

    @property
    def description(self) -> dict[str, Any]:
        """Its format, algorithm, signature and package versions, as JSON data."""
        return self._description or self.packed().description

    @property
    def summary(self) -> dict[str, Any]:
        """A few facts for people to read, such as the columns that training left out."""
        return self.packed().summary

    def unwrap(self) -> Any:
        """The library's own object. A stored model never changes, so it gives a new copy each time."""
        return (Pipeline.unpacked(self._read()) if self._read else self._pipeline).predictor.unwrap()

    def packed(self) -> Container:
        return self._read() if self._read else self._pipeline.packed()

    def to_bytes(self) -> bytes:
        self.packed().write(buffer := io.BytesIO())
        return buffer.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the one file that `Model(path)` opens."""
        Path(path).write_bytes(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self.to_bytes(),), {"version": self.version}

    def __repr__(self) -> str:
        inputs, label, task, _ = self.signature
        parts = [self.algorithm, task, label and f'label "{label}"', f"{len(inputs)} features" if inputs else ""]
        return f"<Model{f' {self.version}' if self.version else ''}: {', '.join(filter(None, parts))}>"


def as_model(model: Any) -> Model:
    return model if isinstance(model, Model) else Model(model)


def _from_bytes(content: bytes) -> Model:
    return Model(Container.read(io.BytesIO(content), "The pickled model"))
