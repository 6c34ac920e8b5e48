"""Reads the classes of a folder's pictures: from the names of its subfolders, or from a table."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any

from tanada.errors import InvalidInput, listed
from tanada.tables.dataset import Dataset
from tanada.tables.locations import format_of
from tanada.training.pictures.folders import Finder, Labelled, Listing

_TABLES = ("labels", "metadata")
_LABEL_COLUMNS = ("label", "labels", "class", "classes", "tags")
_SEPARATOR = re.compile(r"[;|]")


def read_classes(folder: Path, table: Dataset[Any] | None = None) -> Labelled:
    """Each label is a list if any picture has more or fewer than one."""
    listing, found = Listing(folder), dict[str, list[Any]]()
    tables = {"": table} if table is not None else _tables(listing)
    if not tables:
        return _from_subfolders(listing)
    for place, rows in tables.items():
        where, above = str(folder / place) if place else "The table of labels", place[: place.rfind("/") + 1]
        finder = Finder([name for name in listing.pictures if name.startswith(above)] or listing.pictures)
        for row, (name, classes) in enumerate(zip(*_columns(rows, where, finder), strict=True), 1):
            if classes is not None:
                known = found.setdefault(finder.one(name, f"{where}, row {row},"), [])
                known += [each for each in dict.fromkeys(classes) if each not in known]
    if len({type(each) for classes in found.values() for each in classes}) > 1:
        found = {name: list(map(str, classes)) for name, classes in found.items()}
    is_single = all(len(classes) == 1 for classes in found.values())
    return listing.labelled({name: classes[0] if is_single else sorted(classes) for name, classes in found.items()})


def _tables(listing: Listing) -> dict[str, Dataset[Any]]:
    """A table is for the pictures in its own folder."""
    paths = [PurePosixPath(name) for name in listing.others if format_of(name)]
    paths = [path for path in paths if path.name.partition(".")[0].casefold() in _TABLES]
    if len({path.parent for path in paths}) < len(paths):
        raise InvalidInput(f"{listing.folder} holds {listed(paths)}. Keep one table of labels, or pass it as labels=.")
    return {str(path): Dataset(listing.folder / path) for path in paths}


def _from_subfolders(listing: Listing) -> Labelled:
    paths, depth = {name: listing.without_part(name) for name in filter(listing.is_used, listing.pictures)}, 0
    while len({path[depth] for path in paths.values()}) == 1 and all(len(path) > depth + 2 for path in paths.values()):
        depth += 1  # an archive's own folder around the classes
    if loose := [name for name, path in paths.items() if len(path) == depth + 1]:
        raise InvalidInput(
            f"{listing.folder} has pictures in no class: {listed(loose, 3)}. Put each in a subfolder named for its "
            "class, or add a labels.csv with the columns file and label."
        )
    return listing.labelled({name: unicodedata.normalize("NFC", path[depth]) for name, path in paths.items()})


def _columns(rows: Dataset[Any], where: str, finder: Finder) -> tuple[list[str], list[list[Any] | None]]:
    """Each row's file and its classes; None where it has no label."""
    columns: dict[str, list[Any]] = rows.to_arrow().to_pydict()
    names = [name for name in columns if name.strip().casefold() in _LABEL_COLUMNS]
    others = {name: cells[:20] for name, cells in columns.items() if name not in names}
    hits = Counter({name: sum(bool(finder.find(str(cell))) for cell in cells) for name, cells in others.items()})
    if len(columns) < 2 or not hits or not hits.total():
        raise InvalidInput(
            f"{where} needs a column with the pictures' file names and one with their labels, but none of "
            f"{listed(columns)} names pictures of the folder."
        )
    files = [str(cell) for cell in columns.pop(hits.most_common(1)[0][0])]
    are_flags = all({*map(str, cells)} <= {"0", "1", "0.0", "1.0", "True", "False"} for cells in columns.values())
    if len(names) != 1 and len(columns) > 1 and are_flags:
        flags = zip(*columns.values(), strict=True)
        return files, [[name.strip() for name, flag in zip(columns, row, strict=True) if flag] for row in flags]
    if len(names := names or list(columns)) != 1:
        raise InvalidInput(
            f'{where} has the columns {listed(columns)} beside the file names. Call the one to learn "label", '
            "or give a column of 0 and 1 for each class."
        )
    labels = list(map(_classes_in, columns[names[0]]))
    has_several = any(classes is not None and len(classes) > 1 for classes in labels)
    return files, [(classes or []) if has_several else classes for classes in labels]


def _classes_in(cell: Any) -> list[Any] | None:
    if isinstance(cell, str):
        parts = (unicodedata.normalize("NFC", part.strip()) for part in _SEPARATOR.split(cell))
        return list(filter(None, parts)) or None
    return cell if isinstance(cell, list) else None if cell is None or cell != cell else [cell]
