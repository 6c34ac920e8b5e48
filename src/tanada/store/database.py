"""Transactions, and the rule that makes them easy to reason about: there is one writer at a time."""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from tanada.errors import InvalidInput
from tanada.settings import Settings
from tanada.store import sqlite
from tanada.store.artifacts import as_store_error, make_private_folder

Item = TypeVar("Item")

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Database:
    def __init__(self, settings: Settings) -> None:
        self.path = _database_file(settings)
        for folder in (settings.home, self.path.parent):
            with as_store_error(f"create the store's folder {folder}"):
                make_private_folder(folder)
        self.engine = sqlite.open_engine(self.path)
        self._turn = threading.Lock()  # threads queue here, which is fairer than the database's polling

    def read(self) -> AbstractContextManager[Connection]:
        """A consistent view, which neither waits for writers nor delays them."""
        return self._transaction(sqlite.BEGIN_READ)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """All or nothing, with no other writer in any process from its first read to its commit."""
        with self._turn, self._transaction(sqlite.BEGIN_WRITE) as connection:
            yield connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except DBAPIError as error:
            raise sqlite.explain(error.orig, self.path) from error.orig


def _database_file(settings: Settings) -> Path:
    if settings.database_url is None:
        return settings.home / "tanada.db"
    example = 'such as "sqlite:////data/tanada.db"'
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):
        raise InvalidInput(f"TANADA_DATABASE_URL must be a URL {example}.") from None
    if url.get_backend_name() != "sqlite" or not url.database or url.database == ":memory:":
        raise InvalidInput(f'TANADA_DATABASE_URL must name a SQLite file, {example}, not "{url}".')
    return Path(url.database).expanduser().absolute()


def storable(text: str) -> str:
    """The text without what databases refuse: NUL, and the lone surrogates of undecodable file names."""
    return _UNSTORABLE.sub("\ufffd", text)


def in_groups(items: Collection[Item], size: int = 500) -> Iterator[list[Item]]:
    """Groups that are small enough for one IN (...)."""
    ordered = list(items)
    for start in range(0, len(ordered), size):
        yield ordered[start : start + size]
