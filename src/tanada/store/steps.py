"""Steps as rows."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from tanada.store.database import storable
from tanada.store.documents import read_value
from tanada.store.records import Status, StepRecord
from tanada.store.uses import Uses
from tanada.values.encoded import dumps

# The driver binds a plain text much faster than a member of an enum.
_STATUS_TEXT = {status: status.value for status in Status}


def step_row(run: int, step: StepRecord, uses: Uses) -> tuple[Any, ...]:
    """The columns of `schema.steps` in their order."""
    reused_run_id, reused_step = step.reused_from or (None, None)
    if step.basis:
        uses.digests.update(digest for part in ("code", "packages") if isinstance(digest := step.basis.get(part), str))
    return (
        run,
        step.name,
        step.operator,
        _STATUS_TEXT[step.status],
        step.attempt,
        step.started,
        step.finished,
        step.cache,
        step.cache_reason and storable(step.cache_reason),
        step.cache_key,
        step.resume_key,
        reused_run_id,
        reused_step,
        step.peak_memory,
        uses.text(list(step.needs)) if step.needs else None,
        None if step.basis is None else dumps(step.basis),
        None if step.output is None else uses.text(step.output, step.name),
        None if step.logged is None else uses.text(step.logged, step.name),
        step.error and storable(step.error),
        step.usage and json.dumps(step.usage),
    )


def read_step(connection: Connection, row: Sequence[Any]) -> StepRecord:
    """The record in a row that starts with the columns of `schema.steps`."""
    name, operator, status, attempt, started, finished, cache, cache_reason, cache_key, resume_key = row[2:12]
    reused_run_id, reused_step, peak_memory, needs, basis, output, logged, error, usage = row[12:21]
    return StepRecord(
        name,
        operator,
        Status(status),
        attempt,
        started,
        finished,
        read_value(connection, output),
        error,
        tuple(read_value(connection, needs) or ()),
        cache,
        cache_reason,
        cache_key,
        resume_key,
        None if basis is None else json.loads(basis),
        None if reused_run_id is None else (reused_run_id, reused_step),
        read_value(connection, logged),
        peak_memory,
        json.loads(usage) if usage else None,
    )
