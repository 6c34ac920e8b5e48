"""The order of results, and cursors that name a place in it."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import and_, or_, select

from tanada.errors import InvalidInput
from tanada.store.database import storable
from tanada.store.search.conditions import Condition, Expression, Source
from tanada.store.search.parser import unknown_field
from tanada.store.search.tokens import tokenize
from tanada.store.search.tree import COLUMNS, GROUPS, Field

MAX_KEYS = 5

Position: TypeAlias = Sequence[Any]  # a run's value for each term, then its number


class Term(NamedTuple):
    """One thing to sort by, NULL last. A param is two terms, which puts its numbers before its texts."""

    field: Field
    is_text: bool
    descending: bool

    def column(self, source: Source) -> Expression:
        return source.text if self.is_text else source.number

    def of_run(self, run: Expression) -> Expression:
        source = Source(self.field, "probed")
        return select(self.column(source)).where(source.run == run, *source.scope).scalar_subquery()


def beyond(expression: Expression, value: Any, descending: bool) -> Condition:
    condition: Condition = expression < value if descending else expression > value
    return condition


def directed(expression: Expression, descending: bool) -> Expression:
    return expression.desc() if descending else expression.asc()


class Order:
    """A total order. Ties go by creation in the direction of the first key, so that one index scan yields them."""

    def __init__(self, order_by: str | Sequence[str] | None) -> None:
        keys = [order_by] if isinstance(order_by, str) else order_by or []
        if not isinstance(keys, Sequence) or not all(isinstance(key, str) for key in keys):
            raise InvalidInput(f'order_by must be a key such as "-metrics.auc" or a list of keys, not {order_by!r}.')
        if len(keys) > MAX_KEYS:
            raise InvalidInput(f"order_by has {len(keys)} keys, and the limit is {MAX_KEYS}.")
        self.terms = [term for key in keys if key.strip() for term in _terms(storable(key).strip())]
        self.descending = self.terms[0].descending if self.terms else True
        self._signature = [f"{'-' * term.descending}{term.field}" for term in self.terms]

    def after(self, position: Position, values: Sequence[Expression | None], run: Expression) -> Condition:
        """Selects what follows the position. A value that is None is known to be NULL both there and in these rows."""
        later, tied = [], list[Condition]()
        for term, value, reached in zip(self.terms, values, position, strict=False):
            if value is not None and reached is None:
                tied.append(value.is_(None))
            elif value is not None:
                later.append(and_(*tied, or_(beyond(value, reached, term.descending), value.is_(None))))
                tied.append(value == reached)
        return or_(*later, and_(*tied, beyond(run, position[-1], self.descending)))

    def cursor(self, position: Position) -> str:
        return base64.urlsafe_b64encode(json.dumps([self._signature, list(position)]).encode()).decode().rstrip("=")

    def position(self, cursor: str) -> Position:
        try:
            signature, (*values, number) = json.loads(base64.urlsafe_b64decode(cursor + "=="))
            if signature == self._signature and type(number) is int and 0 <= number < 2**63:
                return [*(_checked(term, value) for term, value in zip(self.terms, values, strict=True)), number]
        except (ValueError, TypeError, OverflowError, RecursionError):
            pass
        raise InvalidInput("`after` must be the `next` of an earlier page of a search with the same order_by.")


def _checked(term: Term, value: Any) -> Any:
    return None if value is None else storable(value) if term.is_text else float(value)


def _terms(key: str) -> list[Term]:
    field, descending = _field(key.removeprefix("-")), key.startswith("-")
    kinds = [False] * field.holds_numbers + [True] * field.holds_text
    return [Term(field, is_text, descending) for is_text in kinds]


def _field(key: str) -> Field:
    *tokens, _ = tokenize(key)
    if len(tokens) == 1 and tokens[0].kind in GROUPS:
        return Field(tokens[0].kind, tokens[0].text)
    if len(tokens) == 1 and tokens[0].keyword in COLUMNS:
        return Field(None, tokens[0].keyword)
    advice = 'Give one field for each key, with "-" before it to descend, and quote odd names: -metrics."top 5".'
    raise InvalidInput(f'Cannot order by "{key}". {unknown_field(key) if len(tokens) == 1 else advice}')
