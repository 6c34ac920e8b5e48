"""`tanada runs`: search, read, compare and annotate past runs."""

from __future__ import annotations

import sys
from typing import Any

import click

from tanada.cli import views
from tanada.cli.download import download
from tanada.cli.output import prints_record, show
from tanada.cli.running import parse_tags


@click.group()
def runs() -> None:
    """Search, read, compare and annotate runs."""


@runs.command("list")
@click.option("--where", help='Such as "metrics.auc > 0.9 and params.depth <= 4".')
@click.option("--order-by", metavar="KEY", multiple=True, help="Ascends; -KEY descends.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="Runs per page.")
@click.option("--after", help="The cursor that the page before printed.")
@prints_record
def list_runs(
    where: str | None, order_by: tuple[str, ...], limit: int, after: str | None, output: str, query: str | None
) -> None:
    """List runs, newest first."""
    from tanada.flow import experiments

    found = experiments.runs(where, order_by or None, limit, after)
    records = [run.to_dict(result=output != "table" or query is not None) for run in found]
    show(records, output, query, lambda rows: views.run_list(rows, f"{where} {order_by}"))
    if found.next:
        print(f"There are more. For the next page, add: --after {found.next}", file=sys.stderr)
    elif not found and output == "table":
        print("No run matches." if where else "No runs yet. Try: tanada demo", file=sys.stderr)


@runs.command("show")
@click.argument("run_id", metavar="ID")
@prints_record
def show_run(run_id: str, output: str, query: str | None) -> None:
    """Show a run with its steps, cache reasons, artifacts and lineage."""
    from tanada.flow.experiments import get_run

    show(get_run(run_id).to_dict(details=True), output, query, views.one_run)


@runs.command()
@click.argument("run_id", metavar="ID")
@click.argument("step", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run ends.")
def logs(run_id: str, step: str | None, follow: bool) -> None:
    """Print what a run's steps printed."""
    from tanada.flow.experiments import get_run

    run = get_run(run_id)
    for text in run.follow(step, until_it_ends=follow):
        print(text, end="", flush=follow)
    if run.error:
        print(run.error, file=sys.stderr)


@runs.command()
@click.argument("run_ids", metavar="ID...", nargs=-1, required=True)
@prints_record
def compare(run_ids: tuple[str, ...], output: str, query: str | None) -> None:
    """Show what differs between runs: params, inputs, metrics, packages and code."""
    from tanada.flow import experiments

    show(experiments.compare(*run_ids)._asdict(), output, query, views.comparison)


@runs.command()
@click.argument("run_id", metavar="ID")
@click.argument("tags", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--remove", metavar="KEY", multiple=True, help="Remove a tag. Repeatable.")
@click.option("--name", help="Rename the run.")
@click.option("--notes", help="Replace the run's notes.")
@prints_record
def tag(
    run_id: str,
    tags: tuple[str, ...],
    remove: tuple[str, ...],
    name: str | None,
    notes: str | None,
    output: str,
    query: str | None,
) -> None:
    """Change a run's tags, name or notes."""
    from tanada.flow.experiments import get_run

    run = get_run(run_id)
    changes: dict[str, Any] = dict.fromkeys(remove)
    run.tag(changes | parse_tags(tags))
    if name is not None:
        run.rename(name)
    if notes is not None:
        run.notes = notes
    show(run.to_dict(), output, query, views.one_run)


@runs.command()
@click.argument("run_ids", metavar="ID...", nargs=-1, required=True)
@prints_record
def delete(run_ids: tuple[str, ...], output: str, query: str | None) -> None:
    """Delete runs and the runs that they started. `tanada gc` then frees their files."""
    from tanada.flow.experiments import get_run

    found = list(dict.fromkeys(get_run(run_id) for run_id in run_ids))
    for run in found:
        run.delete()
    ids = [run.id for run in found]
    show({"deleted": ids}, output, query, lambda _: f"Deleted {', '.join(ids)}. Free their files with: tanada gc")


runs.add_command(download)
