"""Artifacts at any URL that fsspec knows, with a local cache of whole files."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import fsspec

from tanada.errors import InvalidInput
from tanada.settings import Settings
from tanada.store.artifacts import (
    KEY,
    Artifacts,
    LocalArtifacts,
    StoredFile,
    Writer,
    as_store_error,
    checked_key,
    fill,
    flush_to_disk,
    make_private_folder,
)
from tanada.values.encoded import Blob, digest_of


class RemoteArtifacts(Artifacts):
    """Keys are never reused, so a cached file cannot be stale; it gets its name only once it is whole."""

    def __init__(self, url: str, cache: Path | None = None) -> None:
        self.url = url
        try:
            self._remote, root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InvalidInput(f"TANADA_ARTIFACTS_URL cannot be opened: {error}") from error
        self._root = root.rstrip("/")
        cache = cache or Settings.from_environment().home / "downloads"
        self._cache = LocalArtifacts(str(cache / digest_of(url.encode())))

    def put(self, key: str, write: Writer) -> Blob:
        if self.exists(key):
            raise self._taken(key)
        path = self._path(key)
        with self._caching(key) as partial:
            with as_store_error(f"write {partial}"):
                sink = partial.open("xb")
            blob = fill(partial, sink, key, write)
            try:
                with as_store_error(f"write {self.location(key)}"):
                    self._remote.makedirs(path.rpartition("/")[0], exist_ok=True)
                    self._remote.put_file(str(partial), path)
            except BaseException:
                with suppress(OSError):
                    self._remote.rm_file(path)
                raise
        return blob

    def local_path(self, key: str) -> str:
        if not self._cache.exists(key):
            with self._caching(key) as partial, as_store_error(f"download {self.location(key)}"):
                if not self.exists(key):
                    raise self._missing(key)
                self._remote.get_file(self._path(key), str(partial))
        return self._cache.location(key)

    @contextmanager
    def _caching(self, key: str) -> Iterator[Path]:
        """A path to fill, which then becomes the cached copy of the key."""
        cached = Path(self._cache.location(key))
        partial = cached.with_name(f".{os.urandom(8).hex()}.partial")
        with as_store_error(f"write {cached}"):
            make_private_folder(cached.parent)
        try:
            yield partial
            with as_store_error(f"write {cached}"):
                flush_to_disk(partial)
                partial.replace(cached)
        finally:
            partial.unlink(missing_ok=True)

    def exists(self, key: str) -> bool:
        with as_store_error(f"read {self.location(key)}"):
            try:
                return bool(self._remote.info(self._path(key))["type"] == "file")
            except FileNotFoundError:  # fsspec's own exists() would also take an outage for absence
                return False

    def sync(self, keys: Iterable[str]) -> None:
        """An object store has made a file durable by the time its upload ends."""

    def location(self, key: str) -> str:
        return str(self._remote.unstrip_protocol(self._path(key)))

    def files(self) -> Iterator[StoredFile]:
        with as_store_error(f"list {self._remote.unstrip_protocol(self._root)}"):
            found = self._remote.find(self._root, detail=True)
        for path, facts in found.items():
            key = path.removeprefix(f"{self._root}/")
            if KEY.fullmatch(key):
                yield StoredFile(key, facts["size"], _modified(facts))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with as_store_error(f"delete {self.location(key)}"), suppress(FileNotFoundError):
                self._remote.rm_file(self._path(key))
            self._cache.delete([key])

    def _path(self, key: str) -> str:
        return f"{self._root}/{checked_key(key)}"


def _modified(facts: dict[str, Any]) -> float:
    """Each file system has its own name for this time. A file that tells none counts as new, which gc spares."""
    for name in ("mtime", "LastModified", "last_modified", "created"):
        moment = facts.get(name)
        if isinstance(moment, datetime):
            return moment.timestamp()
        if isinstance(moment, int | float):
            return moment
    return time.time()
