"""Channels for scalars, choices and dates."""

from __future__ import annotations

import base64
import datetime as dt
import decimal
import enum
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from tanada.errors import did_you_mean, listed
from tanada.values.channel import Channel, Mismatch, ValueIO, Verdict
from tanada.values.encoded import Encoded

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def as_python(value: Any) -> Any:
    """A NumPy scalar as the Python value that it stands for."""
    return value.item() if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0 else value


class ScalarChannel(Channel):
    def __init__(self, kind: type) -> None:
        self.kind = kind

    def __str__(self) -> str:
        return "None" if self.kind is type(None) else self.kind.__name__

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        if type(value) is self.kind:
            return value
        plain = value.value if isinstance(value, enum.Enum) and isinstance(value, self.kind) else as_python(value)
        if self.kind is type(None) or (isinstance(plain, bool) and self.kind is not bool):
            raise self.refuse(value)
        if isinstance(plain, self.kind) or (self.kind is float and isinstance(plain, int)):
            return self.kind(plain)
        raise self.refuse(value)

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        if isinstance(data, dict):
            raise self.refuse_stored(data)
        return self.encode(data, io)

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        if isinstance(offered, LiteralChannel):
            return all(self.fits(ScalarChannel(type(choice)), by, verdict) for choice in offered.choices)
        return isinstance(offered, ScalarChannel) and (
            offered.kind is self.kind or (self.kind, offered.kind) == (float, int)
        )

    def parse(self, text: str) -> Any:
        try:
            if self.kind is bool:
                return _TRUTHS[text.lower()]
            return {"none": None, "null": None}[text.lower()] if self.kind is type(None) else self.kind(text)
        except (KeyError, ValueError):
            raise Mismatch(f"needs {self}, but got {text!r}.") from None

    def json_schema(self) -> dict[str, Any]:
        return {"type": _JSON_TYPES[self.kind]}


NONE, BOOL, INT, FLOAT, TEXT = (ScalarChannel(kind) for kind in (type(None), bool, int, float, str))


def _not_a_choice(value: Any, choices: Any) -> Mismatch:
    hint = did_you_mean(str(value), map(str, choices))
    return Mismatch(f"needs one of {listed(choices)}, but got {value!r}.{hint}")


class LiteralChannel(Channel):
    def __init__(self, choices: tuple[Any, ...]) -> None:
        self.choices = choices

    def __str__(self) -> str:
        return f"Literal[{', '.join(map(repr, self.choices))}]"

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        value = as_python(value)
        if not any(type(value) is type(choice) and value == choice for choice in self.choices):
            raise _not_a_choice(value, self.choices)
        return value

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        return self.encode(data, io)

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        return isinstance(offered, LiteralChannel) and set(offered.choices) <= set(self.choices)

    def parse(self, text: str) -> Any:
        spellings = {str(choice).lower(): choice for choice in self.choices}
        return text if text in self.choices else spellings.get(text.lower(), text)

    def json_schema(self) -> dict[str, Any]:
        return {"enum": list(self.choices)}


class EnumChannel(Channel):
    """Without its class, as when another program reads a result, a member decodes to its value."""

    tags = ("enum",)

    def __init__(self, kind: type[enum.Enum] | None = None) -> None:
        self.kind = kind

    def __str__(self) -> str:
        return self.kind.__name__ if self.kind else "an enum"

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        assert self.kind is not None
        if not isinstance(value, enum.Enum):
            if not io.lenient:
                raise self.refuse(value)
            value = self._member(value)
        elif type(value).__name__ != self.kind.__name__:
            raise self.refuse(value)
        io.saw(type(value))
        shown = value.value if type(value.value) in _JSON_TYPES else value.name
        return {"$": "enum", "class": self.kind.__name__, "name": value.name, "value": shown}

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        data = self.tagged(data)
        if self.kind is None:
            kind = io.classes.get(data["class"])
            known = isinstance(kind, enum.EnumType) and (
                data["name"] in kind.__members__ or issubclass(kind, enum.Flag)
            )
            return EnumChannel(kind).decode(data, io) if known else data["value"]
        return self.kind(data["value"]) if issubclass(self.kind, enum.Flag) else self._member(data["name"])

    def _member(self, spelling: Any) -> enum.Enum:
        assert self.kind is not None
        members = self.kind.__members__
        spellings = {str(item.value): item for item in members.values()} | dict(members)
        if str(spelling) not in spellings:
            raise _not_a_choice(spelling, [item.value for item in self.kind])
        return spellings[str(spelling)]

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        return isinstance(offered, EnumChannel) and str(offered) == str(self)

    def json_schema(self) -> dict[str, Any]:
        return {"enum": [item.value if type(item.value) in _JSON_TYPES else item.name for item in self.kind or ()]}


