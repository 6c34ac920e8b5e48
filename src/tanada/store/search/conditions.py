"""A search tree as SQL.

No query here joins, because a database without statistics picks a join order blindly. A condition is either a *probe*,
which tests one run through a primary key, or a *driver*, which lists candidate runs from an index.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Select, and_, exists, false, not_, or_, select, true

from tanada.store.facts import as_number, exact, fact_key, fold
from tanada.store.schema import facts, run_texts, runs
from tanada.store.search.tree import And, Compare, Field, Node, Not, Or, Value, Words, conjuncts
from tanada.store.sqlite import runs_with_text

Condition: TypeAlias = ColumnElement[bool]
Expression: TypeAlias = ColumnElement[Any]

_ORDERINGS: dict[str, Callable[[Any, Any], Condition]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_LARGEST_EXACT_FLOAT = 2**53


@cache
def _tables(role: str) -> tuple[Any, Any]:
    """Building an alias is slow, and a query needs only one of each table for its own rows and one for its probes."""
    return runs.alias(f"{role}_runs"), facts.alias(f"{role}_facts")


class Source:
    """Where a field's values are: the rows of a table that `scope` selects."""

    def __init__(self, field: Field, role: str) -> None:
        of_runs, of_facts = (table.c for table in _tables(role))
        self.field = field
        self.run: Expression
        self.number: Expression
        self.text: Expression
        self.exact: Expression | None
        if field.group:
            self.run, self.number, self.text, self.exact = of_facts.run, of_facts.number, of_facts.text, of_facts.exact
            self.scope = [of_facts.key == fact_key(field.group, field.name)]
        else:
            name = "parent_id" if field.name == "parent" else field.name
            self.number = self.text = of_runs.finished - of_runs.started if name == "duration" else of_runs[name]
            self.run, self.exact, self.scope = of_runs.number, None, []

    def matches(self, node: Compare) -> Condition:
        if node.operator == "present":
            return self._present()
        if node.operator == "in":
            return self._among(node.values)
        value = node.values[0]
        if node.operator == "like":
            return self.text.is_not(None) & self.text.ilike(value, escape="\\")  # lets the sparse index serve
        if node.operator == "contains":
            return self.text.is_not(None) & self.text.icontains(value, autoescape=True)
        if isinstance(value, str):
            return _ORDERINGS[node.operator](self.text, value)
        number = as_number(value)
        return false() if number is None else _ORDERINGS[node.operator](self.number, number)

    def _present(self) -> Condition:
        if self.exact is None:
            return self.number.is_not(None)
        if self.field.group != "params":
            return true()  # only a param can be None
        return self.number.is_not(None) | (self.exact != exact(None))  # the first is in the index, the second is not

    def _among(self, values: Sequence[Value]) -> Condition:
        texts, numbers, spelled = [], [], []
        for value in values:
            if isinstance(value, str):
                texts.append(value)
            elif (abs(value) > _LARGEST_EXACT_FLOAT and isinstance(value, int)) or math.isnan(value):
                spelled.append(exact(value))  # neighbouring seeds and hashes round to the same float
            else:
                numbers.append(float(value))
        choices = (self.text, texts), (self.number, numbers), (self.exact, spelled)
        return or_(false(), *(column.in_(options) for column, options in choices if options and column is not None))


def probe(node: Node, run: Expression) -> Condition:
    """True for the runs that match, and false, never NULL, for the others."""
    match node:
        case And(parts):
            return and_(true(), *(probe(part, run) for part in parts))
        case Or(parts):
            return or_(*(probe(part, run) for part in parts))
        case Not(part):
            return not_(probe(part, run))
        case Words(text):
            return exists().where(run_texts.c.run == run, _has_text(text)).correlate_except(run_texts)
        case Compare(field):
            source = Source(field, "probed")
            return exists().where(source.run == run, *source.scope, source.matches(node))


def _has_text(text: str) -> Condition:
    return run_texts.c.text.contains(fold(text), autoescape=True)


class Driver(NamedTuple):
    """Queries that together list the runs that match all of `nodes`, and unless `is_exact` some more."""

    nodes: list[Node]
    queries: list[Select[Any]]
    is_exact: bool = True


def drivers(required: Sequence[Node]) -> list[Driver]:
    """The ways to list every run that could match all these conditions, none of which is an And."""
    found, by_field = [], dict[Field, list[Compare]]()
    for node in required:
        if isinstance(node, Compare):
            by_field.setdefault(node.field, []).append(node)
        elif isinstance(node, Words):
            indexed, scanned = runs_with_text(fold(node.text)), select(run_texts.c.run).where(_has_text(node.text))
            found.append(Driver([node], [scanned if indexed is None else indexed]))
        elif isinstance(node, Or):
            branches = [drivers(conjuncts(part)) for part in node.parts]
            if all(branches):
                found.append(Driver([node], [query for first, *_ in branches for query in first.queries], False))
    for field, nodes in by_field.items():
        source = Source(field, "listed")
        found.append(Driver(list(nodes), [select(source.run).where(*source.scope, *map(source.matches, nodes))]))
    return found
