"""What a resumed run keeps: the finished steps whose code and inputs are as they were, and checkpoints."""

from __future__ import annotations

import functools
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from tanada.engine.plan import Task
from tanada.store.records import Status, StepRecord
from tanada.values.encoded import Blob, Encoded, digest_of, identity, leaves

if TYPE_CHECKING:
    from tanada.store.store import Store


class Past:
    """The record of a run before it was resumed; empty for a new run."""

    def __init__(self, store: Store, run_id: str, steps: list[StepRecord], values: Encoded) -> None:
        self._checkpoints = store.checkpoints / run_id
        self._digest = functools.cache(store.artifacts.digest)
        self.unseen = {step.name: step for step in steps}
        self._unhashed: dict[int, list[Blob]] = {}
        for blob in leaves([values, *(step.output for step in steps)]):
            if isinstance(blob, Blob) and not blob.digest:
                self._unhashed.setdefault(blob.size, []).append(blob)

    def kept(self, task: Task) -> StepRecord | None:
        earlier = self.unseen.pop(task.name, None)
        if earlier is None:
            return None
        if earlier.status != Status.Completed:
            task.earlier_logged = earlier.logged
        elif task.resume_key and earlier.resume_key == task.resume_key and not task.follows_new_work:
            return earlier
        else:  # going on from the end of its earlier work would only give the earlier result
            shutil.rmtree(self._checkpoints / digest_of(task.name.encode()), ignore_errors=True)
        task.attempt = earlier.attempt + 1
        return None

    def recognize(self, data: Encoded) -> None:
        """A large value is known by its key alone, so one that was written again takes back the key that it had."""
        for blob in leaves(data) if self._unhashed else ():
            twins = self._unhashed.get(blob.size, []) if isinstance(blob, Blob) else []
            if twins and all(twin.key != blob.key for twin in twins):
                digest = self._digest(blob.key)
                blob.key = next((twin.key for twin in twins if self._digest(twin.key) == digest), blob.key)


def resume_key(task: Task, code_digest: str) -> str:
    return digest_of(f"{code_digest}{identity(task.arguments)}".encode())


def checkpoint_folder(root: Path, run_id: str, task: Task) -> Path:
    """It follows the step's name and inputs but not its code, so that mending a bug does not lose the progress."""
    folder = root / run_id / digest_of(task.name.encode()) / digest_of(identity(task.arguments).encode())
    folder.mkdir(parents=True, exist_ok=True)
    author = folder.with_suffix(".code")
    if not any(folder.iterdir()):
        author.write_text(task.kind.code.digest)
        task.earlier_logged = None
        return folder
    task.goes_on = True
    if not author.exists() or author.read_text() != task.kind.code.digest:
        task.uncacheable = "it went on from a checkpoint that other code wrote"
    return folder
