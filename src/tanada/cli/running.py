"""Commands that start, check and stop runs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from tanada.cli import views
from tanada.cli.inputs import parse_inputs
from tanada.cli.output import FORMATS, Command, prints_record, show, valid_query
from tanada.errors import InvalidInput, RunFailed, TanadaError

if TYPE_CHECKING:
    from tanada.flow.run import Run

_INPUTS_FOLLOW = {"allow_extra_args": True, "allow_interspersed_args": False}


def _starts_run(command: Command) -> Command:
    workers = click.option("--workers", type=click.IntRange(1), help="Run at most this many steps at once.")
    return workers(click.option("--detach", is_flag=True, help="Return at once, and let the run go on.")(command))


def describes_run(command: Command) -> Command:
    tags = click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, help="Tag the run. Repeatable.")
    name, notes = click.option("--name", help="A name for the run."), click.option("--notes", help="Notes on the run.")
    return name(tags(notes(command)))


def parse_tags(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair[1:]:
            raise InvalidInput(f'A tag is written KEY=VALUE, such as team=ads, not "{pair}".')
    return dict(pair.split("=", 1) for pair in pairs)


def given_options(options: dict[str, Any]) -> Any:
    return {name: parse_tags(value) if name == "tags" else value for name, value in options.items() if value}


def _printing(workflow: Any, words: list[str], output: str, query: str | None) -> tuple[str, str | None]:
    """Takes -o and --query from among the inputs, where they are easily put, unless an input has that name."""
    found: dict[str, Any] = {"output": output, "query": query}
    for flag, name in (("-o", "output"), ("--output", "output"), ("--query", "query")):
        if flag.removeprefix("--") in workflow.signature.channels:
            continue
        words[:] = [part for word in words for part in (word.split("=", 1) if word.startswith(f"{flag}=") else [word])]
        if flag in words[:-1]:
            at = words.index(flag)
            found[name] = words[at + 1]
            del words[at : at + 2]
    if found["output"] not in FORMATS:
        raise InvalidInput(f"-o must be one of {', '.join(FORMATS)}, not {found['output']!r}.")
    return found["output"], valid_query(found["query"])


def report(start: Callable[[], Run[Any]], output: str, query: str | None, view: Any = views.one_run) -> None:
    """Prints the run even if it failed, so that a script gets its id."""
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the workflow's body prints is not the result
            run = start()
    except RunFailed as failure:
        if output != "table" or query:
            show(failure.run.to_dict(), output, query)
        raise
    try:
        show(run.to_dict(), output, query, view)
    except InvalidInput as error:  # too late for the status that says that nothing started
        raise TanadaError(f"{error}\nThe run is recorded. See: tanada runs show {run.id}") from None


@click.command(context_settings=_INPUTS_FOLLOW)
@click.argument("target", metavar="FILE.py:WORKFLOW [--INPUT VALUE]...")
@_starts_run
@describes_run
@prints_record
@click.pass_context
def run(context: click.Context, /, target: str, detach: bool, output: str, query: str | None, **options: Any) -> None:
    """Check a workflow, run it and print the run.

    Tanada's options come before the workflow and its inputs after it, where --help lists them:

    tanada run --workers 2 train.py:churn --rows customers.csv --depth 3
    """
    from tanada.flow.loading import load_target

    workflow = load_target(target).options(**given_options(options))
    output, query = _printing(workflow, context.args, output, query)
    inputs = parse_inputs(workflow, context.args)
    report(lambda: workflow.submit(**inputs) if detach else workflow.run(**inputs), output, query)


@click.command(context_settings=_INPUTS_FOLLOW)
@click.argument("target", metavar="FILE.py:WORKFLOW [--INPUT VALUE]...")
@prints_record
@click.pass_context
def check(context: click.Context, /, target: str, output: str, query: str | None) -> None:
    """Check a workflow and its inputs without running or recording anything."""
    from tanada.flow.loading import load_target

    workflow = load_target(target)
    output, query = _printing(workflow, context.args, output, query)
    inputs = parse_inputs(workflow, context.args)
    with contextlib.redirect_stdout(sys.stderr):
        steps = workflow.check(**inputs)
    summary = f"{workflow.__name__} has no mistakes in its {len(steps):,} step{'s' * (len(steps) != 1)}."
    show({"workflow": workflow.__name__, "steps": steps}, output, query, lambda _: summary)


@click.command()
@click.argument("run_id", metavar="ID")
@_starts_run
@prints_record
def resume(run_id: str, detach: bool, output: str, query: str | None, **options: Any) -> None:
    """Go on with a failed or canceled run.

    It uses the code and input files as they are now, and keeps the finished steps that they leave unchanged.
    """
    from tanada.flow.again import Again
    from tanada.flow.experiments import get_run

    again = Again(get_run(run_id), resumes=True)
    report(lambda: again.launch({}, wait=not detach, **given_options(options)), output, query)


@click.command(context_settings=_INPUTS_FOLLOW)
@click.argument("run_id", metavar="ID [--INPUT VALUE]...")
@click.option("--latest", is_flag=True, help="Use the code and input files as they are now.")
@_starts_run
@describes_run
@prints_record
@click.pass_context
def rerun(
    context: click.Context, /, run_id: str, latest: bool, detach: bool, output: str, query: str | None, **options: Any
) -> None:
    """Start a new run with a past run's code and inputs, and any changes.

    tanada rerun ID --depth 5
    """
    from tanada.flow.again import Again
    from tanada.flow.experiments import get_run

    again = Again(get_run(run_id), resumes=False, latest=latest)
    output, query = _printing(again.workflow, context.args, output, query)
    changes = parse_inputs(again.workflow, context.args)
    report(lambda: again.launch(changes, wait=not detach, **given_options(options)), output, query)


@click.command()
@click.argument("run_id", metavar="ID")
@prints_record
def cancel(run_id: str, output: str, query: str | None) -> None:
    """Stop a run, with every process that its steps started."""
    from tanada.flow.experiments import get_run

    found = get_run(run_id)
    found.cancel()
    show(found.to_dict(), output, query, lambda run: f"Run {run['id']} is {run['status']}.")
