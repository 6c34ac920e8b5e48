"""The `tanada` command. Exit status: 0 done, 1 the work failed, 2 refused before it started."""

from __future__ import annotations

import os
import signal
import sys
from typing import Annotated

import typer

from tanada.cli import demo, models, running, runs, secrets, upkeep
from tanada.errors import TanadaError
from tanada.version import __version__

app = typer.Typer(
    help="Typed, parallel machine-learning workflows. Start with: tanada demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(demo.demo)
app.command(context_settings=running.INPUTS_FOLLOW_TARGET)(running.run)
app.command(context_settings=running.INPUTS_FOLLOW_TARGET)(running.check)
app.command()(running.resume)
app.command(context_settings=running.INPUTS_FOLLOW_TARGET)(running.rerun)
app.command()(running.cancel)
app.command()(upkeep.gc)
app.add_typer(runs.app, name="runs")
app.add_typer(models.app, name="models")
app.add_typer(secrets.app, name="secrets")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tanada {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a run is recorded as Canceled
    try:
        app(prog_name="tanada")
    except TanadaError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(1)
