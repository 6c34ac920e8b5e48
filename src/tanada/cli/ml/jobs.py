"""`job`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tanada.azureml import jobs
from tanada.cli.ml.common import changes, command, name

job = click.Group("job", help="Batch and pipeline jobs. Each is also a run, as in `tanada runs show`.")

_WEB = click.option("-e", "--web", is_flag=True, hidden=True)


@command(
    job,
    "create",
    click.option("-f", "--file", metavar="FILE.yml", required=True),
    name(required=False),
    changes,
    click.option("-s", "--stream", is_flag=True, help="Follow it until it ends."),
    _WEB,
)
def create(notes: list[str], file: str, name: str | None, changes: list[str], stream: bool, web: bool) -> Any:
    """Start a command job or a pipeline job."""
    from tanada.azureml.invoking import create_job

    started = jobs.Job(create_job(file, name, changes, notes))
    if stream:
        _follow(started, to_stderr=True)
    return started.to_dict()


@command(job, "show", name(), _WEB)
def show(notes: list[str], name: str, web: bool) -> Any:
    """Show a job."""
    found = jobs.find(name)
    notes += [f"There is no page to open. For more, see: tanada runs show {found.run.id}"] * web
    return found.to_dict()


@command(job, "stream", name())
def stream(notes: list[str], name: str) -> None:
    """Print a job's log until it ends. The status is 1 unless it completes."""
    _follow(jobs.find(name), to_stderr=False)


def _follow(found: jobs.Job, *, to_stderr: bool) -> None:
    for text in jobs.stream(found):
        click.echo(text, nl=False, err=to_stderr, color=True)
    if found.status != "Completed":
        found.run.wait()
    click.echo(f"Job {found.to_dict()['name']} is Completed.", err=True)


@command(job, "cancel", name())
def cancel(notes: list[str], name: str) -> None:
    """Stop a job."""
    jobs.find(name).run.cancel()


@command(
    job,
    "list",
    click.option("-p", "--parent-job-name"),
    click.option("-r", "--max-results", type=click.IntRange(1), default=50),
    click.option("-a", "--all-results", type=bool, is_flag=False, flag_value=True, default=False),
)
def every(notes: list[str], parent_job_name: str | None, max_results: int, all_results: bool) -> Any:
    """List jobs, newest first, or the steps of one."""
    limit = None if all_results else max_results
    found = jobs.children(jobs.find(parent_job_name))[:limit] if parent_job_name else jobs.search(limit)
    return [each.to_dict() for each in found]


@command(
    job,
    "download",
    name(),
    click.option("--output-name", help="Such as score."),
    click.option("-p", "--download-path", type=click.Path(file_okay=False, path_type=Path), default="."),
    click.option("--all", "everything", is_flag=True, help="Every output, and the log."),
    click.option("--overwrite", is_flag=True, help="Replace files that have other content."),
)
def download(notes: list[str], name: str, output_name: str | None, download_path: Path, **how: bool) -> None:
    """Copy a finished job's output."""
    notes += [f"Downloaded to {folder}" for folder in jobs.download(jobs.find(name), output_name, download_path, **how)]
