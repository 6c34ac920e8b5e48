"""The store: records in a database, large values in artifacts."""

from __future__ import annotations

import os
import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tanada.settings import Settings
from tanada.store import migrations
from tanada.store.artifacts import open_artifacts
from tanada.store.database import Database
from tanada.store.documents import read_document
from tanada.store.runs import Runs

if TYPE_CHECKING:
    from tanada.store.assets import Assets
    from tanada.store.models import Models

_MOST_OPEN = 8


class Store:
    """Safe to share between threads. Get one from `open_store`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.artifacts = open_artifacts(settings.artifacts_url, settings.home / "downloads")
        self.database = Database(settings)
        try:
            migrations.prepare(self.database)
        except BaseException:
            self.close()
            raise
        self.runs = Runs(self.database, self.artifacts)
        self._file = _file_identity(self.database.path)

    @cached_property
    def models(self) -> Models:
        from tanada.store.models import Models

        return Models(self.database, self.artifacts)

    @cached_property
    def assets(self) -> Assets:
        from tanada.store.assets import Assets

        return Assets(self.database, self.artifacts)

    @property
    def checkpoints(self) -> Path:
        """Holds one folder for each run that saved checkpoints, named by its id."""
        return self.settings.home / "checkpoints"

    def document(self, digest: str) -> bytes:
        with self.database.read() as connection:
            return read_document(connection, digest)

    def was_removed(self) -> bool:
        """Whether the database was deleted or replaced since it was opened."""
        return _file_identity(self.database.path) != self._file

    def close(self) -> None:
        """Lets go of the database's files. They are opened again if the store is used."""
        self.database.engine.dispose()


def _file_identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


# By process id, because a forked child must neither use nor close its parent's connections and locks.
_open: dict[int, tuple[threading.Lock, dict[Settings, Store]]] = {}


def open_store(settings: Settings | None = None) -> Store:
    """The store that the settings name, by default those in the environment. It is created on first use."""
    settings = settings or Settings.from_environment()
    lock, stores = _open.setdefault(os.getpid(), (threading.Lock(), {}))
    with lock:
        store = stores.pop(settings, None)
        if store is not None and store.was_removed():
            store.close()
            store = None
        store = stores[settings] = store or Store(settings)
        if len(stores) > _MOST_OPEN:
            stores.pop(next(iter(stores))).close()
        return store
