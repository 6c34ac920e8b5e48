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
from tanada.training.pictures.folders import Finder, Labelled, listing

_TABLES = ("labels", "metadata")
_LABEL_COLUMNS = ("label", "labels", "class", "classes", "tags")
_SEPARATOR = re.compile(r"[;|]")


def read_classes(folder: Path, table: Dataset[Any] | None = None, *, is_part: bool = False) -> Labelled:
    """Each label is a list if any picture has more or fewer than one. A table may cover more than a part's pictures."""
    pictures, others = listing(folder)
    tables = [name for name in others if name.partition(".")[0].casefold() in _TABLES and format_of(name)]
    if table is None and not tables:
        return _from_subfolders(folder, pictures)
    if table is None and len(tables) > 1:
        raise InvalidInput(f"{folder} holds {listed(tables)}. Keep one table of labels, or pass it as labels=.")
    where = "The table of labels" if table is not None else str(folder / tables[0])
    names, labels = _columns(Dataset(folder / tables[0]) if table is None else table, where, Finder(pictures))
    finder, found = Finder(pictures), dict[str, list[Any]]()
    for row, (name, classes) in enumerate(zip(names, labels, strict=True), 1):
        if classes is not None and not (is_part and not finder.find(name)):
            known = found.setdefault(finder.one(name, f"{where}, row {row},"), [])
            known += [each for each in dict.fromkeys(classes) if each not in known]
    if not found:
        raise InvalidInput(f"{where} labels none of the pictures in {folder}. Check its column of file names.")
    is_single, ordered = all(len(classes) == 1 for classes in found.values()), sorted(found)
    chosen = [found[name][0] if is_single else sorted(found[name]) for name in ordered]
    return Labelled([folder / name for name in ordered], chosen, {"unlabelled_pictures": len(pictures) - len(found)})


def _from_subfolders(folder: Path, pictures: list[str]) -> Labelled:
    paths = [PurePosixPath(name).parts for name in pictures]
    depth = 0
    while len({parts[depth] for parts in paths}) == 1 and all(len(parts) > depth + 2 for parts in paths):
        depth += 1  # an archive's own folder around the classes
    if loose := [name for name, parts in zip(pictures, paths, strict=True) if len(parts) == depth + 1]:
        raise InvalidInput(
            f"{folder} has pictures in no class: {listed(loose, 3)}. Put each in a subfolder named for its class, "
            "or add a labels.csv with the columns file and label."
        )
    classes = [unicodedata.normalize("NFC", parts[depth]) for parts in paths]
    return Labelled([folder / name for name in pictures], classes, {})


def _columns(rows: Dataset[Any], where: str, finder: Finder) -> tuple[list[str], list[list[Any] | None]]:
    """Each row's file and its classes; None where it has no label."""
    columns: dict[str, list[Any]] = rows.to_arrow().to_pydict()
    names = [name for name in columns if name.strip().casefold() in _LABEL_COLUMNS]
    others = {name: cells[:1000] for name, cells in columns.items() if name not in names}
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
