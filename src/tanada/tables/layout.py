"""Finds the delimiter and the header in the start of a CSV or TSV file."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tanada.errors import InvalidInput, listed
from tanada.tables.cells import GAPS
from tanada.tables.formulas import unguarded_name
from tanada.tables.local_file import LocalFile
from tanada.tables.objects import repeated
from tanada.tables.options import Options, warn

_SAMPLE_CHARACTERS = 2**18
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 50
# On a tie the earlier wins: commas are the likeliest to be part of a cell.
_DELIMITERS = "\t;|,"
_LINE_END = re.compile(r"\r\n?|\n")
_VALUE = re.compile(r"(?i)[-+−]?[.,]?\d[-+\d.,:/ TZe]*|true|false")
_PLAIN_NAME = re.compile(r'[^\W\d][^",;|\t\r\n]*')
_YEAR = re.compile(r"(19|20)\d\d([-/]\d\d?){0,2}")


class Layout(NamedTuple):
    delimiter: str
    skipped_lines: int  # up to the end of the header
    names: list[str]  # "" where the header has none
    verbatim: frozenset[int]  # the columns whose quotes say that they are text
    has_quoting: bool
    quotes_everything: bool
    is_regular: bool  # no quote is out of place, so Arrow's reader will do


class _Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]
    quoted: list[bool]
    misquoted: bool
    spaced: bool  # a space stands before an opening quote

    @property
    def filled(self) -> set[int]:
        return {position for position, cell in enumerate(self.cells) if cell}

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def layout_of(file: LocalFile, format: str, options: Options) -> Layout:
    with file.text() as text:
        lines = list(itertools.islice(text, (options.header_line or 0) + _MOST_TITLE_ROWS))
        lines += text.readlines(_SAMPLE_CHARACTERS)
        is_whole = not text.read(1)
    if lines and "\0" in lines[0]:
        raise file.not_encoded_as(file.encoding())
    # Excel's own way to name the delimiter.
    declared = re.fullmatch(r'"?sep=([!#-~\t])"?[,;\s]*', lines[0]) if lines else None
    start = options.header_line - 1 if options.header_line else int(bool(declared))
    sample = "".join(lines[start:])
    candidates = options.delimiter or (declared and declared[1]) or _DELIMITERS
    by_delimiter = {delimiter: _sample_rows(sample, delimiter, start, is_whole) for delimiter in candidates}
    usual = "\t" if format == "tsv" else ","
    delimiter = max(candidates, key=lambda delimiter: _score(by_delimiter[delimiter], delimiter == usual))
    rows = by_delimiter[delimiter]
    # Many tab-separated files know no quoting, and their quotes are ordinary characters.
    has_quoting = not (delimiter == "\t" and any(row.misquoted for row in rows))
    if not has_quoting:
        rows = _sample_rows(sample, delimiter, start, is_whole, has_quoting=False)
    if options.names and not options.header_line:
        header, body = _Row(start, start, list(options.names), [True] * len(options.names), False, False), rows
    elif not rows:
        where = f"has nothing from line {start + 1} on" if options.header_line else "is empty"
        raise InvalidInput(f"{file.label} {where}. It needs a header line with the column names.")
    else:
        position = 0 if options.header_line else _header_position(rows, file.label)
        header, body = rows[position], rows[position + 1 :]
    quotes_everything = all(header.quoted) and all(row.quoted[at] for row in body for at in row.filled)
    return Layout(
        delimiter,
        header.last_line,
        _names(header, options, file.label),
        frozenset() if quotes_everything else _verbatim(header, body, delimiter),
        has_quoting,
        quotes_everything,
        is_regular=not any(row.misquoted or row.spaced for row in body),
    )


def _sample_rows(sample: str, delimiter: str, skipped: int, is_whole: bool, has_quoting: bool = True) -> list[_Row]:
    # The end of a sample may cut a quoted cell in two, so a quote is added there, and the row it ends in is left out.
    rows = list(
        itertools.islice(_rows(sample + '"' * (not is_whole), delimiter, skipped + 1, has_quoting), _SAMPLE_ROWS)
    )
    return rows if is_whole else rows[:-1] or rows


def _rows(sample: str, delimiter: str, line: int, has_quoting: bool) -> Iterator[_Row]:
    """The rows that are not empty. The csv module would not tell which cells were quoted."""
    between = re.escape(delimiter)
    quoted = rf'(?P<space>{" *" * (delimiter != " ")})"(?P<inner>(?:[^"]++|"")*+)"{"" if has_quoting else "(?!)"}'
    pattern = re.compile(rf"(?:{quoted}|(?P<bare>[^{between}\r\n]*))(?P<end>{between}|\r\n?|\n|\Z)")
    found: list[re.Match[str]] = []
    for cell in pattern.finditer(sample):
        found.append(cell)
        if cell["end"] == delimiter:
            continue
        last_line = line + sum(len(_LINE_END.findall(cell["inner"])) for cell in found if cell["inner"])
        cells = [(cell["bare"] or (cell["inner"] or "").replace('""', '"')).strip() for cell in found]
        if any(cells):
            misquoted = has_quoting and any((cell["bare"] or "").startswith('"') for cell in found)
            spaced = any(cell["space"] for cell in found)
            yield _Row(line, last_line, cells, [cell["bare"] is None for cell in found], misquoted, spaced)
        found, line = [], last_line + 1


def _width(rows: list[_Row]) -> int:
    """The usual number of cells in a row. Rows of one cell may be titles, so they do not count."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _score(rows: list[_Row], is_usual: bool) -> tuple[float, bool, bool]:
    """How well a delimiter fits: the share of rows that it cuts into the same number of cells."""
    width = _width(rows)
    even = [row for row in rows if len(row.cells) == width > 1 and not row.misquoted]
    # Outside its own format, a sign that cuts up the values but no header is part of a value.
    if not even or not (is_usual or even[0] is rows[0] or _is_header(even[0])):
        return 0, False, is_usual
    if not is_usual and even[0] is not rows[0] and 2 * len(even) <= len(rows) - rows.index(even[0]):
        return 0, False, False
    return len(even) / len(rows), True, False


