"""The first step of a job: finds the input, and cuts it into mini-batches and those into chunks."""

from __future__ import annotations

import itertools
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tanada.batch import bundles, history, output
from tanada.batch.job import Chunk, Failure, JobFailed, Listing, Options, Schedule, Scorer, Source
from tanada.engine import access
from tanada.errors import InvalidInput
from tanada.flow import pace
from tanada.flow.operator import operator
from tanada.models.model import Model
from tanada.tables import locations
from tanada.tables.dataset import Dataset
from tanada.values.paths import File, Folder, walk

FILES_PER_BATCH = 10
ROWS_PER_BATCH = 65_536
MOST_BATCHES_IN_CHUNK = 100
_SHARES_PER_WORKER = 4  # the least that tables are cut into
_TABLE_BYTES_PER_BATCH = 32_000_000


@operator
def find(source: Source, scorer: Scorer, options: Options, target: str | None) -> Schedule:
    assert access.host is not None
    output.check_free(target, options)
    work, listed_at = access.checkpoint_dir() / "output", time.time()
    work.mkdir(exist_ok=True)
    tables: list[Dataset[Any]] = []
    failures: list[Failure] = []
    if isinstance(source, Dataset):
        if scorer.model is None:
            raise JobFailed("A scoring script takes files. Give it a td.Folder, a td.File or a path.")
        root, batches = "", _slices(source, "", scorer.model, options, tables)
    else:
        root, names = _files(source, scorer, options, target, work)
        if options.series:
            names = history.new_files(root, names, options.series)
        batches = (
            _of_tables(root, names, scorer.model, options, tables, failures) if scorer.model else _cut(names, options)
        )
    ends, total = [0], 0
    with (manifest := access.host.io.scratch() / "manifest.jsonl").open("wb") as file:
        for batch in batches:
            ends.append(ends[-1] + file.write(json.dumps(batch).encode() + b"\n"))
            total += len(batch) if isinstance(batch, list) else batch["stop"] - batch["start"]
    access.host.ask("tally", {pace.TOTAL: total + len(failures), pace.SCORED: 0, pace.FAILED: len(failures)})
    output.check_failures(len(failures), failures, options)
    chunks = [Chunk(ends[start], ends[stop]) for start, stop in chunk_ranges(len(ends) - 1, options.workers)]
    listing = Listing(root, File(manifest), tables, failures, total, str(work), listed_at)
    return Schedule(listing, chunks, list(range(min(options.workers, len(chunks)))))


