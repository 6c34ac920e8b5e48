"""Gradient-boosted trees from the built-in learner: LightGBM's text behind our encoder."""

from __future__ import annotations

import functools
from typing import Any

from tanada.models.formats.booster import booster_from, per_class
from tanada.models.formats.trained import Trained
from tanada.models.signature import Array


class Gbdt(Trained):
    format = "gbdt"
    libraries = ("lightgbm", "numpy")
    algorithm = "gradient-boosted trees"

    @functools.cached_property
    def _booster(self) -> Any:
        return self.unwrap()

    def outputs(self, matrix: Array) -> Array:
        import numpy as np

        classes = self.signature.classes
        if not len(matrix):
            return np.empty((0, len(classes)) if classes else 0)
        outputs: Array = self._booster.predict(matrix)
        return per_class(outputs) if classes else outputs

    def unwrap(self) -> Any:
        return booster_from(self.arrays["booster"].tobytes().decode())
