"""Picks up the metrics and params that a program writes for TensorBoard or MLflow, while it runs."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tanada.engine.logbook import MAX_NAME, log_artifact, log_metric, log_param
from tanada.programs import tensorboard

MAX_DEPTH, MAX_ENTRIES = 6, 50_000  # of the search in a working folder
_TAG = "tanada.program"
_SPLITS = frozenset({"train", "training", "validation", "valid", "val", "eval", "test"})
_SKIPPED = frozenset({"site-packages", "node_modules", "__pycache__"})


class _Point(NamedTuple):
    origin: str  # a folder of events, or an MLflow run
    name: str
    value: float
    step: int


class Tracking:
    """MLflow is pointed at `store`. In the `folders`, which others may share, `is_ours` judges each file of events."""

    def __init__(
        self, store: Path, folders: Sequence[Path] = (), is_ours: Callable[[Path], bool] = Path.exists
    ) -> None:
        self._store, self._folders, self._is_ours = store, folders, is_ours
        self._began, self._token = time.time() - 0.02, os.urandom(8).hex()  # file times lag the clock a little
        self._read: dict[Path, int] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._used: set[str] = set()
        self._taken: set[tuple[Any, ...]] = set()  # the rows of databases

    @property
    def variables(self) -> dict[str, str]:
        return {
            "MLFLOW_TRACKING_URI": os.environ.get("MLFLOW_TRACKING_URI") or self._store.as_uri(),
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_RUN_CONTEXT": json.dumps({_TAG: self._token}),
        }

    def collect(self) -> None:
        """Logs what is new."""
        points = list(self._of_file_store(self._store))
        for path in (path for folder in self._folders for path in _search(folder)):
            with contextlib.suppress(OSError):
                if path.name == "mlruns":
                    points += self._of_file_store(path)
                elif path.name == "mlflow.db":
                    points += self._of_database(path)
                elif path in self._read or self._is_ours(path):
                    points += self._of_events(path)
        self._log(points)

    def finish(self) -> None:
        self.collect()
        kept = [folder for folder in self._store.glob("*/**/artifacts") if any(folder.iterdir())]
        if kept:  # without the params beside them, which may hold a secret
            with tempfile.TemporaryDirectory(dir=self._store.parent) as holder:
                for folder in kept:
                    shutil.copytree(folder, Path(holder, folder.parent.name * (len(kept) > 1)), dirs_exist_ok=True)
                log_artifact("mlflow", Path(holder))

    def _of_events(self, path: Path) -> list[_Point]:
        with path.open("rb") as file:
            file.seek(self._read.get(path, 0))
            points = [_Point(str(path.parent), *point) for point in tensorboard.scalars(file, path.stat().st_size)]
            self._read[path] = file.tell()
        return points

    def _of_file_store(self, store: Path) -> Iterator[_Point]:
        for run in (path.parent for path in store.glob("*/*/meta.yaml")):
            with contextlib.suppress(OSError):
                if (run / "meta.yaml").stat().st_mtime < self._began or _text(run / "tags" / _TAG) not in (
                    "",
                    self._token,
                ):
                    continue
                origin = f"{run}/{_text(run / 'tags' / 'mlflow.runName') or run.name}"
                for name, path in _files(run / "params"):
                    if self._read.get(path) != (size := path.stat().st_size):
                        self._read[path] = size
                        log_param(self._name(origin, name, "param"), _typed(_text(path)))
                for name, path in _files(run / "metrics"):
                    with path.open("rb") as file:
                        file.seek(start := self._read.get(path, 0))
                        lines = file.read().split(b"\n")[:-1]
                    self._read[path] = start + sum(len(line) + 1 for line in lines)
                    for words in map(bytes.split, lines):
                        with contextlib.suppress(ValueError, IndexError):
                            yield _Point(origin, name, float(words[1]), int(words[2]))

    def _of_database(self, path: Path) -> list[_Point]:
        import sqlite3

        ours = (
            "JOIN runs USING (run_uuid) WHERE start_time >= ? AND run_uuid NOT IN "
            "(SELECT run_uuid FROM tags WHERE tags.key = ? AND tags.value != ?)"
        )
        given, origin = (int(1000 * self._began), _TAG, self._token), "run_uuid || '/' || coalesce(name, '')"
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as store,
        ):
            for run, name, value in store.execute(f"SELECT {origin}, key, value FROM params {ours}", given):
                log_param(self._name(run, name, "param"), _typed(value))
            columns = f"{origin}, key, iif(is_nan, 'nan', value), step, timestamp"
            query = f"SELECT {columns} FROM metrics {ours} ORDER BY timestamp"
            rows = [row for row in store.execute(query, given) if row not in self._taken]
            self._taken.update(rows)
            return [_Point(run, name, float(value), step) for run, name, value, step, _ in rows]
        return []

    def _log(self, points: list[_Point]) -> None:
        origins = Counter(name for _, name in {point[:2] for point in points})
        for origin, name, value, step in points:
            if abs(step) < 2**62:
                log_metric(self._name(origin, name, "metric", shared=origins[name] > 1), value, step)

    def _name(self, origin: str, name: str, kind: str, *, shared: bool = False) -> str:
        """A name that several folders or runs use gets that of its own before it."""
        if (origin, kind + name) not in self._names:
            label = Path(origin).name
            plain = not (shared or label in _SPLITS or kind + name in self._used)
            full = name if plain else f"{label}.{name}"
            while kind + full in self._used:
                full += "_"
            self._used.add(kind + full)
            self._names[origin, kind + name] = "".join(filter(str.isprintable, full))[-MAX_NAME:] or kind
        return self._names[origin, kind + name]


def _search(folder: Path) -> Iterator[Path]:
    """Level by level, so that a large data set deep down does not hide what lies near the top."""
    waiting, seen = deque([(str(folder), 0)]), 0
    while waiting and seen < MAX_ENTRIES:
        place, depth = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(place) as entries:
            for count, entry in enumerate(entries):
                seen += 1
                if count > MAX_ENTRIES // 10:
                    break
                if entry.name in ("mlruns", "mlflow.db") or ".tfevents." in entry.name:
                    yield Path(entry.path)
                elif depth < MAX_DEPTH and entry.is_dir() and entry.name[0] != "." and entry.name not in _SKIPPED:
                    waiting.append((entry.path, depth + 1))


def _files(folder: Path) -> list[tuple[str, Path]]:
    return [(path.relative_to(folder).as_posix(), path) for path in sorted(folder.rglob("*")) if path.is_file()]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _typed(text: str) -> bool | int | float | str:
    """MLflow keeps a param as `str` wrote it."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if str(value := kind(text)) == text:
                return value
    return {"True": True, "False": False}.get(text, text)
