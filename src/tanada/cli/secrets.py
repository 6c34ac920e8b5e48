"""`tanada secrets`: values that steps get as environment variables."""

from __future__ import annotations

import sys

import click

from tanada.cli.output import prints_record, show
from tanada.engine.secrets import Vault, checked_name
from tanada.settings import Settings


@click.group()
def secrets() -> None:
    """Keep secrets for the operators that name them."""


def _vault() -> Vault:
    return Vault(Settings.from_environment().home)


@secrets.command("set")
@click.argument("name")
def set_secret(name: str) -> None:
    """Store a secret. The value is asked for, or read from stdin, so that it stays out of the shell's history."""
    checked_name(name)
    value = click.prompt(name, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    _vault().set(name, value.removesuffix("\n"))
    print(f'Stored. Use it with @td.operator(secrets=["{name}"]).', file=sys.stderr)


@secrets.command("list")
@prints_record
def list_secrets(output: str, query: str | None) -> None:
    """List the names of the secrets. Values are never printed."""
    show([{"name": name} for name in _vault().names()], output, query)


@secrets.command()
@click.argument("name")
def delete(name: str) -> None:
    """Delete a secret."""
    _vault().delete(name)
