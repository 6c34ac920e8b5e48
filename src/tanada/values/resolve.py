"""Finds the channel for an annotation, a value or a stored form."""

from __future__ import annotations

import collections.abc as abc
import enum
import functools
import importlib
import inspect
import json
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from tanada.values.channel import Channel, Mismatch, ValueIO, Verdict
from tanada.values.containers import DictChannel, SequenceChannel, TupleChannel, UnionChannel
from tanada.values.encoded import SCALARS, Encoded, holds_future
from tanada.values.records import RecordChannel, annotations_of, fields_of, generic_record, validation_message
from tanada.values.scalars import SPELLINGS, EnumChannel, LiteralChannel, ScalarChannel, SpelledChannel, as_python

MAX_NESTING = 50

# Channels of heavy or higher-layer types, by name, so that none is imported before it is used.
# (package, class) -> (module, factory, arguments), and the same for stored tags.
_Lazy = tuple[str, str, tuple[Any, ...]]
_BY_CLASS: dict[tuple[str, str], _Lazy] = {
    ("tanada", "Dataset"): ("tanada.values.table", "TableChannel", ()),
    ("pandas", "DataFrame"): ("tanada.values.table", "TableChannel", ("pandas",)),
    ("pandas", "Series"): ("tanada.values.table", "SeriesChannel", ()),
    ("polars", "DataFrame"): ("tanada.values.table", "TableChannel", ("polars",)),
    ("pyarrow", "Table"): ("tanada.values.table", "TableChannel", ("pyarrow",)),
    ("tanada", "File"): ("tanada.values.files", "PathChannel", ("file",)),
    ("tanada", "Folder"): ("tanada.values.files", "PathChannel", ("folder",)),
    ("numpy", "ndarray"): ("tanada.values.objects", "ArrayChannel", ()),
    ("numpy", "memmap"): ("tanada.values.objects", "ArrayChannel", ()),
    ("matplotlib", "Figure"): ("tanada.values.objects", "FigureChannel", ("matplotlib",)),
    ("plotly", "Figure"): ("tanada.values.objects", "FigureChannel", ("plotly",)),
    ("tanada", "Model"): ("tanada.models.channel", "ModelChannel", ()),
    ("tanada", "Env"): ("tanada.environments.channel", "EnvChannel", ()),
}
_BY_TAG: dict[str, _Lazy] = {
    "table": ("tanada.values.table", "as_stored", ()),
    "series": _BY_CLASS["pandas", "Series"],
    "file": _BY_CLASS["tanada", "File"],
    "folder": _BY_CLASS["tanada", "Folder"],
    "array": _BY_CLASS["numpy", "ndarray"],
    "figure": ("tanada.values.objects", "FigureChannel", ()),
    "pickled": ("tanada.values.objects", "PickledChannel", ()),
    "model": _BY_CLASS["tanada", "Model"],
    "environment": _BY_CLASS["tanada", "Env"],
    "enum": ("tanada.values.scalars", "EnumChannel", ()),
    **{tag: ("tanada.values.scalars", "SpelledChannel", (tag,)) for tag in SPELLINGS},
}
_NUMPY_SCALARS = {"floating": float, "integer": int, "bool": bool}
_SEQUENCES = {list: list, abc.Sequence: list, abc.Iterable: list, set: set, abc.Set: set, frozenset: frozenset}


def _make(lazy: _Lazy) -> Channel:
    module, factory, arguments = lazy
    return getattr(importlib.import_module(module), factory)(*arguments)  # type: ignore[no-any-return]


