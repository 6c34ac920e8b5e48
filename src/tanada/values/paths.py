"""`td.File` and `td.Folder`, and how a path on disk is fingerprinted."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput
from tanada.opaque import Opaque
from tanada.values.encoded import ALWAYS_HASHED_BYTES, Source, digest_of

ABSENT = "absent"
_COST_OF_OPENING = 20_000  # in bytes hashed


class _Location(Opaque, os.PathLike[str]):
    """Has the methods of `pathlib.Path`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path: Path | None = Path(path).expanduser().absolute()
        self._fetch: Callable[[], Path] | None = None
        self._stored: Any = None

    @classmethod
    def _from_store(cls, fetch: Callable[[], Path], stored: Any) -> Any:
        location = cls.__new__(cls)
        location._path, location._fetch, location._stored = None, fetch, stored
        return location

    @property
    def path(self) -> Path:
        if self._path is None:
            assert self._fetch is not None
            self._path, self._stored = self._fetch(), None  # a private copy, which the holder may now change
        return self._path

    @property
    def stored(self) -> Any:
        return self._stored

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.path, name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._path or self._stored[1]['summary']['name'])!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Location | Path) and self.path == Path(other)

    def __hash__(self) -> int:
        return hash(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)


class File(_Location):
    """A file. As an input it is read in place; as a step's output it is copied into the store."""


class Folder(_Location):
    """A folder. As an input it is read in place; as a step's output it is copied into the store."""


Keep = Callable[[str, "os.DirEntry[str]"], bool]


def walk(
    folder: str, prefix: str = "", above: tuple[tuple[int, int], ...] = (), keep: Keep | None = None
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything in a folder that `keep` allows, in a fixed order and through links, with its relative name."""
    status = Path(folder).stat()
    here = (status.st_dev, status.st_ino)
    if status.st_ino and here in above:
        raise InvalidInput(f"{folder} links to a folder that holds it. Remove the link.")
    with os.scandir(folder) as entries:
        found = sorted(entries, key=lambda entry: entry.name)
    for entry in found:
        if keep and not keep(prefix + entry.name, entry):
            continue
        if entry.is_dir():
            yield prefix + entry.name, entry
            yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, here), keep)
        elif entry.is_file():
            yield prefix + entry.name, entry


def build_folder_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Fills a draft and renames it, so that the folder is whole or absent whatever other processes do."""
    if not folder.exists():
        import tempfile

        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as holder:
            (draft := Path(holder, "draft")).mkdir()
            fill(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # else another process was quicker
                    raise
    return folder


def _file_stamp(status: os.stat_result) -> tuple[int, ...]:
    """Differs after any write. The change time cannot be set back, unlike the modification time."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _stamp(path: str) -> tuple[str, int, int]:
    entries = list(walk(path)) if stat.S_ISDIR(Path(path).stat().st_mode) else [("", Path(path))]
    stamps = [(name, _file_stamp(entry.stat()) if entry.is_file() else (0,)) for name, entry in entries]
    return digest_of(repr(stamps).encode()), sum(stamp[0] for _, stamp in stamps), len(stamps)


def content_digest(path: str) -> str:
    if Path(path).is_dir():
        parts = [(name, entry.is_file() and content_digest(entry.path)) for name, entry in walk(path)]
        return digest_of(repr(parts).encode())
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def source_at(path: str) -> Source:
    try:
        stamp, size, count = _stamp(path)
    except FileNotFoundError:
        return Source(path, 0, ABSENT, ABSENT)
    cheap = size + count * _COST_OF_OPENING <= ALWAYS_HASHED_BYTES
    return Source(path, size, stamp, content_digest(path) if cheap else None)


def stamp_at(path: str) -> str:
    try:
        return _stamp(path)[0]
    except FileNotFoundError:
        return ABSENT