def _is_header(row: _Row) -> bool:
    return not any(cell in GAPS or (_VALUE.fullmatch(cell) and not _YEAR.fullmatch(cell)) for cell in row.cells)


def _value_columns(body: list[_Row], width: int) -> list[int]:
    """The columns that mostly hold numbers, dates or booleans."""
    columns = [[cell for row in body[:20] if (cell := row.cell(at)) and cell not in GAPS] for at in range(width)]
    return [at for at, cells in enumerate(columns) if 2 * sum(bool(_VALUE.fullmatch(c)) for c in cells) > len(cells)]


def _heads(row: _Row, below: list[_Row]) -> bool:
    """Whether the row has a word above a column of values."""
    return any(row.cells[at] and not _VALUE.fullmatch(row.cells[at]) for at in _value_columns(below, len(row.cells)))


def _header_position(rows: list[_Row], label: str) -> int:
    """The first row, unless a later one is plainly the header and those above it are a title or notes."""
    for position, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        above, below = rows[:position], rows[position + 1 : position + 1 + _MOST_TITLE_ROWS]
        width = _width(below)
        used = {at for other in below if len(other.cells) == width for at in other.filled}
        # The first column may be an index without a name.
        if not (_is_header(row) and used - {0} <= row.filled):
            continue
        if not above:
            # A title can be as wide as its table.
            if below and below[0].line > row.last_line + 1 and _is_header(below[0]) and _heads(below[0], below[1:]):
                continue
            return 0
        is_apart = row.line > above[-1].last_line + 1
        is_narrower = all(len(other.filled) < len(row.filled) for other in above)
        are_titles = all(len(other.filled) == 1 for other in above)
        # "name" above "Lee, Ann" is a header, not a title above two columns.
        is_table = len(row.filled) > 2 or len(above[0].cells) > 1
        if below and (_heads(row, below) + is_apart + is_narrower >= 2 or (are_titles and is_table)):
            if not are_titles:
                warn(
                    f"{label}: line {row.line} is taken as the header, and the lines above it as notes. "
                    "Pass header_line= to choose another, or to confirm it."
                )
            return position
        break
    _check_is_not_data(rows, label)
    return 0


def _check_is_not_data(rows: list[_Row], label: str) -> None:
    first, *body = rows
    columns = [at for at in _value_columns(body, len(first.cells)) if first.cells[at]]
    cells = [first.cells[at] for at in columns]
    if not cells or not all(_VALUE.fullmatch(cell) or cell in GAPS for cell in cells):
        return
    is_numbered = [cell for cell in first.cells if cell] == [str(number) for number in range(len(first.filled))]
    is_quoted_apart = any(first.quoted[at] and body[0].quoted[at : at + 1] == [False] for at in columns)
    are_years = any(_YEAR.fullmatch(first.cells[at]) and not _YEAR.fullmatch(body[0].cell(at)) for at in columns)
    if not (is_numbered or is_quoted_apart or (are_years and all(map(_YEAR.fullmatch, cells)))):
        raise InvalidInput(
            f"{label} seems to have no header: line {first.line} holds values ({listed(first.cells, 4)}). "
            f"Name the columns with names=[...], or pass header_line={first.line} if these are the names."
        )


def _names(header: _Row, options: Options, label: str) -> list[str]:
    names = list(options.names or map(unguarded_name, header.cells))
    if twice := repeated(name for name in names if name):
        raise InvalidInput(
            f"{label} has more than one column named {listed(twice)}. Rename them in the file, or pass "
            f"names=[...] with header_line={header.line or 1} to replace the header."
        )
    return names


def is_plain_name(name: str) -> bool:
    """Whether a column name needs no quotes: it holds no delimiter, and cannot be taken for a value."""
    return bool(_PLAIN_NAME.fullmatch(name)) and not _VALUE.fullmatch(name) and name not in GAPS


def _verbatim(header: _Row, body: list[_Row], delimiter: str) -> frozenset[int]:
    """The columns that are quoted throughout, and not just where they must be."""
    by_choice = [quoted and is_plain_name(name) for name, quoted in zip(header.cells, header.quoted, strict=True)]
    if all(header.quoted) and any(by_choice):  # a program that quotes whatever is not a number, dates included
        return frozenset()
    filled = ([row for row in body if row.cell(at)] for at in range(len(header.cells)))
    return frozenset(
        at
        for at, rows in enumerate(filled)
        if all(row.quoted[at] for row in rows)
        and (by_choice[at] or any(delimiter not in row.cells[at] for row in rows))
    )
