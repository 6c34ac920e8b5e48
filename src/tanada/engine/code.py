"""Packs an operator in the caller's process, and unpacks it in a worker as the very code that the caller had."""

from __future__ import annotations

import functools
import linecache
import os
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from tanada.engine.messages import Load
from tanada.engine.plan import Code
from tanada.values import usercode
from tanada.values.channel import ValueIO
from tanada.values.encoded import Encoded
from tanada.values.fingerprint import Fingerprint, fingerprint
from tanada.values.paths import file_stamp


class Runnable(Protocol):
    @property
    def essence(self) -> Any:
        """Everything that decides its output, apart from the arguments."""

    def execute(self, arguments: dict[str, Encoded], io: ValueIO) -> Encoded: ...


def _fingerprint(operator: Runnable) -> Fingerprint:
    return fingerprint(operator.essence, "the signature")


def pack(operator: Runnable) -> tuple[Code, set[str]]:
    """Also gives the files that the code is written in."""
    found = _fingerprint(operator)
    parcel = operator, {name: value for name, value in found.from_entry.items() if name.isidentifier()}
    code = Code(
        pickled=usercode.dumps(parcel, with_modules=False),
        with_modules=functools.partial(_with_modules, parcel),
        digest=found.digest,
        parts=found.parts,
        doubts=found.doubts,
        uses_modules=found.uses_modules,
        late_files={file: file_stamp(Path(file).stat()) for file in found.late_files},
        cells={file: lines for file in found.files if not Path(file).exists() and (lines := linecache.getlines(file))},
    )
    return code, found.files | found.late_files


def _with_modules(parcel: Any) -> bytes:
    """Empty if the modules hold something that cannot be pickled."""
    try:
        return usercode.dumps(parcel, with_modules=True)
    except Exception:
        return b""


def sealed(code: Code) -> Code:
    """The code for a process that cannot ask this one for more."""
    return code._replace(with_modules=functools.partial(bytes, code.with_modules() if code.uses_modules else b""))


def unpack(load: Load, ask: Callable[..., Any]) -> Runnable:
    for file, lines in load.cells.items():
        linecache.cache[file] = (0, None, lines, file)
    parcel, problem = None, None
    try:
        parcel = pickle.loads(load.pickled)
    except Exception as error:
        problem = error
    if parcel is None or (load.verify and _fingerprint(parcel[0]).digest != load.verify):
        # The files were edited since the caller imported them, or it changed a module's variables.
        if whole := ask("code"):
            parcel = pickle.loads(whole)
        elif problem:
            raise problem
    assert parcel is not None
    _publish(parcel[1])
    return parcel[0]  # type: ignore[no-any-return]


def _publish(from_entry: dict[str, Any]) -> None:
    """Lets a step pickle the script's functions and classes, as multiprocessing does, though no script ran here."""
    for name, value in from_entry.items():
        setattr(sys.modules.setdefault(value.__module__, types.ModuleType(value.__module__)), name, value)
    if from_entry:
        from multiprocessing.reduction import ForkingPickler

        ForkingPickler.reducer_override = _reduce_for_child  # type: ignore[method-assign]
        _pickled_once.cache_clear()


def _reduce_for_child(pickler: Any, value: Any) -> Any:
    if isinstance(value, type | types.FunctionType) and value.__module__ in usercode.ENTRY_MODULES:
        return _find_or_load, (os.getpid(), id(value), _pickled_once(value))
    return NotImplemented


_known: dict[tuple[int, int], Any] = {}


@functools.cache
def _pickled_once(value: Any) -> bytes:
    _known[os.getpid(), id(value)] = value
    return usercode.dumps(value, with_modules=False)


def _find_or_load(pid: int, address: int, content: bytes) -> Any:
    """A forked child has the function already, with the globals that its other functions share."""
    if (pid, address) not in _known:
        loaded = pickle.loads(content)
        inherited = getattr(sys.modules.get(loaded.__module__), loaded.__name__, None)
        _known[pid, address] = inherited if id(inherited) == address else loaded
    return _known[pid, address]
