"""Shares one machine between concurrent runs.

Each run has a row that says what it holds and what its next step needs. A run leaves room for any that holds
nothing and has waited longer, and for any that would still hold less than itself.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable
from typing import NamedTuple

from tanada.engine.family import MARKER
from tanada.engine.machine import private_temp_folder
from tanada.engine.plan import Resources
from tanada.engine.scheduler import Demand
from tanada.errors import StoreError
from tanada.store.processes import GONE, birth_of

SHORTEST_STAY = 1.0  # seconds; without it, runs would hand the machine back and forth
_SILENT_SECONDS = 600


class Entry(NamedTuple):
    held: Resources
    next: Resources | None
    since: float  # when it last went from holding nothing to something, or back


def offer(total: Resources, mine: Entry, others: list[Entry], now: float) -> Resources:
    """The most that a run may use now."""
    room = total
    for other in others:
        room = room.plus(other.held, -1)
        if other.next is None:
            continue
        if other.held.millicpu:
            gives_way = other.held.millicpu + other.next.millicpu < mine.held.millicpu
        else:
            gives_way = bool(mine.held.millicpu) or other.since < mine.since
        if gives_way:
            room = room.plus(other.next, -1)
    floor = mine.held if now - mine.since < SHORTEST_STAY else Resources(0, mine.held.memory)
    return Resources(*map(max, room, floor))


class Ledger:
    def __init__(self, run_id: str, total: Resources) -> None:
        self.total = total
        self.entry = Entry(Resources(), None, time.time())
        self.rivals = 0
        self._key = f"{run_id}-{os.urandom(4).hex()}"
        # A run that a step starts as a command lives within that step's booking.
        self._path = ":memory:" if MARKER in os.environ else str(private_temp_folder() / "ledger-1.sqlite")
        self._database: sqlite3.Connection | None = None

    def book(self, demand: Callable[[Resources], Demand]) -> Resources:
        """Books what the run can use of its fair share, and gives the limit for starting new steps."""
        try:
            with self._begin() as database:
                now = time.time()
                others = self._others(database, now)
                offered = offer(self.total, self.entry, others, now)
                use, blocked, lent = demand(offered)
                held = use.plus(Resources(0, lent), -1)
                if blocked and blocked.memory + lent > self.total.memory:
                    blocked = None  # it waits for its own child runs, which must not give way to it
                was_waiting = self.entry.held.millicpu or self.entry.next
                same = was_waiting and bool(use.millicpu) == bool(self.entry.held.millicpu)
                self.entry, self.rivals = Entry(held, blocked, self.entry.since if same else now), len(others)
                row = self._key, os.getpid(), now, self.entry.since, *held, *(blocked or (None, None))
                database.execute("REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        except sqlite3.Error as error:
            raise StoreError(f"Cannot book this machine's CPUs in {self._path}: {error}.") from None
        return Resources(*map(min, use, offered))

    def close(self) -> None:
        if self._database:
            with contextlib.closing(self._database), contextlib.suppress(sqlite3.Error):  # a silent row expires
                self._database.execute("DELETE FROM runs WHERE key = ?", (self._key,))

    def _begin(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = sqlite3.connect(self._path, timeout=60, isolation_level=None)
            self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("BEGIN IMMEDIATE")
        self._database.execute(
            "CREATE TABLE IF NOT EXISTS runs (key PRIMARY KEY, pid, seen, since, cpu, memory, next_cpu, next_memory)"
        )
        return self._database

    def _others(self, database: sqlite3.Connection, now: float) -> list[Entry]:
        others = []
        for key, pid, seen, since, *amounts in database.execute("SELECT * FROM runs").fetchall():
            if key == self._key:
                continue
            if now - seen > _SILENT_SECONDS or birth_of(pid) == GONE:
                database.execute("DELETE FROM runs WHERE key = ?", (key,))
            else:
                wish = Resources(*amounts[2:]) if amounts[2] and now - seen < 5 else None  # not if it is suspended
                others.append(Entry(Resources(*amounts[:2]), wish, since))
        return others
