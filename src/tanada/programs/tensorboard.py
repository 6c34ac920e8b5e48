"""Reads scalars from TensorBoard's event files: length-prefixed protocol buffers, of which a few fields matter."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

_LARGEST_RECORD = 1 << 20  # larger ones are pictures and graphs
_FIXED_SIZES = {1: 8, 5: 4}
_FORMATS = {1: "<f", 2: "<d"}  # by a tensor's type


def scalars(file: BinaryIO, size: int) -> Iterator[tuple[str, float, int]]:
    """Tag, value and step. It leaves the file before the first record that is not whole within `size`."""
    while (start := file.tell()) + 16 <= size:
        length = int.from_bytes(file.read(12)[:8], "little")
        if start + 16 + length > size:
            file.seek(start)
            return
        record = file.read(length) if length <= _LARGEST_RECORD else b""
        file.seek(start + 16 + length)
        try:
            yield from _of_event(record)
        except (IndexError, KeyError, TypeError, ValueError, AttributeError, struct.error):
            continue  # a damaged record costs only itself


def _of_event(record: bytes) -> Iterator[tuple[str, float, int]]:
    event = dict(_fields(record))
    step = int.from_bytes(event.get(2, 0).to_bytes(8), signed=True)
    for _, content in _fields(event.get(5, b"")):
        value = dict(_fields(content))
        tensor = dict(_fields(value.get(8, b"")))
        if 2 in value:
            yield value[1].decode(), struct.unpack("<f", value[2])[0], step
        elif tensor.get(1) in _FORMATS and not tensor.get(2):  # it has no dimensions
            number = tensor.get(4) or tensor.get(5) or tensor[6]
            yield value[1].decode(), struct.unpack(_FORMATS[tensor[1]], number)[0], step


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 in _FIXED_SIZES:
            length = _FIXED_SIZES[key & 7]
        else:
            length, at = _varint(message, at)
        yield key >> 3, message[at : at + length] if key & 7 else length
        at += length if key & 7 else 0


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number |= (message[at] & 127) << shift
        at += 1
        if message[at - 1] < 128:
            return number & (2**64 - 1), at
    raise ValueError
