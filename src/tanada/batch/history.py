"""Which files earlier jobs have scored, for `--only-new`. Their records say so, so there is no other state."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tanada.batch.bundles import readable
from tanada.batch.output import read_failures
from tanada.flow.experiments import runs
from tanada.tables.locations import is_url
from tanada.values.encoded import digest_of

TAG = "series"


def series_of(scorer: str, source: str) -> str:
    """A new version of the model goes on with the same series."""
    return digest_of(json.dumps([scorer, source]).encode())[:12]


def new_files(root: str, names: list[str], series: str) -> list[str]:
    """Those that no completed job of the series scored, or that were written again since."""
    scored_at: dict[str, float] = {}
    for run in reversed(runs(f"tags.{TAG} = '{series}' and status = 'Completed'")):
        summary = run.result
        failed = {failure.source for failure in read_failures(summary.failures) if failure.whole_file}
        for batch in _lines(summary.manifest):
            listed = batch if isinstance(batch, list) else [batch["source"]]
            scored_at.update((name, summary.listed_at) for name in listed if name not in failed)
    is_local = not is_url(root)
    new = [
        name
        for name in names
        if name not in scored_at or (is_local and Path(root, name).stat().st_mtime > scored_at[name])
    ]
    print(f"{len(new):,} of {len(names):,} files are new.")
    return new


def _lines(file: Any) -> Iterator[Any]:
    with Path(readable(file)).open("rb") as lines:
        yield from map(json.loads, lines)
