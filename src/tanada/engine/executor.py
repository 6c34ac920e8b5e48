"""What the coordinator needs from whatever owns the processes."""

from __future__ import annotations

from typing import Protocol

from tanada.devices.device import Assignment
from tanada.engine.messages import Answer, Event
from tanada.engine.plan import Kind, Task


class Executor(Protocol):
    def dispatch(self, turn: int, kind: Kind, tasks: list[Task], assignment: Assignment) -> None:
        """Runs the tasks in order, on those cards alone. `poll` gives each task's output before its end."""

    def poll(self, timeout: float) -> list[tuple[int, Event]]: ...

    def answer(self, turn: int, answer: Answer) -> None: ...

    def kill(self, turn: int, reason: str) -> None:
        """Ends the turn's process and its descendants. The turn fails with `reason`."""

    def release(self, turn: int) -> None: ...

    def vacate(self) -> None:
        """Ends the processes that had cards and are released, unless they keep state for their group."""

    def close(self) -> None:
        """Ends whatever is still running."""
