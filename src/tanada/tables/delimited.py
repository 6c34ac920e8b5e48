"""Cuts one CSV or TSV file into text cells: with Arrow's reader, or with Python's where a row is irregular."""

from __future__ import annotations

import array
import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tanada.errors import InvalidInput
from tanada.tables.arrays import matching, texts
from tanada.tables.layout import layout_of
from tanada.tables.local_file import LocalFile
from tanada.tables.options import Options, warn
from tanada.tables.spool import spooled

BLOCK_BYTES = 2**22
_CELLS_IN_BATCH = 2**18
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|合計|総計|計)\s*:?")


class DelimitedFile:
    """`cells` has a text column for each of the file's, with gaps for the empty cells and no empty rows."""

    def __init__(self, file: LocalFile, format: str, options: Options, share: float) -> None:
        self.file = file
        self.layout = layout_of(file, format, options)
        self._lines = array.array("q")
        self._schema = pa.schema([(str(position), pa.string()) for position in range(len(self.layout.names))])
        table = None
        if self.layout.is_regular:
            with contextlib.suppress(pa.ArrowException, UnicodeError, OSError):  # Python's reader tells what and where
                table = spooled(self._arrow_batches(), self._schema, share)
        if table is None:
            table = spooled(self._python_batches(), self._schema, share)
        names = self._final_names(table)
        self.cells = table.select(list(names)).rename_columns(list(names.values()))
        self.verbatim = {name for position, name in names.items() if position in self.layout.verbatim}
        self._check_total()

    def line_of(self, row: int) -> int | None:
        """The line on which a row starts. Only messages need it, so it is looked up on demand."""
        if row >= len(self._lines):
            with contextlib.suppress(InvalidInput):
                self._lines = array.array("q", (line for line, _ in itertools.islice(self._rows(), 2 * row + 100)))
        return self._lines[row] if row < len(self._lines) else None

    def _arrow_batches(self) -> Iterator[pa.RecordBatch]:
        layout, line_breaks = self.layout, 0
        reading = pyarrow.csv.ReadOptions(
            column_names=self._schema.names,
            skip_rows=layout.skipped_lines,
            block_size=BLOCK_BYTES,
            encoding=self.file.encoding(),
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, quote_char=layout.has_quoting and '"', newlines_in_values=True
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=self._schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=layout.quotes_everything and len(layout.names) > 1,
        )
        for batch in pyarrow.csv.open_csv(self.file.bytes(), reading, parsing, converting):
            contents = (bytes(cells.buffers()[2] or b"") for cells in batch.columns)
            line_breaks += sum(content.count(end) for content in contents for end in (b"\r", b"\n") if end in content)
            yield _without_empty_rows(batch)
        # Arrow lets a quote that is never closed swallow the rows after it, and it loses the LF of a quoted CRLF that
        # falls between two blocks. Python's reader does neither.
        if line_breaks:
            rows = ("".join(cells) for _, cells in self._rows())
            if line_breaks != sum(row.count("\r") + row.count("\n") for row in rows):
                raise pa.ArrowInvalid("The readers disagree about line breaks.")

    def _python_batches(self) -> Iterator[pa.RecordBatch]:
        rows = (cells for _, cells in self._rows())
        while batch := list(itertools.islice(rows, 1 + _CELLS_IN_BATCH // len(self._schema))):
            columns = [texts([cell or None for cell in cells]) for cells in zip(*batch, strict=True)]
            yield pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        layout, width = self.layout, len(self.layout.names)
        named = max((position + 1 for position, name in enumerate(layout.names) if name), default=0)
        csv.field_size_limit(max(csv.field_size_limit(), 2**30))
        with self.file.text() as text:
            latest = ""
            lines = ((latest := line) for line in itertools.islice(text, layout.skipped_lines, None))
            reader = csv.reader(
                lines,
                delimiter=layout.delimiter,
                quoting=csv.QUOTE_MINIMAL if layout.has_quoting else csv.QUOTE_NONE,
                skipinitialspace=layout.delimiter != " ",
                strict=True,
            )
            line = layout.skipped_lines + 1
            try:
                for cells in reader:
                    if any(map(str.strip, cells)) or self._is_row_of_gaps(cells, latest):
                        if len(cells) != width:
                            if len(cells) < named or "".join(cells[width:]).strip():
                                raise self._ragged(line, cells)
                            cells = (cells + [""] * width)[:width]
                        yield line, cells
                    line = layout.skipped_lines + reader.line_num + 1
            except csv.Error:
                raise InvalidInput(
                    f"{self.file.label}, line {line}: a cell opens with a quote that is not closed where the cell "
                    'ends. Close it, and write a quote inside a quoted cell twice: "5"" disk".'
                ) from None

    def _is_row_of_gaps(self, cells: list[str], line: str) -> bool:
        """A quoted empty cell tells a row of missing values from an empty row."""
        return '""' in line and len(cells) == len(self._schema) and not (self.layout.quotes_everything and cells[1:])

    def _ragged(self, line: int, cells: list[str]) -> InvalidInput:
        width, delimiter = len(self.layout.names), self.layout.delimiter
        advice = f"Put quotes around cells that hold {delimiter!r}" if len(cells) > width else "Complete or remove it"
        return InvalidInput(
            f"{self.file.label}, line {line} has {len(cells)} cell{'s' * (len(cells) != 1)}, but the header has "
            f"{width}: {delimiter.join(cells)[:80]!r}. {advice}. If the header or the delimiter was mistaken, "
            "pass header_line= or delimiter=."
        )

    def _final_names(self, table: pa.Table) -> dict[int, str]:
        """A column without a name is numbered if it holds anything, and dropped if not."""
        names = {}
        for position, name in enumerate(self.layout.names):
            if name or pc.any(matching(table.column(position), r"\S")).as_py():
                name = name or f"column_{position + 1}"
                while not self.layout.names[position] and name in self.layout.names:
                    name += "_"
                names[position] = name
        return names

    def _check_total(self) -> None:
        if len(self.cells) < 2:
            return
        last = (cells[-1].as_py() for cells in self.cells.columns)
        first = next(filter(None, last), "").strip()
        if _TOTAL.fullmatch(first):
            warn(
                f'{self.file.label}: the last row, "{first}", looks like a row of totals. '
                "It is kept; remove it from the file if it is not data."
            )


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    def is_filled(cells: pa.Array) -> pa.Array:
        return pc.and_not_kleene(cells.is_valid(), pc.utf8_is_space(cells))

    first = is_filled(batch.column(0))
    if not first.false_count:
        return batch
    return batch.filter(functools.reduce(pc.or_, map(is_filled, batch.columns[1:]), first))
