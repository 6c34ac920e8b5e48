"""Which files the jobs of a series have scored, for `--only-new`. A series is one scorer with one input."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tanada.batch.job import JobFailed, Options
from tanada.engine import access
from tanada.errors import InvalidInput
from tanada.tables import locations
from tanada.values.encoded import digest_of

_KIND = "batch series"
# A file's size and time; or, from a job that did not look at those, when it listed the file.
Stamp = list[int] | float


def series_of(scorer: str, source: str) -> str:
    """A new version of the model goes on with the same series."""
    return digest_of(json.dumps([scorer, source]).encode())[:12]


class History:
    def __init__(self, series: str) -> None:
        self._series = series
        found = access.current_store().assets.find(_KIND, series)
        self._state: dict[str, Any] = found[0].content if found else {"by": None, "outputs": [], "scored": None}
        self.outputs: dict[str, str] = dict(self._state["outputs"])  # the format of each file that was written

    @classmethod
    @contextlib.contextmanager
    def locked(cls, series: str) -> Iterator[History]:
        import filelock

        with filelock.FileLock(access.home() / "series.lock"):
            yield cls(series)

    def scored(self) -> dict[str, Stamp]:
        blob = self._state["scored"]
        return json.loads(Path(access.current_io().path(blob)).read_bytes()) if blob else {}

    def new_files(self, root: str, names: list[str]) -> dict[str, Stamp]:
        """Those that were not scored, or that have changed since, as they are now."""
        scored, new = self.scored(), dict[str, Stamp]()
        for name in names:
            status = None if locations.is_url(root) else os.stat(f"{root}/{name}")  # noqa: PTH116
            stamp, before = [status.st_size, status.st_mtime_ns] if status else [], scored.get(name)
            if (status and status.st_ctime > before) if isinstance(before, float) else stamp != before:
                new[name] = stamp
        print(f"{len(new):,} of {len(names):,} files are new.")
        return new

    def check_appending(self, location: str, options: Options) -> None:
        if not options.overwrite and self.outputs.get(location) != options.format and locations.exists(location):
            raise InvalidInput(
                f"{locations.label(location)} exists, and is not this job's earlier output in the {options.format} "
                "format, so nothing is appended to it. Choose another output, or pass --overwrite."
            )

    def scored_before(self, stamps: dict[str, Stamp], run_id: str) -> set[str]:
        """Those of these files whose earlier content was scored. Refuses if another job has scored this content."""
        scored = {} if self._state["by"] == run_id else self.scored()
        if any(scored.get(name) == stamp for name, stamp in stamps.items()):
            raise JobFailed(
                f"Run {self._state['by']} has scored some of these files meanwhile, so this one wrote nothing. "
                "Start the job again; tanada resume would not help."
            )
        return stamps.keys() & scored.keys()

    def add(self, stamps: dict[str, Stamp], outputs: dict[str, str], run_id: str) -> None:
        content = json.dumps(self.scored() | stamps).encode()
        blob = access.current_io().put(lambda sink: sink.write(content), ".json")
        state = {"by": run_id, "outputs": [*map(list, (self.outputs | outputs).items())], "scored": blob}
        access.current_store().assets.put(_KIND, self._series, state)
