"""Numbers as people spell them. Each function gives a gap for a cell that it cannot read."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from tanada.tables.arrays import EXACT_IN_FLOAT, cast_or_gaps, cast_or_none, constant, matching, only

MARKS = (".", ",")

_TYPESET = "^[-+0-9０-９.,．，＋－−eE'’ \u00a0\u2009\u202f]+$"
_INFINITY = r"^[+-]?(?i:inf|infinity)$"
_CODE = r"^(0[0-9xX]|０[０-９]|\+[0-9]{7,}$)"
_LARGE = constant(EXACT_IN_FLOAT, pa.float64())
_DECIMAL_DIGITS = 38


def grammar(mark: str) -> str:
    """The pattern of a number with this decimal mark, for both Arrow and `re`."""
    group = "[,]" if mark == "." else "[.]"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:[ '’]\d{{3}})+)|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return rf"^[+-]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"


def _plain(cells: pa.Array, mark: str) -> pa.Array:
    """The numbers with ASCII digits, a decimal point and no grouping."""
    is_ascii = pc.string_is_ascii(cells)
    if is_ascii.false_count:
        # Normalizing anything else would turn 10² into 102.
        cells = pc.utf8_normalize(only(cells, pc.or_(is_ascii, matching(cells, _TYPESET))), "NFKC")
        cells = pc.replace_substring(cells, "−", "-")
    cells = only(cells, matching(cells, f"{grammar(mark)}|{_INFINITY}"))
    present = bytes(cells.buffers()[2] or b"")
    for separator in ("," if mark == "." else ".", " ", "'", "’", "+"):
        if separator.encode() in present:
            cells = pc.replace_substring(cells, separator, "")
    return cells if mark == "." else pc.replace_substring(cells, ",", ".")


def integers(cells: pa.Array, mark: str, *, declared: bool) -> pa.Array:
    """Where a schema `declared` them, 007 and 7.0 are integers too."""
    values = cast_or_none(cells, pa.int64())
    if values is None or _any_starts(cells, r"^0[xX]"):
        plain = _plain(cells, mark)
        plain = pc.replace_substring_regex(plain, r"\.0*$", "") if declared else plain
        values = cast_or_gaps(only(plain, matching(plain, r"^-?0*\d{1,19}$")), pa.int64())
    return values if declared else _without_codes(cells, values)


def floats(cells: pa.Array, mark: str, *, declared: bool) -> pa.Array:
    """Unless a schema `declared` them, codes and integers that a float would round are not read."""
    values = cast_or_none(cells, pa.float64()) if mark == "." else None
    plain = cells
    if values is None:
        plain = _plain(cells, mark)
        values = cast_or_gaps(plain, pa.float64())
    if pc.is_nan(values).true_count:
        values = only(values, pc.invert(pc.is_nan(values)))
    if declared:
        return values
    is_large = pc.greater_equal(pc.abs(values), _LARGE)
    if is_large.true_count:
        overflows = pc.and_(pc.is_inf(values), matching(plain, r"\d"))
        values = only(values, pc.invert(pc.or_(overflows, pc.and_(is_large, matching(plain, r"^[+-]?\d+$")))))
    return _without_codes(cells, values)


def decimals(cells: pa.Array, mark: str, *, scale: int) -> pa.Array:
    plain = _plain(cells, mark)
    return cast_or_gaps(only(plain, matching(plain, r"\d")), pa.decimal128(_DECIMAL_DIGITS, scale))


def scale_of(cells: pa.ChunkedArray, mark: str) -> int:
    """The most digits that follow the decimal mark."""
    fractions = (pc.replace_substring_regex(_plain(chunk, mark), r"^[^.]*\.?", "") for chunk in cells.chunks)
    longest = max((pc.max(pc.binary_length(chunk)).as_py() or 0 for chunk in fractions), default=0)
    return min(longest, _DECIMAL_DIGITS)


def _without_codes(cells: pa.Array, values: pa.Array) -> pa.Array:
    """007, 0x1F and +819012345678 would lose something as numbers."""
    return only(values, pc.invert(matching(cells, _CODE))) if _any_starts(cells, _CODE) else values


def _any_starts(cells: pa.Array, code: str) -> bool:
    """Matches only the few cells that can be codes, which is much quicker than matching all."""
    zero = pc.and_not(pc.starts_with(cells, "0"), pc.starts_with(cells, "0."))
    suspects = cells.filter(pc.or_(zero, pc.or_(pc.starts_with(cells, "+"), pc.starts_with(cells, "０"))))
    return len(suspects) > 0 and bool(matching(suspects.unique(), code).true_count)
