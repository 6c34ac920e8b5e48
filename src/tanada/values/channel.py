"""What every channel type provides."""

from __future__ import annotations

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from tanada.errors import InvalidInput
from tanada.values.encoded import Blob, Encoded, Source

Write = Callable[[BinaryIO], object]


class Mismatch(InvalidInput):
    """A value is not of its channel's type. The message reads on from the value's name: "needs int, but got ..."."""

    retryable = False

    def at(self, place: str) -> Mismatch:
        return Mismatch(f"at {place}{str(self)[3:]}" if str(self).startswith("at ") else f"at {place} {self}")


class Verdict:
    """The outcome of checking one edge of a workflow before any value exists."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.unsure = False  # only the real value can tell


class ValueIO(ABC):
    """Where channels put and find large values."""

    # True for what people type or pass in: a path then stands for its table, a text for its date, and so on.
    lenient = False
    url: str
    classes: Mapping[str, Any] = {}  # by name: the records and enums that a value declared `Any` can come back as

    def encode(self, channel: Channel, value: Any) -> Encoded:
        """Containers encode their items through here, so that tracing can step in where an item is a future."""
        return channel.encode(value, self)

    def decode(self, channel: Channel, data: Encoded) -> Any:
        """And they decode them through here."""
        return channel.decode(data, self)

    def saw(self, kind: type) -> None:  # noqa: B027
        """Hears of each record or enum class that is encoded."""

    @abstractmethod
    def put(self, write: Write, suffix: str, value: Any, *, immutable: bool = False) -> Blob: ...

    @abstractmethod
    def path(self, blob: Blob) -> str:
        """A local file with the blob's content. It must not be changed."""

    @abstractmethod
    def scratch(self) -> Path:
        """A new empty folder that lasts as long as the step, or the process outside a step."""

    def in_place(self, path: Path) -> Source | None:
        """The path as something to read where it is, or None if it must be copied into the store."""
        return None


class Channel(ABC):
    """The type of a value that passes between steps."""

    tags: ClassVar[tuple[str, ...]] = ()  # the "$" kinds that it decodes

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def encode(self, value: Any, io: ValueIO) -> Encoded:
        """Checks a value and gives its stored form."""

    @abstractmethod
    def decode(self, data: Encoded, io: ValueIO) -> Any:
        """Checks a stored form and gives a value that the receiver may change."""

    @abstractmethod
    def json_schema(self) -> dict[str, Any]:
        """What a caller may send for an input of this type."""

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        """Whether `offered` is the right kind of thing. Finer faults, such as columns, go into the verdict."""
        return type(offered) is type(self)

    def check(self, offered: Channel, by: str, verdict: Verdict) -> None:
        """Checks the edge from `by`, which gives `offered`, to a parameter of this type."""
        alternatives = offered.alternatives()
        verdict.unsure |= not alternatives
        if not all(self.fits(alternative, by, verdict) for alternative in alternatives):
            verdict.problems.append(f"needs {self}, but {by} is {offered}.")

    def alternatives(self) -> list[Channel]:
        """The types that a value of this channel can have; none if that is unknown."""
        return [self]

    def all_tags(self) -> set[str]:
        """Its own and those of the channels inside it."""
        tags, waiting = set(self.tags), list(vars(self).values())
        while waiting:
            part = waiting.pop()
            if isinstance(part, Channel):
                tags |= part.all_tags()
            elif isinstance(part, list | dict):
                waiting += part.values() if isinstance(part, dict) else part
        return tags

    def member(self, key: Any, by: str) -> tuple[Any, Channel]:
        """The stored key and the type of `value.key` or `value[key]`."""
        raise Mismatch(f"{by} is {self}, which has no {key!r} while the workflow is traced. Use it in an operator.")

    def refined(self, value: Any) -> Channel:
        """This type with what a real value adds to it, such as a table's columns."""
        return self

    def parse(self, text: str) -> Any:
        """The value that a command-line text stands for, ready for a lenient `encode`."""
        return text

    def refuse(self, value: Any, advice: str = "") -> Mismatch:
        got = "None" if value is None else f"{type(value).__name__} {_short(value)}".strip()
        return Mismatch(f"needs {self}, but got {got}.{advice}")

    def refuse_stored(self, data: Encoded) -> Mismatch:
        return Mismatch(f"needs {self}, but got a {data['$']}.") if isinstance(data, dict) else self.refuse(data)

    def tagged(self, data: Encoded) -> dict[str, Any]:
        if not isinstance(data, dict) or data["$"] not in self.tags:
            raise self.refuse_stored(data)
        return data


def _short(value: Any) -> str:
    return reprlib.repr(value) if isinstance(value, bool | int | float | str | list | tuple | dict | set) else ""


class StoredChannel(Channel):
    """A type whose values are files in the artifact store."""

    @abstractmethod
    def load(self, data: dict[str, Any], io: ValueIO) -> Any: ...

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        staged = self.tagged(data)["blob"].staged if "blob" in self.tagged(data) else None
        return self.load(data, io) if staged is None else staged

    def json_schema(self) -> dict[str, Any]:
        return {"type": "string", "format": self.tags[0]}


def already_stored(value: Any, io: ValueIO) -> dict[str, Any] | None:
    """The stored form of a value that came from this store unchanged, so that passing it on copies nothing."""
    url, data = value.stored or (None, None)
    return data if url == io.url else None
