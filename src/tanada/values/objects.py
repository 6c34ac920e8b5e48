"""Channels for NumPy arrays, figures and pickled objects."""

from __future__ import annotations

import os
import pickle
import sys
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

from tanada.values.channel import Channel, Mismatch, StoredChannel, ValueIO, Verdict
from tanada.values.encoded import Encoded
from tanada.values.files import stored_file

T = TypeVar("T")
PICKLED = "tanada.pickled"
Pickled: TypeAlias = Annotated[T, PICKLED]


class ArrayChannel(StoredChannel):
    tags = ("array",)

    def __init__(self, dtype: type | None = None) -> None:
        self.dtype = dtype

    def __str__(self) -> str:
        return f"NDArray[{self.dtype.__name__}]" if self.dtype else "numpy.ndarray"

    def _checked(self, array: Any) -> Any:
        if self.dtype and not issubclass(array.dtype.type, self.dtype):
            raise Mismatch(f"needs {self}, but got an array of {array.dtype}.")
        return array

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        import numpy as np

        if io.lenient and isinstance(value, list):
            value = np.array(value, dtype=self.dtype)
        if type(value) not in (np.ndarray, np.memmap):  # a masked array would lose its mask
            raise self.refuse(value)
        as_objects = value.dtype.hasobject
        if as_objects and not all(type(item) is str and not item.endswith("\0") for item in value.flat):
            raise Mismatch("is an array of Python objects. Declare it td.Pickled[numpy.ndarray].")
        stored = value.astype(object).astype(str) if as_objects else value
        blob = io.put(lambda sink: np.save(sink, stored, allow_pickle=False), ".npy", self._checked(value))
        summary = {"shape": list(value.shape), "dtype": str(value.dtype)}
        return {"$": "array", "blob": blob, "summary": summary}

    def load(self, data: dict[str, Any], io: ValueIO) -> Any:
        import numpy as np

        # A private mapping: readers share the pages until one of them writes.
        array = np.asarray(np.load(io.path(data["blob"]), mmap_mode="c", allow_pickle=False))
        return self._checked(array.astype(object) if data["summary"]["dtype"] == "object" else array)

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        if not isinstance(offered, ArrayChannel):
            return False
        verdict.unsure |= bool(self.dtype and not offered.dtype)
        return not (self.dtype and offered.dtype) or issubclass(offered.dtype, self.dtype)

    def parse(self, text: str) -> Any:
        from tanada.values.containers import parse_json

        return parse_json(self, text, "[1, 2]")

    def json_schema(self) -> dict[str, Any]:
        return {"type": "array"}


class FigureChannel(StoredChannel):
    """Stored as a picture or Plotly's JSON, which any later version can show. Without a library it decodes to that."""

    tags = ("figure",)

    def __init__(self, library: str | None = None) -> None:
        self.library = library

    def __str__(self) -> str:
        return f"{self.library} Figure"

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        if not any(
            (kind.__module__.split(".")[0], kind.__name__) == (self.library, "Figure") for kind in type(value).mro()
        ):
            raise self.refuse(value)
        if self.library == "plotly":
            blob = io.put(lambda sink: sink.write(value.to_json().encode()), ".json", value)
            return {"$": "figure", "blob": blob, "summary": {"name": "figure.json"}}
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(value)  # or a warm worker would keep every figure that it ever drew
        return {
            "$": "figure",
            "object": io.put(lambda sink: _pickle(value, sink), ".pickle", value),
            "blob": io.put(lambda sink: value.savefig(sink, format="png", bbox_inches="tight"), ".png", value),
            "summary": {"name": "figure.png"},
        }

    def load(self, data: dict[str, Any], io: ValueIO) -> Any:
        if self.library is None:
            return stored_file(data, io)
        if ("object" in data) != (self.library == "matplotlib"):
            raise Mismatch(f"needs {self}, but got a figure of another library.")
        if self.library == "matplotlib":
            return pickle.loads(Path(io.path(data["object"])).read_bytes())
        return __import__("plotly.io").io.read_json(io.path(data["blob"]))

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        return isinstance(offered, FigureChannel) and offered.library == self.library


def _pickle(value: Any, sink: Any) -> None:
    from tanada.values.usercode import dumps

    try:
        content = dumps(value, with_modules=False)
    except Exception as error:
        raise Mismatch(f"cannot be pickled: {error}.") from None
    sink.write(content)


class PickledChannel(StoredChannel):
    """Classes are compared by name, since a class that travelled by pickle is not the same object."""

    tags = ("pickled",)

    def __init__(self, kind: type = object) -> None:
        self.kind = kind

    def __str__(self) -> str:
        return f"Pickled[{self.kind.__name__}]"

    def _covers(self, kind: type) -> bool:
        return issubclass(kind, self.kind) or any(base.__name__ == self.kind.__name__ for base in kind.__mro__)

    def _checked(self, value: Any) -> Any:
        if not self._covers(type(value)):
            raise self.refuse(value)
        return value

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        from tanada.values.fingerprint import code_behind

        blob = io.put(lambda sink: _pickle(self._checked(value), sink), ".pickle", value)
        # A pickle names its classes without holding their code, so that code joins the value's identity.
        code = code_behind(value) or os.urandom(16).hex()
        return {"$": "pickled", "blob": blob, "code": code, "summary": {"class": type(value).__qualname__}}

    def load(self, data: dict[str, Any], io: ValueIO) -> Any:
        from tanada.values.usercode import Unpickler

        with Path(io.path(data["blob"])).open("rb") as file:
            try:
                return self._checked(Unpickler(file).load())
            except (ImportError, AttributeError) as error:
                kind = data["summary"]["class"]
                raise Mismatch(f"is a pickled {kind}, whose code cannot be imported here: {error}.") from None

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        if not isinstance(offered, PickledChannel):
            return False
        verdict.unsure |= offered.kind is object and self.kind is not object
        return offered.kind is object or self._covers(offered.kind)

    def parse(self, text: str) -> Any:
        raise Mismatch(f"is {self}, which can only be given from Python.")