def chunk_ranges(batches: int, workers: int) -> Iterator[tuple[int, int]]:
    """A chunk is at most half of a worker's share of what is left, so that all workers end together."""
    start = 0
    while start < batches:
        size = max(1, min(MOST_BATCHES_IN_CHUNK, (batches - start) // (2 * workers)))
        yield start, (start := start + size)


def _files(source: str | File | Folder, scorer: Scorer, options: Options, target: str | None, work: Path) -> Any:
    """The folder or URL that holds the files, and their names below it in order."""
    if isinstance(source, Folder):
        source = str(bundles.unpacked(source))
    elif isinstance(source, File):
        source = str(source) if "blob" not in source.stored[1] else _kept(source, work.parent)
    if locations.is_url(source):
        root, names = _remote(source)
    elif Path(source).is_dir():
        root = source
        # A model gets no bookkeeping files. A script gets what Azure would give it.
        without = [str(access.home()), *([target] if target else [])]
        keep = bundles.ignoring(Path(root), also=[".*", "_SUCCESS", "~$*"] * bool(scorer.model), without=without)
        with locations.reaching(root):
            names = [name for name, entry in walk(root, keep=keep) if entry.is_file()]
        if target == root and options.file_name in names:
            names.remove(options.file_name)
    else:
        check_input(source)
        return str(Path(source).parent), [Path(source).name]
    chosen = list(filter(_matcher(options.glob), names)) if options.glob else names
    if not chosen and not options.series:
        reason = f'None of its {len(names):,} files match "{options.glob}"' if names else "It holds no files"
        raise JobFailed(f"There is nothing to score in {locations.label(source)}. {reason}.")
    return root, chosen


def check_input(source: str) -> None:
    if locations.is_url(source):
        locations.refuse_credentials(source)
    elif not Path(source).exists():
        raise locations.absent(source)


def _kept(file: File, folder: Path) -> str:
    import shutil

    return str(shutil.move(file, folder / file.name))


def _remote(url: str) -> tuple[str, list[str]]:
    with locations.reaching(url):
        is_folder, names = locations.list_remote(url)
    if is_folder:
        return url.rstrip("/"), sorted(names, key=lambda name: name.split("/"))
    if names != [url]:
        raise locations.absent(url)
    root, _, name = url.rpartition("/")
    return root, [name]


def _matcher(pattern: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines([pattern]).match_file
    except ValueError as error:
        raise JobFailed(f"--glob: {error}.") from None


def _cut(names: list[str], options: Options) -> Iterator[Any]:
    size = options.mini_batch_size or FILES_PER_BATCH
    return (names[start : start + size] for start in range(0, len(names), size))


def _of_tables(
    root: str, names: list[str], model: Model, options: Options, tables: list[Dataset[Any]], failures: list[Failure]
) -> Iterator[Any]:
    """A table that is a large part of the job is split by rows. Others go whole, and workers read them side by side."""
    shares = _SHARES_PER_WORKER * options.workers
    is_local = not locations.is_url(root)
    sizes = {
        name: os.path.getsize(os.path.join(root, name)) if is_local else _TABLE_BYTES_PER_BATCH  # noqa: PTH118, PTH202
        for name in names
        if locations.format_of(name, loosely=bool(model.signature.inputs))
    }
    total = sum(sizes.values())
    for is_large, group in itertools.groupby(names, lambda name: sizes.get(name, 0) * shares > total):
        if not is_large:
            whole = list(group)
            usual = max(1, sum(sizes.get(name, 0) for name in whole) // len(whole))
            fitting = max(1, min(FILES_PER_BATCH, _TABLE_BYTES_PER_BATCH // usual, len(names) // shares))
            yield from _cut(whole, options._replace(mini_batch_size=options.mini_batch_size or fitting))
            continue
        for name in group:
            try:
                yield from _slices(read_table(f"{root}/{name}", model, options), name, model, options, tables)
            except InvalidInput as error:
                failures.append(Failure(name, str(error)))


def read_table(location: str, model: Model, options: Options) -> Dataset[Any]:
    """What the model knows as text, and what is passed through, is read as it was written."""
    from tanada.tables.schema import Column

    rows: Dataset[Any] = Dataset(location, **dict(options.reading))
    if locations.format_of(location, loosely=True) not in ("csv", "tsv"):
        return rows
    texts = [column.name for column in model.signature.inputs or () if column.kind == "text"]
    kept = [name for name in options.keep if name not in model.signature.input_names and model.signature.inputs]
    return rows.conformed([Column(name, "text", optional=True) for name in [*texts, *kept]])


def _slices(rows: Dataset[Any], name: str, model: Model, options: Options, tables: list[Dataset[Any]]) -> Iterator[Any]:
    from tanada.models.inputs import find_columns

    find_columns(model.signature.input_names, rows.columns, "The model")
    find_columns(options.keep, rows.columns, "keep")
    needed = [*model.signature.input_names, *options.keep]
    if model.signature.inputs:  # the table is stored, so it should be no wider than it must
        rows = Dataset(rows.to_arrow().select(list(dict.fromkeys(find_columns(needed, rows.columns, "The model")))))
    tables.append(rows)
    share = math.ceil(len(rows) / (_SHARES_PER_WORKER * options.workers))
    size = options.mini_batch_size or max(1, min(ROWS_PER_BATCH, share))
    for start in range(0, len(rows) or 1, size):
        yield {"table": len(tables) - 1, "source": name, "start": start, "stop": min(len(rows), start + size)}
