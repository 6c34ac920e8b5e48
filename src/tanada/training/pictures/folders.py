"""What the three kinds of labelled folder share."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tanada.errors import InvalidInput, listed
from tanada.models.pictures import files_in, is_picture
from tanada.training.pictures.parts import are_parts, depth_of_parts, part_named

_INSTANCE_MASKS = "segmentationobject/"


class Labelled(NamedTuple):
    """Pictures with a label each: a class, a list of classes, a mask's path, or boxes."""

    pictures: list[Path]
    labels: list[Any]
    left_out: dict[str, int]  # how many of what, for the model's summary
    parts: list[str] | None = None  # "train", "val" or "test" for each, if the folder is split


class Listing:
    """A folder's files. Of a split one, `train` and `val` are used; or `for_test`, `test` or else `val`."""

    def __init__(self, folder: Path, *, for_test: bool) -> None:
        names = [name for name in files_in(folder) if _INSTANCE_MASKS not in name.casefold()]
        self.folder, self._for_test, self.pictures = folder, for_test, list(filter(is_picture, names))
        self.others = [name for name in names if not is_picture(name)]
        if not self.pictures:
            others = f", only files such as {listed(names, 3)}" if names else ""
            raise InvalidInput(f"{folder} holds no pictures{others}. Give the folder that does.")
        self._parts: dict[str, str | None] | None = None
        self._used: tuple[str, ...] = ()
        self._depth = depth = depth_of_parts(self.pictures)
        if depth is not None:
            self.declare({name: path[depth] for name in self.pictures if len(path := name.split("/")) > depth + 1})

    def declare(self, parts: Mapping[str, str]) -> None:
        """Splits the pictures by the name that each is given, unless they are split already or these are no parts."""
        if self._parts is None and are_parts(parts.values()):
            meanings = {given: part_named(given) for given in set(parts.values())}
            self._parts = {name: meanings[given] for name, given in parts.items()}
            self._used = ("train", "val") if not self._for_test else ("test" if "test" in meanings.values() else "val",)

    def declare_image_sets(self, kind: str, finder: Finder) -> None:
        """As Pascal VOC lists them."""
        pattern, parts = re.compile(rf"(.*/)?imagesets/{kind}/(trainval|train|val|test)\.txt"), dict[str, str]()
        lists = {found[2]: name for name in self.others if (found := pattern.fullmatch(name.casefold()))}
        for part in sorted(lists, key=["trainval", "train", "val", "test"].index):
            lines = (self.folder / lists[part]).read_text("utf-8-sig", "replace").splitlines()
            parts |= {name: part for line in lines for name in finder.find(line)}
        self.declare(parts)

    def is_used(self, name: str) -> bool:
        return self._parts is None or self._parts.get(name) in self._used

    def without_part(self, name: str) -> list[str]:
        return [piece for depth, piece in enumerate(name.split("/")) if depth != self._depth]

    def labelled(self, labels: Mapping[str, Any], among: Iterable[str] | None = None, **left_out: int) -> Labelled:
        """`among` are the pictures that could have had a label, if not all could."""
        names = sorted(filter(self.is_used, labels))
        unlabelled = sum(map(self.is_used, self.pictures if among is None else among)) - len(names)
        parts = None if self._parts is None else [str(self._parts[name]) for name in names]
        if not names or (parts and self._used[0] not in parts):
            within = f' in its part "{self._used[0]}"' if self._used else ""
            raise InvalidInput(f"{self.folder} has no labelled picture{within}. Add some, or give another folder.")
        pictures, chosen = [self.folder / name for name in names], [labels[name] for name in names]
        return Labelled(pictures, chosen, {"unlabelled_pictures": unlabelled, **left_out}, parts)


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
        if parts := set(map(part_named, folders)) - {None}:  # a label of one part is not for another's picture
            found = [name for name in found if _may_be_in(name, parts)]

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


def _may_be_in(name: str, parts: set[str | None]) -> bool:
    own = set(map(part_named, name.split("/")[:-1])) - {None}
    return not own or bool(own & parts)


def same_shape(size: tuple[float, float], other: tuple[float, float]) -> bool:
    """Whether two widths and heights have the same proportions, but for rounding."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(*size, *other) + 0.01 * size[0] * other[1]
