"""Commands that start, check and stop runs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tanada.cli import views
from tanada.cli.inputs import parse_inputs
from tanada.cli.output import Format, Output, Query, show, valid_query
from tanada.errors import InvalidInput, RunFailed

if TYPE_CHECKING:
    from tanada.flow.run import Run

INPUTS_FOLLOW_TARGET = {"allow_extra_args": True, "allow_interspersed_args": False}

Target = Annotated[str, typer.Argument(metavar="FILE.py:WORKFLOW [--INPUT VALUE]...", show_default=False)]
RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, or the start of it.", show_default=False)]
Workers = Annotated[int | None, typer.Option(min=1, help="Run at most this many steps at once.")]
Name = Annotated[str | None, typer.Option(help="A name for the run.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Tag the run. Repeatable.")]
Notes = Annotated[str | None, typer.Option(help="Notes on the run.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return at once, and let the run go on.")]


def parse_tags(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair[1:]:
            raise InvalidInput(f'A tag is written KEY=VALUE, such as team=ads, not "{pair}".')
    return dict(pair.split("=", 1) for pair in pairs or ())


def _given(**options: Any) -> Any:
    return {name: value for name, value in options.items() if value}


def _printing(workflow: Any, words: list[str], output: Format, query: str | None) -> tuple[Format, str | None]:
    """Takes -o and --query from among the inputs, where they are easily put, unless an input has that name."""
    found: dict[str, Any] = {"output": output, "query": query}
    for flag, name in (("-o", "output"), ("--output", "output"), ("--query", "query")):
        if flag in words[:-1] and flag.removeprefix("--") not in workflow.signature.channels:
            at = words.index(flag)
            found[name] = words[at + 1]
            del words[at : at + 2]
    if found["output"] not in list(Format):
        raise InvalidInput(f"-o must be one of {', '.join(Format)}, not {found['output']!r}.")
    return Format(found["output"]), valid_query(found["query"])


def _report(start: Callable[[], Run[Any]], output: Format, query: str | None) -> None:
    """Prints the run even if it failed, so that a script gets its id."""
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the workflow's body prints is not the result
            run = start()
    except RunFailed as failure:
        if output is not Format.table or query:
            show(failure.run.to_dict(), output, query)
        raise
    show(run.to_dict(), output, query, views.one_run)


def run(
    context: typer.Context,
    target: Target,
    workers: Workers = None,
    name: Name = None,
    tags: Tags = None,
    notes: Notes = None,
    detach: Detach = False,
    output: Output = Format.table,
    query: Query = None,
) -> None:
    """Check a workflow, run it and print the run.

    Tanada's options come before the workflow and its inputs after it, where --help lists them:

    tanada run --workers 2 train.py:churn --rows customers.csv --depth 3
    """
    from tanada.flow.loading import load_target

    workflow = load_target(target).options(**_given(workers=workers, name=name, tags=parse_tags(tags), notes=notes))
    output, query = _printing(workflow, context.args, output, query)
    inputs = parse_inputs(workflow, context.args)
    _report(lambda: workflow.submit(**inputs) if detach else workflow.run(**inputs), output, query)


def check(context: typer.Context, target: Target, output: Output = Format.table, query: Query = None) -> None:
    """Check a workflow and its inputs without running or recording anything."""
    from tanada.flow.loading import load_target

    workflow = load_target(target)
    output, query = _printing(workflow, context.args, output, query)
    inputs = parse_inputs(workflow, context.args)
    with contextlib.redirect_stdout(sys.stderr):
        steps = workflow.check(**inputs)
    summary = f"{workflow.__name__} has no mistakes in its {len(steps):,} step{'s' * (len(steps) != 1)}."
    show({"workflow": workflow.__name__, "steps": steps}, output, query, lambda _: summary)


def resume(
    run_id: RunId, workers: Workers = None, detach: Detach = False, output: Output = Format.table, query: Query = None
) -> None:
    """Go on with a failed or canceled run.

    It uses the code and input files as they are now, and keeps the finished steps that they leave unchanged.
    """
    from tanada.flow.again import Again
    from tanada.flow.experiments import get_run

    again = Again(get_run(run_id), resumes=True)
    _report(lambda: again.launch({}, wait=not detach, **_given(workers=workers)), output, query)


def rerun(
    context: typer.Context,
    run_id: Annotated[str, typer.Argument(metavar="ID [--INPUT VALUE]...", show_default=False)],
    latest: Annotated[bool, typer.Option("--latest", help="Use the code and input files as they are now.")] = False,
    workers: Workers = None,
    name: Name = None,
    tags: Tags = None,
    notes: Notes = None,
    detach: Detach = False,
    output: Output = Format.table,
    query: Query = None,
) -> None:
    """Start a new run with a past run's code and inputs, and any changes.

    tanada rerun ID --depth 5
    """
    from tanada.flow.again import Again
    from tanada.flow.experiments import get_run

    again = Again(get_run(run_id), resumes=False, latest=latest)
    output, query = _printing(again.workflow, context.args, output, query)
    changes = parse_inputs(again.workflow, context.args)
    options = _given(workers=workers, name=name, tags=parse_tags(tags), notes=notes)
    _report(lambda: again.launch(changes, wait=not detach, **options), output, query)


def cancel(run_id: RunId, output: Output = Format.table, query: Query = None) -> None:
    """Stop a run, with every process that its steps started."""
    from tanada.flow.experiments import get_run

    found = get_run(run_id)
    found.cancel()
    show(found.to_dict(), output, query, lambda run: f"Run {run['id']} is {run['status']}.")
