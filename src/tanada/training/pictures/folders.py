"""What the three kinds of labelled folder share."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tanada.errors import InvalidInput, listed
from tanada.models.pictures import files_in, is_picture

_TRAINING, _VALIDATION, _TEST = {"train", "training"}, {"val", "valid", "validation", "dev"}, {"test", "testing"}


class Labelled(NamedTuple):
    """Pictures with a label each: a class, a list of classes, a mask's path, or boxes."""

    pictures: list[Path]
    labels: list[Any]
    left_out: dict[str, int]  # how many of what, for the model's summary

    def __or__(self, other: Labelled) -> Labelled:
        left_out = {
            name: self.left_out.get(name, 0) + other.left_out.get(name, 0) for name in self.left_out | other.left_out
        }
        return Labelled(self.pictures + other.pictures, self.labels + other.labels, left_out)


def parts_of(folder: Path) -> tuple[Path, Path | None]:
    """The folder to train on, and the one to validate on if it has `train` and `val`. `test` is never touched."""
    inside = {path.name.casefold(): path for path in _subfolders(folder)}
    training, validation = (sorted(inside.keys() & names) for names in (_TRAINING, _VALIDATION))
    if not training or not (validation or inside.keys() & _TEST or len(inside) == 1):  # "train" may be a class
        return folder, None
    return inside[training[0]], inside[validation[0]] if validation else None


def refuse_parts(folder: Path) -> None:
    if parts_of(folder)[0] != folder:
        names = listed(path.name for path in _subfolders(folder))
        raise InvalidInput(f"{folder} holds {names}. To evaluate, give the one that the model was not trained on.")


def _subfolders(folder: Path) -> list[Path]:
    found = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in found if path.is_dir() and not path.name.startswith((".", "__MACOSX"))]


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the pictures, and of the other files."""
    names = files_in(folder)
    if not (pictures := list(filter(is_picture, names))):
        others = f", only files such as {listed(names, 3)}" if names else ""
        raise InvalidInput(f"{folder} holds no pictures{others}. Give the folder that does.")
    return pictures, [name for name in names if not is_picture(name)]


def key_of(name: str) -> str:
    """Equal for the spellings that Windows and macOS take for one name."""
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).casefold()


class Finder:
    """Finds the file that a label names, with or without its folders and its extension."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = {}
        self._exact: dict[str, list[str]] = {}
        for name in names:
            self._by_stem.setdefault(PurePosixPath(key_of(name)).stem, []).append(name)
            self._exact.setdefault(key_of(name), []).append(name)

    def find(self, written: str) -> list[str]:
        """The files that agree with the most of its end."""
        if exact := self._exact.get(key_of(written)):
            return [written] if written in exact else exact
        wanted = PurePosixPath(key_of(written))
        found = self._by_stem.get(wanted.stem if is_picture(wanted.name) else wanted.name, [])
        agreement = {name: _agreement(PurePosixPath(key_of(name)), wanted) for name in found}
        most = max(agreement.values(), default=None)
        return [name for name in found if agreement[name] == most]

    def one(self, written: str, where: str) -> str:
        if len(found := self.find(written)) != 1:
            fault = (
                f"fits {listed(found, 3)}. Write its folder too"
                if found
                else "is not there. Add it, or remove the label"
            )
            raise InvalidInput(f'{where} names the picture "{written}", which {fault}.')
        return found[0]


def _agreement(path: PurePosixPath, wanted: PurePosixPath) -> tuple[int, bool]:
    pairs: Sequence[bool] = [one == two for one, two in zip(path.parts[-2::-1], wanted.parts[-2::-1], strict=False)]
    return [*pairs, False].index(False), path.suffix == wanted.suffix


def same_shape(size: tuple[float, float], other: tuple[float, float]) -> bool:
    """Whether two widths and heights have the same proportions, but for rounding."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(*size, *other) + 0.01 * size[0] * other[1]
