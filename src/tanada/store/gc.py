"""Frees the blobs, documents and checkpoints that nothing refers to. Safe beside live runs.

Files are listed first, so anything written later is no candidate. Each is then judged and deleted inside one write
transaction, and whoever starts to use a blob checks inside another that it exists: one of the two comes first.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Column, Connection, func, select

from tanada.store.artifacts import StoredFile, as_store_error, entries, run_id_of
from tanada.store.database import in_groups
from tanada.store.documents import read_mapping
from tanada.store.ownership import settle
from tanada.store.records import ASSET, FINISHED, RUN_ID, Status
from tanada.store.schema import (
    asset_blobs,
    blob_uses,
    deleted_runs,
    document_uses,
    documents,
    model_blobs,
    run_contents,
    runs,
)
from tanada.store.store import Store

GRACE_PERIOD = 24 * 3600.0  # a run writes its inputs before it is recorded


class Freed(NamedTuple):
    """A document counts as a file."""

    files: int
    bytes: int


def collect(store: Store, dry_run: bool = False, grace_period: float = GRACE_PERIOD) -> Freed:
    """Frees what is unused, or with `dry_run` only counts it."""
    settle(store.database)
    with store.database.read() as connection:
        deleted = set(connection.scalars(select(deleted_runs.c.id)))
    sweep = _Sweep(store, dry_run, deleted, time.time() - grace_period)
    sizes = sweep.blobs() + sweep.unpacked() + sweep.checkpoints() + sweep.documents()
    if not dry_run:
        sweep.forget_deleted_runs()
    return Freed(len(sizes), sum(sizes))


class _Sweep:
    """Each method that frees something gives the sizes of what it freed."""

    def __init__(self, store: Store, dry_run: bool, deleted: set[str], cutoff: float) -> None:
        self._store, self._dry_run, self._deleted, self._cutoff = store, dry_run, deleted, cutoff
        self._still_with_files: set[str] = set()

    def blobs(self) -> list[int]:
        files = [
            file for file in self._store.artifacts.files() if RUN_ID.fullmatch(run_id_of(file.key).removeprefix(ASSET))
        ]
        recent = {run_id_of(file.key) for file in files if file.modified > self._cutoff}
        freed: list[StoredFile] = []
        for group in in_groups(files):
            with self._store.database.read() as connection:  # most groups need no turn as the writer
                unused = self._unused(connection, group, recent)
            if unused and not self._dry_run:
                with self._store.database.write() as connection:
                    unused = self._unused(connection, unused, recent)
                    self._store.artifacts.delete(file.key for file in unused)
            freed += unused
        self._still_with_files = {run_id_of(file.key) for file in set(files).difference(freed)}
        return [file.size for file in freed]

    def _unused(self, connection: Connection, files: list[StoredFile], recent: set[str]) -> list[StoredFile]:
        ids, keys = {run_id_of(file.key) for file in files}, [file.key for file in files]
        statuses = _statuses(connection, ids)
        live = {run_id for run_id, status in statuses.items() if status not in FINISHED}
        spared = live | (ids & recent).difference(statuses, self._deleted)
        used = {
            key for table in (blob_uses, model_blobs, asset_blobs) for key in _present(connection, table.c.key, keys)
        }
        return [file for file in files if file.key not in used and run_id_of(file.key) not in spared]

    def unpacked(self) -> list[int]:
        """The folders that were unpacked from blobs which are gone."""
        sizes = []
        for owner in entries(self._store.settings.home / "unpacked"):
            for entry in entries(Path(owner)):
                if not self._store.artifacts.exists(f"{owner.name}/{entry.name}"):
                    sizes += [path.lstat().st_size for path in Path(entry).rglob("*") if not path.is_dir()]
                    if not self._dry_run:
                        shutil.rmtree(entry, ignore_errors=True)
        return sizes

    def checkpoints(self) -> list[int]:
        """A Completed or deleted run never comes back to life, so this needs no turn as the writer."""
        sizes = []
        for entry in entries(self._store.checkpoints):
            if not (RUN_ID.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False)):
                continue
            with self._store.database.read() as connection:
                status = _statuses(connection, [entry.name]).get(entry.name)
            with as_store_error(f"delete {entry.path}"), suppress(FileNotFoundError):  # another gc took it
                forgotten = status is None and (entry.name in self._deleted or entry.stat().st_mtime <= self._cutoff)
                if status == Status.Completed or forgotten:
                    sizes += [path.lstat().st_size for path in Path(entry).rglob("*") if not path.is_dir()]
                    if not self._dry_run:
                        shutil.rmtree(entry)
        return sizes

    def documents(self) -> list[int]:
        manifests: set[str] = set()
        with self._store.database.read() as connection:
            sizes = dict(connection.execute(select(documents.c.digest, func.length(documents.c.content))).all())
            unused = _unused_documents(connection, set(sizes), manifests)
        if unused and not self._dry_run:
            with self._store.database.write() as connection:
                unused = _unused_documents(connection, unused, manifests)
                for digests in in_groups(unused):
                    connection.execute(documents.delete().where(documents.c.digest.in_(digests)))
        return [sizes[digest] for digest in unused]

    def forget_deleted_runs(self) -> None:
        for ids in in_groups(self._deleted - self._still_with_files):
            with self._store.database.write() as connection:
                connection.execute(deleted_runs.delete().where(deleted_runs.c.id.in_(ids)))


def _statuses(connection: Connection, ids: Collection[str]) -> dict[str, str]:
    return dict(connection.execute(select(runs.c.id, runs.c.status).where(runs.c.id.in_(ids))).all())


def _present(connection: Connection, column: Column[str], values: Collection[str]) -> set[str]:
    return set(connection.scalars(select(column).where(column.in_(values)).distinct()))


def _unused_documents(connection: Connection, candidates: set[str], manifests_seen: set[str]) -> set[str]:
    """Manifests never change, so a second look needs to read only those that are new."""
    unused = candidates.difference(connection.scalars(select(document_uses.c.digest).distinct()))
    for manifest in set(connection.scalars(select(run_contents.c.snapshot).distinct())) - manifests_seen:
        unused.difference_update([manifest], read_mapping(connection, manifest).values())
        manifests_seen.add(manifest)
    return unused
