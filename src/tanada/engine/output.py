"""What a worker and its children print. A file takes it, so printing never waits for the coordinator."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import BinaryIO

MAX_BYTES_PER_STEP = 1 << 30
_CHUNK = 1 << 20


class Output:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch(mode=0o600)
        self._file = path.open("r+b", buffering=0)
        self._position = 0
        self.step_began_at = 0

    def open_for_writing(self) -> BinaryIO:
        return self.path.open("ab")

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def read(self, end: int, *, whole: bool) -> list[str]:
        """The text up to `end` in pieces that end with a line. Unless `whole`, an unfinished line is left for later."""
        pieces = []
        while self._position < end:
            self._file.seek(self._position)
            content = self._file.read(min(end - self._position, _CHUNK))
            if not whole or self._position + len(content) < end:
                cut = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
                content = content[:cut] if cut or len(content) < _CHUNK else content
            if not content:
                break
            self._position += len(content)
            pieces.append(content.decode(errors="replace"))
        if whole:
            self.step_began_at = self._position
        return pieces

    def forget(self) -> None:
        """Frees the disk between turns."""
        if self._position > _CHUNK:
            self._position = self.step_began_at = self._file.truncate(0)

    def close(self) -> None:
        self._file.close()
        with contextlib.suppress(OSError):
            self.path.unlink()
