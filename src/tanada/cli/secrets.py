"""`tanada secrets`: values that steps get as environment variables."""

from __future__ import annotations

import sys

import typer

from tanada.cli.output import Format, Output, Query, show
from tanada.engine.secrets import Vault, checked_name
from tanada.settings import Settings

app = typer.Typer(help="Keep secrets for the operators that name them.", no_args_is_help=True)


def _vault() -> Vault:
    return Vault(Settings.from_environment().home)


@app.command("set")
def set_secret(name: str) -> None:
    """Store a secret. The value is asked for, or read from stdin, so that it stays out of the shell's history."""
    checked_name(name)
    value = typer.prompt(name, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    _vault().set(name, value.removesuffix("\n"))
    print(f'Stored. Use it with @td.operator(secrets=["{name}"]).', file=sys.stderr)


@app.command("list")
def list_secrets(output: Output = Format.table, query: Query = None) -> None:
    """List the names of the secrets. Values are never printed."""
    show([{"name": name} for name in _vault().names()], output, query)


@app.command()
def delete(name: str) -> None:
    """Delete a secret."""
    _vault().delete(name)
