"""The right to write to a run. Every write checks it in the same transaction, so a replaced owner changes nothing."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from sqlalchemy import Connection, func, select

from tanada.errors import LeaseLost, StoreError
from tanada.store import cache, facts, ownership, streams
from tanada.store.artifacts import Artifacts, run_id_of
from tanada.store.database import Database, in_groups, storable
from tanada.store.records import FINISHED, CacheHit, Changes, Status
from tanada.store.schema import blob_uses, curves, leases, links, logs, run_contents, runs, steps
from tanada.store.sqlite import insert_rows
from tanada.store.steps import step_row
from tanada.store.uses import WHOLE_RUN, Uses, require_blobs
from tanada.values.encoded import Encoded

HEARTBEAT_INTERVAL = 3.0


class Lease:
    def __init__(self, database: Database, artifacts: Artifacts, run: int, run_id: str, token: str) -> None:
        self.run_id, self.token = run_id, token
        self._database, self._artifacts, self._run = database, artifacts, run
        self._mine = (leases.c.run == run) & (leases.c.token == token)
        self._cancel_flag = select(leases.c.cancel).where(self._mine)
        self._last_beat = time.monotonic()
        self._ending = False
        # These mirror what is committed, which spares most commits several queries.
        self._durable_keys: set[str] = set()
        self._steps_with_blobs: set[str] = set()
        self._replayed: dict[str, tuple[str, str]] = {}

    def recall(self, connection: Connection) -> Lease:
        """Learns what earlier owners of the run committed."""
        for step, key in connection.execute(
            select(blob_uses.c.step, blob_uses.c.key).where(blob_uses.c.run == self._run)
        ):
            self._durable_keys.add(key)
            self._steps_with_blobs.add(step)
        reused = select(steps.c.name, steps.c.reused_run_id, steps.c.reused_step)
        rows = connection.execute(reused.where(steps.c.run == self._run, steps.c.reused_run_id.is_not(None)))
        self._replayed = {name: (run_id, step) for name, run_id, step in rows}
        return self

    def commit(self, changes: Changes) -> None:
        """Records all of the changes or none. A finished status also ends the lease."""
        uses = Uses()
        uses.contents.update(changes.documents)
        step_rows = [step_row(self._run, step, uses) for step in changes.steps]
        contents = _changed_contents(changes, uses)
        new_keys = uses.keys - self._durable_keys
        self._artifacts.sync(new_keys)
        replays = self._replays(changes)
        with self._fenced() as connection:
            require_blobs(self._artifacts, (key for key in new_keys if run_id_of(key) != self.run_id))
            self._drop(connection, changes)
            uses.record(connection, self._run)
            insert_rows(connection, steps, step_rows, replace_by=("run", "name"))
            insert_rows(connection, links, [(self._run, *map(storable, link)) for link in changes.links])
            streams.add_curves(connection, self._run, self.token, changes.curves)
            streams.add_logs(connection, self._run, changes.logs)
            if replays:
                streams.replay(connection, self._run, replays)
            computed = {step.cache_key for step in changes.steps if step.cache_key and step.status in FINISHED}
            cache.release(connection, self._run, computed)
            if contents:
                connection.execute(run_contents.update().where(run_contents.c.run == self._run), contents)
            self._set_facts(connection, changes)
            self._set_status(connection, changes)
            self._ending = changes.status in FINISHED  # before another thread can see that the lease is gone
        self._durable_keys |= new_keys
        self._steps_with_blobs.update(step for step, _ in uses.blobs)
        for name in changes.dropped_steps:
            self._replayed.pop(name, None)
        self._replayed.update(replays)

    def _replays(self, changes: Changes) -> dict[str, tuple[str, str]]:
        """The steps that newly reuse another step. Recording a step again must not repeat its logs."""
        dropped = set(changes.dropped_steps)
        replays = {}
        for step in changes.steps:
            if step.reused_from:
                source = step.reused_from[0], step.reused_from[1]
                known = None if step.name in dropped else self._replayed.get(step.name)
                if source not in (known, (self.run_id, step.name)):
                    replays[step.name] = source
        return replays

    def _drop(self, connection: Connection, changes: Changes) -> None:
        for names in in_groups(changes.dropped_steps):
            connection.execute(steps.delete().where(steps.c.run == self._run, steps.c.name.in_(names)))
            for table in (curves, logs, links):
                connection.execute(table.delete().where(table.c.run == self._run, table.c.step.in_(names)))
        replaced = self._steps_with_blobs.intersection([*changes.dropped_steps, *(step.name for step in changes.steps)])
        for names in in_groups(replaced - {WHOLE_RUN}):
            connection.execute(blob_uses.delete().where(blob_uses.c.run == self._run, blob_uses.c.step.in_(names)))

    def _set_facts(self, connection: Connection, changes: Changes) -> None:
        if changes.reset_facts:
            facts.drop_params_and_metrics(connection, self._run)
        facts.drop_facts(connection, self._run, "params", changes.dropped_params)
        facts.drop_facts(connection, self._run, "metrics", changes.dropped_metrics)
        rows = facts.as_facts(self._run, "params", changes.params) + facts.as_facts(
            self._run, "metrics", changes.metrics
        )
        facts.set_facts(connection, rows)
        if changes.reset_facts or changes.dropped_params or changes.params:
            facts.refresh_text(connection, self._run)

    def _set_status(self, connection: Connection, changes: Changes) -> None:
        status, this_run = changes.status, runs.update().where(runs.c.number == self._run)
        if status in FINISHED:
            ownership.end_run(connection, self._run, Status(status), changes.error, time.time())
            return
        if status is not None:
            started = func.coalesce(runs.c.started, time.time()) if status == Status.Running else runs.c.started
            connection.execute(this_run.values(status=str(status), started=started))
        if changes.error is not None:
            connection.execute(this_run.values(error=storable(changes.error)))
            facts.refresh_text(connection, self._run)

    def heartbeat(self) -> bool:
        """Shows other hosts that the owner lives, and tells whether a cancel was requested. Cheap to call often."""
        with self._unless_ended():
            if time.monotonic() - self._last_beat >= HEARTBEAT_INTERVAL:
                with self._fenced() as connection:
                    connection.execute(leases.update().where(self._mine), {"heartbeat": time.time()})
                self._last_beat = time.monotonic()
            with self._database.read() as connection:
                return self._check(connection)
        return False

    def hand_to(self, pid: int) -> None:
        """Names the process on this host that will adopt the run. Does nothing if it has already done so."""
        with self._database.write() as connection:
            connection.execute(leases.update().where(self._mine), ownership.owner_columns(pid))

    def abandon(self) -> None:
        """Makes the run read Failed although this process lives on, for when not even its end can be committed."""
        ownership.abandoned_tokens.add(self.token)
        with suppress(StoreError):  # then this process's next look at the run records it
            ownership.settle(self._database, self._run)

    def look_up(
        self, keys: Collection[str], ancestors: Collection[str] = ()
    ) -> dict[str, CacheHit | Literal["busy", "claimed"]]:
        """For each cache key: a result, now safe from gc; or "busy" if a live run is computing it; or "claimed".

        The runs in `ancestors` may be waiting for this one, so it never waits for them.
        """
        uses, wanted = Uses(), set(keys)
        with self._fenced() as connection:
            hits = cache.find_hits(connection, self._artifacts, wanted)
            for hit in hits.values():
                uses.add_blobs([hit.step.output, hit.step.logged])
            uses.record(connection, self._run)
            busy = cache.claim(connection, self._run, wanted.difference(hits), ancestors)
        self._durable_keys |= uses.keys
        return {key: hits.get(key) or ("busy" if key in busy else "claimed") for key in keys}

    def release(self, keys: Collection[str]) -> None:
        """Lets other runs compute keys that this one claimed."""
        if keys:
            with self._unless_ended(), self._fenced() as connection:
                cache.release(connection, self._run, keys)

    def last_basis(self, operator: str, step_name: str) -> dict[str, Any] | None:
        """The basis of the operator's newest cached result, from a step of the same name if there is one."""
        with self._database.read() as connection:
            return cache.last_basis(connection, operator, step_name)

    def keep(self, data: Encoded) -> None:
        """Keeps gc from blobs that came from other runs or from models. NotFound if one is gone already."""
        uses = Uses()
        uses.add_blobs(data)
        if uses.blobs:
            with self._fenced() as connection:
                require_blobs(self._artifacts, uses.keys)
                uses.record(connection, self._run)

    @contextmanager
    def _unless_ended(self) -> Iterator[None]:
        """Upkeep that comes just after this lease ended its own run has lost nothing."""
        try:
            yield
        except LeaseLost:
            if not self._ending:
                raise

    @contextmanager
    def _fenced(self) -> Iterator[Connection]:
        with self._database.write() as connection:
            self._check(connection)
            yield connection

    def _check(self, connection: Connection) -> bool:
        cancel = connection.scalar(self._cancel_flag)
        if cancel is None:
            raise LeaseLost(
                f"This process no longer owns run {self.run_id}: it has ended, or was resumed elsewhere or deleted. "
                f"See `tanada runs show {self.run_id}`."
            )
        return bool(cancel)


def _changed_contents(changes: Changes, uses: Uses) -> dict[str, str]:
    contents = {}
    if changes.inputs is not None:
        contents["inputs"] = uses.text(changes.inputs)
    if changes.details is not None:
        contents["details"] = uses.text(changes.details)
    if changes.snapshot is not None:
        contents["snapshot"] = uses.snapshot(changes.snapshot)
    if changes.packages is not None:
        contents["packages"] = uses.packages(changes.packages)
    if changes.status == Status.Completed:
        contents["result"] = uses.text(changes.result)
    return contents
