"""Names a run's params and metrics: a name that several steps log becomes `step.name`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class Facts:
    """One kind of fact. `take` gives what has changed, as (values to set, names to drop)."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._shared = set(reserved)
        self._sole: dict[str, tuple[str, Any]] = {}
        self._set: dict[str, Any] = {}
        self._dropped: list[str] = []

    def log(self, step: str, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if name not in self._shared and self._sole.get(name, (step,))[0] == step:
                self._sole[name], self._set[name] = (step, value), value
            else:
                self._share(name)
                self._set[f"{step}.{name}"] = value

    def own(self, values: dict[str, Any]) -> None:
        """The run's own values, such as its outputs, keep their plain names."""
        for name, value in values.items():
            if name not in self._sole or self._sole[name][1] != value:
                self._share(name)
            self._set[name] = value

    def take(self) -> tuple[dict[str, Any], list[str]]:
        changed, self._set, self._dropped = (self._set, self._dropped), {}, []
        return changed

    def _share(self, name: str) -> None:
        self._shared.add(name)
        if name in self._sole:
            step, value = self._sole.pop(name)
            self._set.pop(name, None)
            self._set[f"{step}.{name}"] = value
            self._dropped.append(name)
