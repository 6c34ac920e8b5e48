"""Runs turns in warm processes on this machine."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import time

from tanada.engine import family, machine
from tanada.engine.messages import (
    Answer,
    Begin,
    Event,
    Failed,
    Finished,
    Imported,
    Keeping,
    Load,
    Preload,
    Printed,
    Returned,
    Started,
    Work,
)
from tanada.engine.output import MAX_BYTES_PER_STEP
from tanada.engine.plan import Kind, Task
from tanada.engine.pool import POOL, Profile, WorkerProcess
from tanada.errors import InvalidInput
from tanada.settings import format_size

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "TANADA_CPUS",
)
_CREDENTIALS = ("TANADA_TOKEN", "TANADA_DATABASE_URL", "TANADA_ONLINE_STORE_URL", "RAY_AUTH_")
_FOR_CAPTURE = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace", "MPLBACKEND": "Agg"}
_WATCH_SECONDS = 0.025


class _Turn:
    def __init__(self, worker: WorkerProcess, kind: Kind) -> None:
        self.worker, self.kind = worker, kind
        self.blameless = bool(worker.has_run)  # until it starts: a warm worker may have died in its sleep
        self.ended = False


class LocalExecutor:
    def __init__(self, begin: Begin, packages: str, secrets: dict[str, str], folder: str) -> None:
        self._begin, self._packages, self._secrets = begin, packages, secrets
        self._folder, self._path = folder, tuple(map(str, sys.path))
        self._variables = {
            name: value
            for name, value in os.environ.items()
            if name not in secrets and not name.startswith(_CREDENTIALS)
        }
        self._profiles: dict[Kind, Profile] = {}
        self._turns: dict[int, _Turn] = {}
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()  # these hold no descriptor
        self._events: list[tuple[int, Event]] = []
        self._watched = time.monotonic()
        self._keep = 2 * machine.capacity().millicpu // 1000 + 2

    def warm_up(self, kind: Kind, count: int, modules: list[str]) -> None:
        """Lets workers start while the caller opens the store."""
        for worker in [POOL.take(self._profile(kind), self._begin, kind.code.digest) for _ in range(count)]:
            if modules and not worker.has_run:
                with contextlib.suppress(OSError):
                    worker.wire.send(Preload(modules))
            POOL.put_back(worker, self._keep)

    def dispatch(self, turn: int, kind: Kind, tasks: list[Task]) -> None:
        try:
            profile = self._in_environment(kind, tasks) if kind.policy.env else self._profile(kind)
        except InvalidInput as error:
            self._events.append((turn, Failed(str(error), retryable=False)))
            return
        worker = POOL.take(profile, self._begin, kind.code.digest, kind.policy.group)
        self._turns[turn] = _Turn(worker, kind)
        self._keep = max(self._keep, len(self._turns))
        self._selector.register(worker.wire.socket, selectors.EVENT_READ, turn)
        messages: list[object] = []
        if worker.run is not self._begin:
            worker.run, worker.loaded = self._begin, set()
            messages.append(self._begin)
        if kind.number not in worker.loaded:
            code = kind.code
            worker.loaded.add(kind.number)
            worker.has_run.add(code.digest)
            messages.append(Load(kind.number, code.pickled, code.parts if code.uses_modules else None, code.cells))
        self._send(turn, *messages, Work(kind.number, [(task.name, task.arguments) for task in tasks]))

    def answer(self, turn: int, answer: Answer) -> None:
        self._send(turn, answer)

    def poll(self, timeout: float) -> list[tuple[int, Event]]:
        if all(state.ended for state in self._turns.values()):
            time.sleep(0 if self._events else timeout)
        else:
            self._receive(0 if self._events else min(timeout, _WATCH_SECONDS))
        if time.monotonic() - self._watched >= _WATCH_SECONDS:
            self._watch()
        events, self._events = self._events, []
        return events

    def kill(self, turn: int, reason: str) -> None:
        if turn in self._turns and not self._turns[turn].ended:
            self._end(turn, Failed(reason))

    def release(self, turn: int) -> None:
        state = self._turns.pop(turn, None)
        if state and not state.ended:
            self._selector.unregister(state.worker.wire.socket)
            state.worker.output.forget()
            POOL.put_back(state.worker, self._keep)

    def close(self) -> None:
        for turn in self._turns:
            self.kill(turn, "")
        POOL.end_keepers(self._begin)

    def _in_environment(self, kind: Kind, tasks: list[Task]) -> Profile:
        from tanada.engine.foreign import Foreign

        return self._profile(kind)._replace(foreign=Foreign.of(tasks, self._begin, self._folder, _passed(kind)))

    def _profile(self, kind: Kind) -> Profile:
        if kind not in self._profiles:
            resources = kind.policy.resources
            variables = {
                **self._variables,
                **_FOR_CAPTURE,
                **dict.fromkeys(_THREAD_VARIABLES, str(max(1, resources.millicpu // 1000))),
                machine.PASSED: " ".join(_passed(kind)),
                machine.MEMORY_LIMIT: str(resources.memory),
                **{name: self._secrets[name] for name in kind.policy.secrets},
            }
            only_for = (kind.policy.group or kind.code.digest) if resources.memory else None
            self._profiles[kind] = Profile(
                self._folder, self._path, frozenset(variables.items()), self._packages, only_for
            )
        return self._profiles[kind]

    def _send(self, turn: int, *messages: object) -> None:
        """Cannot block for long: a worker that is sent something is waiting for it."""
        with contextlib.suppress(OSError):  # its death shows when the socket is read
            self._turns[turn].worker.wire.send(*messages)

    def _receive(self, timeout: float) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            turn, state = key.data, self._turns[key.data]
            try:
                messages = state.worker.wire.receive()
            except OSError:
                self._lost(turn)
                continue
            for message in messages:
                if type(message) is Imported:
                    state.worker.files = message.files
                    continue
                if type(message) is Keeping:
                    state.worker.keeps_for = (self._begin, state.kind.policy.group) if message.anything else None
                    continue
                if type(message) is Started:
                    state.blameless = False
                elif type(message) is Finished:
                    self._read_output(turn, message.printed, whole=True)
                elif type(message) is Failed:
                    self._read_output(turn, state.worker.output.size, whole=True)
                self._events.append((turn, message))
        return bool(ready)

    def _read_output(self, turn: int, end: int, *, whole: bool) -> None:
        for text in self._turns[turn].worker.output.read(end, whole=whole):
            self._events.append((turn, Printed(text)))

    def _watch(self) -> None:
        """Follows output and enforces limits, for the turns whose current task is known."""
        self._watched = time.monotonic()
        # Sizes come first: if no end of a task has arrived afterwards, all that text belongs to the current one.
        sizes = {turn: state.worker.output.size for turn, state in self._turns.items() if not state.ended}
        if sizes:
            self._receive(0)
        moved_on = {turn for turn, event in self._events if type(event) in (Finished, Failed, Returned)}
        for turn, size in sizes.items():
            if turn in moved_on:
                continue
            state = self._turns[turn]
            limit = state.kind.policy.resources.memory
            if state.worker.process.poll() is not None:  # a child of it holds the socket open
                self._lost(turn)
            elif size - state.worker.output.step_began_at > MAX_BYTES_PER_STEP:
                self.kill(turn, f"It printed over {format_size(MAX_BYTES_PER_STEP)}. Print less, or write a td.File.")
            elif (
                limit and not _is_contained(state.worker) and (used := _memory_in_use(state.worker.process.pid)) > limit
            ):
                self.kill(
                    turn,
                    f"It was killed for using {format_size(used)} of memory, over the {format_size(limit)} "
                    "that it declared. Raise memory= on the operator, or work in batches.",
                )
            else:
                self._read_output(turn, size, whole=False)

    def _lost(self, turn: int) -> None:
        state = self._turns[turn]
        with contextlib.suppress(subprocess.TimeoutExpired):
            state.worker.process.wait(1)
        self._end(turn, Returned(None) if state.blameless else Failed(_cause_of_death(state.worker)))

    def _end(self, turn: int, outcome: Event) -> None:
        state = self._turns[turn]
        worker, state.ended = state.worker, True
        self._selector.unregister(worker.wire.socket)
        family.kill_group(worker.process.pid)
        family.kill_marked(worker.marker)
        self._read_output(turn, min(worker.output.size, worker.output.step_began_at + MAX_BYTES_PER_STEP), whole=True)
        POOL.end(worker)
        self._events.append((turn, outcome))


def _memory_in_use(pid: int) -> int:
    """By the process and its children, without mapped files such as input tables."""
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if children := process.children(recursive=True):  # forked children share pages, which must count once
            return sum(member.memory_full_info().uss for member in [process, *children])
        usage = process.memory_info()
        return int(usage.rss - getattr(usage, "shared", 0))
    return 0


def _passed(kind: Kind) -> tuple[str, ...]:
    return (*_FOR_CAPTURE, *_THREAD_VARIABLES, *kind.policy.secrets)


def _is_contained(worker: WorkerProcess) -> bool:
    return bool(worker.profile.foreign and worker.profile.foreign.access.write)


def _cause_of_death(worker: WorkerProcess) -> str:
    status = worker.process.returncode
    if _is_contained(worker) and status == 137:
        return "Its container was killed, as happens when it uses more than its memory= or the machine runs out."
    if status is None or status >= 0:
        return f"Its process {'closed its connection' if status is None else f'exited with status {status}'}."
    name = signal.Signals(-status).name if -status in set(signal.Signals) else str(-status)
    if name != "SIGKILL":
        return f"Its process was killed by {name}. Its log may show where."
    if machine.memory_kills() > worker.memory_kills:
        return (
            "Its process was killed because the machine ran out of memory. "
            "Declare memory= on the operator so that fewer steps run at once, or work in batches."
        )
    return "Its process was killed by SIGKILL: by a person, a program, or the system when memory ran out."
