"""A handle on a recorded run. It reads the record afresh, so it also follows a run that is going on."""

from __future__ import annotations

import datetime as dt
import functools
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

from tanada.engine.io import StoreIO
from tanada.errors import InvalidInput, NotFound, RunFailed, did_you_mean, listed
from tanada.store.records import Link, LogChunk, Param, RunRecord, Status, StepRecord
from tanada.values.channel import Channel
from tanada.values.encoded import Encoded, plain
from tanada.values.resolve import ANY

if TYPE_CHECKING:
    from tanada.flow.workflow import Workflow
    from tanada.store.store import Store

R = TypeVar("R")


class Curve(NamedTuple):
    steps: list[int]
    values: list[float]


def _moment(seconds: float | None) -> dt.datetime | None:
    return None if seconds is None else dt.datetime.fromtimestamp(seconds, dt.UTC)


def as_text(seconds: float | None) -> str | None:
    moment = _moment(seconds)
    return moment.isoformat(timespec="milliseconds") if moment else None


def _between(started: float | None, finished: float | None) -> float | None:
    return None if started is None else (finished or time.time()) - started


class Step:
    """`cache` is "hit", "miss", "kept" by a resume, or None for an operator without `cache=True`.

    `gpus` describes its cards, and `fallbacks` says what ran on the CPU instead. Unmeasured values are None.
    """

    def __init__(self, record: StepRecord, run: Run[Any]) -> None:
        self._record, self._run = record, run
        self.name, self.operator, self.status, self.error = record.name, record.operator, record.status, record.error
        self.attempt, self.needs, self.reused_from = record.attempt, record.needs, record.reused_from
        self.cache, self.cache_reason = record.cache, record.cache_reason
        self.started, self.finished = _moment(record.started), _moment(record.finished)
        self.duration = _between(record.started, record.finished)
        usage = record.usage or {}
        self.gpus: list[dict[str, Any]] = usage.get("gpus", [])
        self.fallbacks: list[str] = usage.get("fallbacks", [])
        self.device: str = self.gpus[0]["name"] if self.gpus else "CPU"
        self.cpu_utilisation, self.peak_memory = usage.get("cpu_utilisation"), record.peak_memory

    @property
    def output(self) -> Any:
        return self._run._decoded(self._record.output)

    def logs(self) -> str:
        return self._run.logs(self.name)

    def to_dict(self) -> dict[str, Any]:
        names = "name", "operator", "status", "attempt", "duration", "cache", "cache_reason", "needs", "error"
        usage = "device", "gpus", "cpu_utilisation", "peak_memory", "fallbacks"
        return {
            **{name: getattr(self, name) for name in (*names, *usage)},
            "output": self._run._plain(self._record.output),
        }

    def __repr__(self) -> str:
        return f"<Step {self.name}: {self.status}>"


