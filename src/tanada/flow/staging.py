"""Holds the large values of a workflow that is being traced. Nothing is written until the check has passed."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tanada.engine.io import StoreIO
from tanada.engine.plan import Ref
from tanada.flow.future import IN_TEXT, Future
from tanada.store.artifacts import Artifacts
from tanada.values.channel import Channel, Mismatch, Write
from tanada.values.encoded import Blob, Encoded, Source, digest_of
from tanada.values.paths import source_at


class From(NamedTuple):
    """An input whose relative paths are meant from another folder than the run's."""

    folder: Path
    value: Any


class StagingIO(StoreIO):
    lenient = True

    def __init__(
        self,
        artifacts: Artifacts,
        run_id: str,
        connect: Callable[[Channel, Future], Ref],
        reopen: Callable[[Channel, Ref], Future],
    ) -> None:
        super().__init__(artifacts, run_id)
        self._connect, self._reopen = connect, reopen
        self.classes: dict[str, Any] = {}
        self._staged: dict[object, tuple[Blob, Write, str]] = {}
        self._sources: dict[str, Source] = {}

    def encode(self, channel: Channel, value: Any) -> Encoded:
        if type(value) is str and IN_TEXT in value:
            raise Mismatch("got a text made from a future, which has no value yet. Build the text in an operator.")
        if type(value) is From:
            with contextlib.chdir(value.folder):
                return self.encode(channel, value.value)
        return self._connect(channel, value) if isinstance(value, Future) else channel.encode(value, self)

    def decode(self, channel: Channel, data: Encoded) -> Any:
        return self._reopen(channel, data) if type(data) is Ref else channel.decode(data, self)

    def saw(self, kind: type) -> None:
        self.classes[kind.__name__] = kind

    def put(self, write: Write, suffix: str, value: Any = None, *, immutable: bool = False) -> Blob:
        if immutable:
            return self._stage(id(value), write, suffix, value)
        buffer = io.BytesIO()  # the body may change the value after this call
        write(buffer)
        content = buffer.getvalue()
        blob = self._stage(digest_of(content), lambda sink: sink.write(content), suffix, value)
        blob.staged = value
        return blob

    def _stage(self, key: object, write: Write, suffix: str, value: Any) -> Blob:
        if key not in self._staged:
            self._staged[key] = Blob("", 0, None, value), write, suffix
        return self._staged[key][0]

    def in_place(self, path: Path) -> Source:
        if str(path) not in self._sources:
            self._sources[str(path)] = source_at(str(path))
        return self._sources[str(path)]

    def write(self, values: list[Any]) -> None:
        """Writes those that the plan uses, and looks again at files that an earlier run fingerprinted."""
        used = set(map(id, values))
        for blob, write, suffix in self._staged.values():
            if id(blob) in used:
                stored = super().put(write, suffix)
                blob.key, blob.size, blob.digest, blob.staged = stored.key, stored.size, stored.digest, None
        self._staged.clear()
        for source in values:
            if isinstance(source, Source):
                fresh = self.in_place(Path(source.path))
                source.size, source.stamp, source.digest = fresh.size, fresh.stamp, fresh.digest
