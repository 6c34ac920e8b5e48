"""Names a process so that it is never mistaken for a later one with the same id."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

_PROC = Path("/proc")
GONE = ""


@cache
def _linux_host() -> str | None:
    try:
        boot = (_PROC / "sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {(_PROC / 'self/ns/pid').readlink()}"
    except OSError:
        return None


def this_host() -> str:
    """Equal in two processes only if a process id means the same to both, which containers on one host break."""
    if host := _linux_host():
        return host
    import socket

    return socket.gethostname()


def birth_of(pid: int) -> str | None:
    """When the process began; GONE if it has ended, even if nobody waited for it; None if we may not know."""
    return _birth_from_proc(pid) if _linux_host() else _birth_from_psutil(pid)


def _birth_from_proc(pid: int) -> str | None:
    """Ticks since boot, which unlike psutil's answer do not move when the clock is set."""
    try:
        fields = (_PROC / f"{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        try:
            os.kill(pid, 0)  # /proc can be mounted to hide other users' processes
        except OSError as error:
            return GONE if isinstance(error, ProcessLookupError) else None
        return None
    return GONE if not fields or fields[0] in (b"Z", b"X") else fields[19].decode()


def _birth_from_psutil(pid: int) -> str | None:
    import psutil

    try:
        process = psutil.Process(pid)
        return GONE if process.status() == psutil.STATUS_ZOMBIE else repr(process.create_time())
    except psutil.NoSuchProcess:
        return GONE
    except psutil.AccessDenied:
        return None
