"""What goes into the store and comes out of it. Workers import this, so it stays light."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

from tanada.values.encoded import Encoded

Param: TypeAlias = bool | int | float | str | None

# No vowels, so an id spells no word; no 0, 1 or l, which get mistyped; a letter first, so it never reads as a number.
_LETTERS = "bcdfghjkmnpqrstvwxz"
_SYMBOLS = _LETTERS + "23456789"
_ID_LENGTH = 11
ASSET = "asset-"  # goes before the id under which a blob is written outside any run
RUN_ID = re.compile(f"[{_LETTERS}][{_SYMBOLS}]{{{_ID_LENGTH - 1}}}")


def new_run_id() -> str:
    entropy = int.from_bytes(os.urandom(16))
    characters = []
    for alphabet in [_LETTERS] + [_SYMBOLS] * (_ID_LENGTH - 1):
        entropy, index = divmod(entropy, len(alphabet))
        characters.append(alphabet[index])
    return "".join(characters)


class Status(StrEnum):
    """The state of a run or a step."""

    Queued = "Queued"
    Preparing = "Preparing"
    Running = "Running"
    Completed = "Completed"
    Failed = "Failed"
    Canceled = "Canceled"

    @property
    def finished(self) -> bool:
        return self in FINISHED


FINISHED = frozenset({Status.Completed, Status.Failed, Status.Canceled})


@dataclass(slots=True)
class StepRecord:
    """The latest state of one step. Times are seconds since the epoch."""

    name: str
    operator: str
    status: Status
    attempt: int = 1
    started: float | None = None
    finished: float | None = None
    output: Encoded = None
    error: str | None = None
    needs: tuple[str, ...] = ()
    cache: str | None = None  # "hit", "miss" or "kept"
    cache_reason: str | None = None
    cache_key: str | None = None  # set only when other runs may reuse the result
    resume_key: str | None = None
    basis: dict[str, Any] | None = None  # its "code" and "packages" are digests of documents
    reused_from: tuple[str, str] | None = None  # run id, step name
    logged: dict[str, dict[str, Any]] | None = None  # "params", "metrics" and "artifacts"
    peak_memory: int | None = None
    usage: dict[str, Any] | None = None  # "gpus", "cpu_utilisation" and "fallbacks"


class CurveChunk(NamedTuple):
    """Consecutive points of one logged metric."""

    step: str
    attempt: int
    name: str
    steps: array[int]
    values: array[float]


class LogChunk(NamedTuple):
    step: str
    attempt: int
    text: str


class Link(NamedTuple):
    """Lineage: a step, or the run itself when `step` is empty, read or wrote something."""

    step: str
    role: str
    kind: str
    name: str


class CacheHit(NamedTuple):
    run_id: str
    step: StepRecord


@dataclass(slots=True)
class Changes:
    """What one commit does to a run. Everything is dropped before anything is added."""

    steps: list[StepRecord] = field(default_factory=list)
    curves: list[CurveChunk] = field(default_factory=list)
    logs: list[LogChunk] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    params: dict[str, Param] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    dropped_params: list[str] = field(default_factory=list)
    dropped_metrics: list[str] = field(default_factory=list)
    documents: dict[str, bytes] = field(default_factory=dict)
    dropped_steps: Collection[str] = ()
    reset_facts: bool = False
    inputs: dict[str, Encoded] | None = None
    details: dict[str, Any] | None = None
    snapshot: dict[str, bytes] | None = None
    packages: dict[str, str] | None = None
    status: Status | None = None
    result: Encoded = None  # recorded when the status is Completed
    error: str | None = None


@dataclass(slots=True)
class NewRun:
    id: str
    name: str
    workflow: str
    inputs: dict[str, Encoded] = field(default_factory=dict)
    params: dict[str, Param] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    snapshot: dict[str, bytes] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    kind: str = "workflow"
    parent_id: str | None = None
    notes: str = ""
    status: Status = Status.Running


@dataclass(slots=True)
class RunRecord:
    id: str
    kind: str
    name: str
    workflow: str
    status: Status
    parent_id: str | None
    created: float
    started: float | None
    finished: float | None
    error: str | None
    params: dict[str, Param]
    metrics: dict[str, float]
    tags: dict[str, str]
    notes: str


class Page(NamedTuple):
    """Runs that a search found. `next` is the `after` of the following page, or None on the last."""

    runs: list[RunRecord]
    next: str | None


class ModelVersion(NamedTuple):
    name: str
    version: int
    model: Encoded
    run_id: str | None
    step: str | None
    created: float
    description: str
    aliases: tuple[str, ...]


class AliasMove(NamedTuple):
    """One entry in the history of an alias. `version` is None where the alias was removed."""

    alias: str
    version: int | None
    moved: float
