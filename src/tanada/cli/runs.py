"""`tanada runs`: search, read, compare and annotate past runs."""

from __future__ import annotations

import sys
import time
from typing import Annotated, Any

import typer

from tanada.cli import views
from tanada.cli.output import Format, Output, Query, show
from tanada.cli.running import RunId, parse_tags

app = typer.Typer(help="Search, read, compare and annotate runs.", no_args_is_help=True)

RunIds = Annotated[list[str], typer.Argument(metavar="ID...", show_default=False)]


@app.command("list")
def list_runs(
    where: Annotated[str | None, typer.Option(help='Such as "metrics.auc > 0.9 and params.depth <= 4".')] = None,
    order_by: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Ascends; -KEY descends.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Runs per page.")] = 50,
    after: Annotated[str | None, typer.Option(help="The cursor that the page before printed.")] = None,
    output: Output = Format.table,
    query: Query = None,
) -> None:
    """List runs, newest first."""
    from tanada.flow.experiments import runs

    found = runs(where, order_by, limit, after)
    show([run.to_dict() for run in found], output, query, lambda rows: views.run_list(rows, f"{where} {order_by}"))
    if found.next:
        print(f"There are more. For the next page, add: --after {found.next}", file=sys.stderr)
    elif not found and output is Format.table:
        print("No run matches." if where else "No runs yet. Try: tanada demo", file=sys.stderr)


@app.command("show")
def show_run(run_id: RunId, output: Output = Format.table, query: Query = None) -> None:
    """Show a run with its steps, cache reasons, artifacts and lineage."""
    from tanada.flow.experiments import get_run

    show(get_run(run_id).to_dict(details=True), output, query, views.one_run)


@app.command()
def logs(
    run_id: RunId,
    step: Annotated[str | None, typer.Argument(help="Only this step, without the name before each line.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing until the run ends.")] = False,
) -> None:
    """Print what a run's steps printed."""
    from tanada.flow.experiments import get_run

    run, cursor = get_run(run_id), 0
    while True:
        over = not follow or run.status.finished
        for position, chunk in run.log_chunks(step, cursor, expected=not over):
            cursor = position
            lines = chunk.text.removesuffix("\n").split("\n")
            print(chunk.text if step else "".join(f"[{chunk.step}] {line}\n" for line in lines), end="", flush=follow)
        if over:
            break
        time.sleep(0.2)
    if run.error:
        print(run.error, file=sys.stderr)


@app.command()
def compare(run_ids: RunIds, output: Output = Format.table, query: Query = None) -> None:
    """Show what differs between runs: params, inputs, metrics, packages and code."""
    from tanada.flow import experiments

    show(experiments.compare(*run_ids)._asdict(), output, query, views.comparison)


@app.command()
def tag(
    run_id: RunId,
    tags: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", show_default=False)] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a tag. Repeatable.")] = None,
    name: Annotated[str | None, typer.Option(help="Rename the run.")] = None,
    notes: Annotated[str | None, typer.Option(help="Replace the run's notes.")] = None,
    output: Output = Format.table,
    query: Query = None,
) -> None:
    """Change a run's tags, name or notes."""
    from tanada.flow.experiments import get_run

    run = get_run(run_id)
    changes: dict[str, Any] = dict.fromkeys(remove or ())
    run.tag(changes | parse_tags(tags))
    if name is not None:
        run.rename(name)
    if notes is not None:
        run.notes = notes
    show(run.to_dict(), output, query, views.one_run)


@app.command()
def delete(run_ids: RunIds, output: Output = Format.table, query: Query = None) -> None:
    """Delete runs and the runs that they started. `tanada gc` then frees their files."""
    from tanada.flow.experiments import get_run

    found = list(dict.fromkeys(get_run(run_id) for run_id in run_ids))
    for run in found:
        run.delete()
    ids = [run.id for run in found]
    show({"deleted": ids}, output, query, lambda _: f"Deleted {', '.join(ids)}. Free their files with: tanada gc")
