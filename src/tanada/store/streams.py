"""What steps emit while they run: metric curves and log text, both stored in chunks."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, TypeAlias

from sqlalchemy import Connection, bindparam, literal, select

from tanada.errors import InvalidInput
from tanada.store.database import Database, in_groups, storable
from tanada.store.records import CurveChunk, LogChunk
from tanada.store.schema import curves, logs, runs
from tanada.store.sqlite import insert_rows

Curves: TypeAlias = "dict[tuple[str, str], tuple[array[int], array[float]]]"

_LOG_CHUNKS_PER_READ = 200


def _little_endian(typecode: str, source: Any) -> array[Any]:
    """A copy in the stored byte order, or back from it."""
    numbers = array(typecode, source)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def add_curves(connection: Connection, run: int, writer: str, chunks: Sequence[CurveChunk]) -> None:
    rows = []
    for step, attempt, name, xs, ys in chunks:
        if len(xs) != len(ys):
            raise InvalidInput(f'The curve "{name}" of step "{step}" has {len(xs)} steps but {len(ys)} values.')
        if xs:
            points = _little_endian("q", xs).tobytes(), _little_endian("d", ys).tobytes()
            rows.append((run, step, attempt, writer, storable(name), *points))
    insert_rows(connection, curves, rows)


def read_curves(connection: Connection, run: int) -> Curves:
    found: Curves = {}
    attempts: dict[tuple[str, str], tuple[str, int]] = {}
    for row in connection.execute(select(curves).where(curves.c.run == run).order_by(curves.c.number)):
        key, attempt = (row.step, row.name), (row.writer, row.attempt)
        new_xs, new_ys = _little_endian("q", row.xs), _little_endian("d", row.ys)
        xs, ys = found.setdefault(key, (array("q"), array("d")))
        if attempts.get(key) != attempt:
            attempts[key] = attempt
            earlier = [x < new_xs[0] for x in xs]
            xs, ys = found[key] = array("q", compress(xs, earlier)), array("d", compress(ys, earlier))
        xs.extend(new_xs)
        ys.extend(new_ys)
    return found


def add_logs(connection: Connection, run: int, chunks: Sequence[LogChunk]) -> None:
    rows = [(run, step, attempt, text.encode(errors="surrogatepass")) for step, attempt, text in chunks]
    insert_rows(connection, logs, rows)


def read_logs(database: Database, run: int, step: str | None, after: int) -> Iterator[tuple[int, LogChunk]]:
    """Holds no transaction while the reader works, and never the whole log."""
    query = select(logs).where(logs.c.run == run).order_by(logs.c.number).limit(_LOG_CHUNKS_PER_READ)
    if step is not None:
        query = query.where(logs.c.step == step)
    while True:
        with database.read() as connection:
            rows = connection.execute(query.where(logs.c.number > after)).all()
        for row in rows:
            yield row.number, LogChunk(row.step, row.attempt, row.content.decode(errors="surrogatepass"))
        if len(rows) < _LOG_CHUNKS_PER_READ:
            return
        after = rows[-1].number


def replay(connection: Connection, run: int, sources: Mapping[str, tuple[str, str]]) -> None:
    """Gives each step the curves and logs of the step whose result it reuses. Its own curves no longer apply."""
    for names in in_groups(sources):
        connection.execute(curves.delete().where(curves.c.run == run, curves.c.step.in_(names)))
    copies = [{"to_step": name, "from_run": run_id, "from_step": step} for name, (run_id, step) in sources.items()]
    source_run = select(runs.c.number).where(runs.c.id == bindparam("from_run")).scalar_subquery()
    for table in (curves, logs):
        payload = [column for column in table.columns if column.name not in ("number", "run", "step")]
        chunks = (
            select(literal(run), bindparam("to_step"), *payload)
            .where(table.c.run == source_run, table.c.step == bindparam("from_step"))
            .order_by(table.c.number)
        )
        connection.execute(table.insert().from_select([table.c.run, table.c.step, *payload], chunks), copies)
