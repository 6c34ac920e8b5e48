"""Lets a step pickle the script's functions and classes, as multiprocessing does, though no script ran here."""

from __future__ import annotations

import functools
import os
import pickle
import sys
import types
from typing import Any

from tanada.values import usercode

_known: dict[tuple[int, int], Any] = {}


def publish(named: dict[tuple[str, str], Any]) -> None:
    usercode.Unpickler.classes.update(named)
    _pickled_once.cache_clear()
    _known.clear()
    for (module, name), value in named.items():
        if module in usercode.ENTRY_MODULES:
            setattr(sys.modules.setdefault(module, types.ModuleType(module)), name, value)
            _send_by_value()


@functools.cache
def _send_by_value() -> None:
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.reducer_override = _reduce  # type: ignore[method-assign]


def _reduce(pickler: Any, value: Any) -> Any:
    if isinstance(value, type | types.FunctionType) and value.__module__ in usercode.ENTRY_MODULES:
        return _find_or_load, (os.getpid(), id(value), value.__module__, value.__qualname__, _pickled_once(value))
    return NotImplemented


@functools.cache
def _pickled_once(value: Any) -> bytes:
    return usercode.dumps(value, with_modules=False)


def _find_or_load(pid: int, address: int, module: str, name: str, content: bytes) -> Any:
    """A forked relative has the function already, with the globals that its other functions share."""
    if id(inherited := getattr(sys.modules.get(module), name, None)) == address:
        return inherited
    _send_by_value()
    if (pid, address) not in _known:
        _known[pid, address] = pickle.loads(content)
    return _known[pid, address]
