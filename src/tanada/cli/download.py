"""Writes a run's result and artifacts as files."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from tanada.errors import InvalidInput


@click.command()
@click.argument("run_id", metavar="ID")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def download(run_id: str, folder: Path) -> None:
    """Copy the files, tables and models of a run's result and artifacts into a new folder."""
    from tanada.flow.experiments import get_run

    run = get_run(run_id)
    if folder.exists() and any(folder.iterdir()):
        raise InvalidInput(f"{folder} is not empty. Name a new folder.")
    values = {"result": run.result if run.status == "Completed" else None, "artifacts": run.artifacts}
    written = list(_write(values, folder))
    print(*written, sep="\n") if written else click.echo(f"Run {run.id} has no files.", err=True)


def _write(value: Any, path: Path) -> Iterator[Path]:
    from tanada.models.model import Model
    from tanada.tables.dataset import Dataset
    from tanada.values.paths import File, Folder

    if isinstance(value, Mapping | list | tuple):
        named = value._asdict() if hasattr(value, "_asdict") else value
        for name, item in named.items() if isinstance(named, Mapping) else enumerate(named):
            safe = "".join(each if each.isalnum() else quote(each, safe=" ") for each in str(name))
            yield from _write(item, path / (safe if safe.strip(".") else f"_{safe}"))
    elif isinstance(value, Folder):
        yield shutil.copytree(value, path)
    elif isinstance(value, File | Model | Dataset) or type(value).__name__ in ("DataFrame", "Table"):
        path.parent.mkdir(parents=True, exist_ok=True)
        suffix = value.suffix if isinstance(value, File) else ".model" if isinstance(value, Model) else ".parquet"
        path = path.with_name(path.name.removesuffix(suffix) + suffix)
        if isinstance(value, File):
            shutil.copy(value, path)
        else:
            value.save(path) if isinstance(value, Model) else Dataset(value).write(path)
        yield path
