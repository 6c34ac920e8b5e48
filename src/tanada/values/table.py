"""The channel for tables. Datasets and pandas, Polars and Arrow tables are all stored as Arrow, so they mix."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput
from tanada.tables.dataset import Dataset
from tanada.tables.locations import format_of
from tanada.tables.schema import Column, mismatches
from tanada.values.channel import Channel, Mismatch, StoredChannel, ValueIO, Verdict, already_stored
from tanada.values.containers import UnionChannel
from tanada.values.encoded import Encoded
from tanada.values.paths import Folder, walk

_NAMES = {"dataset": "Dataset", "pandas": "pandas.DataFrame", "polars": "polars.DataFrame", "pyarrow": "pyarrow.Table"}
_SUMMARY_COLUMNS = 50


class TableChannel(StoredChannel):
    """`columns` are those known to be there, or None; `complete` says that there are no others."""

    tags = ("table",)

    def __init__(
        self,
        flavor: str = "dataset",
        columns: tuple[Column, ...] | None = None,
        *,
        schema_name: str | None = None,
        complete: bool = False,
        may_pass: frozenset[str] | None = None,
    ) -> None:
        self.flavor, self.columns, self.schema_name, self.complete = flavor, columns, schema_name, complete
        self.may_pass = may_pass  # undeclared columns that may come through from the inputs; None: any

    def __str__(self) -> str:
        return f"Dataset[{self.schema_name}]" if self.schema_name else _NAMES[self.flavor]

    def _dataset(self, value: Any, io: ValueIO) -> Dataset[Any]:
        library = type(value).__module__.partition(".")[0]
        is_table = library in _NAMES and type(value).__name__ in ("DataFrame", "LazyFrame", "Table", "RecordBatch")
        if not (
            is_table
            or isinstance(value, Dataset | os.PathLike)
            or (io.lenient and isinstance(value, str | list | dict))
        ):
            raise self.refuse(value)
        try:
            if not isinstance(value, Dataset):
                value = Dataset.of_frame(value) if library == self.flavor == "pandas" else Dataset(value)
            return value.conformed(self.columns or ())  # type: ignore[no-any-return]
        except InvalidInput as error:
            raise Mismatch(f"needs {self}: {error}") from None

    def _flavored(self, rows: Dataset[Any], flavor: str) -> Any:
        return rows if flavor == "dataset" else getattr(rows, f"to_{flavor.removeprefix('py')}")()

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        rows = self._dataset(value, io)
        if stored := already_stored(rows, io):
            return {**stored, "flavor": self.flavor}
        return {
            "$": "table",
            "flavor": self.flavor,
            "blob": io.put(rows.write_arrow, ".arrow", rows, immutable=True),
            "summary": {"rows": len(rows), "columns": rows.columns[:_SUMMARY_COLUMNS]},
        }

    def load(self, data: dict[str, Any], io: ValueIO) -> Any:
        return Dataset.from_arrow_file(lambda: io.path(data["blob"]), stored=(io.url, data))

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        rows = super().decode(data, io)
        flavor = data["flavor"] if self.flavor == "stored" else self.flavor
        return self._flavored(self._dataset(rows, io) if self.columns else rows, flavor)

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        if not isinstance(offered, TableChannel):
            return False
        if self.columns and offered.columns is None:
            verdict.unsure = True
        elif self.columns and offered.columns is not None:
            verdict.problems += mismatches(self.columns, offered.columns, by)
        return True

    def refined(self, value: Any) -> Channel:
        rows = value if isinstance(value, Dataset) else Dataset(value)
        declared = {column.name: column for column in self.columns or ()}
        columns = tuple(
            column._replace(choices=declared[column.name].choices) if column.name in declared else column
            for column in rows.describe()
        )
        return TableChannel(self.flavor, columns, schema_name=self.schema_name, complete=True)

    def json_schema(self) -> dict[str, Any]:
        columns = [column._asdict() for column in self.columns or ()]
        return {**super().json_schema(), **({"x-columns": columns} if columns else {})}


class TableOrFolderChannel(UnionChannel):
    """A path is a table's, unless it is that of a folder which holds other files too."""

    def _member(self, value: Any) -> Channel:
        table, folder = self.members
        if isinstance(value, Folder):
            return folder
        if not (isinstance(value, str | os.PathLike) and (path := Path(value).expanduser()).is_dir()):
            return table
        files = walk(str(path), keep=lambda _, entry: not entry.name.startswith((".", "_", "~$")))
        return table if all(format_of(name, loosely=True) for name, entry in files if entry.is_file()) else folder

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        return self._member(value).encode(value, io)

    def refined(self, value: Any) -> Channel:
        return self._member(value).refined(value)

    def parse(self, text: str) -> Any:
        return text


class SeriesChannel(Channel):
    """A pandas Series, stored as a frame of one column."""

    tags = ("series",)

    def __str__(self) -> str:
        return "pandas.Series"

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        from tanada.values.resolve import ANY

        if (type(value).__module__.partition(".")[0], type(value).__name__) != ("pandas", "Series"):
            raise self.refuse(value)
        table = TableChannel("pandas").encode(value.to_frame("values"), io)
        return {**table, "$": "series", "name": ANY.encode(value.name, io)}

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        from tanada.values.resolve import ANY

        frame = TableChannel("pandas").decode({**self.tagged(data), "$": "table"}, io)
        return frame["values"].rename(ANY.decode(data["name"], io))

    def json_schema(self) -> dict[str, Any]:
        return {"type": "array"}


def as_stored() -> TableChannel:
    """Decodes a table to the kind that it was stored from."""
    return TableChannel("stored")
