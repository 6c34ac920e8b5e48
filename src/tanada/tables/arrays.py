"""Small Arrow helpers. `pa.array` and `pa.scalar` import pandas, so the path that reads CSV builds arrays here."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EXACT_IN_FLOAT = 2**53

_KIND_TESTS = {
    "int": [pa.types.is_integer],
    "float": [pa.types.is_floating],
    "text": [pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view],
    "bool": [pa.types.is_boolean],
    "date": [pa.types.is_date],
    "datetime": [pa.types.is_timestamp],
    "timedelta": [pa.types.is_duration],
    "bytes": [pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view],
    "decimal": [pa.types.is_decimal],
    "list": [pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list],
}


def kind_of(arrow_type: pa.DataType) -> str:
    """The schema kind of an Arrow type; "any" for those that a schema cannot name."""
    if pa.types.is_dictionary(arrow_type):
        return kind_of(arrow_type.value_type)
    return next((kind for kind, tests in _KIND_TESTS.items() if any(test(arrow_type) for test in tests)), "any")


def texts(values: Iterable[str | None]) -> pa.Array:
    values = list(values)
    encoded = [b"" if value is None else value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    present = np.packbits(np.array([value is not None for value in values], dtype=bool), bitorder="little")
    buffers = [pa.py_buffer(part) for part in (present, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def constant(value: object, arrow_type: pa.DataType) -> pa.Scalar:
    return texts([str(value)]).cast(arrow_type)[0]


def only(values: pa.Array, keep: pa.Array) -> pa.Array:
    """The values, with gaps wherever `keep` is not true."""
    return pc.if_else(keep, values, pa.nulls(1, values.type)[0])


def without(cells: pa.Array, spellings: pa.Array) -> pa.Array:
    """The cells, with gaps in place of these spellings."""
    found = pc.is_in(cells, value_set=spellings)
    return only(cells, pc.invert(found)) if found.true_count else cells


def matching(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)


def rows_where(mask: pa.ChunkedArray) -> pa.Array:
    return pc.indices_nonzero(mask.combine_chunks())


def decoded(values: pa.Array) -> pa.Array:
    """Categories as their plain values."""
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def cast_or_none(values: pa.Array, to: pa.DataType) -> pa.Array | None:
    try:
        return values.cast(to)
    except pa.ArrowInvalid:
        return None


def cast_or_gaps(values: pa.Array, to: pa.DataType) -> pa.Array:
    """A cast that leaves gaps for what does not fit. It halves its way to them, so they should be few."""
    if (whole := cast_or_none(values, to)) is not None:
        return whole
    if len(values) == 1:
        return pa.nulls(1, to)
    half = len(values) // 2
    return pa.concat_arrays([cast_or_gaps(values[:half], to), cast_or_gaps(values[half:], to)])


def respelled(cells: pa.Array, spell: Callable[[str], str | None]) -> pa.Array:
    """Applies a Python function, once for each distinct cell."""
    distinct = cells.dictionary_encode()
    return texts(map(spell, distinct.dictionary.to_pylist())).take(distinct.indices)


def shown(values: pa.ChunkedArray, row: int, width: int = 40) -> str:
    """One value for a message, cut short."""
    value = values[row].as_py()
    text = "" if value is None else str(value).replace("\r", "\\r").replace("\n", "\\n")
    return text if len(text) <= width else f"{text[: width - 3]}..."
