"""The text of the user's modules as it was when they were imported, which a file on disk may no longer be."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any

from tanada.values.usercode import is_user_file, user_modules

_texts: dict[str, tuple[tuple[Any, Any], bytes]] = {}
_module_count = 0


def remember(running: str | None = None) -> None:
    """Reads the modules that are new or reloaded, and the file whose top level is `running` now."""
    global _module_count
    if running is not None and not is_user_file(running):
        return
    for module in user_modules() if running is None or len(sys.modules) != _module_count else ():
        _read(vars(module)["__file__"], (module, vars(module).get("__spec__")))
    _module_count = len(sys.modules)
    if running in _texts:
        _read(running, _texts.pop(running)[0])


def _read(file: str, version: tuple[Any, Any]) -> None:
    known = _texts.get(file)
    if not known or known[0][0] is not version[0] or known[0][1] is not version[1]:
        with contextlib.suppress(OSError):
            _texts[file] = version, Path(file).read_bytes()


def text_of(file: str) -> bytes:
    """As it is on disk, if it is not a loaded module."""
    (module, _), text = _texts.get(file, ((None, None), b""))
    return text if module and sys.modules.get(module.__name__) is module else Path(file).read_bytes()
