"""Reads JSON Lines. Arrow's own reader would round long integers and turn text that looks like a date into a time."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tanada.errors import InvalidInput
from tanada.tables.local_file import LocalFile
from tanada.tables.objects import column_of, columns_of_rows
from tanada.tables.options import warn

BLOCK_CHARACTERS = 2**23
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


def json_tables(file: LocalFile) -> Iterator[pa.Table]:
    """The file in parts, each with the columns and types that its own lines have."""
    first = 1
    with file.text() as text:
        while lines := text.readlines(BLOCK_CHARACTERS):
            rows = _rows(lines, first, file.label)
            first += len(lines)
            yield pa.table({name: _column(name, values, file.label) for name, values in columns_of_rows(rows).items()})


def _rows(lines: list[str], first: int, label: str) -> list[dict[str, Any]]:
    """Parsing a block as one array is twice as quick. Going line by line tells what is wrong, and where."""
    with contextlib.suppress(ValueError, RecursionError):
        rows: list[dict[str, Any]] = json.loads(f"[{','.join(lines)}]")
        if len(rows) == len(lines) and set(map(type, rows)) == {dict}:
            return rows
    return [_row(line, number, label) for number, line in enumerate(lines, first) if not line.isspace()]


def _row(line: str, number: int, label: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        problem = "starts a JSON array" if line.lstrip().startswith("[") else f"is not valid JSON ({reason})"
    else:
        if isinstance(row, dict):
            return row
        problem = "is a JSON array" if isinstance(row, list) else "is not a JSON object"
    raise InvalidInput(
        f"{label}, line {number} {problem}: {line.strip()[:60]!r}. JSON Lines has one whole object on each line."
    )


def _column(name: str, values: list[Any], label: str) -> pa.ChunkedArray:
    kinds = set(map(type, values)) - {type(None)}
    if str in kinds and kinds & {int, float} and all(v in _NOT_FINITE for v in values if isinstance(v, str)):
        values = [float(value) if isinstance(value, str) else value for value in values]
    # Arrow would read true beside 1.5 as 1.0.
    if not {bool, float} <= kinds:
        with contextlib.suppress(InvalidInput):
            return column_of(name, values)
    spelled = [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    try:
        text = column_of(name, spelled)
    except InvalidInput:
        raise InvalidInput(f'{label}: column "{name}" has half of a \\u escape pair. Export the file again.') from None
    if kinds != {int}:  # integers too long for 64 bits are ids
        warn_mixed(name, label)
    return text


def warn_mixed(name: str, label: str) -> None:
    warn(
        f'{label}: column "{name}" is read as text, because its values are of several types. '
        "Give them one type, or name it in a schema."
    )
