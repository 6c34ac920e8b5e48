"""What is recorded of where an attempt of a step ran, how much it used there, and what went to the CPU instead."""

from __future__ import annotations

from typing import Any

from tanada.devices import faults
from tanada.devices.device import WHOLE, Assignment
from tanada.engine.messages import Measured

_TAIL = 4000  # characters
_MOST_FALLBACKS = 20


class _Series:
    def __init__(self) -> None:
        self._count, self._total = 0, 0.0
        self.peak: Any = None

    def add(self, value: float | None) -> None:
        if value is not None:
            self._count, self._total, self.peak = self._count + 1, self._total + value, max(value, self.peak or 0)

    def mean(self, scale: float = 1) -> float | None:
        return round(scale * self._total / self._count, 1) if self._count else None


class Usage:
    def __init__(self, assignment: Assignment, millicpu: int, fallback: str | None = None) -> None:
        self._assignment, self._millicpu = assignment, millicpu
        self._fallbacks = [fallback] if fallback else []
        self._tail = ""
        self.memory, self._cpus = _Series(), _Series()
        self._cards = [(_Series(), _Series()) for _ in assignment.devices]

    def measured(self, event: Measured) -> None:
        self.memory.add(event.memory)
        self._cpus.add(event.busy_cpus)
        for (busy, memory), reading in zip(self._cards, event.readings, strict=True):
            busy.add(reading.utilisation)
            memory.add(reading.memory_used)

    def printed(self, text: str) -> None:
        if self._cards:
            self._tail = (self._tail + text[-_TAIL:])[-_TAIL:]
            self._fallbacks = list(dict.fromkeys(self._fallbacks + faults.fallbacks_in(text)))[:_MOST_FALLBACKS]

    def lack(self, error: str) -> str | None:
        """Why the GPU is to blame for a failure. A crash and a program give their reason only in the log."""
        return faults.lack_in(error if error.startswith("Traceback") else f"{self._tail}\n{error}")

    def to_dict(self) -> dict[str, Any]:
        gpus = [
            {
                **{name: getattr(device, name) for name in ("id", "vendor", "name", "driver")},
                "share": self._assignment.share / WHOLE,
                "utilisation": busy.mean(),
                "peak_memory": memory.peak,
            }
            for device, (busy, memory) in zip(self._assignment.devices, self._cards, strict=True)
        ]
        busy_cpus = self._cpus.mean(100_000 / self._millicpu)
        return {"gpus": gpus, "cpu_utilisation": busy_cpus, "fallbacks": self._fallbacks}