def channel_for(annotation: Any, namespace: Mapping[str, Any] = {}, depth: int = 0) -> Channel:
    """`namespace` holds the local names that postponed annotations may refer to."""
    if depth > MAX_NESTING:
        raise Mismatch(f"contains itself or nests over {MAX_NESTING} deep. Declare it td.Pickled[...].")
    inner = functools.partial(channel_for, namespace=namespace, depth=depth + 1)
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if annotation is Any:
        return ANY
    if annotation is None or annotation in tuple(SCALARS):
        return ScalarChannel(annotation or type(None))
    if origin is Annotated:
        return _annotated(arguments[0], arguments[1:], inner)
    if origin is Literal and all(type(choice) in SCALARS for choice in arguments):
        return LiteralChannel(arguments)
    if origin in (typing.Union, types.UnionType):
        members = [inner(member) for member in arguments]
        if list(map(str, members)) == ["Dataset", "Folder"]:
            from tanada.values.table import TableOrFolderChannel

            return TableOrFolderChannel(members)
        return UnionChannel(members)
    if origin in (typing.Required, typing.NotRequired):
        return inner(arguments[0])
    if type(origin).__name__ == "TypeAliasType":
        return inner(origin.__value__[arguments] if arguments else origin.__value__)
    if hasattr(annotation, "__supertype__"):
        return inner(annotation.__supertype__)
    if not isinstance(origin, type):
        raise _unsupported(str(annotation))
    if origin in _SEQUENCES:
        return SequenceChannel(inner(arguments[0]) if arguments else ANY, _SEQUENCES[origin])
    if origin is tuple:
        if arguments and arguments[-1] is not ...:
            return TupleChannel([inner(item) for item in arguments])
        return SequenceChannel(inner(arguments[0]) if arguments else ANY, tuple)
    if origin in (dict, abc.Mapping):
        return DictChannel(*map(inner, arguments)) if arguments else DictChannel(ANY, ANY)  # type: ignore[arg-type]
    if (names := fields_of(origin)) is not None:
        hints = annotations_of(origin, namespace)
        return RecordChannel(origin, {name: _field(name, hints.get(name, Any), inner) for name in names})
    return _for_class(origin, arguments)


def _field(name: str, annotation: Any, inner: Any) -> Channel:
    try:
        return inner(annotation)  # type: ignore[no-any-return]
    except Mismatch as mismatch:
        raise (mismatch if "contains itself" in str(mismatch) else mismatch.at(f".{name}")) from None


def _for_class(kind: type, arguments: tuple[Any, ...]) -> Channel:
    if issubclass(kind, enum.Enum):
        return EnumChannel(kind)
    for tag, spelling in SPELLINGS.items():
        if issubclass(kind, spelling.kind):
            return SpelledChannel(tag, pandas=kind.__module__.startswith("pandas"))
    for base in kind.__mro__:
        if base.__module__ == "numpy" and base.__name__ in _NUMPY_SCALARS:
            return ScalarChannel(_NUMPY_SCALARS[base.__name__])
    lazy = _BY_CLASS.get((kind.__module__.partition(".")[0], kind.__name__))
    if issubclass(kind, Path):
        raise Mismatch("is a Path. Declare td.File or td.Folder so that its content is tracked, or str for a name.")
    if lazy is None:
        raise _unsupported(kind.__name__)
    if kind.__name__ == "Dataset" and arguments and arguments[0] is not Any:
        from tanada.tables.schema import Schema, columns_of
        from tanada.values.table import TableChannel

        if not (isinstance(arguments[0], type) and issubclass(arguments[0], Schema)):
            raise Mismatch(f"is a Dataset of {arguments[0]}, which must be a subclass of td.Schema.")
        return TableChannel("dataset", columns_of(arguments[0]), schema_name=arguments[0].__name__)
    if kind.__name__ == "ndarray" and arguments:
        dtype = next(iter(get_args(arguments[-1])), None)
        return _make((*lazy[:2], (dtype if isinstance(dtype, type) and dtype is not Any else None,)))
    return _make(lazy)


def _unsupported(name: str) -> Mismatch:
    return Mismatch(f"is {name}, which Tanada cannot store. Declare it td.Pickled[{name}] to pickle it.")


def _annotated(annotation: Any, notes: tuple[Any, ...], inner: Any) -> Channel:
    from tanada.values.objects import PICKLED, PickledChannel

    if PICKLED in notes:
        kind = get_origin(annotation) or annotation
        checkable = isinstance(kind, type) and kind not in (Any, types.UnionType, typing.Union)
        return PickledChannel(kind if checkable and not getattr(kind, "_is_protocol", False) else object)
    rules = [note for note in notes if type(note).__module__.startswith(("pydantic", "annotated_types"))]
    return ConstrainedChannel(inner(annotation), Annotated[annotation, *rules]) if rules else inner(annotation)


