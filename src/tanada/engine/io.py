"""Large values in the artifact store, as channels see them."""

from __future__ import annotations

import atexit
import os
import shutil
from pathlib import Path
from typing import Any

from tanada.store.artifacts import Artifacts
from tanada.values.channel import ValueIO, Write
from tanada.values.encoded import Blob


class StoreIO(ValueIO):
    def __init__(self, artifacts: Artifacts, run_id: str, scratch_root: str | None = None) -> None:
        self.artifacts, self.run_id, self.url = artifacts, run_id, artifacts.url
        self._scratch_root = scratch_root
        self._scratch: list[str] = []

    def put(self, write: Write, suffix: str, value: Any = None, *, immutable: bool = False) -> Blob:
        return self.artifacts.put(f"{self.run_id}/{os.urandom(8).hex()}{suffix}", write)

    def path(self, blob: Blob) -> str:
        return self.artifacts.local_path(blob.key)

    def scratch(self) -> Path:
        import tempfile

        if not self._scratch and self._scratch_root is None:
            atexit.register(self.clean)
        self._scratch.append(tempfile.mkdtemp(prefix="tanada-", dir=self._scratch_root))
        return Path(self._scratch[-1])

    def clean(self) -> None:
        while self._scratch:
            shutil.rmtree(self._scratch.pop(), ignore_errors=True)
