"""Finds the user's own line."""

from __future__ import annotations

import os
import sys
from types import FrameType, TracebackType
from typing import NamedTuple

from tanada.engine.tracebacks import PACKAGE
from tanada.errors import Mistake
from tanada.values.usercode import is_user_file


class Place(NamedTuple):
    file: str
    line: int

    def mistake(self, message: str) -> Mistake:
        return Mistake(self.short_file, self.line, message)

    @property
    def short_file(self) -> str:
        return self.file.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109

    def __str__(self) -> str:
        return f"{self.short_file}:{self.line}"


def _is_ours(file: str) -> bool:
    return file.startswith(PACKAGE) and not file.startswith(f"{PACKAGE}demo")


def here() -> Place:
    """The nearest caller outside Tanada, or the user's line that called it through a library."""
    frame: FrameType = sys._getframe(1)
    while _is_ours(frame.f_code.co_filename) and frame.f_back:
        frame = frame.f_back
    outer: FrameType | None = frame
    while outer and not _is_ours(outer.f_code.co_filename):
        if is_user_file(outer.f_code.co_filename) and not outer.f_code.co_filename.startswith("<string"):
            frame = outer
            break
        outer = outer.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


def raised_at(error: BaseException, otherwise: Place) -> Place:
    """The last of the user's lines in a traceback."""
    entry: TracebackType | None = error.__traceback__
    while entry:
        file = entry.tb_frame.f_code.co_filename
        if is_user_file(file) and not file.startswith("<string"):
            otherwise = Place(file, entry.tb_lineno)
        entry = entry.tb_next
    return otherwise
