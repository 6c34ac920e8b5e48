"""The channel for named tuples, dataclasses, pydantic models and typed dicts."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

from tanada.errors import did_you_mean, listed
from tanada.values.channel import Channel, Mismatch, ValueIO, Verdict
from tanada.values.containers import each, parse_json
from tanada.values.encoded import Encoded, holds_future

_PYDANTIC_STATE = ("__pydantic_extra__", "__pydantic_private__")


def _is_pydantic(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields__") and hasattr(kind, "model_construct")


def _is_typed_dict(kind: type) -> bool:
    return issubclass(kind, dict) and hasattr(kind, "__optional_keys__")


def fields_of(kind: Any) -> dict[str, bool] | None:
    """A record class's field names, each with whether it is required; None for any other class."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return {name: name not in kind._field_defaults for name in kind._fields}
    if dataclasses.is_dataclass(kind):
        missing = dataclasses.MISSING
        return {
            field.name: field.init and field.default is missing and field.default_factory is missing
            for field in dataclasses.fields(kind)
        }
    if _is_pydantic(kind):
        return {name: field.is_required() for name, field in kind.model_fields.items()}
    if _is_typed_dict(kind):
        return {name: name in kind.__required_keys__ for name in kind.__annotations__}
    return None


def annotations_of(kind: Any, namespace: Mapping[str, Any]) -> dict[str, Any]:
    if _is_pydantic(kind):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return typing.get_type_hints(kind, localns={**namespace, kind.__name__: kind}, include_extras=True)


def _values_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    names = fields_of(type(value))
    return None if names is None else {name: getattr(value, name) for name in names if hasattr(value, name)}


def _state_of(record: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """What it holds besides its fields, such as attributes that `__post_init__` set."""
    state = {
        name: value
        for name, value in getattr(record, "__dict__", {}).items()
        if name not in fields
        and name != "__orig_class__"
        and not isinstance(getattr(type(record), name, None), functools.cached_property)
    }
    return state | {name: value for name in _PYDANTIC_STATE if (value := getattr(record, name, None))}


def validation_message(error: Exception) -> str:
    """Pydantic's findings on one line, without its links."""
    if not hasattr(error, "errors"):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, found['loc']))} {found['msg']}".strip() for found in error.errors())


def generic_record(name: str, values: dict[str, Any]) -> Any:
    """Stands in for a record whose class is not at hand."""
    try:
        return namedtuple(name, values)(**values)
    except ValueError:
        return values


class RecordChannel(Channel):
    """Records match by their fields, not their class, so a result can be passed on by code that lacks the class."""

    tags = ("record", "dict")

    def __init__(self, kind: type, fields: dict[str, Channel]) -> None:
        self.kind, self.fields = kind, fields

    def __str__(self) -> str:
        return self.kind.__name__

    @property
    def required(self) -> list[str]:
        return [name for name, required in (fields_of(self.kind) or {}).items() if required]

    def _name_problems(self, names: Any, source: str) -> list[str]:
        missing = [name for name in self.required if name not in names]
        is_open = getattr(self.kind, "model_config", {}).get("extra") == "allow"
        extra = [name for name in names if name not in self.fields and not is_open]
        if missing and extra:
            return [f"needs {listed(missing)} of {self}, but {source} has {listed(extra)}. Rename one of them."]
        if missing:
            return [f"needs {listed(missing)} of {self}, which {source} lacks."]
        hint = did_you_mean(str(extra[0]), self.fields) if extra else ""
        return [f"needs {self}, which has no field {listed(extra)}, but {source} does.{hint}"] if extra else []

    def _check_names(self, values: Mapping[str, Any]) -> None:
        if problems := self._name_problems(values, "the value"):
            raise Mismatch(problems[0])

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        values = _values_of(value)
        if values is None:
            raise self.refuse(value)
        own, *bases = dict.fromkeys(base.__name__.partition("[")[0] for base in type(value).__mro__)
        if str(self) in bases:
            raise Mismatch(f"needs {self}, but got its subclass {own}, which would arrive as {self}. Declare {own}.")
        self._check_names(values)
        io.saw(self.kind)
        fields = self._each(io.encode, {name: values[name] for name in {**self.fields, **values} if name in values})
        data: dict[str, Any] = {"$": "record", "name": str(self), "fields": fields}
        if _is_typed_dict(self.kind):
            return {**data, "is_dict": True}
        is_built = own == str(self).partition("[")[0]
        if holds_future(data) and (not is_built or _is_pydantic(self.kind)):
            return {**data, "unbuilt": True}  # its defaults and validators wait for the values
        if not is_built:
            return self.encode(self._construct(self._each(io.decode, fields)), io)
        if state := _state_of(value, self.fields):
            data["state"] = self._each(io.encode, state)
        return data

    def _each(self, convert: Callable[[Channel, Any], Any], values: Mapping[str, Any]) -> dict[str, Any]:
        from tanada.values.resolve import ANY

        items = ((name, self.fields.get(name, ANY), value) for name, value in values.items())
        return dict(zip(values, each(convert, items, ".{}"), strict=True))

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        """Rebuilds the record as it was: its validators and `__post_init__` have run once and must not run again."""
        stored = data["fields"] if self.tagged(data)["$"] == "record" else dict(data["items"])
        self._check_names(stored)
        values = self._each(io.decode, stored)
        kind: Any = self.kind
        was_built = data.get("name") == str(self) and not data.get("unbuilt")
        if _is_pydantic(kind) and (was_built or holds_future(data)):
            record = kind.model_construct(**values)
        elif dataclasses.is_dataclass(self.kind) and was_built and len(values) == len(self.fields):
            record = object.__new__(kind)
            _set(record, values)
        else:
            return self._construct(values)
        _set(record, self._each(io.decode, data.get("state", {})))
        return record

    def _construct(self, values: dict[str, Any]) -> Any:
        kind: Any = self.kind
        if dataclasses.is_dataclass(kind):
            derived = {field.name for field in dataclasses.fields(kind) if not field.init}
            values = {name: value for name, value in values.items() if name not in derived}
        try:
            return kind.model_validate(values, by_name=True) if _is_pydantic(kind) else kind(**values)
        except (TypeError, ValueError) as error:
            raise Mismatch(f"is not a valid {self}: {validation_message(error)}") from None

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        if not isinstance(offered, RecordChannel):
            return False
        verdict.problems += self._name_problems(offered.fields, by)
        for name in self.fields.keys() & offered.fields.keys():
            self.fields[name].check(offered.fields[name], f"{by}.{name}", verdict)
        return True

    def member(self, key: Any, by: str) -> tuple[Any, Channel]:
        if type(key) is int and issubclass(self.kind, tuple) and -len(self.fields) <= key < len(self.fields):
            key = list(self.fields)[key]
        if key not in self.fields:
            hint = did_you_mean(str(key), self.fields)
            raise Mismatch(f'{by} has no "{key}", only {listed(self.fields)}.{hint}')
        return key, self.fields[key]

    def parse(self, text: str) -> Any:
        return parse_json(self, text, f'{{"{next(iter(self.fields), "name")}": ...}}')

    def json_schema(self) -> dict[str, Any]:
        properties = {name: channel.json_schema() for name, channel in self.fields.items()}
        schema = {"type": "object", "title": str(self), "properties": properties, "required": self.required}
        return {**schema, "additionalProperties": False}


def _set(record: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        object.__setattr__(record, name, value)  # also if it is frozen
