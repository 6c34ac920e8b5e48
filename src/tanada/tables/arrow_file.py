"""The stored form of a table: an uncompressed Arrow IPC file whose bytes depend on the content alone."""

from __future__ import annotations

import contextlib
import mmap
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from tanada.errors import StoreError
from tanada.tables.arrays import kind_of
from tanada.tables.spool import mapped

# One batch keeps each column in one piece, which pandas needs in order to use it in place. Joining the pieces takes
# memory, so larger tables are cut up.
ONE_BATCH_BYTES = 2**30
BATCH_BYTES = 2**26
# A private mapping holds a file descriptor; a small table is cheaper to copy.
PRIVATE_MAPPING_BYTES = 2**20


class ArrowFile:
    """A memory-mapped Arrow file."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.bytes = mapped(path)
        try:
            self.table = read_arrow(self.bytes)
        except (pa.ArrowInvalid, OSError) as error:
            raise StoreError(f"The stored table {path} is damaged: {error}. Run the step that made it again.") from None

    def private_mapping(self) -> mmap.mmap | None:
        """The same bytes, writable: the system copies a page when it is written to, and only for this mapping."""
        if self.bytes.size >= PRIVATE_MAPPING_BYTES:
            with contextlib.suppress(OSError), Path(self.path).open("rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return None

    def offset_of(self, values: pa.ChunkedArray) -> int | None:
        """Where a column starts, if it lies in this file as a plain array of numbers."""
        is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
        if not is_number or values.num_chunks != 1 or values.null_count or not len(values):
            return None
        chunk = values.chunk(0)
        offset = int(chunk.buffers()[1].address + chunk.offset * values.type.byte_width - self.bytes.address)
        return offset if 0 <= offset < self.bytes.size else None


def read_arrow(content: pa.Buffer | bytes) -> pa.Table:
    fields = pa.ipc.open_file(content).schema
    if any((field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas.") for field in fields):
        # Arrow knows periods and intervals only once pandas has handed it one.
        import pandas as pd

        pa.array(pd.arrays.IntervalArray.from_breaks([0, 1]))
    return pa.ipc.open_file(content).read_all()


def write_arrow(table: pa.Table, sink: BinaryIO) -> None:
    if any(pa.types.is_dictionary(field.type) for field in table.schema):
        table = table.unify_dictionaries()
    size = sum(map(_content_bytes, table.columns))
    step = max(1, len(table) if size <= ONE_BATCH_BYTES else len(table) * BATCH_BYTES // size)
    with pa.ipc.new_file(sink, table.schema) as writer:
        for start in range(0, len(table) or 1, step):
            columns = [_canonical(values) for values in table.slice(start, step).columns]
            writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=table.schema))


def _content_bytes(values: pa.ChunkedArray) -> int:
    """About `nbytes`, but the same however the column is chunked."""
    if pa.types.is_primitive(values.type) and not pa.types.is_null(values.type):
        return int(len(values) * values.type.bit_width // 8)
    kind = "any" if pa.types.is_dictionary(values.type) else kind_of(values.type)
    if kind == "list":
        return 8 * len(values) + _content_bytes(pc.list_flatten(values))
    return 8 * len(values) + ((kind in ("text", "bytes") and pc.sum(pc.binary_length(values)).as_py()) or 0)


def _canonical(values: pa.ChunkedArray) -> pa.Array:
    """One array with no stray bytes: Arrow would write what lies under a gap, and what follows a slice."""
    array = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if len(array) and not array.null_count and pa.types.is_primitive(array.type) and array.type.bit_width >= 8:
        width = array.type.byte_width
        data = array.buffers()[1].slice(array.offset * width, len(array) * width)
        return pa.Array.from_buffers(array.type, len(array), [None, data])
    return array.take(pa.arange(0, len(array)))
