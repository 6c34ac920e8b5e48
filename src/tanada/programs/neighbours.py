"""Tells a program's files from those of other programs that Tanada runs in the same folder at the same time."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path

from tanada.engine.machine import private_temp_folder
from tanada.values.encoded import digest_of

_SLACK_SECONDS = 0.02  # file times lag the clock a little
_SILENT_SECONDS = 60  # then it was killed
_KEPT_SECONDS = 30 * 86400


class Neighbours:
    """Each program has a note whose name says when it began, and whose time says until when it ran."""

    def __init__(self, folder: Path) -> None:
        self.began = time.time() - _SLACK_SECONDS
        notes = private_temp_folder() / "programs" / digest_of(os.fsencode(folder))
        notes.mkdir(parents=True, exist_ok=True)
        self._note = notes / f"{self.began}-{os.getpid()}"
        self._note.touch()
        self._others: dict[str, tuple[float, float]] = {}
        self._opened: set[str] = set()
        self._pids: set[int] = set()
        self.doubtful: set[Path] = set()

    def look(self, pid: int | None) -> None:
        """Call it often while the program runs, and with None when it has ended."""
        self._note.write_text("" if pid else "ended")
        for note in self._note.parent.iterdir():
            with contextlib.suppress(OSError):
                status, now = note.stat(), time.time()
                is_over = status.st_size or now - status.st_mtime > _SILENT_SECONDS
                until = status.st_mtime + _SLACK_SECONDS if is_over else float("inf")
                if until < now - _KEPT_SECONDS:
                    note.unlink()
                elif note != self._note and (until >= self.began or note.name in self._others):
                    self._others[note.name] = float(note.name.partition("-")[0]), until
        if pid and self._others:
            import psutil

            with contextlib.suppress(psutil.Error):
                for process in [root := psutil.Process(pid), *root.children(recursive=True)]:
                    self._pids.add(process.pid)
                    written = (file for file in process.open_files() if getattr(file, "mode", "w") != "r")
                    self._opened.update(file.path for file in written)

    def is_ours(self, file: Path) -> bool:
        """Whether the program wrote it. One that another may as well have written is `doubtful`, and left out."""
        written = file.lstat().st_mtime
        if written < self.began:
            return False
        writer = re.search(r"\.tfevents\..*\.(\d+)\.\d+(\.v2)?$", file.name)
        is_seen = os.path.realpath(file) in self._opened or bool(writer and int(writer[1]) in self._pids)
        is_ours = is_seen or not any(began <= written <= until for began, until in self._others.values())
        (self.doubtful.discard if is_ours else self.doubtful.add)(file)
        return is_ours