class Run(Generic[R]):
    def __init__(
        self, run_id: str, store: Store, workflow: Workflow[Any, R] | None = None, record: RunRecord | None = None
    ) -> None:
        self.id, self._store, self._workflow, self._settled = run_id, store, workflow, record

    @property
    def _record(self) -> RunRecord:
        """A completed run changes only by tags and notes, so its record is read once."""
        if self._settled is None or self._settled.status is not Status.Completed:
            self._settled = self._store.runs.get(self.id)
        return self._settled

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def workflow(self) -> str:
        return self._record.workflow

    @property
    def status(self) -> Status:
        return self._record.status

    @property
    def error(self) -> str | None:
        return self._record.error

    @property
    def params(self) -> dict[str, Param]:
        return dict(self._record.params)

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self._record.metrics)

    @property
    def tags(self) -> dict[str, str]:
        return self._store.runs.get(self.id).tags

    @property
    def notes(self) -> str:
        return self._store.runs.get(self.id).notes

    @notes.setter
    def notes(self, text: str) -> None:
        self._store.runs.set_notes(self.id, text)

    @property
    def parent_id(self) -> str | None:
        return self._record.parent_id

    @property
    def created(self) -> dt.datetime:
        return dt.datetime.fromtimestamp(self._record.created, dt.UTC)

    @property
    def duration(self) -> float | None:
        record = self._record
        return _between(record.started, record.finished)

    @functools.cached_property
    def result(self) -> R:
        """Waits for the run. Without the workflow's code at hand, a record comes back as a named tuple."""
        signature = self.wait()._workflow and self._workflow and self._workflow.signature
        channel = signature.result if signature and signature.declares_result else ANY
        return self._decoded(self._store.runs.result(self.id), channel)  # type: ignore[no-any-return]

    @property
    def inputs(self) -> dict[str, Any]:
        return {name: self._decoded(data) for name, data in self._store.runs.inputs(self.id).items()}

    @property
    def steps(self) -> dict[str, Step]:
        return {record.name: Step(record, self) for record in self._store.runs.steps(self.id)}

    @property
    def artifacts(self) -> dict[str, Any]:
        return {name: self._decoded(data) for name, data in self._logged_artifacts().items()}

    @property
    def curves(self) -> dict[str, Curve]:
        found = self._store.runs.curves(self.id)
        return {name: Curve(*map(list, points)) for name, points in _by_short_name(found).items()}

    def curve(self, name: str) -> Curve:
        curves = self.curves
        if name not in curves:
            raise NotFound(f'Run {self.id} has no curve "{name}", only {listed(curves)}.{did_you_mean(name, curves)}')
        return curves[name]

    @property
    def code(self) -> dict[str, str]:
        """The snapshot: each file's text by its path."""
        return {name: content.decode(errors="replace") for name, content in self._store.runs.snapshot(self.id).items()}

    @property
    def git(self) -> dict[str, Any] | None:
        return self._store.runs.details(self.id).get("git")

    @property
    def packages(self) -> dict[str, str]:
        return self._store.runs.packages(self.id)

    @property
    def lineage(self) -> list[Link]:
        """The files, models and runs that it read and wrote."""
        return list(self._store.runs.links(self.id))

    def logs(self, step: str | None = None) -> str:
        """What the steps printed."""
        return "".join(chunk.text for _, chunk in self._log_chunks(step, 0, is_over=True))

    def follow(self, step: str | None = None, *, until_it_ends: bool = True) -> Iterator[str]:
        """What the steps print, with their names unless there is one `step`. While it waits, it gives empty texts."""
        cursor = 0
        while True:
            is_over = not until_it_ends or self.status.finished
            for position, chunk in self._log_chunks(step, cursor, is_over=is_over):
                cursor, lines = position, chunk.text.removesuffix("\n").split("\n")
                yield chunk.text if step else "".join(f"[{chunk.step}] {line}\n" for line in lines)
            if is_over:
                return
            yield ""
            time.sleep(0.1)

    def _log_chunks(self, step: str | None, after: int, *, is_over: bool) -> Iterator[tuple[int, LogChunk]]:
        if step is not None and is_over:  # until then, it may yet start
            self._store.runs.step(self.id, step)
        return iter(self._store.runs.logs(self.id, step, after))

    def wait(self, timeout: float | None = None) -> Self:
        """Raises `td.RunFailed` unless the run completes, and `TimeoutError` if it takes longer than `timeout`."""
        record = self._ended(timeout)
        if record.status is not Status.Completed:
            advice = f"\n\nGo on from the finished steps with: tanada resume {self.id}"
            reason = f"\n{record.error}" if record.error else ""
            ending = "failed" if record.status is Status.Failed else "was canceled"
            raise RunFailed(f"Run {self.id} {ending}.{reason}{advice * ('tanada resume' not in reason)}", self)
        return self

    def cancel(self, timeout: float | None = 60) -> None:
        """Ends its steps and waits until they have ended. A run that is over stays as it is."""
        if not self.status.finished:
            self._store.runs.request_cancel(self.id)
            self._ended(timeout)

    def resume(self) -> Run[R]:
        """Goes on with today's code, keeping the finished steps whose code and inputs are unchanged."""
        from tanada.flow.again import Again

        return Again(self, resumes=True).launch({})

    def rerun(self, /, **changes: Any) -> Run[R]:
        """A new run of the same code and inputs, but for `changes`."""
        from tanada.flow.again import Again

        return Again(self, resumes=False).launch(changes)

    def tag(self, tags: dict[str, Any] | None = None, /, **more: Any) -> None:
        """Sets tags; a value of None removes one."""
        if not isinstance(tags or {}, dict):
            raise InvalidInput(f'Give tags as run.tag(team="ads") or as a dict, not {tags!r}.')
        given = {**(tags or {}), **more}
        kept = {key: str(value) for key, value in given.items() if value is not None}
        self._store.runs.tag(self.id, kept, [key for key in given if key not in kept])

    def rename(self, name: str) -> None:
        self._store.runs.rename(self.id, name)
        self._settled = None

    def delete(self) -> None:
        """Removes the record. `tanada gc` then frees its files."""
        self._store.runs.delete(self.id)
        self._settled = None

    def to_dict(self, *, details: bool = False, result: bool = True) -> dict[str, Any]:
        record, runs = (
            self._settled if self._settled and not details else self._store.runs.get(self.id),
            self._store.runs,
        )
        data = {
            **{name: getattr(record, name) for name in ("id", "name", "workflow", "status", "params", "metrics")},
            "result": self._plain(runs.result(self.id)) if result and record.status is Status.Completed else None,
            **{name: getattr(record, name) for name in ("error", "tags", "notes", "kind", "parent_id")},
            "created": as_text(record.created),
            "finished": as_text(record.finished),
            "duration": _between(record.started, record.finished),
        }
        if details:
            data["inputs"] = {name: self._plain(value) for name, value in runs.inputs(self.id).items()}
            data["steps"] = [step.to_dict() for step in self.steps.values()]
            data["artifacts"] = {name: self._plain(value) for name, value in self._logged_artifacts().items()}
            data["lineage"] = [link._asdict() for link in self.lineage]
            data |= {"git": self.git, "code": list(runs.snapshot(self.id)), "packages": self.packages}
        return data

    def _ended(self, timeout: float | None) -> RunRecord:
        began = time.monotonic()
        while not (record := self._record).status.finished:
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"Run {self.id} is still {record.status} after {timeout:g} s.")
            time.sleep(min(0.25, 0.01 + waited / 20))
        return record

    def _logged_artifacts(self) -> dict[str, Encoded]:
        steps = [step for step in self._store.runs.steps(self.id) if step.logged]
        logged = {(step.name, name): data for step in steps for name, data in (step.logged or {})["artifacts"].items()}
        return _by_short_name(logged)

    def _decoded(self, data: Encoded, channel: Channel = ANY) -> Any:
        io = StoreIO(self._store.artifacts, self.id)
        io.classes = self._classes
        return channel.decode(data, io)

    @functools.cached_property
    def _classes(self) -> dict[str, Any]:
        """The names in the workflow's module, where this program has that module."""
        if self._workflow:
            return getattr(self._workflow.__wrapped__, "__globals__", {})
        entry = self._store.runs.details(self.id).get("entry", {})
        names = getattr(sys.modules.get(entry.get("module") or "__main__"), "__dict__", {})
        return names if entry.get("name") in names else {}

    def _plain(self, data: Encoded) -> Any:
        return plain(data, lambda blob: self._store.artifacts.location(blob.key))

    def __reduce__(self) -> tuple[Any, ...]:
        from tanada.flow.experiments import get_run

        return get_run, (self.id,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        record = self._record
        return f"<Run {self.id} {record.name!r}: {record.status}>"


def _by_short_name(logged: dict[tuple[str, str], Any]) -> dict[str, Any]:
    from tanada.engine.facts import Facts

    facts = Facts()
    for (step, name), value in logged.items():
        facts.log(step, {name: value})
    return facts.take()[0]
