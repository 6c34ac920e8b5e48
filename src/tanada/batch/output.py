"""The last step of a job: joins the parts in order, and puts the output in its place whole or not at all."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tanada.batch.bundles import readable
from tanada.batch.history import History
from tanada.batch.job import Failure, JobFailed, Listing, Options, Part, Scorer, Summary
from tanada.engine import access
from tanada.engine.logbook import log_artifact
from tanada.errors import InvalidInput
from tanada.flow.operator import operator
from tanada.tables import locations
from tanada.tables.dataset import Dataset
from tanada.values.paths import File, Folder, content_digest, walk

_MOST_SHOWN = 10


def check_free(target: str | None, options: Options) -> None:
    """Refuses, before any work, an output that cannot be written or would overwrite another."""
    locations.refuse_credentials(target or "")
    if target and not locations.is_url(target):
        holder = next(path for path in (Path(target), *Path(target).parents) if path.exists())
        if not holder.is_dir() or (holder != Path(target) and locations.format_of(target)):
            raise InvalidInput(f"The output is a folder, in which the predictions get their own name, not {target}.")
        try:
            tempfile.TemporaryFile(dir=holder).close()
        except OSError as error:
            raise InvalidInput(f"Cannot write to {holder}: {error.strerror}. Choose another output.") from None
    if target and options.file_name and not (options.overwrite or options.only_new):
        _refuse_existing(f"{target}/{options.file_name}")


def _refuse_existing(location: str) -> None:
    if locations.exists(location):
        raise InvalidInput(
            f"{locations.label(location)} exists already. Choose another output or file name, or remove it. "
            "`tanada batch` and `job download` take --overwrite."
        )


def check_failures(count: int, failures: Sequence[Failure], options: Options) -> None:
    if 0 <= options.error_threshold < count:
        in_rows = options.format != "azure" and any(re.search(r"row \d+$", failure.source) for failure in failures)
        advice = (
            "\nAfter mending a table, start a new job: tanada resume may go on with the rows as they were." * in_rows
        )
        raise JobFailed(
            f"{count:,} failed, and the error threshold is {options.error_threshold}.\n{described(failures)}{advice}"
        )


def described(failures: Sequence[Failure]) -> str:
    """Each error once, below the files that it came from."""
    sources: dict[str, list[str]] = {}
    for failure in failures:
        sources.setdefault(failure.error, []).append(failure.source)
    parts = [
        "\n".join([*(f"Failed: {name}" for name in names[:_MOST_SHOWN]), *_more(len(names)), error])
        for error, names in list(sources.items())[:_MOST_SHOWN]
    ]
    return "\n".join([*parts, *_more(len(sources))])


def _more(count: int) -> list[str]:
    return [f"... and {count - _MOST_SHOWN:,} more"] * (count > _MOST_SHOWN)


def write_failures(failures: Sequence[Failure], path: Path) -> File:
    path.write_text("".join(json.dumps(failure._asdict()) + "\n" for failure in failures))
    return File(path)


def read_failures(file: File | None) -> Iterator[Failure]:
    if file:
        with Path(readable(file)).open("rb") as lines:
            yield from (Failure(**json.loads(line)) for line in lines)


def _failures(parts: list[Part], listing: Listing, options: Options) -> list[Failure]:
    """Also decides whether the job has failed."""
    failures = [*listing.failures, *(failure for part in parts for failure in read_failures(part.failures))]
    check_failures(sum(failure.items for failure in failures), failures, options)
    is_expected = options.file_name or all(failure.whole_file for failure in failures)
    if failures and is_expected and not any(part.scored for part in parts):
        raise JobFailed(f"Nothing was scored.\n{described(failures)}")
    return failures


@operator
def gather(parts: list[Part], listing: Listing, scorer: Scorer, options: Options) -> Dataset:
    from tanada.batch.formats import as_table

    if failures := _failures(parts, listing, options):
        assert access.host is not None
        log_artifact("failures", write_failures(failures, access.host.io.scratch() / "failures.jsonl"))
        print(f"{sum(failure.items for failure in failures):,} failed, which the error threshold allows.")
    return Dataset(as_table(parts, scorer))


@operator
def merge(parts: list[Part], listing: Listing, scorer: Scorer, options: Options, target: str | None) -> Summary:
    assert access.host is not None
    failures, scratch = _failures(parts, listing, options), access.host.io.scratch()
    work, predictions = Path(listing.work), None
    if options.file_name and (work / options.file_name).exists():
        raise JobFailed(f"The script wrote {options.file_name} itself. Set output_action to summary_only.")
    path = scratch / "new" / (options.file_name or "nothing")
    if options.file_name and parts:
        _write(parts, scorer, options, path)
        predictions = None if target else File(path)
    written = _deliver(path, listing, failures, options, target) if target else []
    failed = sum(failure.items for failure in failures)
    if failures:
        print(f"{failed:,} failed, which the error threshold allows.")
    return Summary(
        sum(part.scored for part in parts),
        failed,
        sum(part.rows for part in parts),
        target and (f"{target}/{options.file_name}" if options.file_name else target),
        written,
        predictions,
        Folder(work) if not target and any(work.iterdir()) else None,
        write_failures(failures, scratch / "failures.jsonl") if failures else None,
    )


def _write(parts: list[Part], scorer: Scorer, options: Options, path: Path) -> None:
    path.parent.mkdir()
    is_empty = not any(part.rows for part in parts)
    if not scorer.model and (options.format in ("azure", "jsonl") or (options.format == "csv" and is_empty)):
        with path.open("wb") as file:
            for part in parts:
                with Path(readable(part.content)).open("rb") as content:
                    shutil.copyfileobj(content, file)
    else:
        from tanada.batch.formats import as_table

        Dataset(as_table(parts, scorer)).write(draft := path.with_name(f"draft.{options.format}"))
        draft.rename(path)


def _deliver(new: Path, listing: Listing, failures: list[Failure], options: Options, target: str) -> list[str]:
    """Gives the names of the files that it wrote. The jobs of a series take turns, so that no file is added twice."""
    assert access.host is not None
    run_id, location = access.host.io.run_id, f"{target}/{options.file_name}"
    with History.locked(options.series) if options.series else contextlib.nullcontext() as past:
        stamps = _stamps(listing, failures) if past else {}
        changed = past.scored_before(stamps, run_id) if past and options.only_new else set()
        written = copy_into(Path(listing.work), target, overwrite=options.overwrite)
        if new.exists():
            _publish(new, location, options, changed)
            written.append(new.name)
        if past:
            past.add(stamps, {f"{target}/{name}": options.format for name in written}, run_id)
    return written


def _stamps(listing: Listing, failures: list[Failure]) -> dict[str, Any]:
    """Of the files that were scored."""
    if listing.stamps:
        stamps = json.loads(Path(readable(listing.stamps)).read_bytes())
    else:
        batches = map(json.loads, Path(readable(listing.manifest)).read_bytes().splitlines())
        names = (name for batch in batches for name in (batch if isinstance(batch, list) else [batch["source"]]))
        stamps = dict.fromkeys(names, listing.listed_at)
    for failure in failures:
        if failure.whole_file:
            stamps.pop(failure.source, None)
    return stamps  # type: ignore[no-any-return]


def _publish(new: Path, location: str, options: Options, changed: set[str]) -> None:
    """The digest is noted first, so that a step which dies just after publishing does not append twice."""
    note = access.checkpoint_dir() / "published"
    earlier = _local_copy(location, new.parent.parent) if locations.exists(location) else None
    if earlier and note.exists() and note.read_text() == content_digest(str(earlier)):
        return
    if earlier and options.only_new and not options.overwrite:
        from tanada.batch.formats import appended

        new = appended(earlier, new, options.format, locations.label(location), changed)
    note.write_text(content_digest(str(new)))
    with locations.reaching(location, "write"), locations.replacing(location) as draft:
        shutil.move(new, draft)
        if not (options.overwrite or options.only_new):
            _refuse_existing(location)


def _local_copy(location: str, folder: Path) -> Path:
    return locations.fetch(location, folder / "earlier") if locations.is_url(location) else Path(location)


def copy_into(folder: Path, target: str, *, overwrite: bool) -> list[str]:
    """Gives the names of the files. Nothing is copied if a file would replace another with other content."""
    files = {f"{target}/{name}": entry.path for name, entry in walk(str(folder)) if entry.is_file()}
    for location, path in files.items():
        if not overwrite and locations.exists(location):
            with tempfile.TemporaryDirectory(prefix="tanada-") as holder:
                if content_digest(str(_local_copy(location, Path(holder)))) != content_digest(path):
                    _refuse_existing(location)
    for location, path in files.items():
        with locations.reaching(location, "write"), locations.replacing(location) as draft:
            shutil.copy(path, draft)
    return [location.removeprefix(f"{target}/") for location in files]
