"""What the models of the built-in learners share: an encoder, and plain arrays in place of pickles."""

from __future__ import annotations

import io
import json
from abc import abstractmethod
from typing import Any, Self

from tanada.models.encoding import Encoder
from tanada.models.formats.predictor import Predictor
from tanada.models.inputs import as_table
from tanada.models.signature import Array, Signature, label_array

_VOCABULARIES = "vocabularies.json"


class Trained(Predictor):
    def __init__(self, signature: Signature, encoder: Encoder, arrays: dict[str, Array]) -> None:
        self.signature, self.encoder, self.arrays = signature, encoder, arrays

    @abstractmethod
    def outputs(self, matrix: Array) -> Array:
        """For encoded rows: a probability per class, or one number each in a regression."""

    def predict(self, rows: Any) -> Array:
        return self.predict_with_proba(rows)[0]

    def predict_with_proba(self, rows: Any) -> tuple[Array, Array]:
        outputs, classes = self.predict_proba(rows), self.signature.classes
        return label_array(classes)[outputs.argmax(axis=1)] if classes else outputs, outputs

    def predict_proba(self, rows: Any) -> Array:
        return self.outputs(self.encoder.encode(as_table(rows, self.signature.input_names)))

    def dump(self) -> dict[str, bytes]:
        import numpy as np

        files = {_VOCABULARIES: json.dumps(self.encoder.vocabularies).encode()}
        for name, array in self.arrays.items():
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
            files[f"{name}.npy"] = buffer.getvalue()
        return files

    @classmethod
    def load(cls, files: dict[str, bytes], signature: Signature) -> Self:
        import numpy as np

        arrays = {
            name.removesuffix(".npy"): np.load(io.BytesIO(content), allow_pickle=False)
            for name, content in files.items()
            if name.endswith(".npy")
        }
        return cls(signature, Encoder(signature.inputs or (), json.loads(files[_VOCABULARIES])), arrays)
