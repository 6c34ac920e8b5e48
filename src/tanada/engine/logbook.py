"""`td.log_metric` and its kin: what running code records about itself."""

from __future__ import annotations

import contextvars
import operator
import os
import warnings
from array import array
from pathlib import Path
from typing import Any

from tanada.engine.family import MARKER
from tanada.engine.messages import Logged
from tanada.errors import InvalidInput
from tanada.values.channel import Mismatch, ValueIO
from tanada.values.encoded import Encoded, scalars_by_name

MAX_NAME = 250


class Logbook:
    """One thread may `drain` while others write."""

    def __init__(self, io: ValueIO) -> None:
        self.io = io
        self.points: dict[str, list[tuple[int, float]]] = {}
        self.next_steps: dict[str, int] = {}
        self.params: dict[str, Any] = {}
        self.artifacts: dict[str, Encoded] = {}
        self.changed = False
        self._last: dict[str, tuple[int, float]] = {}

    def drain(self) -> Logged:
        self.changed = False
        curves = []
        for name, waiting in list(self.points.items()):
            if points := waiting[:]:
                del waiting[: len(points)]
                steps, values = zip(*points, strict=True)
                curves.append((name, array("q", steps), array("d", values)))
                last = max(reversed(points), key=operator.itemgetter(0))
                if last[0] >= self._last.get(name, last)[0]:
                    self._last[name] = last
        metrics = {name: value for name, (_, value) in self._last.items()}
        return Logged(curves, {"params": dict(self.params), "metrics": metrics, "artifacts": dict(self.artifacts)})


of_step: Logbook | None = None  # not a context variable, so that a step's own threads can log
of_trace: contextvars.ContextVar[Logbook | None] = contextvars.ContextVar("logbook", default=None)


def _current(caller: str, name: str) -> Logbook | None:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise InvalidInput(f"{caller} needs a name of 1 to {MAX_NAME} printable characters first, not {name!r:.80}.")
    book = of_trace.get() or of_step
    if book is None and MARKER in os.environ:
        warnings.warn(f"{caller} records nothing in a process that a step started. Log in the step.", stacklevel=3)
    return book


def log_metric(name: str, value: float, step: int | None = None) -> None:
    """Adds a point to a curve; `step` counts up from 0 unless given. Outside a run it does nothing."""
    book = of_trace.get() or of_step
    points = book.points.get(name) if book else None
    if points is None and (book := _current("log_metric", name)):
        points = book.points.setdefault(name, [])
    try:
        number = value if type(value) is float else value.__float__()
        if step is not None and not -(2**63) <= (step := operator.index(step)) < 2**63:
            raise TypeError
    except (AttributeError, TypeError, OverflowError):
        raise InvalidInput(
            f'log_metric("{name}", ...) needs a number and a whole step, but got {value!r:.60} and step={step!r}.'
        ) from None
    if book is not None and points is not None:
        if step is None:
            step = book.next_steps.get(name, 0)
        book.next_steps[name] = step + 1
        points.append((step, number))
        book.changed = True


def log_param(name: str, value: Any) -> None:
    """Records a setting that is not an input. A dict or record becomes `name.key`. Outside a run it does nothing."""
    if book := _current("log_param", name):
        data = _encoded("log_param", name, os.fspath(value) if isinstance(value, os.PathLike) else value, book.io)
        book.params.update(dict(scalars_by_name(data, name)) or {name: str(value)})
        book.changed = True


def log_artifact(name: str | os.PathLike[str], value: Any = None) -> None:
    """Keeps a value, such as a figure or a table, with the run. A path alone keeps that file or folder."""
    if value is None:
        name, value = Path(name).name, Path(name)
    name = os.fspath(name)
    if book := _current("log_artifact", name):
        book.artifacts[name] = _encoded("log_artifact", name, value, book.io)
        book.changed = True


def _encoded(caller: str, name: str, value: Any, io: ValueIO) -> Encoded:
    from tanada.values.resolve import ANY

    try:
        return io.encode(ANY, value)
    except Mismatch as mismatch:
        raise InvalidInput(f'{caller}("{name}", ...): the value {mismatch}') from None
