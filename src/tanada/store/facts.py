"""A run's params, metrics and tags, and the text that a search looks for words in."""

from __future__ import annotations

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from tanada.errors import InvalidInput
from tanada.store.database import in_groups, storable
from tanada.store.records import Param, RunRecord, Status
from tanada.store.schema import facts, run_texts, runs
from tanada.store.sqlite import insert_rows

SEARCHED_CHARACTERS = 10_000  # of each name, note, tag, text param and error
_LONGEST_DECIMAL_BITS = 2000  # Python can be set to refuse decimals of over 640 digits

_ACCEPTED: dict[str, tuple[tuple[type, ...], str]] = {
    "params": ((type(None), int, float, str), "None, a bool, a number or a text"),
    "metrics": ((int, float), "a number"),
    "tags": ((str,), "a text"),
}


class Fact(NamedTuple):
    run: int
    key: str
    number: float | None
    text: str | None
    exact: str


def fact_key(group: str, name: str) -> str:
    return storable(f"{group}.{name}")


def as_facts(run: int, group: str, values: Mapping[str, Param]) -> list[Fact]:
    types, wanted = _ACCEPTED[group]
    for name, value in values.items():
        if not isinstance(name, str) or not name:
            raise InvalidInput(f"The name of a {group[:-1]} must be a text that is not empty, not {name!r}.")
        if not isinstance(value, types):
            raise InvalidInput(f'The {group[:-1]} "{name}" must be {wanted}, not {value!r}.')
    return [
        Fact(
            run,
            fact_key(group, name),
            as_number(value),
            storable(value) if isinstance(value, str) else None,
            exact(value),
        )
        for name, value in values.items()
    ]


def as_number(value: Param) -> float | None:
    """What a value compares and sorts as. NaN has no place in that order."""
    if value is None or isinstance(value, str):
        return None
    try:
        return None if math.isnan(value) else float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def exact(value: Param) -> str:
    if isinstance(value, int) and value.bit_length() > _LONGEST_DECIMAL_BITS:
        return hex(value)
    return json.dumps(value)


def _from_exact(text: str) -> Any:
    return int(text, 16) if text.startswith(("0x", "-0x")) else json.loads(text)


def set_facts(connection: Connection, rows: Sequence[Fact]) -> None:
    insert_rows(connection, facts, rows, replace_by=("run", "key"))


def drop_facts(connection: Connection, run: int, group: str, names: Iterable[str]) -> None:
    for keys in in_groups([fact_key(group, name) for name in names]):
        connection.execute(facts.delete().where(facts.c.run == run, facts.c.key.in_(keys)))


def drop_params_and_metrics(connection: Connection, run: int) -> None:
    connection.execute(facts.delete().where(facts.c.run == run, ~facts.c.key.startswith("tags.")))


def fold(text: str) -> str:
    """Makes letter case, and the full and half widths of Japanese input, irrelevant."""
    return unicodedata.normalize("NFKC", storable(text)).casefold()


def searched_text(fields: Iterable[str | None], rows: Iterable[Fact]) -> str:
    parts = list(fields)
    for fact in rows:
        if fact.key.startswith("tags."):
            parts.append(fact.key.removeprefix("tags."))
        parts.append(fact.text)
    return "\n".join(fold(part[:SEARCHED_CHARACTERS]) for part in parts if part)


def refresh_text(connection: Connection, run: int) -> None:
    fields = select(runs.c.name, runs.c.workflow, runs.c.notes, runs.c.error).where(runs.c.number == run)
    rows = connection.execute(select(facts).where(facts.c.run == run, facts.c.text.is_not(None)))
    texts = [Fact(*row) for row in rows]
    text = searched_text(connection.execute(fields).one(), texts)
    insert_rows(connection, run_texts, [(run, text)], replace_by=("run",))


def read_runs(connection: Connection, numbers: Sequence[int]) -> list[RunRecord]:
    """The records of these runs, in the same order."""
    records: dict[int, RunRecord] = {}
    for group in in_groups(numbers):
        for row in connection.execute(select(runs).where(runs.c.number.in_(group))).all():
            number, run_id, kind, name, workflow, status, parent_id, created, started, finished, error, notes = row
            records[number] = RunRecord(
                run_id,
                kind,
                name,
                workflow,
                Status(status),
                parent_id,
                created,
                started,
                finished,
                error,
                {},
                {},
                {},
                notes,
            )
        found = select(facts.c.run, facts.c.key, facts.c.exact).where(facts.c.run.in_(group))
        for number, key, value in connection.execute(found).all():
            attribute, _, name = key.partition(".")
            getattr(records[number], attribute)[name] = _from_exact(value)
    return [records[number] for number in numbers]
