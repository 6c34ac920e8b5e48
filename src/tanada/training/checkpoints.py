"""Keeps a training's state in its step's checkpoint folder, and the state of the random generators with it."""

from __future__ import annotations

import contextlib
import os
import random
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from tanada.engine import access, logbook

_SECONDS_WITHIN_EPOCH = 60
_WORK_PER_SAVE = 20  # so that saving costs a twentieth at most
_started: weakref.WeakKeyDictionary[logbook.Logbook, int] = weakref.WeakKeyDictionary()  # a book is one attempt's


class Checkpoints:
    """Outside a step nothing would read them, so none is written."""

    def __init__(self, identity: str) -> None:
        self.number, self._identity, self._file = 1, identity, None
        if access.host and logbook.of_step:
            self.number = _started[logbook.of_step] = _started.get(logbook.of_step, 0) + 1
            self._file = access.checkpoint_dir() / f"training-{self.number}.pt"
        self._saved, self._took = time.monotonic(), 0.0

    def load(self) -> dict[str, Any] | None:
        if not (self._file and self._file.exists()):
            return None
        state: dict[str, Any] = torch.load(self._file, "cpu", weights_only=True)
        if state["identity"] != self._identity:
            print("The checkpoint is of another network, data or settings, so the training starts again.")
            return None
        return state

    def is_due(self, *, ends_epoch: bool) -> bool:
        least = max(_WORK_PER_SAVE * self._took, 0 if ends_epoch else _SECONDS_WITHIN_EPOCH)
        return self._file is not None and time.monotonic() - self._saved >= least

    def save(self, state: Callable[[], dict[str, Any]]) -> None:
        if self._file:
            began, draft = time.monotonic(), self._file.with_suffix(".draft")
            with draft.open("wb") as file:
                torch.save({**state(), "identity": self._identity}, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._file)
            self._saved = time.monotonic()
            self._took = self._saved - began


def random_state() -> dict[str, Any]:
    name, key, *rest = np.random.get_state()
    cuda = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]
    numpy = (name, np.asarray(key).tolist(), *rest)
    return {"python": random.getstate(), "numpy": numpy, "torch": torch.get_rng_state(), "cuda": cuda}


def restore_random(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.set_rng_state(state["cuda"])


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The caller's generators go on afterwards as if nothing had happened."""
    before = random_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    try:
        yield
    finally:
        restore_random(before)
