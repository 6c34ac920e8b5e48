"""Packs an operator in the caller's process, and unpacks it in a worker as the very code that the caller had."""

from __future__ import annotations

import functools
import linecache
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tanada.engine.messages import Load
from tanada.engine.plan import Code
from tanada.engine.script_names import publish
from tanada.values import usercode
from tanada.values.channel import ValueIO
from tanada.values.encoded import Encoded
from tanada.values.fingerprint import Fingerprint, fingerprint

_PORTABLE = "tanada.values.portable"


class Runnable(Protocol):
    @property
    def essence(self) -> Any:
        """Everything that decides its output, apart from the arguments."""

    def execute(self, arguments: dict[str, Encoded], io: ValueIO) -> Encoded: ...


def _fingerprint(operator: Runnable) -> Fingerprint:
    return fingerprint(operator.essence, "the signature")


def pack(operator: Runnable, *, foreign: bool) -> tuple[Code, set[str]]:
    """Also gives the files that the code is written in. For a `foreign` environment, it holds all of it."""
    found = _fingerprint(operator)
    parcel = operator, found.named, found.late_modules
    code = Code(
        pickled=_portable(parcel, foreign=True) if foreign else usercode.dumps(parcel, with_modules=False),
        with_modules=bytes if foreign else functools.partial(_with_modules, parcel),
        digest=found.digest,
        parts=found.parts,
        doubts=found.doubts,
        uses_modules=found.uses_modules and not foreign,
        sources=list(found.sources.values()),
        module=operator.__module__,
        cells={file: lines for file in found.files if not Path(file).exists() and (lines := linecache.getlines(file))},
    )
    return code, found.files


def _portable(parcel: Any, *, foreign: bool) -> bytes:
    from tanada.values import portable

    return portable.dumps(parcel, foreign=foreign)


def _with_modules(parcel: Any) -> bytes:
    """Empty if the modules hold something that cannot be pickled."""
    try:
        return _portable(parcel, foreign=False)
    except Exception:
        return b""


def sealed(code: Code) -> Code:
    """The code for a process that cannot ask this one for more."""
    return code._replace(with_modules=functools.partial(bytes, code.with_modules() if code.uses_modules else b""))


class Unpacked(NamedTuple):
    operator: Runnable
    classes: dict[str, Any]  # the user's own that it reaches, by name
    modules: dict[str, Any]  # the user's modules, where they came with it


def _differs(operator: Runnable, parts: dict[str, str]) -> bool:
    """A part that one side lacks shows in the digest of whatever uses it."""
    return any(parts.get(name, digest) != digest for name, digest in _fingerprint(operator).parts.items())


def use_modules(modules: dict[str, Any]) -> None:
    if portable := sys.modules.get(_PORTABLE):  # else no operator has brought any
        portable.put_in_place(modules)


def unpack(load: Load, ask: Callable[..., Any]) -> Unpacked:
    for file, lines in load.cells.items():
        linecache.cache[file] = (0, None, lines, file)
    parcel, problem = None, None
    use_modules({})
    try:
        parcel = pickle.loads(load.pickled)
    except Exception as error:
        problem = error
    if parcel is None or (load.verify and _differs(parcel[0], load.verify)):
        # The files were edited since the caller imported them, or it changed a module's variables.
        if whole := ask("code"):
            parcel = pickle.loads(whole)
        elif problem:
            raise problem
    assert parcel is not None
    operator, named, _ = parcel
    publish(named)
    modules = portable.brought() if (portable := sys.modules.get(_PORTABLE)) else {}
    return Unpacked(operator, {name.rpartition(".")[2]: value for (_, name), value in named.items()}, modules)