class _Spelling(NamedTuple):
    kind: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    example: str
    schema: dict[str, str]


def _text(name: str) -> dict[str, str]:
    return {"type": "string", "format": name}


def _seconds(value: Any) -> dt.timedelta:
    unit = _UNITS.get(value[-1:]) if isinstance(value, str) else None
    return dt.timedelta(seconds=float(value[:-1]) * unit if unit else float(value))


SPELLINGS = {  # datetime is a kind of date, so it comes first
    "datetime": _Spelling(
        dt.datetime,
        lambda at: at.isoformat(),
        dt.datetime.fromisoformat,
        "2024-03-31T09:30",
        _text("date-time"),
    ),
    "date": _Spelling(dt.date, dt.date.isoformat, dt.date.fromisoformat, "2024-03-31", _text("date")),
    "time": _Spelling(dt.time, dt.time.isoformat, dt.time.fromisoformat, "09:30", _text("time")),
    "timedelta": _Spelling(dt.timedelta, dt.timedelta.total_seconds, _seconds, "90s or 5m, 2h, 7d", {"type": "number"}),
    "Decimal": _Spelling(decimal.Decimal, str, lambda text: decimal.Decimal(str(text)), "1.50", _text("decimal")),
    "UUID": _Spelling(uuid.UUID, str, uuid.UUID, str(uuid.UUID(int=0)), _text("uuid")),
    "bytes": _Spelling(bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode, "base64", _text("byte")),
}


class SpelledChannel(Channel):
    """A value that is stored as one text or number, such as a date."""

    def __init__(self, tag: str, *, pandas: bool = False) -> None:
        self.tag, self.pandas = tag, pandas  # declared as pandas' subclass

    def __str__(self) -> str:
        return self.tag

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        spelling = SPELLINGS[self.tag]
        if io.lenient and type(value) in (str, int, float):
            try:
                value = spelling.read(value)
            except (ValueError, TypeError, AttributeError, ArithmeticError):
                raise self.refuse(value, f" Write it like {spelling.example}.") from None
        if not isinstance(value, spelling.kind) or (self.tag == "date" and isinstance(value, dt.datetime)):
            raise self.refuse(value)
        data: dict[str, Any] = {"$": self.tag, "value": spelling.write(value)}
        if self.pandas or type(value).__module__.startswith("pandas"):
            data["pandas"] = True
        if zone := getattr(getattr(value, "tzinfo", None), "key", None):  # an offset alone forgets daylight saving
            data["zone"] = zone
        return data

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        if not isinstance(data, dict) or data["$"] != self.tag:
            raise self.refuse_stored(data)
        if self.pandas or data.get("pandas"):
            import pandas as pd

            stored = data["value"]
            value: Any = pd.Timestamp(stored) if self.tag == "datetime" else pd.Timedelta(_seconds(stored))
        else:
            value = SPELLINGS[self.tag].read(data["value"])
        if "zone" in data and self.tag == "datetime":
            import zoneinfo

            return value.astimezone(zoneinfo.ZoneInfo(data["zone"]))
        return value

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        return isinstance(offered, SpelledChannel) and offered.tag == self.tag

    def json_schema(self) -> dict[str, Any]:
        return dict(SPELLINGS[self.tag].schema)
