"""A job's parts as one table, and a new output added to an earlier one."""

from __future__ import annotations

import csv
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from tanada.batch.bundles import readable
from tanada.batch.job import Format, JobFailed, Part, Scorer
from tanada.errors import listed
from tanada.tables.dataset import Dataset

if TYPE_CHECKING:
    import pyarrow as pa


def as_table(parts: list[Part], scorer: Scorer) -> pa.Table:
    """A model's parts are Arrow streams, one per call. A script's are JSON lines, since it may lack Arrow."""
    from tanada.tables.json_lines import warn_mixed
    from tanada.tables.reading import joined

    files = [file for part in parts if Path(file := readable(part.content)).stat().st_size]
    if not scorer.model:
        return (Dataset(files, format="jsonl") if files else Dataset({"prediction": []})).to_arrow()
    return joined([_of_streams(file, 1 / len(files)) for file in files], "the predictions", warn_mixed)


def _of_streams(file: str, share: float) -> pa.Table:
    import pyarrow as pa

    from tanada.tables import spool
    from tanada.tables.json_lines import warn_mixed
    from tanada.tables.reading import joined

    content, tables = pa.BufferReader(spool.mapped(file)), []
    while content.tell() < content.size():
        tables.append(pa.ipc.open_stream(content).read_all())
    table = joined(tables, "the predictions", warn_mixed)
    if len(table) > 1000 * len(tables):
        return table
    return spool.spooled(table.combine_chunks().to_batches(), table.schema, share)  # many tiny pieces are slow


def appended(earlier: Path, new: Path, format: Format, label: str, changed: set[str]) -> Path:
    """The earlier rows of the `changed` files are dropped, where a column says which they are."""
    both = new.with_name(f"both.{format}")
    if not (earlier.stat().st_size and new.stat().st_size):
        return new if new.stat().st_size else shutil.copyfile(earlier, both)
    names_source = bool(changed) and format != "azure" and Dataset(new, format=format).columns[0] == "source"
    if changed and not names_source:
        print(f"{len(changed):,} files had changed. Their earlier rows stay, since no column names their source.")
    if format == "parquet" or names_source:
        import pyarrow as pa
        import pyarrow.compute as pc

        from tanada.tables.json_lines import warn_mixed
        from tanada.tables.reading import joined

        tables = [Dataset(path, format=format).to_arrow() for path in (earlier, new)]
        _require_same([table.column_names for table in tables], label)
        if names_source:
            tables[0] = tables[0].filter(pc.invert(pc.is_in(tables[0]["source"].cast(pa.string()), pa.array(changed))))
        Dataset(joined(tables, label, warn_mixed)).write(both)
        return both
    shutil.copyfile(earlier, both)
    with both.open("r+b") as sink, new.open("rb") as source:
        if format == "csv" and (first := sink.readline()):
            headers = [line.decode("utf-8-sig", "replace") for line in (first, source.readline())]
            _require_same([next(csv.reader([line])) for line in headers], label)
        if size := sink.seek(0, 2):
            sink.seek(size - 1)
            sink.write(b"" if sink.read(1) == b"\n" else b"\n")
        shutil.copyfileobj(source, sink)
    return both


def _require_same(headers: list[list[str]], label: str) -> None:
    before, now = headers
    if before != now:
        raise JobFailed(
            f"The new rows have the columns {listed(now)}, but {label} has {listed(before)}. Move that file away, "
            "then resume."
        )
