"""The first rows of a table as aligned text."""

from __future__ import annotations

import unicodedata

import pyarrow as pa

from tanada.tables.arrays import kind_of, shown

_ROWS = 5
_LINE_WIDTH = 110


def preview(table: pa.Table) -> str:
    rows = min(len(table), _ROWS)
    lines = [""] * (rows + 2)
    left_out = table.num_columns
    for name, values in zip(table.column_names, table.columns, strict=True):
        cells = [
            name,
            kind_of(values.type) + "?" * bool(values.null_count),
            *(shown(values, row, 24) for row in range(rows)),
        ]
        width = max(map(_width, cells))
        if lines[0] and _width(lines[0]) + width > _LINE_WIDTH:
            break
        lines = [line + cell + " " * (width - _width(cell) + 2) for line, cell in zip(lines, cells, strict=True)]
        left_out -= 1
    lines[0] += f"... {left_out} more" * bool(left_out)
    size = f"{len(table):,} row{'s' * (len(table) != 1)}, {table.num_columns} column{'s' * (table.num_columns != 1)}"
    return "\n".join([size, *map(str.rstrip, lines), *["..."] * (len(table) > rows)]).rstrip()


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
