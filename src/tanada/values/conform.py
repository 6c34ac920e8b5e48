"""Gives a stored value the form of a declared type, without writing its large parts again."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tanada.values.channel import Channel, ValueIO, Write
from tanada.values.encoded import SCALARS, Blob, Encoded
from tanada.values.resolve import ANY


def conform(channel: Channel, data: Encoded, io: ValueIO) -> Encoded:
    """Raises `Mismatch` if the value is not of that type."""
    through = _Remembering(io)
    return through.encode(channel, through.decode(channel, data))


class _Remembering(ValueIO):
    def __init__(self, io: ValueIO) -> None:
        self._io, self.url = io, io.url
        self._forms: dict[int, tuple[Any, Encoded]] = {}

    def decode(self, channel: Channel, data: Encoded) -> Any:
        value = channel.decode(data, self)
        is_large = isinstance(data, dict) and "blob" in data
        # A table that its schema has changed no longer says that it is stored.
        if (is_large and getattr(value, "stored", True)) or (channel is ANY and type(value) not in SCALARS):
            self._forms[id(value)] = value, data
        return value

    def encode(self, channel: Channel, value: Any) -> Encoded:
        return self._forms[id(value)][1] if id(value) in self._forms else channel.encode(value, self)

    def put(self, write: Write, suffix: str, value: Any, *, immutable: bool = False) -> Blob:
        return self._io.put(write, suffix, value, immutable=immutable)

    def path(self, blob: Blob) -> str:
        return self._io.path(blob)

    def scratch(self) -> Path:
        return self._io.scratch()
