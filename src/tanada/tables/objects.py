"""Arrow tables from Python objects: other libraries' tables, dicts of columns and lists of rows."""

from __future__ import annotations

import enum
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tanada.errors import InvalidInput, listed

CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def table_of(source: Any) -> pa.Table:
    if _is_from("pandas", source, "DataFrame"):
        from tanada.tables.frames import from_frame

        return from_frame(source)
    if _is_from("polars", source, "LazyFrame"):
        source = source.collect()
    if _is_from("polars", source, "DataFrame"):
        return source.to_arrow()
    if isinstance(source, Mapping):
        return table_of_columns([(str(name), _owned_column(str(name), values)) for name, values in source.items()])
    if isinstance(source, list | tuple):
        return table_of(columns_of_rows(source))
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype") and not hasattr(source, "chunks"):
        return plain(source if isinstance(source, pa.Table) else pa.table(source))
    raise InvalidInput(
        f"A Dataset cannot be made from {type(source).__name__}. Pass a pandas, Polars or Arrow table, a dict of "
        "columns, a list of row dicts, or the path or URL of CSV, TSV, Parquet or JSON Lines files."
    )


def _is_from(library: str, value: object, class_name: str) -> bool:
    return any(base.__name__ == class_name and base.__module__.startswith(library) for base in type(value).__mro__)


def columns_of_rows(rows: Sequence[Any]) -> dict[Any, list[Any]]:
    """Every key of any row is a column; a row that lacks it has a gap."""
    names: dict[Any, Any] = {}
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict | Mapping):
            raise InvalidInput(f"Row {number} is {type(row).__name__}. Make each row a dict of column name to value.")
        names.update(row)
    return {name: [row.get(name) for row in rows] for name in names}


def _owned_column(name: str, values: Any) -> pa.ChunkedArray:
    if _is_from("pandas", values, "Series"):
        from tanada.tables.frames import from_series

        return from_series(name, values)
    if _is_from("polars", values, "Series"):
        values = values.to_arrow()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _chunked(values)
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InvalidInput(f'Column "{name}" is one {type(values).__name__}. Give it a list with a value for each row.')
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
        flat = column_of(name, values.flatten()).combine_chunks()
        return _chunked(pa.FixedSizeListArray.from_arrays(flat, values.shape[1]))
    return column_of(name, values.copy() if hasattr(values, "dtype") and hasattr(values, "copy") else list(values))


def column_of(name: str, values: Any) -> pa.ChunkedArray:
    """A column in which None and NaN are gaps. It may share memory with `values`."""
    try:
        return _chunked(pa.array(values, from_pandas=True))
    except CONVERSION_ERRORS as error:
        if any(isinstance(value, enum.Enum) for value in values):
            return column_of(name, [value.value if isinstance(value, enum.Enum) else value for value in values])
        raise InvalidInput(f'Column "{name}" {_why_not(values, error)}. Convert its values to one type.') from None


def _why_not(values: Iterable[Any], error: Exception) -> str:
    first_of_type: dict[type, str] = {}
    for number, value in enumerate(values, 1):
        if (
            value is not None
            and not (isinstance(value, float) and np.isnan(value))
            and type(value) not in first_of_type
        ):
            first_of_type[type(value)] = f"{type(value).__name__} ({value!r:.40} in row {number})"
    if len(first_of_type) > 1:
        return f"mixes {' and '.join(first_of_type.values())}"
    return f"holds {''.join(first_of_type.values())}, which a table cannot hold: {error}"


def _chunked(values: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def table_of_columns(columns: Sequence[tuple[str, pa.ChunkedArray]]) -> pa.Table:
    for name, values in columns:
        if len(values) != len(columns[0][1]):
            raise InvalidInput(
                f'Column "{name}" has {len(values)} values, but "{columns[0][0]}" has {len(columns[0][1])}. '
                "Give every column a value, or None, for each row."
            )
    return plain(pa.Table.from_arrays([values for _, values in columns], [name for name, _ in columns]))


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def plain(table: pa.Table) -> pa.Table:
    """The table without what pandas adds: an unnamed index is dropped, and a named one is an ordinary column."""
    if twice := repeated(table.column_names):
        raise InvalidInput(f"The table has more than one column named {listed(twice)}. Rename or drop the others.")
    for position, field in enumerate(table.schema):
        usual = _without_views(field.type)
        # A gap among the categories themselves is more than pandas and Parquet can take.
        if pa.types.is_dictionary(usual) and any(chunk.dictionary.null_count for chunk in table[position].chunks):
            usual = usual.value_type
        if usual != field.type:
            table = table.set_column(position, field.name, table[position].cast(usual))
    metadata = dict(table.schema.metadata or {})
    if b"pandas" not in metadata:
        return table
    for index in json.loads(metadata.pop(b"pandas")).get("index_columns", []):
        if isinstance(index, str):
            if _UNNAMED_INDEX.fullmatch(index) and index in table.column_names:
                table = table.drop_columns(index)
        elif index.get("name") not in (None, *table.column_names):  # a range, which is in the metadata only
            values = pa.arange(index["start"], index["stop"], index["step"])
            table = table.add_column(0, str(index["name"]), values) if len(values) == len(table) else table
    return table.replace_schema_metadata(metadata or None)


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Few of Arrow's functions take the view types, which Polars hands out."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if pa.types.is_large_list(kind):
        return pa.large_list(kind.value_field.with_type(_without_views(kind.value_type)))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def index_names(table: pa.Table) -> list[str]:
    """The columns that `to_pandas` turns into the index."""
    return [name for name in (table.schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]
