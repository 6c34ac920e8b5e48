"""Reads the classes of a folder's pictures: from the names of its subfolders, or from a table."""

from __future__ import annotations

import unicodedata
from pathlib import Path, PurePosixPath
from typing import Any

from tanada.errors import InvalidInput, listed
from tanada.tables.dataset import Dataset
from tanada.tables.locations import format_of
from tanada.training.pictures.folders import Finder, Labelled, Listing
from tanada.training.pictures.label_table import rows_of

_TABLES = ("labels", "metadata")


def read_classes(folder: Path, table: Dataset[Any] | None = None, *, for_test: bool = False) -> Labelled:
    """Each label is a list if any picture has more or fewer than one."""
    listing, found, splits = Listing(folder, for_test=for_test), dict[str, list[Any]](), dict[str, str]()
    tables = {"": table} if table is not None else _tables(listing)
    if not tables:
        return _from_subfolders(listing)
    for place, rows in tables.items():
        where, above = str(folder / place) if place else "The table of labels", place[: place.rfind("/") + 1]
        finder = Finder([name for name in listing.pictures if name.startswith(above)] or listing.pictures)
        for number, (file, classes, split) in enumerate(rows_of(rows, where, finder), 1):
            if classes is not None:
                known = found.setdefault(picture := finder.one(file, f"{where}, row {number},"), [])
                known += [each for each in dict.fromkeys(classes) if each not in known]
                splits[picture] = str(split)
    listing.declare(splits)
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
    inner: dict[str, set[str]] = {path[depth]: set() for path in paths.values()}
    for path in paths.values():
        inner[path[depth]].add(path[depth + 1] if len(path) > depth + 2 else "")
    if len(inner) > 1 and len(shared := set.intersection(*inner.values()) - {""}) > 1:
        raise InvalidInput(
            f"In {listing.folder}, {listed(inner, 3)} each hold {listed(sorted(shared), 3)}, so either could be the "
            "classes. Call the outer folders train, val and test, or give a labels.csv."
        )
    return listing.labelled({name: unicodedata.normalize("NFC", path[depth]) for name, path in paths.items()})
