"""Gives types to the cells of CSV and TSV files: by a schema where it names a column, else by what the cells hold."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from tanada.tables.arrays import matching, texts, without
from tanada.tables.cells import GAP_WORDS, Style, Unclear, inferred
from tanada.tables.conform import Origin, conform, example
from tanada.tables.formulas import unguarded
from tanada.tables.options import Options, warn
from tanada.tables.schema import Column, matches
from tanada.tables.spool import converted

# Beside codes such as US, EU or APAC, NA is Namibia or North America.
_CODE = re.compile(r"[A-Z]{2,5}")
_ROWS_WORTH_THREADS = 50_000


class TextTable:
    """Cells as they stand in the files. `verbatim` names the columns whose quotes say that they are text."""

    def __init__(
        self,
        cells: pa.Table,
        verbatim: set[str],
        delimiter: str | None,
        options: Options,
        label: str,
        place: Callable[[int], str],
    ) -> None:
        self.cells, self.verbatim, self.missing = cells, verbatim, options.missing
        self.origin = Origin(label, place, Style.of(cells.drop_columns(list(verbatim)), delimiter, options))

    def typed(self, columns: Sequence[Column]) -> pa.Table:
        names, needed = self.cells.column_names, [column.name for column in columns]
        wanted = {
            name: column for column in columns if column.kind != "any" for name in matches(column.name, names, needed)
        }
        # conform reads the columns that the schema names, and reports on them.
        typed = {name: self.cells[name] for name, want in wanted.items() if want.kind != "text"}
        typed |= self._inferred([name for name in names if name not in wanted and name not in self.verbatim])
        others = [self.cells[name] for name in typed]
        arrays = [typed[name] if name in typed else self._text(name, wanted.get(name), others) for name in names]
        return conform(pa.Table.from_arrays(arrays, names), columns, self.origin)

    def _inferred(self, names: list[str]) -> dict[str, pa.ChunkedArray]:
        """Those of these columns that are not text."""
        typed = {}
        with ThreadPoolExecutor(pa.cpu_count() if len(self.cells) > _ROWS_WORTH_THREADS else 1) as pool:
            readings = pool.map(self._reading, names)
            for name, reading in zip(names, readings, strict=True):
                if isinstance(reading, Unclear):
                    value = example(self.cells[name], reading.row, self.origin)
                    warn(f'{self.origin.label}: column "{name}" is read as text, because {value} {reading}.')
                elif reading is not None:
                    typed[name] = reading
        return typed

    def _reading(self, name: str) -> pa.ChunkedArray | Unclear | None:
        try:
            return inferred(self.cells[name], self.origin.style)
        except Unclear as doubt:
            return doubt

    def _text(self, name: str, want: Column | None, typed: list[pa.ChunkedArray]) -> pa.ChunkedArray:
        cells, share = self.cells[name], self.origin.style.share
        if name in self.verbatim:
            gaps = texts(self.missing or ())
            return converted(cells, lambda chunk: unguarded(without(chunk, gaps)), share)
        gaps = texts(["", *(self._gap_words(cells, want, typed) if self.missing is None else self.missing)])
        values = converted(cells, lambda chunk: unguarded(without(pc.utf8_trim_whitespace(chunk), gaps)), share)
        return pa.chunked_array([pa.nulls(len(values))]) if values.null_count == len(values) else values

    def _gap_words(self, cells: pa.ChunkedArray, want: Column | None, typed: list[pa.ChunkedArray]) -> set[str]:
        """The spellings of a gap that mean one in this text column."""
        found = _words_in(cells, GAP_WORDS) - set(want.choices or () if want else ())
        if "NA" in found and self._holds_codes(cells):
            found.remove("NA")
        if want and want.optional:
            return found
        gaps = set() if want else found - {"NA"}
        for column in typed:
            if gaps != found:
                gaps |= _words_in(column, list(found))
        return gaps

    def _holds_codes(self, cells: pa.ChunkedArray) -> bool:
        probe = self.origin.style.probe(cells).to_pylist()
        return 2 * sum(bool(_CODE.fullmatch(cell)) for cell in probe) > len(probe) and bool(
            pc.any(matching(cells, r"^\s*([A-MO-Z][A-Z]|N[B-Z]|[A-Z]{4,5})\s*$")).as_py()
        )


def _words_in(cells: pa.ChunkedArray, words: Sequence[str]) -> set[str]:
    wanted = texts(words)
    trimmed = map(pc.utf8_trim_whitespace, cells.chunks)
    return {word for chunk in trimmed for word in chunk.filter(pc.is_in(chunk, value_set=wanted)).unique().to_pylist()}
