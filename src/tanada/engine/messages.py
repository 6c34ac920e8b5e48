"""What a coordinator and a worker say to each other, and how it crosses the socket."""

from __future__ import annotations

import os
import pickle
from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.values.encoded import Encoded

if TYPE_CHECKING:
    from tanada.devices.device import Reading


class Begin(NamedTuple):
    """The turns that follow belong to this run."""

    run_id: str
    artifacts_url: str
    home: str


class Preload(NamedTuple):
    """Modules of Tanada's own to import while the run is being recorded."""

    modules: list[str]


class Load(NamedTuple):
    kind: int
    pickled: bytes
    verify: dict[str, str] | None  # the digests that its parts must have, if the worker's own imports could differ
    cells: dict[str, list[str]]


class Work(NamedTuple):
    kind: int
    tasks: list[tuple[str, dict[str, Encoded]]]


class Answer(NamedTuple):
    value: Any
    error: Exception | None = None


class Started(NamedTuple):
    """The code is loaded and the turn's first task begins."""


class Finished(NamedTuple):
    output: Encoded
    started: float
    finished: float
    printed: int  # the length of the worker's output file


class Failed(NamedTuple):
    """The rest of the turn is given up."""

    error: str
    retryable: bool = True


class Returned(NamedTuple):
    """The turn is taking long, so its last `tasks` are free for other workers; None is all of them."""

    tasks: int | None


class Logged(NamedTuple):
    curves: list[tuple[str, Any, Any]]  # new points: name, steps, values
    logged: dict[str, Any]


class Ask(NamedTuple):
    request: str
    arguments: tuple[Any, ...]


class Imported(NamedTuple):
    files: list[str]


class Keeping(NamedTuple):
    """Whether the worker now keeps state for the group of its step."""

    anything: bool


class Printed(NamedTuple):
    text: str


class Measured(NamedTuple):
    """What a turn is using at one moment."""

    memory: int | None
    busy_cpus: float | None
    readings: list[Reading]  # of its cards


Event = Started | Finished | Failed | Returned | Logged | Ask | Keeping | Printed | Measured
_HEADER = 8


class Pipes:
    """Standard input and output in the place of a socket, which cannot be handed into a container."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading, self._writing = reading, os.fdopen(writing, "wb")

    def recv(self, size: int) -> bytes:
        return os.read(self._reading, size)

    def sendall(self, content: bytes) -> None:
        self._writing.write(content)
        self._writing.flush()

    def settimeout(self, seconds: float | None) -> None:
        """It lasts until its coordinator ends it."""

    def close(self) -> None:
        os.close(self._reading)
        self._writing.close()


class Wire:
    def __init__(self, connection: Any) -> None:
        """`connection` is a socket or `Pipes`."""
        self.socket = connection
        self._buffer = bytearray()

    def send(self, *messages: Any) -> None:
        content = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
        self.socket.sendall(len(content).to_bytes(_HEADER) + content)

    def receive(self) -> list[Any]:
        """Waits for bytes, and gives the messages that they complete."""
        received = self.socket.recv(1 << 18)
        if not received:
            raise ConnectionResetError
        buffer, start = self._buffer, 0
        buffer += received
        messages: list[Any] = []
        while (end := start + _HEADER + int.from_bytes(buffer[start : start + _HEADER])) <= len(buffer):
            messages += pickle.loads(buffer[start + _HEADER : end])
            start = end
        del buffer[:start]
        return messages
