"""The loop that owns a run: it passes events between the dataflow, the scheduler, the executor and the recorder."""

from __future__ import annotations

import dataclasses
import shutil
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.devices.device import Assignment
from tanada.engine import machine
from tanada.engine.cache import Cache
from tanada.engine.dataflow import Dataflow
from tanada.engine.executor import Executor
from tanada.engine.io import StoreIO
from tanada.engine.ledger import Ledger
from tanada.engine.messages import (
    Answer,
    Ask,
    Event,
    Failed,
    Finished,
    Keeping,
    Logged,
    Measured,
    Printed,
    Returned,
    Started,
)
from tanada.engine.plan import BUILDER, Kind, Task
from tanada.engine.recorder import Recorder
from tanada.engine.requests import Requests
from tanada.engine.resources import Cards, whole
from tanada.engine.resume import Past, resume_key
from tanada.engine.scheduler import Continue, Dispatch, Release, Scheduler
from tanada.engine.secrets import Masker
from tanada.engine.sources import Sources
from tanada.engine.usage import Usage
from tanada.errors import InvalidInput, TanadaError
from tanada.store.records import CurveChunk, Link, LogChunk, Status, StepRecord
from tanada.values.encoded import Encoded, digest_of

if TYPE_CHECKING:
    from tanada.engine.job import Job
    from tanada.store.lease import Lease
    from tanada.store.store import Store

BODY = "workflow"  # the step under which a workflow's own body logs
_TICK_SECONDS = 0.05


class Glance(NamedTuple):
    """A run at one moment."""

    total: int
    map_sizes: dict[str, int]
    running: list[str]
    waits_for: str | None
    tally: dict[str, int]


class Observer:
    """Follows a run. It hears of a step only after the record's commit."""

    def recorded(self, step: StepRecord) -> None: ...

    def printed(self, step: str, text: str) -> None: ...

    def glance(self, glance: Glance) -> None: ...


