"""The process that runs steps. It imports little, and knows the records only through its coordinator."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import os
import socket
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from tanada.engine import access, code, logbook
from tanada.engine.io import StoreIO
from tanada.engine.messages import (
    Answer,
    Ask,
    Begin,
    Failed,
    Finished,
    Imported,
    Keeping,
    Load,
    Pipes,
    Preload,
    Returned,
    Started,
    Wire,
    Work,
)
from tanada.engine.plan import ENVIRONMENT
from tanada.errors import InvalidInput, TanadaError
from tanada.store.artifacts import open_artifacts
from tanada.values.encoded import Encoded
from tanada.values.usercode import user_modules

IDLE_SECONDS = 600
_LACKS = "\nIts environment has no {}. Add the package to its td.Env."
_LONG_TURN = 0.05
_FLUSH_SECONDS = 0.25


class Worker:
    io: StoreIO
    home: Path

    def __init__(self, wire: Wire, scratch_root: str) -> None:
        self._wire, self._scratch_root = wire, scratch_root
        self.step = ""
        self.environment: Encoded = None
        self.kept: dict[str, Any] = {}
        self._was_keeping = False
        self._cwd = Path.cwd()
        self._loads: dict[int, Load] = {}
        self._operators: dict[int, code.Unpacked] = {}
        self._tasks: deque[tuple[str, dict[str, Encoded]]] = deque()
        self._turn_began = 0.0
        self._sending = threading.RLock()
        self._asking = threading.Lock()
        self._busy = threading.Event()
        self._module_count = 0
        self._output = os.dup(1)  # a step may close or redirect the real one
        self._pid = os.getpid()

    def serve(self) -> None:
        threading.Thread(target=self._report_meanwhile, daemon=True).start()
        while True:
            self._wire.socket.settimeout(None if self.kept else IDLE_SECONDS)
            messages = self._wire.receive()
            self._wire.socket.settimeout(None)
            for message in messages:
                if isinstance(message, Begin):
                    self.io = StoreIO(open_artifacts(message.artifacts_url), message.run_id, self._scratch_root)
                    self.home, self._loads, self._operators = Path(message.home), {}, {}
                    importlib.invalidate_caches()
                elif isinstance(message, Preload):
                    list(map(importlib.import_module, message.modules))
                elif isinstance(message, Load):
                    self._loads[message.kind] = message
                else:
                    self._take_turn(message)

    def ask(self, request: str, *arguments: Any) -> Any:
        with self._asking:
            with self._sending:
                if not self._busy.is_set():
                    raise InvalidInput("The step has ended, so its threads cannot use Tanada's records any more.")
                self._wire.send(Ask(request, arguments))
            answers: list[Answer] = []
            while not answers:
                answers = self._wire.receive()
        if answers[0].error:
            raise answers[0].error
        return answers[0].value

    def _take_turn(self, work: Work) -> None:
        self._busy.set()
        try:
            if work.kind not in self._operators:
                self._operators[work.kind] = code.unpack(self._loads[work.kind], self.ask)
            operator, self.io.classes, modules = self._operators[work.kind]
            code.use_modules(modules)
            with self._sending:
                self._wire.send(Started())
                self._tasks, self._turn_began = deque(work.tasks), time.monotonic()
                task = self._tasks.popleft()
            while following := self._run(operator, *task):
                task = following
        except BaseException as error:
            from tanada.engine.tracebacks import describe

            self._leave_if_forked(1)
            retryable = not isinstance(error, TanadaError) or error.retryable
            is_foreign = ENVIRONMENT in work.tasks[0][1] or self.environment
            lacking = error.name if isinstance(error, ModuleNotFoundError) and is_foreign else None
            advice = _LACKS.format(lacking) if lacking and "." not in lacking else ""
            with self._sending:
                self._tasks.clear()
                self._busy.clear()
                self._wire.send(*self._wind_up(), Failed(describe(error) + advice, retryable))

    def _run(self, operator: code.Runnable, name: str, arguments: dict[str, Encoded]) -> Any:
        """Runs one task and gives the next."""
        self.step, logbook.of_step, started = name, logbook.Logbook(self.io), time.time()
        self.environment = arguments.pop(ENVIRONMENT, None)
        output = operator.execute(arguments, self.io)
        self._leave_if_forked(0)
        with self._sending:
            news = self._wind_up()
            self._wire.send(*news, Finished(output, started, time.time(), os.fstat(self._output).st_size))
            if self._tasks:
                return self._tasks.popleft()
            self._busy.clear()
            return None

    def _wind_up(self) -> list[Any]:
        book, logbook.of_step = logbook.of_step, None
        news: list[Any] = [book.drain()] if book and book.changed else []
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            news.append(Imported([module.__dict__["__file__"] for module in user_modules()]))
        if self._was_keeping != bool(self.kept):
            self._was_keeping = bool(self.kept)
            news.append(Keeping(self._was_keeping))
        self.io.clean()
        os.chdir(self._cwd)
        return news

    def _leave_if_forked(self, status: int) -> None:
        if os.getpid() != self._pid:
            os._exit(status)

    def _report_meanwhile(self) -> None:
        flushed = 0.0
        while self._busy.wait():
            time.sleep(_LONG_TURN)
            now = time.monotonic()
            with self._sending, contextlib.suppress(OSError):
                if self._tasks and now - self._turn_began > _LONG_TURN:
                    self._wire.send(Returned(len(self._tasks)))
                    self._tasks.clear()
                if (book := logbook.of_step) and book.changed and now - flushed > _FLUSH_SECONDS:
                    self._wire.send(book.drain())
                    flushed = now


def _forget_coordinator() -> None:
    access.host = logbook.of_step = None


def _take_standard_streams(log: str) -> Pipes:
    pipes = Pipes(os.dup(0), os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(1, 2)
    return pipes


def main() -> None:
    channel, scratch_root = sys.argv[1:]
    del sys.argv[1:]
    connection = socket.socket(fileno=int(channel)) if channel.isdecimal() else _take_standard_streams(channel)
    faulthandler.enable()
    with contextlib.suppress(OSError):  # when memory runs out, Linux should end a step and not its coordinator
        Path("/proc/self/oom_score_adj").write_text("1000")
    if isinstance(connection, socket.socket):
        connection.set_inheritable(False)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_forget_coordinator)
        os.register_at_fork(after_in_child=connection.close)
    access.host = worker = Worker(Wire(connection), scratch_root)
    with contextlib.suppress(OSError):
        worker.serve()
    os._exit(0)  # without waiting for threads that steps left behind
