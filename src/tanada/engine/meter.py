"""Measures what running steps use, on a thread of its own, since a driver can be slow to answer."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from typing import Any

from tanada.devices.device import Device
from tanada.devices.vendors import VENDORS
from tanada.engine.messages import Measured

_SECONDS = 0.5
_REST = 50  # times as long as measuring took


class _Watched:
    def __init__(self, pid: int | None, devices: tuple[Device, ...]) -> None:
        self.pid, self.devices = pid, devices
        self.began = time.monotonic()
        self.earlier: tuple[float, float] | None = None  # the clock, and its processes' CPU time


class Meter:
    def __init__(self) -> None:
        self.news: deque[tuple[int, Measured]] = deque()
        self._watched: dict[int, _Watched] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_measuring, name="tanada-meter", daemon=True)

    def watch(self, turn: int, pid: int | None, devices: tuple[Device, ...]) -> None:
        """`pid` is None for a container, whose processes are not its worker's children."""
        self._watched[turn] = _Watched(pid, devices)
        if self._thread.ident is None:
            self._thread.start()

    def forget(self, turn: int) -> None:
        self._watched.pop(turn, None)

    def close(self) -> None:
        self._closing.set()

    def _keep_measuring(self) -> None:
        pause = _SECONDS
        while not self._closing.wait(pause):
            cost = time.thread_time()
            for turn, watched in self._watched.copy().items():
                if time.monotonic() - watched.began >= _SECONDS:  # a younger turn may hold many quick steps
                    self.news.append((turn, _measured(watched)))
            pause = min(max(_SECONDS, _REST * (time.thread_time() - cost)), 4 * pause)


def _measured(watched: _Watched) -> Measured:
    readings = [VENDORS[device.vendor].read(device) for device in watched.devices]
    if not (processes := family_of(watched.pid) if watched.pid else []):
        return Measured(None, None, readings)
    earlier, watched.earlier = watched.earlier, (now := (time.monotonic(), _cpu_seconds(processes)))
    busy = max(0, now[1] - earlier[1]) / (now[0] - earlier[0]) if earlier else None
    return Measured(memory_in_use(processes) or None, busy, readings)


def family_of(pid: int) -> list[Any]:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def memory_in_use(processes: list[Any]) -> int:
    """Without mapped files such as input tables."""
    import psutil

    with contextlib.suppress(psutil.Error):
        if len(processes) != 1:  # forked children share pages, which must count once
            return sum(member.memory_full_info().uss for member in processes)
        usage = processes[0].memory_info()
        return int(usage.rss - getattr(usage, "shared", 0))
    return 0


def _cpu_seconds(processes: list[Any]) -> float:
    import psutil

    seconds = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])  # its own, and that of children which have ended
    return seconds
