"""Lets a workflow's body build a pydantic model from futures, which pydantic's own validation would refuse."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from tanada.flow.decorated import TRACE
from tanada.flow.future import Future
from tanada.values.records import fields_of

_lock = threading.Lock()
_users = 0


def _holds_future(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_future, value.values() if isinstance(value, dict) else value))
    names = fields_of(type(value)) or ()
    return isinstance(value, Future) or any(_holds_future(getattr(value, name, None)) for name in names)


def _accepting(validating: Any) -> Any:
    @functools.wraps(validating)
    def __init__(self: Any, /, **values: Any) -> None:
        trace = TRACE.get()
        if trace is None or not _holds_future(values):
            validating(self, **values)
            return
        fields = type(self).model_fields
        for name in values.keys() - fields.keys() - {field.alias for field in fields.values()}:
            trace.refuse(f'{type(self).__name__} has no field "{name}".')
        self.__setstate__(type(self).model_construct(**values).__getstate__())

    return __init__


@contextlib.contextmanager
def allowing_futures() -> Iterator[None]:
    global _users
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    if base is None:
        yield
        return
    with _lock:
        _users += 1
        if _users == 1:
            base.__init__ = _accepting(base.__init__)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                base.__init__ = base.__init__.__wrapped__
