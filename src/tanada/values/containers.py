"""Channels for lists, sets, tuples, dicts and unions."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from typing import Any

from tanada.errors import InvalidInput, did_you_mean, listed
from tanada.values.channel import Channel, Mismatch, ValueIO, Verdict
from tanada.values.encoded import Encoded, identity
from tanada.values.scalars import ScalarChannel


def each(convert: Callable[[Channel, Any], Any], items: Iterable[tuple[Any, Channel, Any]], form: str) -> list[Any]:
    """Converts (key, channel, item) triples, and says in an error which key was at fault."""
    converted = []
    key = None
    try:
        for key, channel, item in items:  # noqa: B007
            converted.append(convert(channel, item))
    except Mismatch as mismatch:
        raise mismatch.at(form.format(key)) from None
    return converted


def parse_json(channel: Channel, text: str, example: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise Mismatch(f"needs {channel} as JSON, such as '{example}', but got {text!r}.") from None


class SequenceChannel(Channel):
    """`list[T]`, `tuple[T, ...]`, `set[T]` or `frozenset[T]`."""

    tags = ("tuple", "set")

    def __init__(self, item: Channel, kind: type = list) -> None:
        self.item, self.kind = item, kind

    def __str__(self) -> str:
        return f"{self.kind.__name__}[{self.item}{', ...' * (self.kind is tuple)}]"

    @property
    def ordered(self) -> bool:
        return self.kind in (list, tuple)

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        is_set = isinstance(value, set | frozenset) and not self.ordered
        if type(value).__name__ == "ndarray" and value.ndim and value.dtype.kind in "biufU":
            value = value.tolist()
        if not (is_set or isinstance(value, list | tuple | range)):
            raise self.refuse(value)
        items = each(io.encode, zip(range(len(value)), repeat(self.item), value), "[{}]")
        if self.kind is list:
            return items
        if not self.ordered and all(isinstance(item, str | int | float) for item in items):
            items.sort(key=identity)  # a set's order differs between processes, and would defeat the cache
        return {"$": "tuple" if self.ordered else "set", "items": items}

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        items = data if isinstance(data, list) else self.tagged(data)["items"]
        return self.kind(each(io.decode, zip(range(len(items)), repeat(self.item), items), "[{}]"))

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        if isinstance(offered, TupleChannel):
            for position, item in enumerate(offered.items):
                self.item.check(item, f"{by}[{position}]", verdict)
            return True
        if not isinstance(offered, SequenceChannel) or (self.ordered and not offered.ordered):
            return False
        self.item.check(offered.item, f"each item of {by}", verdict)
        return True

    def member(self, key: Any, by: str) -> tuple[Any, Channel]:
        return (key, self.item) if self.ordered and type(key) is int else super().member(key, by)

    def parse(self, text: str) -> Any:
        if text.lstrip().startswith("["):
            return parse_json(self, text, "[1, 2]")
        return [self.item.parse(item.strip()) for item in text.split(",")] if text else []

    def json_schema(self) -> dict[str, Any]:
        return {"type": "array", "items": self.item.json_schema()}


class TupleChannel(Channel):
    tags = ("tuple",)

    def __init__(self, items: list[Channel]) -> None:
        self.items = items

    def __str__(self) -> str:
        return f"tuple[{', '.join(map(str, self.items))}]"

    def _each(self, convert: Callable[[Channel, Any], Any], values: Any) -> list[Any]:
        if not isinstance(values, list | tuple) or len(values) != len(self.items):
            raise self.refuse(values)
        return each(convert, zip(range(len(values)), self.items, values, strict=True), "[{}]")

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        return {"$": "tuple", "items": self._each(io.encode, value)}

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        return tuple(self._each(io.decode, data if isinstance(data, list) else self.tagged(data)["items"]))

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        if not isinstance(offered, TupleChannel) or len(offered.items) != len(self.items):
            return False
        for position, item in enumerate(self.items):
            item.check(offered.items[position], f"{by}[{position}]", verdict)
        return True

    def member(self, key: Any, by: str) -> tuple[Any, Channel]:
        if type(key) is int and -len(self.items) <= key < len(self.items):
            return key, self.items[key]
        raise Mismatch(f"{by} is {self}, which has no item {key!r}.")

    def parse(self, text: str) -> Any:
        parts = text.split(",")
        if text.lstrip().startswith("[") or len(parts) != len(self.items):
            return parse_json(self, text, "[1, 2]")
        return [item.parse(part.strip()) for item, part in zip(self.items, parts, strict=True)]

    def json_schema(self) -> dict[str, Any]:
        size = len(self.items)
        items = [item.json_schema() for item in self.items]
        return {"type": "array", "prefixItems": items, "minItems": size, "maxItems": size}


class DictChannel(Channel):
    """`known_keys` is set where an operator can tell its keys from its arguments."""

    tags = ("dict",)

    def __init__(self, key: Channel, value: Channel, known_keys: tuple[str, ...] | None = None) -> None:
        self.key, self.value, self.known_keys = key, value, known_keys

    def __str__(self) -> str:
        return f"dict[{self.key}, {self.value}]"

    def _each(self, convert: Callable[[Channel, Any], Any], pairs: list[Any]) -> Iterable[tuple[Any, Any]]:
        keys = each(convert, ((key, self.key, key) for key, _ in pairs), "the key {!r}")
        return zip(keys, each(convert, ((key, self.value, value) for key, value in pairs), "[{!r}]"), strict=True)

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        if not isinstance(value, Mapping):
            raise self.refuse(value)
        return {"$": "dict", "items": [list(pair) for pair in self._each(io.encode, list(value.items()))]}

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        return dict(self._each(io.decode, self.tagged(data)["items"]))

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        if not isinstance(offered, DictChannel):
            return False
        self.key.check(offered.key, f"each key of {by}", verdict)
        self.value.check(offered.value, f"each value of {by}", verdict)
        return True

    def member(self, key: Any, by: str) -> tuple[Any, Channel]:
        if self.known_keys is not None and key not in self.known_keys:
            hint = did_you_mean(str(key), self.known_keys)
            raise Mismatch(f'{by} has no "{key}", only {listed(self.known_keys)}.{hint}')
        verdict = Verdict()
        self.key.check(ScalarChannel(type(key)), repr(key), verdict)
        if verdict.problems and isinstance(self.key, ScalarChannel):
            raise Mismatch(f"{by} is {self}, so {key!r} cannot be one of its keys.")
        return key, self.value

    def parse(self, text: str) -> Any:
        parsed = parse_json(self, text, '{"a": 1}')
        return {self.key.parse(key): value for key, value in parsed.items()} if isinstance(parsed, dict) else parsed

    def json_schema(self) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": self.value.json_schema()}


class UnionChannel(Channel):
    def __init__(self, members: list[Channel]) -> None:
        self.members = members

    def __str__(self) -> str:
        return " | ".join(map(str, self.members))

    def _first(self, convert: Callable[[Channel], Any], value: Any, members: list[Channel]) -> Any:
        errors = []
        for member in members:
            try:
                return convert(member)
            except InvalidInput as error:
                if str(member) != "None":
                    errors.append(error)
        raise errors[0] if len(errors) == 1 else self.refuse(value)

    def _exact_first(self, name: str) -> list[Channel]:
        """So that `float | int` keeps an int, and two records with equal fields stay apart."""
        return sorted(self.members, key=lambda member: str(member) != name)

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        members = self._exact_first("None" if value is None else type(value).__name__)
        return self._first(lambda member: member.encode(value, io), value, members)

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        name = data.get("name", data["$"]) if isinstance(data, dict) else type(data).__name__
        return self._first(lambda member: member.decode(data, io), data, self._exact_first(str(name)))

    def alternatives(self) -> list[Channel]:
        nested = [member.alternatives() for member in self.members]
        return [channel for channels in nested for channel in channels] if all(nested) else []

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        near = []
        for member in self.members:
            trial = Verdict()
            if member.fits(offered, by, trial):
                near.append(trial)
        if near:
            best = min(near, key=lambda trial: (len(trial.problems), trial.unsure))
            verdict.problems += best.problems
            verdict.unsure |= best.unsure
        return bool(near)

    def parse(self, text: str) -> Any:
        order = {"None": 0, "int": 1, "float": 2, "bool": 3, "str": 5}  # any text is a str, so that is tried last
        members = sorted(self.members, key=lambda member: order.get(str(member), 4))
        return self._first(lambda member: member.parse(text), text, members)

    def json_schema(self) -> dict[str, Any]:
        return {"anyOf": [member.json_schema() for member in self.members]}


def either(first: Channel, second: Channel) -> Channel:
    """The type of a value that comes from one of two places."""
    verdict = Verdict()
    first.check(second, "", verdict)
    same = str(first) == str(second) and not verdict.problems and not verdict.unsure
    return first if same else UnionChannel([first, second])
