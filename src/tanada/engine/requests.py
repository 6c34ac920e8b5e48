"""Answers what a running step asks of its coordinator."""

from __future__ import annotations

import functools
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tanada.devices.discovery import Survey, survey
from tanada.engine import job as jobs
from tanada.engine import machine
from tanada.engine.messages import Answer, Ask
from tanada.engine.plan import Task
from tanada.engine.resources import Resources
from tanada.engine.resume import checkpoint_folder
from tanada.engine.secrets import Masker
from tanada.engine.tally import Tally
from tanada.errors import InvalidInput, StoreError, TanadaError
from tanada.store.records import Link

if TYPE_CHECKING:
    from tanada.store.lease import Lease
    from tanada.store.store import Store

MAX_DEPTH = 16


class Requests:
    def __init__(self, store: Store, lease: Lease, job: jobs.Job, add_link: Callable[[Link], None]) -> None:
        self.tally = Tally()
        self._store, self._lease, self._secrets, self._add_link = store, lease, job.secrets, add_link
        self._ancestors = [*job.run.details.get("ancestors", ()), job.run.id]  # of its child runs
        self._children: dict[int, tuple[threading.Thread, threading.Event]] = {}
        self._ended: deque[tuple[int, Answer]] = deque()

    def answer(self, turn: int, task: Task, ask: Ask) -> Answer | None:
        """None if the step now waits for a child run; `answered` gives that answer later."""
        if ask.request in ("store", "child"):
            task.uncacheable = "it used the run records or the model registry"
        try:
            if ask.request == "child":
                return self._child(turn, *ask.arguments)
            return Answer(getattr(self, f"_{ask.request}_for")(task, *ask.arguments))
        except Exception as error:
            return _refusal(error)

    def answered(self) -> Iterator[tuple[int, Answer]]:
        while self._ended:
            turn, answer = self._ended.popleft()
            if self._children.pop(turn, None):
                yield turn, answer

    def forget(self, turn: int) -> None:
        """A child run ends with the step that waits for it."""
        if child := self._children.pop(turn, None):
            child[1].set()
            child[0].join()

    def close(self) -> None:
        for turn in list(self._children):
            self.forget(turn)

    def _code_for(self, task: Task) -> bytes:
        if not (whole := task.kind.code.with_modules()):
            task.uncacheable = "its modules differ between the caller and the worker, and cannot be pickled"
        return whole

    def _checkpoint_for(self, task: Task) -> str:
        return str(checkpoint_folder(self._store.checkpoints, self._lease.run_id, task))

    def _capacity_for(self, task: Task) -> Resources:
        return machine.capacity()

    def _cards_for(self, task: Task) -> Survey:
        return survey()

    def _tally_for(self, task: Task, counts: dict[str, int]) -> dict[str, int]:
        return self.tally.report(task, counts)

    def _transient_for(self, task: Task) -> None:
        """What it gives holds only for now, so a resume runs it again."""
        task.resume_key = None

    def _link_for(self, task: Task, role: str, kind: str, name: str) -> None:
        self._add_link(Link(task.name, role, kind, name))

    def _store_for(self, task: Task, path: tuple[str, ...], arguments: tuple[Any, ...], keywords: Any) -> Any:
        method: Any = functools.reduce(getattr, path, self._store)
        value = method(*arguments, **keywords)
        return list(value) if isinstance(value, Iterator) else value

    def _child(self, turn: int, packed: bytes, wait: bool) -> Answer | None:
        if len(self._ancestors) > MAX_DEPTH:
            raise InvalidInput(f"Runs can start runs {MAX_DEPTH} deep. Call the workflow inside the other instead.")
        job: jobs.Job = pickle.loads(packed)
        job.run.parent_id, job.run.details["ancestors"] = self._lease.run_id, self._ancestors
        # It masks this run's secrets too, and keeps them from the steps that do not name them.
        job, masker = job._replace(secrets={**self._secrets, **job.secrets}), Masker(self._secrets.values())
        if masker.reveals([job.run.inputs, [node.arguments for node in job.plan.nodes]]):
            raise InvalidInput(f"{job.run.workflow} was given a secret. Name it in secrets= of the step that needs it.")
        job.run.snapshot = masker.mask_files(job.run.snapshot)
        lease = jobs.begin(job, self._store)
        if not wait:
            jobs.detach(job.packed(), self._store, lease)
            return Answer(None)
        stop = threading.Event()

        def coordinate() -> None:
            try:
                jobs.carry_out(job, self._store, lease, stop=stop)
                self._ended.append((turn, Answer(None)))
            except Exception as error:
                self._ended.append((turn, _refusal(error)))

        self._children[turn] = threading.Thread(target=coordinate, daemon=True), stop
        self._children[turn][0].start()
        return None


def _refusal(error: Exception) -> Answer:
    return Answer(None, error if isinstance(error, TanadaError) else StoreError(f"{type(error).__name__}: {error}"))
