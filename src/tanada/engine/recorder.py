"""Commits a run's news in groups, on a thread of its own, and keeps the lease alive."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tanada.engine.facts import Facts
from tanada.store.records import Changes, CurveChunk, Link, LogChunk, Status, StepRecord
from tanada.values.encoded import Encoded, scalars_by_name

if TYPE_CHECKING:
    from tanada.store.lease import Lease

_GROUP_SECONDS = 0.05
_HEARTBEAT_SECONDS = 0.25
_BACKLOG_BYTES = 32_000_000
_BYTES_PER_STEP = 2_000

News = StepRecord | CurveChunk | LogChunk | Link | Counter[str] | Status | tuple[str, bytes]


class Recorder:
    def __init__(self, lease: Lease, params: Iterable[str]) -> None:
        self._lease = lease
        self._params, self._metrics = Facts(params), Facts()
        self._news: deque[News] = deque()
        self._backlog = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_committing, name="tanada-recorder", daemon=True)
        self.committed: deque[StepRecord] = deque()  # for the coordinator to take
        self.cancel_requested = False
        self.error: Exception | None = None
        self._thread.start()

    def add(self, news: News, size: int = _BYTES_PER_STEP) -> None:
        """Waits while the database is far behind, so that memory stays bounded."""
        self._news.append(news)
        self._backlog += size
        while self._backlog > _BACKLOG_BYTES and self._news and not self.error:
            time.sleep(0.005)

    def close(self, status: Status, result: Encoded, error: str | None, dropped: Iterable[str]) -> None:
        self._closing.set()
        self._thread.join()
        outputs = {name or "result": value for name, value in scalars_by_name(result) if type(value) in (int, float)}
        try:
            if self.error:
                raise self.error
            self._commit(Changes(status=status, result=result, error=error, dropped_steps=list(dropped)), outputs)
        except Exception as failure:  # later steps may rest on those that were lost, so only the ending is tried
            try:
                self._lease.commit(
                    Changes(status=Status.Failed, error="\n\n".join(filter(None, [error, str(failure)])))
                )
            except BaseException:
                self._lease.abandon()
                raise

    def _keep_committing(self) -> None:
        beaten = time.monotonic()
        try:
            while not self._closing.wait(_GROUP_SECONDS):
                if self._news:
                    self._commit(Changes(), {})
                if time.monotonic() - beaten > _HEARTBEAT_SECONDS:
                    self.cancel_requested, beaten = self._lease.heartbeat(), time.monotonic()
        except Exception as error:
            self.error = error

    def _commit(self, changes: Changes, outputs: dict[str, Any]) -> None:
        steps: dict[str, StepRecord] = {}
        for _ in range(len(self._news)):
            news = self._news.popleft()
            if isinstance(news, StepRecord):
                steps[news.name] = news
            elif isinstance(news, CurveChunk):
                changes.curves.append(news)
            elif isinstance(news, LogChunk):
                changes.logs.append(news)
            elif isinstance(news, Link):
                changes.links.append(news)
            elif isinstance(news, Status):
                changes.status = changes.status if changes.status and changes.status.finished else news
            elif isinstance(news, Counter):
                self._metrics.own(news)
            else:
                changes.documents[news[0]] = news[1]
        self._backlog = 0
        changes.steps = list(steps.values())
        for step in changes.steps:
            if step.logged:
                self._params.log(step.name, step.logged["params"])
                self._metrics.log(step.name, step.logged["metrics"])
        self._metrics.own(outputs)
        changes.params, changes.dropped_params = self._params.take()
        changes.metrics, changes.dropped_metrics = self._metrics.take()
        self._lease.commit(changes)
        self.committed += changes.steps
