"""Finds and compares past runs."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import Any, NamedTuple

from tanada.engine.access import current_store
from tanada.errors import InvalidInput
from tanada.flow.run import Run
from tanada.values.encoded import identity


class Runs(list[Run[Any]]):
    """`next` is the `after` that gives the following page, or None on the last."""

    next: str | None = None


def get_run(run_id: str) -> Run[Any]:
    """The run with this id, or the only one whose id starts so."""
    store = current_store()
    record = store.runs.get(run_id)
    return Run(record.id, store, record=record)


def runs(
    where: str | None = None,
    order_by: str | Sequence[str] | None = None,
    limit: int | None = None,
    after: str | None = None,
) -> Runs:
    """The runs that match `where`, newest first unless `order_by` says otherwise."""
    store = current_store()
    page = store.runs.search(where, order_by, limit, after)
    found = Runs(Run(record.id, store, record=record) for record in page.runs)
    found.next = page.next
    return found


class Comparison(NamedTuple):
    """Only what differs. Each value is a list with one entry per run, None where a run lacks it."""

    runs: list[str]
    params: dict[str, list[Any]]
    metrics: dict[str, list[Any]]
    inputs: dict[str, list[Any]]  # tables, files and other inputs that are not params
    packages: dict[str, list[Any]]
    code: dict[str, str]  # a unified diff from the first run to each later one whose code differs


def compare(*given: Run[Any] | str) -> Comparison:
    found = [get_run(run) if isinstance(run, str) else run for run in given]
    if len(found) < 2:
        raise InvalidInput("Give at least two runs to compare.")
    inputs = [run._store.runs.inputs(run.id) for run in found]
    identities = _differing([{name: identity(data) for name, data in each.items()} for each in inputs])
    params = _differing([run.params for run in found])
    large = [name for name in identities if not any(key == name or key.startswith(f"{name}.") for key in params)]
    first = found[0].code
    diffs = {run.id: _diff(first, run.code, found[0].id, run.id) for run in found[1:]}
    return Comparison(
        [run.id for run in found],
        params,
        _differing([run.metrics for run in found]),
        {name: [run._plain(each.get(name)) for run, each in zip(found, inputs, strict=True)] for name in large},
        _differing([run.packages for run in found]),
        {run_id: diff for run_id, diff in diffs.items() if diff},
    )


def _differing(each: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    rows = {name: [values.get(name) for values in each] for values in each for name in values}
    return {name: row for name, row in rows.items() if len(set(map(repr, row))) > 1}  # by repr, NaN equals NaN


def _diff(old: dict[str, str], new: dict[str, str], old_id: str, new_id: str) -> str:
    lines: list[str] = []
    for name in sorted({*old, *new}):
        before, after = old.get(name, "").splitlines(), new.get(name, "").splitlines()
        lines += difflib.unified_diff(before, after, f"{old_id}/{name}", f"{new_id}/{name}", lineterm="")
    return "\n".join(lines)
