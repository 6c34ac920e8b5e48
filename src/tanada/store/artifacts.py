"""Where large values live: immutable files under keys of the form `<run id>/<unique name>`.

Workers import this, so it loads neither SQLAlchemy nor, for a local folder, fsspec.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from tanada.errors import InvalidInput, StoreError
from tanada.values.encoded import ALWAYS_HASHED_BYTES, Blob, digest_of

Writer: TypeAlias = Callable[[BinaryIO], object]

KEY = re.compile(r"[\w-]+/[\w-][^/\\:\x00-\x1f]*")
_NO_ROOM = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG})
_DIGEST_LENGTH = len(digest_of(b""))


class StoredFile(NamedTuple):
    key: str
    size: int
    modified: float


class Artifacts(ABC):
    """A place for files that are written once. A file counts only after a committed record refers to it."""

    url: str

    @abstractmethod
    def put(self, key: str, write: Writer) -> Blob:
        """Stores what `write` puts into a binary file, under a key that was never used. A failure leaves nothing."""

    @abstractmethod
    def local_path(self, key: str) -> str:
        """A file on this machine with the content. It must not be changed."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def sync(self, keys: Iterable[str]) -> None:
        """Makes the files survive a power cut."""

    @abstractmethod
    def location(self, key: str) -> str:
        """The path or URL to show to people."""

    @abstractmethod
    def files(self) -> Iterator[StoredFile]:
        """Every file whose name could be a key."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Removes the files; those already gone are no error."""

    def digest(self, key: str) -> str:
        """The same as `digest_of` the content, without holding it in memory."""
        return file_digest(Path(self.local_path(key)))

    def _missing(self, key: str) -> StoreError:
        return StoreError(
            f"The artifact {self.location(key)} is missing. Check that TANADA_HOME and TANADA_ARTIFACTS_URL are set as "
            "they were when it was written; if it was deleted, run its workflow again."
        )

    def _taken(self, key: str) -> StoreError:
        return StoreError(f"The artifact {self.location(key)} exists already, and artifacts are written only once.")


def open_artifacts(url: str, cache: Path | None = None) -> Artifacts:
    """The store in a folder or at any URL that fsspec knows. `cache` holds downloads from the latter."""
    if "://" not in url or url.startswith("file://"):
        return LocalArtifacts(url)
    from tanada.store.remote_artifacts import RemoteArtifacts

    return RemoteArtifacts(url, cache)


class LocalArtifacts(Artifacts):
    def __init__(self, url: str) -> None:
        self.url = url
        self.root = _folder_of(url).expanduser().absolute()

    def put(self, key: str, write: Writer) -> Blob:
        path = self._path(key)
        with as_store_error(f"write {path}"):
            try:
                sink = self._create(path)
            except FileExistsError:
                raise self._taken(key) from None
        return fill(path, sink, key, write)

    def _create(self, path: Path) -> BinaryIO:
        for _ in range(3):  # gc may remove the folder again while it is still empty
            with suppress(FileNotFoundError):
                return path.open("xb")
            make_private_folder(self.root)
            path.parent.mkdir(exist_ok=True)
        return path.open("xb")

    def local_path(self, key: str) -> str:
        if not self.exists(key):
            raise self._missing(key)
        return self.location(key)

    def exists(self, key: str) -> bool:
        return self._path(key).is_file()

    def sync(self, keys: Iterable[str]) -> None:
        paths = [Path(self.local_path(key)) for key in keys]
        if paths and os.name == "posix":  # only there can a folder be opened
            paths += [*{path.parent for path in paths}, self.root]
        for path in paths:
            with as_store_error(f"write {path}"):
                flush_to_disk(path)

    def location(self, key: str) -> str:
        return str(self._path(key))

    def files(self) -> Iterator[StoredFile]:
        for folder in entries(self.root):
            for entry in entries(Path(folder)) if folder.is_dir(follow_symlinks=False) else ():
                key = f"{folder.name}/{entry.name}"
                if KEY.fullmatch(key) and entry.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        facts = entry.stat()
                        yield StoredFile(key, facts.st_size, facts.st_mtime)

    def delete(self, keys: Iterable[str]) -> None:
        paths = [self._path(key) for key in keys]
        for path in paths:
            with as_store_error(f"delete {path}"):
                path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths}:
            with suppress(OSError):  # it still holds files
                folder.rmdir()

    def _path(self, key: str) -> Path:
        return self.root / checked_key(key)


def _folder_of(url: str) -> Path:
    if not url.startswith("file://"):
        return Path(url)
    from urllib.request import url2pathname

    return Path(url2pathname(url.removeprefix("file://").removeprefix("localhost")))


def checked_key(key: str) -> str:
    if not KEY.fullmatch(key):
        raise InvalidInput(f'{key!r} is not an artifact key. A key is "<run id>/<file name>", with no other folders.')
    return key


def run_id_of(key: str) -> str:
    return key.partition("/")[0]


def fill(path: Path, sink: BinaryIO, key: str, write: Writer) -> Blob:
    """Writes and closes the new file `sink`, or removes it. The writer gets the real file, so nothing slows it."""
    try:
        with sink:
            write(sink)
        size = path.stat().st_size
        return Blob(key, size, file_digest(path) if size <= ALWAYS_HASHED_BYTES else None)
    except BaseException as error:
        full = isinstance(error, Exception) and (_is_full(error) or _cannot_grow(path))
        path.unlink(missing_ok=True)
        if full:
            raise disk_full(f"write {path}") from error
        raise


def _is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


def _cannot_grow(path: Path) -> bool:
    """NumPy and others report a short write without its errno, so ask the disk itself."""
    try:
        with path.open("ab") as file:
            file.write(bytes(65536))
    except OSError as error:
        return _is_full(error)
    return False


def disk_full(action: str) -> StoreError:
    return StoreError(
        f"Cannot {action}: the disk is full. Nothing that was recorded is lost. Free some space (`tanada gc` removes "
        "what no run or model uses) and try again."
    )


@contextmanager
def as_store_error(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if _is_full(error):
            raise disk_full(action) from error
        raise StoreError(f"Cannot {action}: {error.strerror or error}.") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_private_folder(folder: Path) -> None:
    """Creates the folder and its missing parents for this user alone. Existing folders keep their modes."""
    if not folder.is_dir():
        if folder.parent != folder:
            make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds; nothing if it is gone or belongs to someone else."""
    try:
        with os.scandir(folder) as found:
            return list(found)
    except (FileNotFoundError, PermissionError):
        return []
