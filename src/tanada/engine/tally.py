"""Adds up what the steps of a group have counted so far, such as files scored."""

from __future__ import annotations

from collections import Counter, defaultdict

from tanada.engine.plan import Task


class Tally:
    def __init__(self) -> None:
        self.overall: Counter[str] = Counter()
        self.changed = False
        self._groups: defaultdict[str | None, Counter[str]] = defaultdict(Counter)

    def report(self, task: Task, counts: dict[str, int]) -> dict[str, int]:
        """The counts replace the step's earlier ones. Gives the sums of its group."""
        group = self._groups[task.kind.policy.group]
        for sums in (group, self.overall):
            sums.subtract(task.tally or {})
            sums.update(counts)
        task.tally, self.changed = counts, True
        return dict(group)
