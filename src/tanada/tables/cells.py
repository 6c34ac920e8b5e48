"""Reads a column of text cells as one type. The whole column decides, never a sample."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tanada.tables import numbers, times
from tanada.tables.arrays import only, rows_where, shown, texts, without
from tanada.tables.options import Options
from tanada.tables.spool import converted

# These are gaps among words too; the others only among numbers, dates and booleans.
GAP_WORDS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "\\N")
GAPS = (*GAP_WORDS, "na", "n.a.", "N.A.", "NAN", "-nan", "NaT", "Null", "None", "-", "--", "–", "—", "－", "?", ".")

_PROBE_ROWS = 100
_BOOLEANS = {"true": "false"}
_DECLARED_BOOLEANS = {**_BOOLEANS, "1": "0", "1.0": "0.0", "yes": "no", "y": "n", "t": "f"}
_LOOKS = {
    "bool": re.compile(r"(?i)(true|false)$"),
    "number": re.compile(r"(?i)\W?(inf(inity)?|[\W\d]*\d\W*(e\W?\d+)?)$"),
    "datetime": re.compile(r"\d{4}\D\d\d?\D\d|\w+\W+\w+\W+\d{4}"),
}
_IP_ADDRESS = re.compile(r"[12]?\d?\d(\.[12]?\d?\d){3}")
_WITH_UNIT = re.compile(r"-?[$€£¥￥]\s?-?\d[\d., ]*|-?\d[\d.,]*(\s?[%％€円]|\s[a-z°][a-zA-Z]?)")
_DECIMAL_QUESTION = 'could have a decimal mark or a thousands separator. Pass decimal="." or decimal="," to Dataset'
_ORDER_QUESTION = "could have the day or the month first. Pass day_first=True or day_first=False to Dataset"

Read = Callable[[pa.Array], pa.Array]


class Style(NamedTuple):
    """How one file spells its values. Each pair lists the ways to try; a way that is `settled` wins a tie."""

    marks: Sequence[str] = numbers.MARKS
    mark_settled: bool = False
    usual_mark: str | None = "."  # taken as the decimal mark wherever it stands alone in a number
    day_first: Sequence[bool] = (True, False)
    order_settled: bool = False
    gaps: Sequence[str] = GAPS
    share: float = 1  # of the memory for spooling, for each column

    @classmethod
    def of(cls, table: pa.Table, delimiter: str | None, options: Options) -> Style:
        """What the options say, else what the columns that are clear by themselves agree on."""
        style = cls(gaps=GAPS if options.missing is None else options.missing, share=1 / max(1, table.num_columns))
        probes = [style.probe(cells).to_pylist() for cells in table.columns]
        patterns = {mark: re.compile(numbers.grammar(mark)) for mark in numbers.MARKS}
        marks = _votes(probes, numbers.MARKS, lambda cell, mark: patterns[mark].match(cell))
        orders = _votes(probes, (True, False), times.iso)
        usual = "," if delimiter == ";" else "."
        # Between commas, "1,5" may be a list, which is too little to go on for turning 1.234 into 1234.
        mark = (marks or {usual}) if delimiter == "," else marks
        mark_settled = len(mark) == 1 and not (delimiter == "," and "," in mark)
        first = next(iter(mark)) if mark_settled else usual
        day_first = False not in orders
        return style._replace(
            marks=[options.decimal] if options.decimal else sorted(numbers.MARKS, key=lambda other: other != first),
            mark_settled=mark_settled,
            usual_mark=usual if marks <= {usual} else None,
            day_first=[day_first, not day_first] if options.day_first is None else [options.day_first],
            order_settled=len(orders) == 1,
        )

    def present(self, cells: pa.Array) -> pa.Array:
        """The cells without surrounding spaces, and with gaps for the spellings of a gap."""
        return without(pc.utf8_trim_whitespace(cells), texts(["", *self.gaps]).cast(cells.type))

    def probe(self, cells: pa.ChunkedArray) -> pa.Array:
        """The first few values: enough to rule a reading out."""
        for chunk in [*cells[:_PROBE_ROWS].chunks, *cells.chunks]:
            if len(values := self.present(chunk).drop_null()):
                return values[:_PROBE_ROWS]
        return texts([])


def _votes(probes: list[list[str]], ways: Sequence[Any], reads: Callable[[str, Any], object]) -> set[Any]:
    """The ways that are the only one to read some column."""
    fitting = [[way for way in ways if all(reads(cell, way) for cell in probe)] for probe in probes]
    return {fit[0] for fit in fitting if len(fit) == 1}


class Unclear(Exception):
    """A column that a person must look at. The message reads on from the value in this row."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


class _Unread(Exception):
    """Stops a reading at the first chunk that it does not fit."""


def inferred(cells: pa.ChunkedArray, style: Style) -> pa.ChunkedArray | None:
    """The column as booleans, numbers or times, or None if it is text."""
    probe = style.probe(cells)
    start = probe.to_pylist()
    if all(map(_IP_ADDRESS.fullmatch, start)):  # 192.168.100.200 could pass for a number with thousands points
        return None
    for kind, look in _LOOKS.items():
        if 2 * sum(bool(look.match(cell)) for cell in start) > len(start):
            if (values := _read_fully(cells, probe, kind, style, declared=False)) is not None:
                return values
            _check_strays(cells, probe, kind, style)
    if all(map(_WITH_UNIT.fullmatch, start)):
        row = rows_where(has_value(cells, style))[0].as_py()
        raise Unclear(row, "has a unit. Move it to the header if the column is meant as numbers")
    return None


