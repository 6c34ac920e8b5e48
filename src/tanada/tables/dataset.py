"""Dataset: an immutable table."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Generic

from tanada.errors import InvalidInput
from tanada.tables.schema import Column, Schema, mismatches

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from typing_extensions import TypeVar

    S = TypeVar("S", bound=Schema, covariant=True, default=Any)
else:
    from typing import TypeVar

    S = TypeVar("S", bound=Schema, covariant=True)


class Dataset(Generic[S]):
    """An immutable table."""

    def __init__(self, source: Any, *, encoding: str | None = None) -> None:
        import pyarrow as pa
        from pyarrow import csv, parquet

        self.stored: object = None
        self.source: dict[str, Any] | None = None
        self._load: Callable[[], pa.Table]
        if isinstance(source, str | os.PathLike):
            path = os.path.abspath(source)  # noqa: PTH100
            self.source = {"location": path, "options": {}}
            nulls = csv.ConvertOptions(strings_can_be_null=True)
            is_parquet = path.endswith(".parquet")
            self._load = lambda: parquet.read_table(path) if is_parquet else csv.read_csv(path, convert_options=nulls)
            return
        if isinstance(source, Dataset):
            table = source.to_arrow()
        else:
            table = pa.Table.from_pylist(source) if isinstance(source, list) else pa.table(source)
        self._load = lambda: table

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Dataset[Any]:
        return cls(frame)

    @classmethod
    def from_arrow_file(cls, open_path: Callable[[], str], stored: object = None) -> Dataset[Any]:
        import pyarrow as pa

        dataset = cls({})
        dataset._load = lambda: pa.ipc.open_file(pa.memory_map(open_path())).read_all()
        dataset.stored = stored
        return dataset

    def to_arrow(self) -> pa.Table:
        return self._load()

    def to_pandas(self) -> pd.DataFrame:
        frame: pd.DataFrame = self.to_arrow().to_pandas().copy()
        return frame

    def to_polars(self) -> pl.DataFrame:
        import polars as pl

        return pl.DataFrame(self.to_arrow())

    def batches(self, rows: int = 65_536) -> Iterator[pa.RecordBatch]:
        return iter(self.to_arrow().to_batches(rows))

    def __len__(self) -> int:
        return len(self.to_arrow())

    @property
    def columns(self) -> list[str]:
        return list(self.to_arrow().column_names)

    def describe(self) -> tuple[Column, ...]:
        table = self.to_arrow()
        kinds = {"int64": "int", "double": "float", "string": "text", "large_string": "text", "bool": "bool"}
        return tuple(
            Column(name, kinds.get(str(table[name].type), "any"), table[name].null_count > 0) for name in self.columns
        )

    def conformed(self, columns: Sequence[Column]) -> Dataset[Any]:
        if problems := mismatches(columns, self.describe(), "the table"):
            raise InvalidInput("\n".join(problems))
        return self

    def write_arrow(self, sink: BinaryIO) -> None:
        import pyarrow as pa

        table = self.to_arrow()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
