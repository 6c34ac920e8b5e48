"""Holds a table in memory while it is small, and in a memory-mapped temporary file when it is not."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa

from tanada.errors import TanadaError

MEMORY_BYTES = 256 * 2**20


def mapped(path: str) -> pa.Buffer:
    """A file's bytes, read-only. The mapping lasts as long as anything points into it and holds no descriptor."""
    with pa.memory_map(path) as file:
        return file.read_buffer()


def spooled(batches: Iterable[pa.RecordBatch], schema: pa.Schema, share: float = 1) -> pa.Table:
    """The batches as a table that takes at most this share of MEMORY_BYTES in memory."""
    batches = iter(batches)
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size > MEMORY_BYTES * share:
            return _on_disk(itertools.chain(held, batches), schema)
    return pa.Table.from_batches(held, schema)


def converted(values: pa.ChunkedArray, convert: Callable[[pa.Array], pa.Array], share: float) -> pa.ChunkedArray:
    """A column converted chunk by chunk, and spooled."""
    chunks = values.chunks or [pa.nulls(0, values.type)]
    batches = (pa.RecordBatch.from_arrays([convert(chunk)], ["values"]) for chunk in chunks)
    first = next(batches)
    return spooled(itertools.chain([first], batches), first.schema, share).column(0)


def _on_disk(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    descriptor, path = tempfile.mkstemp(prefix="tanada-", suffix=".arrows")
    os.close(descriptor)
    try:
        with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                try:
                    writer.write_batch(batch)
                except OSError as error:
                    raise TanadaError(
                        f"A large table does not fit in {Path(path).parent}: {error}. "
                        "Free some space, or set TMPDIR to a folder that has more."
                    ) from None
        return pa.ipc.open_stream(mapped(path)).read_all()
    finally:
        if not _removed(path):  # Windows keeps a file while it is mapped
            atexit.register(_removed, path)


def _removed(path: str) -> bool:
    with contextlib.suppress(OSError):
        Path(path).unlink()
        return True
    return False