class Coordinator:
    def __init__(
        self, job: Job, store: Store, lease: Lease, executor: Executor, observer: Observer, stop: threading.Event
    ) -> None:
        self._job, self._store, self._lease, self._executor = job, store, lease, executor
        self._observer, self._stop = observer, stop
        self._flow = Dataflow(job.plan, StoreIO(store.artifacts, job.run.id))
        self._sources = Sources()
        self._gpus = {device.id: device for kind in job.plan.kinds for device in kind.gpus}
        total = machine.capacity()._replace(cards=whole(self._gpus))
        self._ledger = Ledger(job.run.id, job.run.name, total, job.run.details.get("ancestors", ()))
        self._occupied: Cards = ()
        self._lacks: dict[int, str] = {}  # why the GPU let a node down
        self._scheduler = Scheduler(job.workers or max(32, self._ledger.total.millicpu // 1000))
        self._past = Past(store, job.run.id, store.runs.steps(job.run.id) if job.resumes else [], None)
        self._masker = Masker(job.secrets.values())
        self._recorder = Recorder(lease, job.run.params)
        self._cache = Cache(store, lease, job.run, job.secrets, self._recorder.add)
        self._requests = Requests(store, lease, job, self._recorder.add)
        self._answers: dict[int, Answer] = {}
        self._errors: list[str] = []
        self._ticked = self._booked = 0.0
        self._status = job.run.status
        # Where the fingerprint may have missed some code, any edit to the sources counts as a change.
        doubtful = any(kind.code.doubts for kind in job.plan.kinds)
        sources = digest_of(repr(sorted(job.run.snapshot.items())).encode()) if doubtful else ""
        self._code = {kind: kind.code.digest + sources * bool(kind.code.doubts) for kind in job.plan.kinds}

    def run(self) -> None:
        """Returns once the run's ending is committed."""
        status, result = Status.Canceled, None
        try:
            self._record_body()
            while not (self._stop.is_set() or self._recorder.cancel_requested or self._recorder.error):
                if not self._advance():
                    result = None if self._errors else self._result()
                    status = Status.Failed if self._errors else Status.Completed
                    break
        except Exception as error:
            status = Status.Failed
            self._errors.append(str(error) if isinstance(error, TanadaError) else f"{type(error).__name__}: {error}")
            if not isinstance(error, TanadaError | OSError):
                raise
        finally:
            self._wind_up(status, result)

    def _advance(self) -> bool:
        scheduler, now = self._scheduler, time.monotonic()
        if now - self._ticked >= _TICK_SECONDS:
            self._tick(now)
        has_more = self._admit()
        if scheduler.idle and not has_more and not self._cache.waiting and not self._sources.held:
            self._obey(now)
            return False
        self._book(now)
        self._obey(now)
        for turn, event in self._executor.poll(0 if has_more and scheduler.room else _TICK_SECONDS):
            self._handle(turn, event)
        return True

    def _admit(self) -> bool:
        """Takes in the tasks that can start, and says whether there are more."""
        tasks = self._take()
        ready = [task for task in tasks if not self._sources.hold(task)]
        for task, finished in self._sources.release(hurry=self._scheduler.idle) if self._sources.held else ():
            if finished:
                self._complete(task, finished)
            else:
                ready.append(task)
        if self._errors:
            return False
        entered = False
        for task in ready:
            task.resume_key = None if task.uncacheable else resume_key(task, self._code[task.kind])
            if kept := self._past.kept(task):
                self._recorder.add(dataclasses.replace(kept, cache="kept", cache_reason=None, reused_from=None))
                if counts := (kept.logged or {}).get("tally"):
                    self._requests.tally.report(task, counts)
                self._flow.complete(task, kept.output, ran=False)
            elif task.kind.policy.cache and self._cache.enter(task):
                entered = True
            else:
                self._scheduler.submit(task)
        if entered:
            self._look_up()
        return self._flow.has_more and (bool(tasks) or not (self._cache.waiting or self._sources.held))

    def _take(self) -> list[Task]:
        room = self._scheduler.room - self._cache.waiting - len(self._sources.held)
        try:
            return [] if self._errors else self._flow.take(max(0, room))
        except TanadaError as error:
            self._fail(str(error))
            return []

    def _look_up(self) -> None:
        hits, misses = self._cache.look_up()
        for task in misses:
            self._scheduler.submit(task)
        for task, hit in hits:
            task.started, task.logged = time.time(), hit.step.logged
            record = self._record(task, Status.Completed, task.started, hit.step.output)
            record.cache, record.reused_from = "hit", (hit.run_id, hit.step.name)
            record.usage, record.peak_memory = hit.step.usage, hit.step.peak_memory
            self._recorder.add(record)
            self._recorder.add(Link(task.name, "input", "run", hit.run_id))
            self._flow.complete(task, hit.step.output, ran=False)

    def _book(self, now: float) -> None:
        """Asks the ledger at once when more could be used, and otherwise now and then, to give back and give way."""
        scheduler, entry = self._scheduler, self._ledger.entry
        due = now - self._booked >= (_TICK_SECONDS if self._ledger.rivals else 0.25)
        unrivalled = not (entry.next or entry.wish) or not self._ledger.rivals
        if due or (unrivalled and not scheduler.demand(self._ledger.total).use.within(scheduler.allowance)):
            scheduler.allowance, self._booked = self._ledger.book(scheduler.demand, self._occupied), now

    def _obey(self, now: float) -> None:
        for command in self._scheduler.decide(now):
            if isinstance(command, Dispatch):
                self._dispatch(*command)
            elif isinstance(command, Release):
                self._requests.forget(command.turn)
                self._executor.release(command.turn)
            elif isinstance(command, Continue):
                self._executor.answer(command.turn, self._answers.pop(command.turn))
            else:
                reason = f"It timed out after {command.seconds:g} s. Raise timeout= if it needs longer."
                self._executor.kill(command.turn, reason)
        self._executor.vacate()
        self._occupied = self._scheduler.using.cards

    def _dispatch(self, turn: int, kind: Kind, tasks: list[Task], cards: Cards) -> None:
        assignment = Assignment()
        if cards:
            devices = tuple(self._gpus[card] for card, _ in cards)
            assignment = Assignment(devices, cards[0][1], kind.policy.gpu_optional)
        for task in tasks if cards or kind.stands_in else ():
            lack = self._lacks[task.node] if kind.stands_in else None
            task.usage = Usage(assignment, kind.policy.resources.millicpu, lack and f"It ran on the CPU, since: {lack}")
        self._executor.dispatch(turn, kind, tasks, assignment)

    def _handle(self, turn: int, event: Event) -> None:
        task = self._scheduler.current(turn)
        if task is None:
            return
        if isinstance(event, Finished):
            self._finish(turn, task, event)
        elif isinstance(event, Started):
            self._scheduler.started(turn, time.monotonic())
        elif isinstance(event, Failed):
            self._failed(turn, task, event)
        elif isinstance(event, Keeping):
            self._scheduler.keeping(turn, event.anything)
        elif isinstance(event, Measured):
            task.usage = task.usage or Usage(Assignment(), task.kind.policy.resources.millicpu)
            task.usage.measured(event)
        elif isinstance(event, Returned):
            self._scheduler.returned(turn, event.tasks)
        elif isinstance(event, Printed):
            self._print(task, event.text)
            if task.usage:
                task.usage.printed(self._masker.mask(event.text))
        elif isinstance(event, Logged):
            task.logged = self._log(task.name, task.attempt, event)
            self._announce(task)
        elif isinstance(event, Ask):
            if answer := self._requests.answer(turn, task, event):
                self._executor.answer(turn, answer)
            else:
                self._scheduler.pause(turn)

    def _finish(self, turn: int, task: Task, event: Finished) -> None:
        self._scheduler.finished(turn, time.monotonic(), event.finished - event.started)
        task.started = event.started
        if task.kind.policy.secrets and self._masker.reveals(event.output):
            self._step_failed(task, "Its output holds a secret, which is never recorded. Leave it out.")
        elif not self._sources.hold(task, event):
            self._complete(task, event)

    def _complete(self, task: Task, event: Finished) -> None:
        self._cache.vouch_for(task)
        self._past.recognize(event.output)
        self._recorder.add(self._record(task, Status.Completed, event.finished, event.output))
        self._flow.complete(task, event.output)

    def _failed(self, turn: int, task: Task, event: Failed) -> None:
        lack = task.usage.lack(self._masker.mask(event.error)) if task.usage and task.kind.gpus else None
        if lack and task.kind.on_cpu and not self._errors:
            self._lacks.setdefault(task.node, lack)
            self._queue_again(task, event.error, "failed on the GPU, so the step starts again on the CPU")
            self._scheduler.fall_back(turn)
        elif self._scheduler.failed(turn, time.monotonic(), event.retryable):
            self._queue_again(task, event.error, "failed and will be retried")
        else:
            advice = '\nWith gpu="auto", the step would start again on the CPU.' * bool(lack and not task.kind.on_cpu)
            self._step_failed(task, event.error + advice)

    def _queue_again(self, task: Task, error: str, what: str) -> None:
        self._print(task, f"Attempt {task.attempt} {what}:\n{error}\n")
        self._recorder.add(self._record(task, Status.Queued, error=error))
        task.earlier_logged = _logged(task) or task.earlier_logged
        task.started, task.logged, task.goes_on, task.usage = None, None, False, None

    def _step_failed(self, task: Task, error: str) -> None:
        self._recorder.add(self._record(task, Status.Failed, time.time(), error=error))
        attempts = f" after {task.failures} attempts" if task.failures > 1 else ""
        site = f" ({self._job.plan.nodes[task.node].site})" * (self._job.run.kind == "workflow")
        self._fail(f"Step {task.name}{site} failed{attempts}:\n{error}")

    def _fail(self, error: str) -> None:
        """Steps that are running may finish, so that a resume has their results."""
        self._errors.append(error)
        self._cache.stop()
        for task in self._scheduler.stop():
            self._recorder.add(self._record(task, Status.Canceled, time.time()))

    def _tick(self, now: float) -> None:
        self._ticked = now
        self._report_commits()
        for turn, answer in self._requests.answered():
            self._answers[turn] = answer
            self._scheduler.wake(turn)
        if self._cache.waiting:
            self._look_up()
        running = self._scheduler.running().values()
        for task in running:
            if task.started is None:
                self._announce(task)
        waits_for, status = None, Status.Running
        if running and all(task.kind.code.module == BUILDER for task in running):
            status = Status.Preparing
        elif not running and self._ledger.rivals and (self._ledger.entry.next or self._ledger.entry.wish):
            wanted = "a GPU, CPUs or memory" if self._ledger.entry.wish else "CPUs or memory"
            waits_for, status = f"other runs to free {wanted} (see `tanada queue`)", Status.Queued
        elif not running and self._cache.waiting:
            waits_for = "large inputs to be hashed" if self._cache.is_hashing else "the same step in another run"
        if status is not self._status:
            self._status = status
            self._recorder.add(status)
        names = [task.name for task in running]
        self._observer.glance(Glance(self._flow.total, self._flow.sizes, names, waits_for, self._record_tally()))

    def _record_tally(self) -> dict[str, int]:
        tally = self._requests.tally
        if tally.changed:
            tally.changed = False
            self._recorder.add(tally.overall.copy())
        return tally.overall

    def _report_commits(self) -> None:
        while self._recorder.committed:
            step = self._recorder.committed.popleft()
            self._cache.committed(step)
            self._observer.recorded(step)

    def _announce(self, task: Task) -> None:
        task.started = task.started or time.time()
        self._recorder.add(self._record(task, Status.Running))

    def _print(self, task: Task, text: str) -> None:
        text = self._masker.mask(text)
        self._recorder.add(LogChunk(task.name, task.attempt, text), len(text) + 200)
        self._observer.printed(task.name, text)

    def _log(self, step: str, attempt: int, event: Logged) -> dict[str, dict[str, Encoded]]:
        for name, steps, values in event.curves:
            self._recorder.add(CurveChunk(step, attempt, self._masker.mask(name), steps, values), 16 * len(steps))
        return {part: self._masker.mask(content) for part, content in event.logged.items()}

    def _record_body(self) -> None:
        if self._job.values:
            self._lease.keep(self._job.values)
        for link in self._job.links:
            self._recorder.add(link)
        if self._job.logged:
            earlier = self._past.unseen.pop(BODY, None)
            record = StepRecord(BODY, BODY, Status.Completed, earlier.attempt + 1 if earlier else 1)
            record.started = record.finished = time.time()
            record.logged = self._log(BODY, record.attempt, self._job.logged)
            self._recorder.add(record)

    def _record(
        self,
        task: Task,
        status: Status,
        finished: float | None = None,
        output: Encoded = None,
        error: str | None = None,
    ) -> StepRecord:
        complete = status is Status.Completed
        return StepRecord(
            task.name,
            task.kind.name,
            status,
            task.attempt,
            task.started,
            finished,
            output,
            error and self._masker.mask(error),
            task.needs,
            "miss" if task.cache_reason else None,
            task.cache_reason,
            task.cache_key if complete else None,
            task.resume_key,
            task.basis if complete else None,
            None,
            _logged(task),
            task.usage.memory.peak if task.usage else None,
            task.usage.to_dict() if task.usage else None,
        )

    def _result(self) -> Encoded:
        try:
            return self._flow.result()
        except InvalidInput as mismatch:
            raise InvalidInput(f"The result of {self._job.run.workflow} {mismatch}") from None

    def _wind_up(self, status: Status, result: Encoded) -> None:
        try:
            self._executor.close()
            self._requests.close()
            self._cache.close()
            self._record_tally()
            for task, finished in self._sources.release(hurry=True):
                if finished:
                    self._complete(task, finished)
            for turn, event in self._executor.poll(0):
                if isinstance(event, Printed | Logged):
                    self._handle(turn, event)
            for task in [*self._scheduler.stop(), *self._scheduler.running().values()]:
                self._recorder.add(self._record(task, Status.Canceled, time.time()))
        finally:
            self._ledger.close()
            more = [f"{len(self._errors) - 3} more steps failed."] if len(self._errors) > 3 else []
            error = self._masker.mask("\n\n".join(self._errors[:3] + more)) or None
            self._recorder.close(status, result, error, self._past.unseen if status is Status.Completed else ())
        for step in self._recorder.committed:
            self._observer.recorded(step)
        if status is Status.Completed:
            shutil.rmtree(self._store.checkpoints / self._job.run.id, ignore_errors=True)


def _logged(task: Task) -> dict[str, Any] | None:
    logged = task.logged
    if task.goes_on and task.earlier_logged:
        logged = {part: earlier | (logged or {}).get(part, {}) for part, earlier in task.earlier_logged.items()}
    return (
        {"params": {}, "metrics": {}, "artifacts": {}, **(logged or {}), "tally": task.tally} if task.tally else logged
    )
