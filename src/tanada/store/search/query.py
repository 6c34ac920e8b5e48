"""Runs a search, choosing its own plan.

A page can be *walked*: follow the index of the first sort key and test each run until the page is full, which is
quick when many runs match. Or it can be *gathered*: list the runs that can match, test and sort them, which is quick
when few do. Neither is known beforehand, so the two race under a growing budget of probes, and a search costs a small
multiple of the better plan.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Select, func, null, select

from tanada.errors import InvalidInput
from tanada.store.facts import read_runs
from tanada.store.records import Page
from tanada.store.search.conditions import Condition, Expression, Source
from tanada.store.search.order import Order, Position, beyond, directed
from tanada.store.search.parser import parse
from tanada.store.search.sieve import ENTRIES_PER_PROBE, Sieve
from tanada.store.search.tree import Compare, Field, Node, conjuncts

FIRST_BUDGET = 1000
_GROWTH = 3
_LARGEST_LIMIT = 2**62


class Search:
    def __init__(self, where: str | None, order_by: str | Sequence[str] | None) -> None:
        self._required = conjuncts(parse(where))
        self._order = Order(order_by)

    def count(self, connection: Connection) -> int:
        sieve = Sieve(connection, self._required)
        sieve.tighten_fully()
        run, tests = sieve.candidates()
        return connection.execute(select(func.count(run)).where(*tests)).scalar_one()

    def page(self, connection: Connection, limit: int | None, after: str | None) -> Page:
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InvalidInput(f"limit must be a whole number from 1, or None for all runs, not {limit!r}.")
        start = None if after is None else self._order.position(after)
        sieve = Sieve(connection, self._required)
        if limit is None or limit >= _LARGEST_LIMIT:
            sieve.tighten_fully()
            found = self._gather(connection, sieve, start, None)
        else:
            found = self._race(connection, sieve, start, limit + 1)  # one more tells whether a next page exists
        shown = found[:limit]
        following = self._order.cursor(shown[-1]) if len(found) > len(shown) else None
        return Page(read_runs(connection, [position[-1] for position in shown]), following)

    def _race(self, connection: Connection, sieve: Sieve, start: Position | None, wanted: int) -> list[Position]:
        found: list[Position] = []
        latest: list[Position] = []
        budget = FIRST_BUDGET
        for stretch in self._stretches(start):
            if stretch.holds_every_match:  # then the walk already keeps to these conditions' range
                sieve.disregard(stretch.own)
            while not stretch.exhausted:
                if len(latest) * _GROWTH**2 < wanted - len(found):  # else two more rounds should fill the page
                    # A first mask is worth more than it costs, since it speeds up the walk as well.
                    sieve.tighten(budget * _GROWTH if sieve.share == 1 and budget > FIRST_BUDGET else budget)
                if sieve.passing <= budget:
                    return found + self._gather(connection, sieve, found[-1] if found else start, wanted - len(found))
                rows = int(budget / (sieve.share + 1 / ENTRIES_PER_PROBE)) if sieve.can_gather else None
                latest = stretch.walk(connection, sieve, rows, wanted - len(found))
                found += latest
                if len(found) == wanted:
                    return found
                budget *= _GROWTH
        return found

    def _stretches(self, start: Position | None) -> Iterator[_Stretch]:
        first = 0 if start is None else next(index for index, value in enumerate(start) if value is not None)
        for index in range(first, len(self._order.terms) + 1):
            stretch = _Stretch(self._order, index, self._required, start if index == first else None)
            yield stretch
            if stretch.holds_every_match:
                return

    def _gather(
        self, connection: Connection, sieve: Sieve, start: Position | None, wanted: int | None
    ) -> list[Position]:
        run, tests = sieve.candidates()
        values = [term.of_run(run) for term in self._order.terms]
        if start is not None:
            tests.append(self._order.after(start, values, run))
        return list(connection.execute(_sorted(self._order, values, run).where(*tests).limit(wanted)))


class _Stretch:
    """The part of the order in which term `index` is the first that has a value; after the last term, none has."""

    def __init__(self, order: Order, index: int, required: list[Node], start: Position | None) -> None:
        term = order.terms[index] if index < len(order.terms) else None
        source = Source(term.field if term else Field(None, "id"), "walked")
        own = [node for node in required if term and isinstance(node, Compare) and node.field == term.field]
        self.own: list[Node] = list(own)
        self.holds_every_match = any(term and _needs_value(node, term.is_text) for node in own)
        self.exhausted = False
        self._run = source.run
        self._key = term.column(source) if term else source.run
        self._descending = term.descending if term else order.descending
        self._range = [*source.scope, self._key.is_not(None), *map(source.matches, own)]

        self._tests: list[Condition] = []
        values: list[Expression | None] = []
        for position, other in enumerate(order.terms):
            excluded = term is not None and other.field == term.field and other.is_text != term.is_text
            if position < index and not excluded:
                self._tests.append(other.of_run(source.run).is_(None))
            known_null = position < index or excluded
            values.append(None if known_null else self._key if position == index else other.of_run(source.run))
        self._query = _sorted(order, values, source.run, walked=self._key)

        self._from: list[Condition] = []
        if start is not None:
            self._from = [self._key <= start[index] if self._descending else self._key >= start[index]]
            self._tests.insert(0, order.after(start, values, source.run))

    def walk(self, connection: Connection, sieve: Sieve, rows: int | None, wanted: int) -> list[Position]:
        """The matches among that many of the next runs, and among those tied with the last of them."""
        # Of several bounds on one side of a column SQLite seeks by the first, so the tighter ones come first.
        keys = select(self._key).where(*self._from, *self._range).order_by(directed(self._key, self._descending))
        last = None if rows is None else connection.scalar(keys.offset(rows).limit(1))
        until = [] if last is None else [~beyond(self._key, last, self._descending)]
        window = self._query.where(*self._from, *until, *self._range, *self._tests, *sieve.tests(self._run, self.own))
        self.exhausted = last is None
        self._from = [] if last is None else [beyond(self._key, last, self._descending)]
        return list(connection.execute(window.limit(wanted)))


def _needs_value(node: Compare, text: bool) -> bool:
    """Whether only runs with a text in the field, or only those with a number other than NaN, can match."""
    return bool(node.values) and all(isinstance(value, str) == text and value == value for value in node.values)


def _sorted(
    order: Order, values: Sequence[Expression | None], run: Expression, walked: Expression | None = None
) -> Select[*tuple[Any, ...]]:
    columns: list[Expression] = [
        (null() if value is None else value).label(f"term_{index}") for index, value in enumerate(values)
    ]
    keys = [
        directed(column, term.descending) if value is walked else directed(column, term.descending).nulls_last()
        for term, value, column in zip(order.terms, values, columns, strict=True)
        if value is not None
    ]
    return select(*columns, run).order_by(*keys, directed(run, order.descending))
