"""Follows the files that steps read in place, since an earlier step or a person may change them during the run."""

from __future__ import annotations

import functools
import time

from tanada.engine.messages import Finished
from tanada.engine.plan import Task
from tanada.values.encoded import Source, leaves, with_leaves
from tanada.values.paths import source_at, stamp_at

_REST = 4  # times as long as the last look took


class Sources:
    """Tasks wait here before they start and after they finish, so that one look at a large folder serves many."""

    def __init__(self) -> None:
        self.held: list[tuple[Task, Finished | None]] = []
        self._known: dict[tuple[str, str], Source] = {}
        self._due = 0.0

    def hold(self, task: Task, finished: Finished | None = None) -> bool:
        """False if the task reads nothing in place."""
        if finished is None:
            task.sources = [leaf for leaf in leaves(task.arguments) if type(leaf) is Source]
        if not (task.sources or task.kind.code.sources):
            return False
        self.held.append((task, finished))
        return True

    def release(self, *, hurry: bool) -> list[tuple[Task, Finished | None]]:
        """Those about to start now name their files as they are. Any whose files changed under it is marked."""
        began = time.monotonic()
        if not hurry and began < self._due:
            return []
        released, self.held, stamp = self.held, [], functools.cache(stamp_at)
        for task, finished in released:
            if finished is None and any(stamp(source.path) != source.stamp for source in task.sources):
                task.sources = [self._current(source.path, stamp(source.path)) for source in task.sources]
                current = {source.path: source for source in task.sources}
                task.arguments = with_leaves(task.arguments, Source, lambda source, now=current: now[source.path])
            for source in (*task.sources, *task.kind.code.sources):
                if stamp(source.path) != source.stamp:
                    task.uncacheable, task.resume_key = f"{source.path} changed during the run", None
        self._due = time.monotonic() + _REST * (time.monotonic() - began)
        return released

    def _current(self, path: str, stamp: str) -> Source:
        if (path, stamp) not in self._known:
            self._known[path, stamp] = source_at(path)
        return self._known[path, stamp]
