"""Logistic regression, as a weight per term and class."""

from __future__ import annotations

from typing import Any

from tanada.models.encoding import numeric_terms
from tanada.models.formats.trained import Trained
from tanada.models.signature import Array


class Linear(Trained):
    """`weights` has a row for each numeric term, then for each code of each category column."""

    format = "linear"
    libraries = ("numpy", "sklearn")
    algorithm = "logistic regression"

    def outputs(self, matrix: Array) -> Array:
        import numpy as np

        weights, start = self.arrays["weights"], 0
        scores = np.tile(self.arrays["intercept"][:, None], len(matrix))
        # Term by term, not one product: BLAS would round a row differently depending on its batch.
        for term in numeric_terms(matrix, self.arrays):
            scores += weights[start, :, None] * term
            start += 1
        for place, levels in self.encoder.levels.items():
            scores += weights[start + matrix[:, place].astype(np.intp)].T
            start += levels
        if len(scores) == 1:  # two classes share one score
            scores = np.vstack([np.zeros_like(scores), scores])
        odds = np.exp(scores - scores.max(axis=0))
        return np.ascontiguousarray((odds / sum(odds)).T)

    def unwrap(self) -> Any:
        import numpy as np
        from sklearn.linear_model import LogisticRegression

        estimator = LogisticRegression()
        estimator.coef_, estimator.intercept_ = self.arrays["weights"].T.copy(), self.arrays["intercept"].copy()
        estimator.classes_, estimator.n_features_in_ = np.array(self.signature.classes), len(self.arrays["weights"])
        return estimator
