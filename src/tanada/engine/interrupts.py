"""Turns Ctrl-C into a request to stop. As an exception it could strike while a lock or a transaction is open."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[threading.Event]:
    """The first interrupt sets the event and is raised on leaving. A second one is raised at once."""
    stop = threading.Event()

    def note(number: int, frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    taken = [number for number in numbers if signal.getsignal(number) is signal.default_int_handler]
    try:
        for number in taken:
            signal.signal(number, note)
        yield stop
    finally:
        for number in taken:
            signal.signal(number, signal.default_int_handler)
    if stop.is_set():
        raise KeyboardInterrupt
