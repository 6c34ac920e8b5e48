"""The steps that score: each takes a chunk of mini-batches through its worker's script."""

from __future__ import annotations

import contextlib
import json
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tanada.batch import bundles, output
from tanada.batch.job import Chunk, Failure, Listing, Options, Part, Scorer
from tanada.batch.journal import Journal, Outcome
from tanada.engine import access
from tanada.environments.env import Env
from tanada.errors import InvalidInput, listed
from tanada.flow import pace
from tanada.flow.operator import operator
from tanada.tables import locations
from tanada.values.paths import File

if TYPE_CHECKING:
    from tanada.batch.script import Script

_PIECES = 16  # that a mini-batch which keeps failing is split into, at each level
_TALLY_SECONDS = 0.2
_MOST_PRINTED = 20


@operator(retries=3)  # for the death of the worker itself
def score(chunk: Chunk, listing: Listing, scorer: Scorer, options: Options, env: Env | None) -> Part:
    from tanada.batch.script import Script

    assert access.host is not None
    if "script" not in access.host.kept:
        access.host.kept["script"] = Script(scorer, options, env, listing)
    with Path(bundles.readable(listing.manifest)).open("rb") as manifest:
        manifest.seek(chunk.start)
        batches = manifest.read(chunk.stop - chunk.start).splitlines()
    with contextlib.closing(Journal(access.checkpoint_dir() / "journal")) as journal:
        scoring = _Scoring(access.host.kept["script"], listing.root, options, journal)
        for number, line in enumerate(batches):
            if number not in journal:
                scoring.take(number, json.loads(line))
        scoring.report()
        return _part(journal, len(batches), access.host.io.scratch())


@operator
def shutdown(worker: int) -> None:
    assert access.host is not None
    if script := access.host.kept.pop("script", None):
        script.close()


def _part(journal: Journal, count: int, folder: Path) -> Part:
    rows, failures = 0, []
    with (folder / "content").open("wb") as file:
        for outcome in (journal[number] for number in range(count)):
            file.write(outcome.content)
            rows += outcome.rows
            failures += outcome.failures
    listed_failures = output.write_failures(failures, folder / "failures.jsonl") if failures else None
    return Part(File(folder / "content"), rows, journal.scored, listed_failures)


class _Scoring:
    def __init__(self, script: Script, root: str, options: Options, journal: Journal) -> None:
        self._script, self._root, self._options, self._journal = script, root, options, journal
        self._failures: list[Failure] = []
        self._failed = 0
        self._reported = time.monotonic()

    def take(self, number: int, batch: Any) -> None:
        first, done = len(self._failures), list[Outcome]()
        self._score(batch, 1 + self._options.max_retries, done)
        content, rows, scored, _ = zip(*done, strict=True) if done else ((), (), (), ())
        self._journal.add(number, Outcome(b"".join(content), sum(rows), sum(scored), self._failures[first:]))
        if len(self._failures) > first or time.monotonic() - self._reported > _TALLY_SECONDS:
            self.report()

    def report(self) -> None:
        """Tells the run how far it is, and stops if the whole job has too many failures."""
        assert access.host is not None
        sums = access.host.ask("tally", {pace.SCORED: self._journal.scored, pace.FAILED: self._failed})
        self._reported = time.monotonic()
        if self._failures:
            output.check_failures(sums[pace.FAILED], self._failures, self._options)

    def _score(self, batch: Any, attempts: int, done: list[Outcome]) -> None:
        from tanada.batch.script import CallFailed

        size = len(batch) if isinstance(batch, list) else batch["stop"] - batch["start"]
        for attempt in range(1, attempts + 1):
            try:
                rows, content = self._run(batch)
                break
            except CallFailed as failure:
                error = str(failure)
                if attempt < attempts and len(self._failures) < _MOST_PRINTED:
                    print(f"Attempt {attempt} at {_label(batch)} failed: {error.splitlines()[-1]}")
        else:
            if size <= 1:
                self._fail(Failure(_label(batch), error, 1, isinstance(batch, list)))
                return
            for piece in _pieces(batch, size):
                # A table can have a great many bad rows, so its search ends once the job is lost anyway.
                if isinstance(batch, dict) and 0 <= self._options.error_threshold < self._failed - _MOST_PRINTED:
                    self.report()
                self._score(piece, 1, done)
            return
        scored = size if self._script.counts_by_itself else min(rows, size)
        done.append(Outcome(content, rows, scored, []))
        if scored < size:
            reason = f"run() gave {rows} row{'s' * (rows != 1)} for {size} file{'s' * (size != 1)}."
            self._fail(Failure(_label(batch), reason, size - scored, size == 1))

    def _run(self, batch: Any) -> tuple[int, bytes]:
        from tanada.batch.script import CallFailed

        if isinstance(batch, dict):
            return self._script.run(batch)
        if not locations.is_url(self._root):
            return self._script.run({"root": self._root, "names": batch})
        folder = self._script.folder / "fetched"
        try:
            for name in batch:
                if not (target := folder / name).resolve().is_relative_to(folder.resolve()):
                    raise InvalidInput(f"The name {name} leads out of the input's folder.")
                locations.fetch(f"{self._root}/{name}", target)
            return self._script.run({"root": str(folder), "names": batch})
        except InvalidInput as error:
            raise CallFailed(str(error)) from None
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _fail(self, failure: Failure) -> None:
        self._failures.append(failure)
        self._failed += failure.items
        if len(self._failures) <= _MOST_PRINTED:
            print(f"Failed: {failure.source}\n{failure.error}")


def _pieces(batch: Any, size: int) -> list[Any]:
    step = -(-size // _PIECES)
    if isinstance(batch, list):
        return [batch[start : start + step] for start in range(0, size, step)]
    starts = range(batch["start"], batch["stop"], step)
    return [{**batch, "start": start, "stop": min(start + step, batch["stop"])} for start in starts]


def _label(batch: Any) -> str:
    if isinstance(batch, list):
        return batch[0] if len(batch) == 1 else f"some of {listed(batch, 100)}"
    rows = f"row {batch['start']}" if batch["stop"] - batch["start"] <= 1 else f"rows from {batch['start']}"
    return f"{batch['source']} {rows}".strip()
