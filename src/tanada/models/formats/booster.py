"""A LightGBM Booster that the user trained, kept in LightGBM's own text."""

from __future__ import annotations

import re
from typing import Any, Self

from tanada.errors import InvalidInput
from tanada.models.formats.foreign import Foreign
from tanada.models.signature import Array, Signature, Task

_FILE = "booster.txt"
_CLASSIFYING = ("binary", "multiclass", "multiclassova")
_REGRESSING = ("regression", "regression_l1", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie")


def booster_from(text: str) -> Any:
    import lightgbm

    if "\nend of trees" not in text:  # LightGBM would read past the end, and take the process down
        raise InvalidInput("The LightGBM model is cut short. Save or copy it again.")
    try:
        return lightgbm.Booster(model_str=text)
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise InvalidInput(f"LightGBM cannot read the model: {error}") from None


def per_class(outputs: Array) -> Array:
    """Probabilities with a column per class, where LightGBM gives only the second of two."""
    import numpy as np

    return np.column_stack([1 - outputs, outputs]) if outputs.ndim == 1 else outputs


class Booster(Foreign):
    format = "lightgbm"
    libraries = ("lightgbm",)

    def _task_and_classes(self) -> tuple[Task | None, tuple[Any, ...] | None]:
        found = re.search(r"^objective=(\w+)", self.model.model_to_string(num_iteration=1), re.MULTILINE)
        objective = found[1] if found else None
        if objective in _CLASSIFYING:
            return "classification", tuple(range(max(2, self.model.num_model_per_iteration())))
        return "regression" if objective in _REGRESSING else None, None

    @property
    def has_probabilities(self) -> bool:
        return self.signature.classes is not None

    def predict(self, rows: Any) -> Array:
        outputs = self.model.num_model_per_iteration()
        return self._call(self.model.predict, rows, empty=(outputs,) if outputs > 1 else ())

    def predict_proba(self, rows: Any) -> Array:
        return per_class(self.predict(rows))

    def classify(self, rows: Any) -> Array:
        places: Array = self.predict_proba(rows).argmax(axis=1) if self.has_probabilities else self.predict(rows)
        return places

    def dump(self) -> dict[str, bytes]:
        return {_FILE: self.model.model_to_string().encode()}

    @classmethod
    def load(cls, files: dict[str, bytes], signature: Signature) -> Self:
        return cls(booster_from(files[_FILE].decode()))
