"""The model registry: immutable numbered versions under a name, and aliases that point at them."""

from __future__ import annotations

import time
from enum import Enum
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from tanada.errors import InvalidInput, NotFound, did_you_mean, listed
from tanada.store.artifacts import Artifacts
from tanada.store.database import Database, storable
from tanada.store.names import check_name, parse_reference
from tanada.store.records import AliasMove, ModelVersion
from tanada.store.schema import alias_moves, model_aliases, model_blobs, model_versions, runs
from tanada.store.sqlite import insert_rows
from tanada.store.uses import blob_keys, require_blobs
from tanada.values.encoded import Blob, Encoded, dumps, loads


class _Any(Enum):
    ANY = "any"


ANY = _Any.ANY


class Models:
    def __init__(self, database: Database, artifacts: Artifacts) -> None:
        self._database, self._artifacts = database, artifacts

    def register(
        self, name: str, model: Encoded, run_id: str | None = None, step: str | None = None, description: str = ""
    ) -> ModelVersion:
        """Adds the next version. A step that is retried or resumed gets the version that it registered before."""
        check_name(name)
        identity, keys, columns = _identity(model), blob_keys(model), model_versions.c
        require_blobs(self._artifacts, keys)
        self._artifacts.sync(keys)
        with self._database.write() as connection:
            same = [columns.identity == identity, columns.run_id == run_id, columns.step == step]
            earlier = _newest(connection, name, *same)
            if earlier and all(map(self._artifacts.exists, blob_keys(earlier.model))):
                return earlier
            if run_id is not None and not connection.scalar(select(runs.c.number).where(runs.c.id == run_id)):
                raise NotFound(f'Cannot register "{name}": no run has the id "{run_id}".')
            require_blobs(self._artifacts, keys)  # again, now that gc cannot take them
            version = (connection.scalar(select(func.max(columns.version)).where(columns.name == name)) or 0) + 1
            row = (name, version, identity, run_id, step, time.time(), storable(description), dumps(model))
            insert_rows(connection, model_versions, [row])
            insert_rows(connection, model_blobs, [(key, name, version) for key in keys])
            return _version(connection, name, version)

    def resolve(self, reference: str) -> ModelVersion:
        """The version that "churn:3" or "churn@production" names; for "churn", the newest."""
        name, version, alias = parse_reference(reference)
        with self._database.read() as connection:
            return _version(connection, name, version if alias is None else _aliased(connection, name, alias))

    def find(self, name: str, model: Encoded) -> ModelVersion | None:
        """The newest version of that name with the same content."""
        with self._database.read() as connection:
            return _newest(connection, storable(name), model_versions.c.identity == _identity(model))

    def names(self) -> list[str]:
        with self._database.read() as connection:
            return _names(connection)

    def versions(self, name: str) -> list[ModelVersion]:
        """Oldest first."""
        with self._database.read() as connection:
            name = _version(connection, storable(name), None).name
            aliases = _aliases(connection, name)
            query = select(model_versions).where(model_versions.c.name == name).order_by(model_versions.c.version)
            return [_record(row, aliases) for row in connection.execute(query)]

    def set_alias(self, name: str, alias: str, version: int, expected: int | _Any | None = ANY) -> bool:
        """Points the alias at the version, unless it is not at `expected` (None: unset). Tells whether it did."""
        check_name(name)
        check_name(alias, "alias")
        if type(version) is not int or not 0 < version < 10**9:
            raise InvalidInput(f"A model's version is a whole number from 1, not {version!r}.")
        with self._database.write() as connection:
            _version(connection, name, version)
            current = _aliases(connection, name).get(alias)
            if expected is not ANY and current != expected:
                return False
            if current != version:
                insert_rows(connection, model_aliases, [(name, alias, version)], replace_by=("name", "alias"))
                insert_rows(connection, alias_moves, [(name, alias, version, time.time())])
            return True

    def remove_alias(self, name: str, alias: str) -> None:
        with self._database.write() as connection:
            _aliased(connection, storable(name), alias)
            connection.execute(model_aliases.delete().filter_by(name=name, alias=alias))
            insert_rows(connection, alias_moves, [(name, alias, None, time.time())])

    def alias_history(self, name: str) -> list[AliasMove]:
        """Every move of the model's aliases, oldest first."""
        with self._database.read() as connection:
            name = _version(connection, storable(name), None).name
            query = select(*alias_moves.c[AliasMove._fields]).where(alias_moves.c.name == name)
            return [AliasMove(*row) for row in connection.execute(query.order_by(alias_moves.c.number))]


def _identity(model: Encoded) -> str:
    blob = model.get("blob") if isinstance(model, dict) and model.get("$") == "model" else None
    if not isinstance(blob, Blob):
        raise InvalidInput("Only a stored td.Model can be registered.")
    return blob.digest or blob.key


def _names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(model_versions.c.name).distinct().order_by(model_versions.c.name)))


def _aliases(connection: Connection, name: str) -> dict[str, int]:
    query = select(model_aliases.c.alias, model_aliases.c.version).where(model_aliases.c.name == name)
    return dict(connection.execute(query.order_by(model_aliases.c.alias)).all())


def _aliased(connection: Connection, name: str, alias: str) -> int:
    aliases = _aliases(connection, name)
    if alias not in aliases:
        _version(connection, name, None)
        raise NotFound(
            f'The model "{name}" has no alias "{alias}".{did_you_mean(alias, aliases)} Its aliases: {listed(aliases)}.'
        )
    return aliases[alias]


def _record(row: Any, aliases: dict[str, int]) -> ModelVersion:
    pointing = tuple(alias for alias, version in aliases.items() if version == row.version)
    return ModelVersion(
        row.name, row.version, loads(row.model), row.run_id, row.step, row.created, row.description, pointing
    )


def _newest(connection: Connection, name: str, *conditions: ColumnElement[bool]) -> ModelVersion | None:
    query = select(model_versions).where(model_versions.c.name == name, *conditions)
    row = connection.execute(query.order_by(model_versions.c.version.desc()).limit(1)).first()
    return None if row is None else _record(row, _aliases(connection, name))


def _version(connection: Connection, name: str, version: int | None) -> ModelVersion:
    if version is not None and (found := _newest(connection, name, model_versions.c.version == version)):
        return found
    newest = _newest(connection, name)
    if newest is None:
        names = _names(connection)
        raise NotFound(
            f'No model is registered as "{name}".{did_you_mean(name, names) or f" Registered: {listed(names)}."}'
        )
    if version is not None:
        raise NotFound(f'The model "{name}" has no version {version}. Its newest is "{name}:{newest.version}".')
    return newest
