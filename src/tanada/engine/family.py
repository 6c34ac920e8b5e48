"""Ends a worker together with every process that it started. Run as a program, it does so when its parent dies.

Descendants are found by their process group and, since a process can leave its group, by an inherited variable.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

MARKER = "TANADA_WORKER"
FOLDER = "TANADA_WORKER_FOLDER"  # where its containers leave a note on how to stop them


def kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def kill_marked(prefix: str) -> None:
    import psutil

    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).environ().get(MARKER, "").startswith(prefix):
                process.kill()


def stop_containers(folder: str | Path, prefix: str) -> None:
    for note in Path(folder).glob(f"{prefix}*.stop"):
        with contextlib.suppress(OSError, ValueError):
            subprocess.run(json.loads(note.read_text()), stdin=subprocess.DEVNULL, capture_output=True)
            note.unlink()


def watch() -> None:
    """Reads "+pid" and "-pid" lines until the parent's end of the pipe closes. Works when a worker is stuck in C."""
    prefix, folder = sys.argv[-2:]
    workers: set[int] = set()
    for line in sys.stdin:
        (workers.add if line[0] == "+" else workers.discard)(int(line[1:]))
    for pid in workers:
        kill_group(pid)
    stop_containers(folder, prefix)
    kill_marked(prefix)
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watch()
