"""The steps that score: each takes a chunk of mini-batches through its worker's script."""

from __future__ import annotations

import contextlib
import json
import shutil
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from tanada.batch import bundles, output
from tanada.batch.job import Chunk, Failure, Listing, Options, Part, Scorer
from tanada.batch.journal import Journal, Outcome
from tanada.batch.script import CallFailed, Script
from tanada.engine import access
from tanada.environments.env import Env
from tanada.errors import InvalidInput, listed
from tanada.flow import pace
from tanada.flow.operator import operator
from tanada.tables import locations
from tanada.values.paths import File

_PIECES = 16  # that a mini-batch which keeps failing is split into, at each level
_TALLY_SECONDS = 0.2
_MOST_PRINTED = 20


@operator(retries=3)  # for the death of the worker itself
def score(chunk: Chunk, listing: Listing, scorer: Scorer, options: Options, env: Env | None) -> Part:
    assert access.host is not None
    if "script" not in access.host.kept:
        access.host.kept["script"] = Script(scorer, options, env, listing)
    with Path(bundles.readable(listing.manifest)).open("rb") as manifest:
        manifest.seek(chunk.start)
        batches = manifest.read(chunk.stop - chunk.start).splitlines()
    with contextlib.closing(Journal(access.checkpoint_dir() / "journal")) as journal:
        scoring = _Scoring(access.host.kept["script"], listing.root, options, journal)
        scoring.take(deque((number, json.loads(line)) for number, line in enumerate(batches) if number not in journal))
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
        self._is_remote = locations.is_url(root)
        self._folder = str(script.folder / "fetched") if self._is_remote else root
        self._failures: list[Failure] = []
        self._failed = 0
        self._reported = time.monotonic()

    def take(self, waiting: deque[tuple[int, Any]]) -> None:
        """Mini-batches go to the script together, until one fails. Some need a look each, and go one by one."""
        one_by_one = self._is_remote or (self._options.only_new and not self._script.counts_by_itself)
        while waiting:
            try:
                answers = [*self._run([waiting[0][1]])] if one_by_one else self._run([batch for _, batch in waiting])
                for answer in answers:
                    number, batch = waiting.popleft()
                    self._record(number, list(self._outcomes(batch, *answer)))
            except CallFailed as failure:
                number, batch = waiting.popleft()
                self._record(number, list(self._recover(batch, str(failure), self._options.max_retries)))

    def _record(self, number: int, outcomes: list[Outcome]) -> None:
        content, rows, scored, failures = zip(*outcomes, strict=True)
        self._journal.add(number, Outcome(b"".join(content), sum(rows), sum(scored), list(chain(*failures))))
        if any(failures) or time.monotonic() - self._reported > _TALLY_SECONDS:
            self.report()

    def report(self) -> None:
        """Tells the run how far it is, and stops if the whole job has too many failures."""
        assert access.host is not None
        sums = access.host.ask("tally", {pace.SCORED: self._journal.scored, pace.FAILED: self._failed})
        self._reported = time.monotonic()
        if self._failures:
            output.check_failures(sums[pace.FAILED], self._failures, self._options)

    def _recover(self, batch: Any, error: str, retries: int) -> Iterator[Outcome]:
        """Tries a failed mini-batch again, and then its pieces once each."""
        for _ in range(retries):
            if len(self._failures) < _MOST_PRINTED:
                print(f"Trying {_label(batch)} again after: {error.splitlines()[-1]}")
            try:
                [answer] = self._run([batch])
            except CallFailed as failure:
                error = str(failure)
            else:
                yield from self._outcomes(batch, *answer)
                return
        if _size(batch) > 1:
            yield from self._in_pieces(batch)
        elif rows := self._as_rows(batch):  # a bad cell costs one row, also in a table that was not split
            outcomes = list(self._in_pieces(rows))
            yield from (outcome._replace(scored=0) for outcome in outcomes)
            yield Outcome(b"", 0, int(any(outcome.scored for outcome in outcomes)), [])
        else:
            yield Outcome(b"", 0, 0, [self._noted(Failure(_label(batch), error, 1, isinstance(batch, list)))])

    def _in_pieces(self, batch: Any) -> Iterator[Outcome]:
        for piece in _pieces(batch, _size(batch)):
            if 0 <= self._options.error_threshold < self._failed - _MOST_PRINTED:
                self.report()  # the job is lost, and a table can have a great many bad rows
            try:
                [answer] = self._run([piece])
            except CallFailed as failure:
                yield from self._recover(piece, str(failure), 0)
            else:
                yield from self._outcomes(piece, *answer)

    def _as_rows(self, batch: Any) -> dict[str, Any] | None:
        """A file as a slice of all its rows, if it is a table that the model can read."""
        if isinstance(batch, list) and self._script.takes_rows:
            whole = {"root": self._folder, "source": batch[0], "start": 0, "stop": None}
            with contextlib.suppress(CallFailed):
                [(count, _)] = self._script.run([whole])
                return {**whole, "stop": count} if count else None
        return None

    def _outcomes(self, batch: Any, rows: int, content: bytes) -> Iterator[Outcome]:
        size = _size(batch)
        if rows >= size or self._script.counts_by_itself:
            yield Outcome(content, rows, size, [])
        elif self._options.only_new and size > 1:  # the next job must know which files to take again
            yield from self._in_pieces(batch)
        else:
            reason = f"run() gave {rows} row{'s' * (rows != 1)} for {size} file{'s' * (size != 1)}."
            yield Outcome(content, rows, rows, [self._noted(Failure(_label(batch), reason, size - rows, size == 1))])

    def _run(self, batches: list[Any]) -> Iterator[tuple[int, bytes]]:
        root, folder = self._folder, Path(self._folder)
        if self._is_remote and isinstance(batches[0], list):
            shutil.rmtree(folder, ignore_errors=True)
            for name in batches[0]:
                if not (target := folder / name).resolve().is_relative_to(folder.resolve()):
                    raise CallFailed(f"The name {name} leads out of the input's folder.")
                try:
                    locations.fetch(f"{self._root}/{name}", target)
                except InvalidInput as error:
                    raise CallFailed(str(error)) from None
        return self._script.run([{"root": root, "names": each} if isinstance(each, list) else each for each in batches])

    def _noted(self, failure: Failure) -> Failure:
        self._failures.append(failure)
        self._failed += failure.items
        if len(self._failures) <= _MOST_PRINTED:
            print(f"Failed: {failure.source}\n{failure.error}")
        return failure


def _size(batch: Any) -> int:
    return len(batch) if isinstance(batch, list) else int(batch["stop"] - batch["start"])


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
