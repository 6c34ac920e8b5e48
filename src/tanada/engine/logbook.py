"""`td.log_metric` and its kin: what running code records about itself."""

from __future__ import annotations

import contextlib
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


class _Curve:
    __slots__ = ("last", "last_step", "next_step", "waiting")

    def __init__(self) -> None:
        self.waiting: list[Any] = []  # step, value, step, value: one list, so that a point is added in one go
        self.next_step = 0
        self.last_step: int | None = None
        self.last = 0.0


class Logbook:
    """One thread may `drain` while others write."""

    def __init__(self, io: ValueIO) -> None:
        self.io = io
        self.curves: dict[str, _Curve] = {}
        self.params: dict[str, Any] = {}
        self.artifacts: dict[str, Encoded] = {}
        self.changed = False

    def drain(self) -> Logged:
        self.changed = False
        news, metrics = [], {}
        for name, curve in list(self.curves.items()):
            if count := len(curve.waiting):
                steps, values = curve.waiting[0:count:2], curve.waiting[1:count:2]
                del curve.waiting[:count]
                news.append((name, array("q", steps), array("d", values)))
                top = max(steps)
                if curve.last_step is None or top >= curve.last_step:
                    curve.last_step, curve.last = top, values[-1 - steps[::-1].index(top)]
            if curve.last_step is not None:
                metrics[name] = curve.last
        return Logged(news, {"params": dict(self.params), "metrics": metrics, "artifacts": dict(self.artifacts)})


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
    if type(value) is not float or not (step is None or (type(step) is int and -(2**62) < step < 2**62)):
        value, step = _as_point(name, value, step)
    book = of_trace.get() or of_step
    if book is None or (curve := book.curves.get(name)) is None:
        if (book := _current("log_metric", name)) is None:
            return
        curve = book.curves.setdefault(name, _Curve())
    if step is None:
        step = curve.next_step
    curve.next_step = step + 1
    curve.waiting += step, value
    book.changed = True


def _as_point(name: str, value: Any, step: Any) -> tuple[float, int | None]:
    with contextlib.suppress(AttributeError, TypeError, OverflowError):
        if step is None or -(2**62) < (step := operator.index(step)) < 2**62:
            return value.__float__(), step
    raise InvalidInput(f'log_metric("{name}", ...) needs a number and a whole step, not {value!r:.60} and {step!r}.')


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
