"""Reads a table that gives pictures their classes."""

from __future__ import annotations

import ast
import contextlib
import re
import unicodedata
from typing import Any, NamedTuple

from tanada.errors import InvalidInput, listed
from tanada.models.pictures import is_picture
from tanada.tables.dataset import Dataset
from tanada.training.pictures.folders import Finder

_PLURALS = ("labels", "classes", "tags")
_LABELS = ("label", "class", *_PLURALS)
_SPLITS = ("split", "set", "subset", "part", "partition", "usage")
_FILE_NAME = re.compile("file|image|img|picture|photo|path", re.I)
_INDEX = re.compile(r"|unnamed: \d+|column_?\d+")  # what pandas writes before the first column
_FLAGS = dict.fromkeys(["1", "1.0", "true"], True) | dict.fromkeys(["0", "0.0", "false"], False)
_ROWS_TRIED = 20
Columns = dict[str, list[Any]]


class Row(NamedTuple):
    file: str
    classes: list[Any] | None  # None if it has no label
    split: str | None


def rows_of(table: Dataset[Any], where: str, finder: Finder) -> list[Row]:
    columns: Columns = table.to_arrow().to_pydict()
    named = [name for name in columns if _plain(name) in _LABELS]
    files = list(
        map(str, columns.pop(_file_column({name: columns[name] for name in columns.keys() - named}, where, finder)))
    )
    split = next((columns.pop(name) for name in list(columns) if _plain(name) in _SPLITS and len(columns) > 1), None)
    columns = {name: cells for name, cells in columns.items() if not _INDEX.fullmatch(_plain(name))} or columns
    flags = {
        name: cells for name, cells in columns.items() if 2 * sum(_plain(cell) in _FLAGS for cell in cells) > len(cells)
    }
    if len(named) != 1 and len(flags) > 1:
        labels = _of_flags(flags, where)
    elif len(named := named or list(columns)) == 1:
        labels = _of_column(named[0], columns[named[0]], where)
    else:
        raise InvalidInput(
            f'{where} has the columns {listed(columns)} beside the file names. Call the one to learn "label", '
            "or give a column of 0 and 1 for each class."
        )
    return [Row(*row) for row in zip(files, labels, split or [None] * len(files), strict=True)]


def _plain(value: Any) -> str:
    return str(value).strip().casefold()


def _file_column(columns: Columns, where: str, finder: Finder) -> str:
    """A row's number can pass for a picture's name, so extensions and the column's own name count first."""

    def rank(name: str) -> tuple[bool, bool, bool, bool]:
        cells = [str(cell).strip() for cell in columns[name][:_ROWS_TRIED]]
        is_named, is_index = bool(_FILE_NAME.search(name)), bool(_INDEX.fullmatch(_plain(name)))
        return any(map(finder.find, cells)), any(map(is_picture, cells)), is_named, not is_index

    ranks = {name: rank(name) for name in sorted(columns)}
    best = [name for name in ranks if ranks[name] == max(ranks.values()) and ranks[name][0]]
    if not best:
        raise InvalidInput(
            f"{where} needs a column with the pictures' file names and one with their labels, but none of "
            f"{listed(ranks)} names pictures of the folder."
        )
    if len({tuple(tuple(finder.find(str(cell))) for cell in columns[name][:_ROWS_TRIED]) for name in best}) > 1:
        raise InvalidInput(f'{where}: each of {listed(best)} could name the pictures. Call the right one "file".')
    return best[0]


def _of_flags(columns: Columns, where: str) -> list[list[Any] | None]:
    for name, cells in columns.items():
        for row, cell in enumerate(cells, 1):
            if _plain(cell) not in _FLAGS:
                found = "is empty" if cell is None else f"holds {cell!r:.40}"
                raise InvalidInput(f'{where}, row {row}: "{name}" {found}. Write 0 or 1 there.')
    rows = zip(*columns.values(), strict=True)
    return [[name.strip() for name, cell in zip(columns, row, strict=True) if _FLAGS[_plain(cell)]] for row in rows]


def _of_column(name: str, cells: list[Any], where: str) -> list[list[Any] | None]:
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    # A comma may be part of a class's name.
    pieces = {piece.strip() for text in texts if "," in text for piece in text.split(",")}
    separator = "[;|,]" if pieces & texts or _plain(name) in _PLURALS else "[;|]"
    labels = [_classes_in(cell, separator) for cell in cells]
    for row, classes in enumerate(labels, 1):
        if not all(isinstance(each, str | int) for each in classes or ()):
            raise InvalidInput(
                f'{where}, row {row}: "{name}" holds {cells[row - 1]!r:.40}. A class is a text or a whole number.'
            )
    has_several = any(classes is not None and len(classes) > 1 for classes in labels)
    return [(classes or []) if has_several else classes for classes in labels]


def _classes_in(cell: Any, separator: str) -> list[Any] | None:
    if isinstance(cell, str) and re.fullmatch(r"\[.{0,10000}\]", cell.strip()):  # a list, as pandas writes it
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = list(ast.literal_eval(cell.strip()))
    if isinstance(cell, str):
        pieces = (unicodedata.normalize("NFC", piece.strip()) for piece in re.split(separator, cell))
        return list(filter(None, pieces)) or None
    if cell is None or cell != cell:
        return None
    items = cell if isinstance(cell, list) else [cell]
    return [int(item) if isinstance(item, float) and item.is_integer() else item for item in items]
