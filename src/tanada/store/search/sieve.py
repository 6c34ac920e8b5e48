"""Narrows down the runs that can match, by indexes alone.

Probing a run costs many times as much as reading an index entry. So the runs that a driver lists are put into a mask,
one byte for each run, which later queries consult before they probe: a bitmap scan that any database can do.
"""

from __future__ import annotations

import json
import math

from sqlalchemy import Connection, Text, case, cast, func, literal, select, union

from tanada.store.schema import runs
from tanada.store.search.conditions import Condition, Driver, Expression, drivers, probe
from tanada.store.search.tree import And, Node

ENTRIES_PER_PROBE = 6
_SAMPLE_SIZE = 250
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, and never in step with a sweep's cycle


class Sieve:
    def __init__(self, connection: Connection, required: list[Node]) -> None:
        self._connection, self._required = connection, required
        self._last_number = connection.scalar(select(func.max(runs.c.number))) or 0
        self._unused = self._with_sizes(drivers(required))
        self._used: list[Driver] = []
        self._mask: bytearray | None = None
        self.passing: float = math.inf  # how many runs pass the mask

    def _with_sizes(self, found: list[Driver]) -> list[tuple[float, Driver]]:
        """The drivers, narrowest first, judged by a sample. A wrong size costs time but never a match."""
        if not found:
            return []
        sample = {1 + int(index * _GOLDEN_RATIO % 1 * self._last_number) for index in range(_SAMPLE_SIZE)}
        counts = [func.count(case((probe(And(tuple(driver.nodes)), runs.c.number), 1))) for driver in found]
        hits = self._connection.execute(select(*counts).select_from(runs).where(runs.c.number.in_(sample))).one()
        sizes = [count / len(sample) * self._last_number for count in hits]
        return sorted(zip(sizes, found, strict=True), key=lambda pair: pair[0])

    @property
    def can_gather(self) -> bool:
        return bool(self._unused or self._used)

    @property
    def share(self) -> float:
        """The part of all runs that still needs probing."""
        return 1.0 if self._mask is None else self.passing / len(self._mask)

    def disregard(self, nodes: list[Node]) -> None:
        """Drops the driver of conditions that the caller has a better use for."""
        self._unused = [(size, driver) for size, driver in self._unused if driver.nodes != nodes]

    def tighten(self, probes: float) -> bool:
        """Adds the narrowest driver to the mask, if that costs less than so many probes and than those it saves."""
        if not self._unused or self._unused[0][0] > min(probes, self.passing) * ENTRIES_PER_PROBE:
            return False
        self._used.append(self._unused.pop(0)[1])
        listed = self._connection.scalar(select(func.aggregate_strings(cast(_run_of(self._used[-1]), Text), ",")))
        numbers: list[int] = json.loads(f"[{listed or ''}]")  # one text is fetched much faster than many rows
        if earlier := self._mask:
            numbers = [number for number in numbers if earlier[number]]
        self._mask = mask = bytearray(1 + self._last_number)
        for number in numbers:
            mask[number] = 1
        self.passing = len(numbers)
        return True

    def tighten_fully(self) -> None:
        """Prepares for reading every match."""
        if len(self._unused) == 1 and not self._used:
            self._used.append(self._unused.pop()[1])  # listing from it needs no mask
        while self.tighten(math.inf):
            pass

    def tests(self, run: Expression, besides: list[Node]) -> list[Condition]:
        """What a run must pass to match, apart from the conditions that the caller tests itself."""
        covered = besides + [node for driver in self._used if driver.is_exact for node in driver.nodes]
        probes = [probe(node, run) for node in self._required if node not in covered]
        if self._mask is None:
            return probes
        return [func.substr(literal(bytes(self._mask[1:])), run, 1) == literal(b"\x01"), *probes]

    def candidates(self) -> tuple[Expression, list[Condition]]:
        """A column of run numbers that has every match, and the tests that leave only those."""
        run = _run_of(self._used[0]) if self._used else runs.c.number
        return run, self.tests(run, [])


def _run_of(driver: Driver) -> Expression:
    return (union(*driver.queries) if len(driver.queries) > 1 else driver.queries[0]).subquery("listed").c[0]
