"""What the three kinds of labelled folder share."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tanada.errors import InvalidInput, listed
from tanada.models.pictures import files_in, is_picture

_SPELLINGS = {"train": "train training", "val": "val valid validation dev", "test": "test testing"}
_PARTS = {spelling: part for part, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_DEEPEST_PART = 3


class Labelled(NamedTuple):
    """Pictures with a label each: a class, a list of classes, a mask's path, or boxes."""

    pictures: list[Path]
    labels: list[Any]
    left_out: dict[str, int]  # how many of what, for the model's summary
    parts: list[str] | None = None  # "train" or "val" for each, if the folder is split


class Listing:
    """The names of a folder's files. It is split if, at some depth, it has `train` beside `val` or `test`."""

    def __init__(self, folder: Path) -> None:
        names = files_in(folder)
        self.folder, self.pictures = folder, list(filter(is_picture, names))
        self.others = [name for name in names if not is_picture(name)]
        if not self.pictures:
            others = f", only files such as {listed(names, 3)}" if names else ""
            raise InvalidInput(f"{folder} holds no pictures{others}. Give the folder that does.")
        self._depth = next(filter(self._is_split_at, range(_DEEPEST_PART)), None)

    def _is_split_at(self, depth: int) -> bool:
        parts = {_part(name, depth) for name in self.pictures}
        return parts >= {"train", "val"} or parts >= {"train", "test"} or parts == {"train"}  # else it is a class

    def is_used(self, name: str) -> bool:
        return self._depth is None or _part(name, self._depth) in ("train", "val")

    def without_part(self, name: str) -> list[str]:
        return [piece for depth, piece in enumerate(name.split("/")) if depth != self._depth]

    def labelled(self, labels: Mapping[str, Any], among: Iterable[str] | None = None, **left_out: int) -> Labelled:
        """`among` are the pictures that could have had a label, if not all could."""
        names = sorted(filter(self.is_used, labels))
        unlabelled = sum(map(self.is_used, self.pictures if among is None else among)) - len(names)
        parts = None if self._depth is None else [str(_part(name, self._depth)) for name in names]
        if not names or (parts and "train" not in parts):
            raise InvalidInput(f"{self.folder} has labels for none of the pictures to train on. Add them.")
        pictures, chosen = [self.folder / name for name in names], [labels[name] for name in names]
        return Labelled(pictures, chosen, {"unlabelled_pictures": unlabelled, **left_out}, parts)


def _part(name: str, depth: int) -> str | None:
    folders = name.split("/")[:-1]
    return _PARTS.get(folders[depth].casefold()) if depth < len(folders) else None


def _pieces(name: str) -> tuple[tuple[str, ...], str]:
    """The folders with the stem, and the extension. They are equal for what Windows and macOS take for one name."""
    path = PurePosixPath(unicodedata.normalize("NFC", name.strip().replace("\\", "/")).casefold())
    return ((*path.parts[:-1], path.stem), path.suffix) if is_picture(path.name) else (path.parts, "")


class Finder:
    """Finds the file that a label names. Either name may lack the other's leading folders, but they may not differ."""

    def __init__(self, names: Iterable[str]) -> None:
        self._whole: dict[tuple[str, ...], list[str]] = {}
        self._endings: dict[tuple[str, ...], list[str]] = {}
        self._within: dict[tuple[str, str], list[str]] = {}  # by a folder at any depth, and the stem
        for name in names:
            pieces = _pieces(name)[0]
            self._whole.setdefault(pieces, []).append(name)
            for start in range(len(pieces)):
                self._endings.setdefault(pieces[start:], []).append(name)
            for folder in set(pieces[:-1]):
                self._within.setdefault((folder, pieces[-1]), []).append(name)

    def find(self, written: str, near: str = "") -> list[str]:
        """Of several, those that share the most folders with the file `near`, and then the extension."""
        (pieces, suffix), folders = _pieces(written), _pieces(near)[0][:-1]
        shorter = (self._whole.get(pieces[start:]) for start in range(1, len(pieces)))
        found = self._endings.get(pieces) or next(filter(None, shorter), [])
        if len(found) > 1 and len(pieces) == 1:
            nearby = (self._within.get((folder, pieces[0])) for folder in folders)
            found = min(filter(None, nearby), key=len, default=found)

        def rank(name: str) -> tuple[int, bool, bool, bool]:
            own, extension = _pieces(name)
            return len({*own[:-1]} & {*folders}), own == pieces, extension == suffix, name == written

        best = max(map(rank, found)) if len(found) > 1 else None
        return [name for name in found if best is None or rank(name) == best]

    def one(self, written: str, where: str, near: str = "") -> str:
        if len(found := self.find(written, near)) != 1:
            fault = (
                f"fits {listed(found, 3)}. Write its folder too" if found else "is not there. Add it, or drop the label"
            )
            raise InvalidInput(f'{where} names the picture "{written}", which {fault}.')
        return found[0]


def same_shape(size: tuple[float, float], other: tuple[float, float]) -> bool:
    """Whether two widths and heights have the same proportions, but for rounding."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(*size, *other) + 0.01 * size[0] * other[1]
