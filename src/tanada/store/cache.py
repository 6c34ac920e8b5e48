"""Finds results that can be reused, and lets only one live run at a time compute a missing one."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, bindparam, select

from tanada.store.artifacts import Artifacts
from tanada.store.database import in_groups
from tanada.store.ownership import fail_orphans
from tanada.store.records import CacheHit, Status
from tanada.store.schema import claims, runs, steps
from tanada.store.sqlite import insert_rows
from tanada.store.steps import read_step
from tanada.store.uses import blob_keys

_COMPLETED = steps.c.status == Status.Completed.value
_NEWEST_FIRST = (steps.c.finished.desc(), steps.c.number.desc())


def find_hits(connection: Connection, artifacts: Artifacts, keys: Collection[str]) -> dict[str, CacheHit]:
    """For each key that has one, the newest completed step whose blobs all exist."""
    hits = {}
    run_id = select(runs.c.id).where(runs.c.number == steps.c.run).scalar_subquery().label("run_id")
    candidates = select(steps, run_id).where(steps.c.cache_key == bindparam("key"), _COMPLETED).order_by(*_NEWEST_FIRST)
    for group in in_groups(keys):
        known = select(steps.c.cache_key).where(steps.c.cache_key.in_(group)).distinct()
        for key in connection.scalars(known).all():
            with connection.execute(candidates, {"key": key}) as rows:
                for row in rows:
                    step = read_step(connection, row)
                    if all(map(artifacts.exists, blob_keys([step.output, step.logged]))):
                        hits[key] = CacheHit(row.run_id, step)
                        break
    return hits


def claim(connection: Connection, run: int, keys: Collection[str], ignored_run_ids: Collection[str]) -> set[str]:
    """Claims the keys for the run, and gives those that another live run has."""
    rivals = _rivals(connection, run, keys)
    if rivals:
        for rival in set(rivals.values()):
            fail_orphans(connection, rival)
        rivals = _rivals(connection, run, rivals)
    insert_rows(connection, claims, [(key, run) for key in keys if key not in rivals])
    if rivals and ignored_run_ids:
        ignored = set(connection.scalars(select(runs.c.number).where(runs.c.id.in_(ignored_run_ids))))
        return {key for key, rival in rivals.items() if rival not in ignored}
    return set(rivals)


def _rivals(connection: Connection, run: int, keys: Collection[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for group in in_groups(keys):
        found.update(connection.execute(select(claims).where(claims.c.key.in_(group), claims.c.run != run)).all())
    return found


def release(connection: Connection, run: int, keys: Collection[str]) -> None:
    for group in in_groups(keys):
        connection.execute(claims.delete().where(claims.c.key.in_(group), claims.c.run == run))


def last_basis(connection: Connection, operator: str, step_name: str) -> dict[str, Any] | None:
    newest = (
        select(steps.c.basis)
        .where(steps.c.operator == operator, steps.c.cache_key.is_not(None), steps.c.basis.is_not(None), _COMPLETED)
        .order_by(*_NEWEST_FIRST)
        .limit(1)
    )
    basis = connection.scalar(newest.where(steps.c.name == step_name)) or connection.scalar(newest)
    return None if basis is None else dict(json.loads(basis))