class ConstrainedChannel(Channel):
    """`Annotated[int, pydantic.Field(ge=1)]` and the like."""

    def __init__(self, inner: Channel, annotation: Any) -> None:
        self.inner, self.annotation = inner, annotation

    def __str__(self) -> str:
        return str(self.inner)

    def __reduce__(self) -> tuple[Any, ...]:
        return ConstrainedChannel, (self.inner, self.annotation)

    @functools.cached_property
    def _adapter(self) -> Any:
        import pydantic

        return pydantic.TypeAdapter(self.annotation)

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        data = self.inner.encode(value, io)
        if type(data) in SCALARS:  # anything else may hold futures, and is checked on entry
            self.decode(data, io)
        return data

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        value = self.inner.decode(data, io)
        try:
            if not holds_future(data):
                self._adapter.validate_python(value)
        except ValueError as error:
            raise Mismatch(f"refuses {value!r}: {validation_message(error)}.") from None
        return value

    def alternatives(self) -> list[Channel]:
        return self.inner.alternatives()

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        verdict.unsure = True
        return self.inner.fits(offered, by, verdict)

    def member(self, key: Any, by: str) -> tuple[Any, Channel]:
        return self.inner.member(key, by)

    def parse(self, text: str) -> Any:
        return self.inner.parse(text)

    def json_schema(self) -> dict[str, Any]:
        return {**self._adapter.json_schema(), **self.inner.json_schema()}


class AnyChannel(Channel):
    """Takes each value as the type that it has. It never pickles: that must be declared."""

    def __str__(self) -> str:
        return "Any"

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        value = as_python(value)
        if type(value) in SCALARS:
            return value
        try:
            return channel_of(value).encode(value, io)
        except RecursionError:
            raise Mismatch("contains itself or nests too deeply. Declare it td.Pickled[...].") from None

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        if isinstance(data, list):
            return [io.decode(self, item) for item in data]
        if not isinstance(data, dict):
            return data
        tag = data["$"]
        if tag == "record":
            kind = io.classes.get(data["name"])
            names = fields_of(kind) if isinstance(kind, type) else None
            if kind and names is not None and names.keys() >= data["fields"].keys():
                return RecordChannel(kind, dict.fromkeys(names, self)).decode(data, io)
            values = {name: io.decode(self, item) for name, item in data["fields"].items()}
            return values if data.get("is_dict") else generic_record(data["name"], values)
        if tag in ("dict", "tuple", "set"):
            return channel_for({"dict": dict, "tuple": tuple, "set": set}[tag]).decode(data, io)
        return _make(_BY_TAG[tag]).decode(data, io)

    def alternatives(self) -> list[Channel]:
        return []

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        return True

    def check(self, offered: Channel, by: str, verdict: Verdict) -> None:
        return

    def member(self, key: Any, by: str) -> tuple[Any, Channel]:
        return key, self

    def parse(self, text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            return text

    def json_schema(self) -> dict[str, Any]:
        return {}


ANY = AnyChannel()


def channel_of(value: Any) -> Channel:
    """The channel of a real value, with the items of containers left open."""
    kind = type(as_python(value))
    if (names := fields_of(kind)) is not None:
        return RecordChannel(kind, dict.fromkeys(names, ANY))
    if isinstance(value, Path):
        return _make(_BY_TAG["folder" if value.is_dir() else "file"])
    for container in (list, tuple, set, frozenset, dict):
        if isinstance(value, container):
            return channel_for(container)
    return channel_for(list if kind is range else kind)


def channel_for_parameter(annotation: Any, namespace: Mapping[str, Any]) -> Channel:
    if annotation is inspect.Parameter.empty:
        raise Mismatch("has no type. Annotate it, with typing.Any if it can be anything.")
    return channel_for(annotation, namespace)
