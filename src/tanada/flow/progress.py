"""Shows a run as it goes: a line per step and, on a terminal, a live line of what is running."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections import Counter
from typing import TYPE_CHECKING, Any, Self, TextIO

from tanada.engine.coordinator import BODY, Glance, Observer
from tanada.engine.plan import Policy
from tanada.flow.durations import format_duration
from tanada.flow.pace import Pace
from tanada.store.records import Status, StepRecord

if TYPE_CHECKING:
    from tanada.engine.job import Job
    from tanada.flow.run import Run

_MAP_REPORT_SECONDS = 5
_COLORS = {"done": 32, "cached": 36, "kept": 36, "failed": 31, "canceled": 33, "waiting": 33, "retrying": 33}


class Progress(Observer):
    def __init__(self, stream: TextIO, run: Run[Any], job: Job) -> None:
        self._stream, self._run = stream, run
        self._live = stream.isatty()
        self._began = self._reported = time.monotonic()
        self._done = 0
        self._maps: dict[str, Counter[str]] = {}
        self._reasons: dict[str, str] = {}
        self._glance = Glance(0, {}, [], None, {})
        self._kind, self._pace = job.run.kind, Pace()
        # The steps of a batch job are many and print much, so its tally stands for them.
        self._grouped = {
            node.name for node in job.plan.nodes if node.over and getattr(node.action, "policy", Policy()).group
        }
        self._lines = [f"{'Resuming' if job.resumes else 'Run'} {run.id} ({job.run.name})"]
        self._flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._report_maps(unfinished_too=True)
        with contextlib.suppress(Exception):  # the store may be what failed
            self._lines.append(f"{self._run.status} in {format_duration(time.monotonic() - self._began)}")
        self._flush()

    def recorded(self, step: StepRecord) -> None:
        if step.name == BODY:
            return
        self._done += step.status is Status.Completed
        word = {"hit": "cached", "kept": "kept"}.get(step.cache or "", "done")
        group, bracket, _ = step.name.partition("[")
        if group in self._grouped and step.status is not Status.Failed:
            return
        if step.status is Status.Completed and bracket:
            self._maps.setdefault(group, Counter())[word] += 1
            if step.cache_reason:
                self._reasons[group] = step.cache_reason
        elif step.status is Status.Completed:
            took = format_duration((step.finished or 0) - (step.started or 0)) if word == "done" else ""
            self._line(word, step.name, took + _where(step) * bool(took), step.cache_reason)
        elif step.status.finished:
            self._line(step.status.lower(), step.name)
        elif step.status is Status.Running and not (self._live or bracket or step.logged):
            self._line("running", step.name)

    def printed(self, step: str, text: str) -> None:
        label = "" if self._kind == "command" and step == "command" else f"[{step}] "
        for line in () if step.partition("[")[0] in self._grouped else text.removesuffix("\n").split("\n"):
            self._lines.append(label + line.rstrip("\r").rpartition("\r")[2])

    def glance(self, glance: Glance) -> None:
        if glance.waits_for and glance.waits_for != self._glance.waits_for and not self._live:
            self._line("waiting", f"for {glance.waits_for}")
        self._glance = glance
        overdue = not self._live and time.monotonic() - self._reported > _MAP_REPORT_SECONDS
        self._pace.line(glance.tally, time.monotonic())
        self._report_maps(unfinished_too=overdue)
        self._flush(self._status() if self._live else "")

    def _report_maps(self, *, unfinished_too: bool) -> None:
        if unfinished_too:
            self._reported = time.monotonic()
            if pace := self._pace.line(self._glance.tally, self._reported):
                self._line("scored", pace)
        for name, counts in list(self._maps.items()):
            size = self._glance.map_sizes.get(name, counts.total())
            if counts.total() >= size:
                parts = ", ".join(f"{count:,} {word}" for word, count in counts.items())
                word = next(iter(counts)) if len(counts) == 1 else "done"
                self._line(word, f"{name} × {size:,}", parts if len(counts) > 1 else "", self._reasons.get(name))
                del self._maps[name]
            elif unfinished_too:
                self._line("", f"{name} × {size:,}", f"{counts.total():,} done")

    def _status(self) -> str:
        glance = self._glance
        doing = f"waiting for {glance.waits_for}" if glance.waits_for else ", ".join(glance.running)
        count = self._pace.line(glance.tally, time.monotonic()) or f"{self._done:,}/{glance.total:,} steps"
        line = f"  {count}, {time.monotonic() - self._began:.0f} s  {doing}"
        return line[: shutil.get_terminal_size().columns // (1 if line.isascii() else 2) - 1]

    def _line(self, word: str, name: str, detail: str = "", reason: str | None = None) -> None:
        label = f"\x1b[{_COLORS[word]}m{word:<8}\x1b[0m" if self._live and word in _COLORS else f"{word:<8}"
        self._lines.append(f"  {label} {name:<28} {detail}{f'  ({reason})' if reason else ''}".rstrip())

    def _flush(self, status: str = "") -> None:
        text = "\r\x1b[K" * self._live + "".join(f"{line}\n" for line in self._lines) + status
        self._lines.clear()
        if text:
            with contextlib.suppress(OSError, ValueError):  # a closed pipe must not end the run
                self._stream.write(text)
                self._stream.flush()


def _where(step: StepRecord) -> str:
    if not step.usage:
        return ""
    if gpus := step.usage["gpus"]:
        return f" on {gpus[0]['name']}" + ", and in part on the CPU" * bool(step.usage["fallbacks"])
    return " on the CPU instead of the GPU" * bool(step.usage["fallbacks"])
