"""Reads the search language, which docs/search.md describes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta

from tanada.errors import InvalidInput, did_you_mean, listed
from tanada.store.database import storable
from tanada.store.records import Status
from tanada.store.search.tokens import Token, mistake, tokenize
from tanada.store.search.tree import (
    COLUMNS,
    GROUPS,
    TIME_COLUMNS,
    And,
    Compare,
    Field,
    Node,
    Not,
    Or,
    Value,
    Words,
)

MAX_LENGTH = 4000
MAX_DEPTH = 12
MAX_CONDITIONS = 100

_COMPARISONS = {"=": "=", "==": "=", "!=": "!=", "<>": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_NEGATABLE = ("in", "like", "contains")
_RESERVED = ("and", "or", "not")
_SPELLED = {"&&": "and", "||": "or", "!": "not"}
_NULL = ("null", "none")
_INTEGER = re.compile(r"[-+]?[0-9]{1,600}")
_FLOAT = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity|nan)", re.I | re.ASCII)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(rf"([0-9]+(?:\.[0-9]+)?)({'|'.join(_SECONDS)})?")
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def parse(expression: str | None) -> Node:
    """The tree of a search. An empty one is an And of nothing, which every run matches."""
    if expression is not None and not isinstance(expression, str):
        raise InvalidInput(f'A search must be a text such as "metrics.auc > 0.9", not {expression!r}.')
    if not expression or expression.isspace():
        return And(())
    if len(expression) > MAX_LENGTH:
        raise InvalidInput(f"The search has {len(expression):,} characters, and the limit is {MAX_LENGTH:,}.")
    return _Parser(storable(expression)).whole()


def unknown_field(name: str) -> str:
    """A message that says which fields there are."""
    group, dot, rest = name.partition(".")
    known = [f"{option}.{rest}" for option in GROUPS if did_you_mean(group, [option])] if dot else COLUMNS
    advice = did_you_mean(name, known) or f" Write params.{name}, metrics.{name} or tags.{name}, or one of:"
    return f'There is no field "{name}".{advice}' + (f" {', '.join(COLUMNS)}." if advice.endswith(":") else "")


class _Parser:
    def __init__(self, expression: str) -> None:
        self._expression, self._tokens = expression, tokenize(expression)
        self._position = self._depth = self._conditions = 0

    def whole(self) -> Node:
        node = self._any()
        if self._peek().kind != "end":
            raise self._mistake(self._peek(), "This bracket was never opened.")
        return node

    def _any(self) -> Node:
        parts = [self._all()]
        while self._accept("or"):
            parts.append(self._all())
        return Or(tuple(parts)) if len(parts) > 1 else parts[0]

    def _all(self) -> Node:
        parts = [self._one()]
        while self._peek().kind != "end" and self._peek().keyword not in ("or", ")"):
            self._accept("and")
            parts.append(self._one())
        return And(tuple(parts)) if len(parts) > 1 else parts[0]

    def _one(self) -> Node:
        token = self._take()
        if token.keyword == "not":
            return Not(self._nested(token, self._one))
        if token.keyword == "(":
            node = self._nested(token, self._any)
            if not self._accept(")"):
                raise self._mistake(token, "This bracket is never closed.")
            return node
        if token.keyword in _SPELLED:
            raise self._mistake(token, f'Write "{_SPELLED[token.keyword]}" for "{token.text}".')
        if token.kind in ("end", "symbol") or token.keyword in _RESERVED:
            raise self._mistake(token, "Expected a condition such as metrics.auc > 0.9, or a word to look for.")
        self._conditions += 1
        if self._conditions > MAX_CONDITIONS:
            raise self._mistake(token, f"The limit is {MAX_CONDITIONS} conditions. `in (...)` counts as one.")
        if token.kind in GROUPS:
            return self._condition(Field(token.kind, token.text))
        if token.keyword in COLUMNS and self._operator_follows():
            return self._condition(Field(None, token.keyword))
        if self._peek().keyword in _COMPARISONS or (token.kind == "word" and self._list_or_null_follows()):
            raise self._mistake(token, unknown_field(token.text))
        return Words(token.text)

    def _nested(self, opening: Token, read: Callable[[], Node]) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._mistake(opening, f'The limit is {MAX_DEPTH} levels of brackets and "not".')
        node = read()
        self._depth -= 1
        return node

    def _operator_follows(self) -> bool:
        first = self._peek().keyword
        return self._peek(1).keyword in _NEGATABLE if first == "not" else first in (*_COMPARISONS, *_NEGATABLE, "is")

    def _list_or_null_follows(self) -> bool:
        return (self._peek().keyword, self._peek(1).keyword) in (("in", "("), ("is", "null"))

    def _condition(self, field: Field) -> Node:
        if not self._operator_follows():
            operators = "=, !=, <, <=, >, >=, in, like, contains or is null"
            raise self._mistake(self._peek(), f"Expected {operators} after {field}.")
        negated, operator = self._accept("not"), self._take()
        present = Compare(field, "present")
        if operator.keyword == "is":
            negated = self._accept("not")
            if not self._accept(*_NULL):
                raise self._mistake(self._peek(), 'Expected "is null" or "is not null".')
            return present if negated else Not(present)
        if operator.keyword in ("like", "contains"):
            if not field.holds_text:
                raise self._mistake(operator, f'{field} holds numbers, and "{operator.keyword}" is for text.')
            node: Node = Compare(field, operator.keyword, (self._literal().text,))
        elif operator.keyword == "in":
            node = self._among(field, self._list())
        elif (symbol := _COMPARISONS[operator.keyword]) in ("=", "!="):
            negated, node = symbol == "!=", self._among(field, [self._literal()])
        else:
            node = self._ordered(field, symbol, self._literal())
        return And((present, Not(node))) if negated else node

    def _list(self) -> list[Token]:
        if not self._accept("("):
            raise self._mistake(self._peek(), 'Expected a list in round brackets, such as (1, 2) or ("a", "b").')
        literals = [self._literal()]
        while self._accept(",") and self._peek().keyword != ")":
            literals.append(self._literal())
        if not self._accept(")"):
            raise self._mistake(self._peek(), 'Expected "," or ")".')
        return literals

    def _literal(self) -> Token:
        token = self._take()
        if token.kind in GROUPS:
            raise self._mistake(token, "A field is compared with a value, not with another field.")
        if token.kind not in ("word", "text") or token.keyword in _RESERVED:
            raise self._mistake(token, "Expected a value.")
        return token

    def _among(self, field: Field, literals: list[Token]) -> Node:
        values = [token for token in literals if token.keyword not in _NULL]
        parts: list[Node] = [Not(Compare(field, "present"))] if len(values) < len(literals) else []
        if _is_time(field):
            self._conditions += len(values) - 1
            if self._conditions > MAX_CONDITIONS:
                raise self._mistake(values[-1], f"The limit is {MAX_CONDITIONS} conditions, and each date is one.")
            parts += [And((self._ordered(field, ">=", day), self._ordered(field, "<=", day))) for day in values]
        elif values:
            parts.append(Compare(field, "in", tuple(self._value(field, token) for token in values)))
        return Or(tuple(parts)) if len(parts) > 1 else parts[0]

    def _ordered(self, field: Field, symbol: str, token: Token) -> Node:
        if token.keyword in _NULL:
            raise self._mistake(token, f'Nothing is above or below null. Write "{field} is null".')
        if _is_time(field):
            # A day stands for all of it: "<= day" and "> day" both cut at the next midnight.
            if _DAY.fullmatch(token.text) and symbol in ("<=", ">"):
                return Compare(field, "<" if symbol == "<=" else ">=", (self._moment(token, days_later=1),))
            return Compare(field, symbol, (self._moment(token),))
        if field.group == "tags" and token.kind == "word" and _FLOAT.fullmatch(token.text):
            raise self._mistake(token, "Tags are text, so they do not compare as numbers. Quote it to compare as text.")
        return Compare(field, symbol, (self._value(field, token),))

    def _value(self, field: Field, token: Token) -> Value:
        if field == (None, "status"):
            return self._status(token)
        if field == (None, "duration"):
            if not (found := _DURATION.fullmatch(token.text)):
                raise self._mistake(token, "Expected a duration such as 90 (seconds), 500ms, 5m, 2h or 1d.")
            return float(found[1]) * _SECONDS[found[2] or "s"]
        number = _number(token) if field.holds_numbers else None
        if number is None and not field.holds_text:
            raise self._mistake(token, f"{field} holds numbers. Expected one such as 0.9, 1e-3, inf or nan.")
        return token.text if number is None else number

    def _status(self, token: Token) -> str:
        if token.text.capitalize() not in Status.__members__:
            advice = did_you_mean(token.text, Status) or f" There are {listed(Status)}."
            raise self._mistake(token, f'There is no status "{token.text}".{advice}')
        return token.text.capitalize()

    def _moment(self, token: Token, days_later: int = 0) -> float:
        try:
            if _DAY.fullmatch(token.text):
                return datetime.combine(date.fromisoformat(token.text) + timedelta(days_later), time()).timestamp()
            return datetime.fromisoformat(token.text).timestamp()
        except (ValueError, OverflowError, OSError):
            raise self._mistake(token, "Expected a date such as 2027-01-31 or 2027-01-31T09:30+09:00.") from None

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def _take(self) -> Token:
        token = self._peek()
        self._position += 1
        return token

    def _accept(self, *keywords: str) -> bool:
        found = self._peek().keyword in keywords
        self._position += found
        return found

    def _mistake(self, token: Token, message: str) -> InvalidInput:
        return mistake(self._expression, token.start, message)


def _is_time(field: Field) -> bool:
    return field.group is None and field.name in TIME_COLUMNS


def _number(token: Token) -> int | float | None:
    if token.kind != "word":
        return None
    if token.keyword in ("true", "false"):
        return int(token.keyword == "true")
    if _INTEGER.fullmatch(token.text):
        return int(token.text)
    if _FLOAT.fullmatch(token.text):
        return math.nan if "nan" in token.keyword else float(token.text)
    return None
