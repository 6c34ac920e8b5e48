"""Shows a failure as the user's own traceback."""

from __future__ import annotations

import os
import traceback
from pathlib import Path

from tanada.errors import TanadaError

PACKAGE = str(Path(__file__).parent.parent) + os.sep


def describe(error: BaseException) -> str:
    """The traceback without Tanada's frames. Tanada's own errors explain themselves, so they keep only the user's."""
    report = traceback.TracebackException.from_exception(error)
    waiting = [report]
    while waiting:
        part = waiting.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith((PACKAGE, "<frozen importlib"))]
        waiting += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    if isinstance(error, TanadaError) and not report.stack:
        return str(error)
    return "".join(report.format()).rstrip()
