"""Who owns an unfinished run, and how a run ends, also when its owner died without saying so."""

from __future__ import annotations

import os
import time
from typing import Any

from sqlalchemy import Connection, Row, select

from tanada.store.database import Database, storable
from tanada.store.facts import refresh_text
from tanada.store.processes import GONE, birth_of, this_host
from tanada.store.records import Status
from tanada.store.schema import claims, leases, runs, steps

STALE_HEARTBEAT = 60.0

abandoned_tokens: set[str] = set()  # leases that this process gave up while it could not write

_UNFINISHED = [status.value for status in Status if not status.finished]


def owner_columns(pid: int) -> dict[str, Any]:
    return {"host": this_host(), "pid": pid, "birth": birth_of(pid) or GONE, "heartbeat": time.time()}


def new_token() -> str:
    return os.urandom(12).hex()


def grant_lease(connection: Connection, run: int) -> str:
    token = new_token()
    connection.execute(leases.insert(), {"run": run, "token": token, "cancel": False, **owner_columns(os.getpid())})
    return token


def _is_dead(lease: Row[Any]) -> bool:
    if lease.token in abandoned_tokens:
        return True
    birth = birth_of(lease.pid) if lease.host == this_host() else None
    if birth is None:
        return bool(time.time() - lease.heartbeat > STALE_HEARTBEAT)
    return birth == GONE or birth != lease.birth


def _dead_leases(connection: Connection, run: int | None) -> list[Row[Any]]:
    query = select(leases) if run is None else select(leases).where(leases.c.run == run)
    return [lease for lease in connection.execute(query).all() if _is_dead(lease)]


def fail_orphans(connection: Connection, run: int | None = None) -> None:
    """Ends this run, or every run, whose owner has died."""
    for lease in _dead_leases(connection, run):
        run_id = connection.scalar(select(runs.c.id).where(runs.c.number == lease.run))
        error = (
            f"The process that owned this run (pid {lease.pid}) died or stopped working on it before it finished. "
            f"Finished steps are kept: continue with `tanada resume {run_id}`."
        )
        end_run(connection, lease.run, Status.Failed, error, lease.heartbeat)


def settle(database: Database, run: int | None = None) -> None:
    """Makes what is read next true, and writes only if an owner has died."""
    with database.read() as connection:
        if not _dead_leases(connection, run):
            return
    with database.write() as connection:
        fail_orphans(connection, run)


def end_run(connection: Connection, run: int, status: Status, error: str | None, moment: float) -> None:
    ending = {"status": status.value, "finished": moment, "error": error and storable(error)}
    connection.execute(runs.update().where(runs.c.number == run), ending)
    unfinished = steps.update().where(steps.c.run == run, steps.c.status.in_(_UNFINISHED))
    connection.execute(unfinished, {"status": (status if status == Status.Failed else Status.Canceled).value})
    connection.execute(claims.delete().where(claims.c.run == run))
    connection.execute(leases.delete().where(leases.c.run == run))
    if error:
        refresh_text(connection, run)
