"""Writes a table as CSV, TSV, Parquet or JSON Lines. The file appears whole or not at all."""

from __future__ import annotations

import codecs
import datetime as dt
import functools
import gzip
import json
import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tanada.errors import InvalidInput
from tanada.tables import locations
from tanada.tables.arrays import constant, decoded, kind_of, matching, texts
from tanada.tables.cells import GAPS, Style, Unclear, inferred
from tanada.tables.formulas import guarded
from tanada.tables.layout import is_plain_name
from tanada.tables.options import Options
from tanada.tables.spool import converted

_CELLS_IN_BATCH = 2**18
_NEEDS_QUOTES = r"""[",;|\t\r\n]|^[\pZ\pC']|[\pZ\pC]$|^$"""
_text = functools.partial(constant, arrow_type=pa.large_string())


def write(table: pa.Table, location: str, encoding: str | None) -> None:
    label, format = locations.label(location), locations.format_of(location)
    compression = locations.compression_of(location)
    if format is None or (compression and format == "parquet"):
        raise InvalidInput(
            f"Cannot write {label}: end its name in .csv, .tsv or .jsonl (each may add .gz) or .parquet."
        )
    Options(encoding=encoding).given()
    if not table.num_columns:
        raise InvalidInput(f"Cannot write {label}: the table has no columns. Give it at least one.")
    if format != "parquet" and (raw := [field.name for field in table.schema if kind_of(field.type) == "bytes"]):
        raise InvalidInput(
            f'Cannot write {label}: column "{raw[0]}" holds bytes. Write Parquet, or convert it to text.'
        )
    with locations.reaching(location, "write"), locations.replacing(location) as path:
        if format == "parquet":
            import pyarrow.parquet

            try:
                pyarrow.parquet.write_table(table, str(path))
            except pa.ArrowNotImplementedError as error:
                raise InvalidInput(f"Parquet cannot hold this table: {error} Write JSON Lines.") from None
            return
        blocks = (
            _json_blocks(table) if format == "jsonl" else _delimited_blocks(table, "\t" if format == "tsv" else ",")
        )
        encoder = codecs.getincrementalencoder(encoding or "utf-8")()
        # Arrow's gzip runs at the slowest level.
        opened = (
            gzip.GzipFile(path, "wb", 6, mtime=0) if compression == "gzip" else pa.output_stream(str(path), compression)
        )
        with opened as file:
            try:
                for block in blocks:
                    file.write(encoder.encode(block))
                file.write(encoder.encode("", final=True))
            except UnicodeEncodeError as error:
                character = error.object[error.start]
                raise InvalidInput(f'Cannot write {label}: {encoding} has no "{character}". Use UTF-8.') from None


def _batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Small chunks are joined, since each column of each costs several calls."""
    rows = 1 + _CELLS_IN_BATCH // max(1, table.num_columns)
    for start in range(0, len(table), rows):
        part = table.slice(start, rows)
        has_codes = any(pa.types.is_dictionary(kind) or pa.types.is_nested(kind) for kind in part.schema.types)
        yield from (part if has_codes else part.combine_chunks()).to_batches()


def _json_blocks(table: pa.Table) -> Iterator[str]:
    for batch in _batches(table):
        yield "".join(f"{_json(row)}\n" for row in batch.to_pylist())


def _json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(_finite(value))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _jsonable(value: Any) -> Any:
    import pydantic_core

    return (
        value.isoformat()
        if isinstance(value, dt.date)
        else pydantic_core.to_jsonable_python(value, bytes_mode="base64")
    )


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_jsonable)


def as_cells(values: pa.Array) -> pa.Array:
    """Values as text that reads back as the same values."""
    values = decoded(values)
    kind = kind_of(values.type)
    if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType) or kind == "timedelta":
        spell = _json if pa.types.is_nested(values.type) else lambda value: str(_jsonable(value))
        return texts(None if value is None else spell(value) for value in values.to_pylist())
    cells = values.cast(pa.string())
    if kind == "float" and not pc.all(pc.match_substring(cells, "."), min_count=0).as_py():
        return pc.replace_substring_regex(cells, r"^(-?\d+)$", r"\1.0")
    return pc.replace_substring_regex(cells, r"\.0+($|[Z+-])", r"\1") if kind == "datetime" else cells


def _delimited_blocks(table: pa.Table, delimiter: str) -> Iterator[str]:
    is_text = [kind_of(field.type) == "text" for field in table.schema]
    quoting = [
        _needs_quotes(values) if text else pa.types.is_nested(values.type)
        for values, text in zip(table.columns, is_text, strict=True)
    ]
    yield delimiter.join(_header(table.column_names, quoting)) + "\n"
    # A row of gaps would be an empty row, so one cell gets quotes: where that cannot be taken for empty text.
    marked = quoting.index(False) if False in quoting else 0
    for batch in _batches(table):
        columns = []
        for values, text, quote in zip(batch.columns, is_text, quoting, strict=True):
            cells = guarded(as_cells(values)) if text else as_cells(values)
            columns.append(_quoted(cells) if quote else cells.cast(pa.large_string()))
        if all(cells.null_count for cells in columns):
            is_empty = functools.reduce(pc.and_, (cells.is_null() for cells in columns))
            columns[marked] = pc.if_else(is_empty, _text('""'), columns[marked])
        lines = pc.binary_join_element_wise(*(pc.coalesce(cells, _text("")) for cells in columns), _text(delimiter))
        yield "".join(f"{line}\n" for line in lines.to_pylist())


def _header(names: list[str], quoting: list[bool]) -> list[str]:
    """The name of a quoted column is quoted too, but one stays bare: where all is quoted, quotes say nothing."""
    cells = guarded(texts(names))
    is_plain = [is_plain_name(name) for name in cells.to_pylist()]
    is_bare = [plain and not quote for plain, quote in zip(is_plain, quoting, strict=True)]
    if any(is_plain) and not any(is_bare):
        is_bare[is_plain.index(True)] = True
    quoted = _quoted(cells)
    return [(cells if bare else quoted)[at].as_py() for at, bare in enumerate(is_bare)]


def _quoted(cells: pa.Array) -> pa.Array:
    escaped = pc.replace_substring(cells, '"', '""').cast(pa.large_string())
    return pc.binary_join_element_wise(_text('"'), escaped, _text('"'), _text(""))


def _needs_quotes(values: pa.ChunkedArray) -> bool:
    """Whether a text column, written bare, would be read as anything else. Then all of it is quoted."""
    cells = converted(values, lambda chunk: guarded(as_cells(chunk)), 1)
    if pc.any(matching(cells, _NEEDS_QUOTES)).as_py() or pc.any(pc.is_in(cells, value_set=texts(GAPS))).as_py():
        return True
    try:
        return inferred(cells, Style()) is not None
    except Unclear:
        return True