def _check_strays(cells: pa.ChunkedArray, probe: pa.Array, kind: str, style: Style) -> None:
    """Objects to a column that is text only because of a few cells."""
    kind, noun = {"number": ("float", "number"), "datetime": ("datetime", "date"), "bool": ("bool", "boolean")}[kind]
    read = _nearest(cells, probe, kind, style)
    if 2 * read(probe).null_count >= len(probe):
        return
    values = converted(cells, lambda chunk: read(style.present(chunk)), style.share)
    strays = rows_where(pc.and_(values.is_null(), has_value(cells, style)))
    if 0 < len(strays) <= max(2, len(cells) // 20):
        raise Unclear(
            strays[0].as_py(), f"is not a {noun}, unlike most of the column. Correct it, or list it in missing=[...]"
        )


def parsed(cells: pa.ChunkedArray, kind: str, style: Style) -> pa.ChunkedArray:
    """The column as the kind that a schema names, with gaps for the cells that are not of that kind."""
    probe = style.probe(cells)
    if (values := _read_fully(cells, probe, kind, style, declared=True)) is not None:
        return values
    read = _nearest(cells, probe, kind, style)
    return converted(cells, lambda chunk: read(style.present(chunk)), style.share)


def has_value(cells: pa.ChunkedArray, style: Style) -> pa.ChunkedArray:
    return converted(cells, lambda chunk: style.present(chunk).is_valid(), style.share)


def _nearest(cells: pa.ChunkedArray, probe: pa.Array, kind: str, style: Style) -> Read:
    reads = [read for way in _ways(cells, kind, style, declared=True) for read in way]
    return min(reads, key=lambda read: read(probe).null_count)


def _read_fully(
    cells: pa.ChunkedArray, probe: pa.Array, kind: str, style: Style, *, declared: bool
) -> pa.ChunkedArray | None:
    """The reading that fits every cell. Two that fit and disagree are Unclear, unless the style settles it."""
    attempts = (_first_fit(cells, probe, way, style) for way in _ways(cells, kind, style, declared=declared))
    fits = (values for values in attempts if values is not None)
    first = next(fits, None)
    is_time = kind in ("date", "datetime")
    settled = style.order_settled if is_time else style.mark_settled
    # Both ways are the same for cells without these signs, and looking for them is quicker than a second reading.
    signs = r"^\s*\pN\pN?\PN" if is_time else "[.,．，]"
    if first is None or settled or not pc.any(pc.match_substring_regex(cells, signs)).as_py():
        return first
    second = next(fits, None)
    if second is None:
        return first
    comparable = [values if is_time else values.cast(pa.float64(), safe=False) for values in (first, second)]
    differing = rows_where(pc.not_equal(*comparable))
    if not len(differing):
        return first
    row = differing[0].as_py()
    if not is_time and style.usual_mark and style.usual_mark in shown(cells, row):
        return first
    raise Unclear(row, _ORDER_QUESTION if is_time else _DECIMAL_QUESTION)


def _first_fit(cells: pa.ChunkedArray, probe: pa.Array, reads: Iterable[Read], style: Style) -> pa.ChunkedArray | None:
    def strictly(read: Read, chunk: pa.Array) -> pa.Array:
        present = style.present(chunk)
        if (values := read(present)).null_count != present.null_count:
            raise _Unread
        return values

    for read in reads:
        try:
            if not read(probe).null_count:
                return converted(cells, partial(strictly, read), style.share)
        except _Unread:
            continue
    return None


def _ways(cells: pa.ChunkedArray, kind: str, style: Style, *, declared: bool) -> Iterator[list[Read]]:
    """For each way to spell this kind, its readings from the narrowest type to the widest."""
    if kind in ("number", "int", "float"):
        readers = {"int": [numbers.integers], "float": [numbers.floats]}.get(kind, [numbers.integers, numbers.floats])
        for mark in style.marks:
            yield [partial(read, mark=mark, declared=declared) for read in readers]
    elif kind == "decimal":
        for mark in style.marks:
            yield [partial(numbers.decimals, mark=mark, scale=numbers.scale_of(cells, mark))]
    elif kind in ("date", "datetime"):
        for day_first in style.day_first:
            yield [partial(times.moments, day_first=day_first, to=to) for to in times.TYPES]
    elif kind == "bool":
        yield [partial(_booleans, words=_DECLARED_BOOLEANS if declared else _BOOLEANS)]
    elif kind == "timedelta":
        yield [times.durations]
    else:
        yield [partial(_lists, to=_list_type(cells))]


def _booleans(cells: pa.Array, words: dict[str, str]) -> pa.Array:
    lower = pc.ascii_lower(cells).cast(pa.string())
    is_true, is_false = (pc.is_in(lower, value_set=texts(group)) for group in (words, words.values()))
    return only(is_true, pc.or_(is_true, is_false))


def _json_lists(cells: pa.Array) -> list[Any]:
    def load(cell: str | None) -> Any:
        try:
            return json.loads(cell) if cell and cell.startswith("[") else None
        except ValueError:
            return None

    return [load(cell) for cell in cells.to_pylist()]


def _list_type(cells: pa.ChunkedArray) -> pa.DataType:
    try:
        schemas = [pa.schema({"lists": pa.array([[], *_json_lists(chunk)]).type}) for chunk in cells.chunks]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowException, OverflowError):
        raise Unclear(0, "starts a column of lists whose items are of several types. Give them one type") from None


def _lists(cells: pa.Array, to: pa.DataType) -> pa.Array:
    return pa.array(_json_lists(cells), to)
