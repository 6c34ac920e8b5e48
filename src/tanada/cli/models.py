"""`tanada models`: the registry."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tanada.cli.output import Format, Output, Query, show, table
from tanada.cli.views import local_time

if TYPE_CHECKING:
    from tanada.store.models import Models

app = typer.Typer(help="Register models and move their aliases.", no_args_is_help=True)

Reference = Annotated[str, typer.Argument(metavar="MODEL", help="churn, churn:3 or churn@production.")]


def _registry() -> Models:
    from tanada.engine.access import current_store

    return current_store().models


def _list(versions: list[dict[str, Any]]) -> str:
    rows = [
        [item["model"], item["aliases"], item["algorithm"], local_time(item["created"]), item["run_id"]]
        for item in versions
    ]
    return table(rows, ["model", "aliases", "algorithm", "created", "run"]) if rows else ""


def _one(version: dict[str, Any]) -> str:
    signature = version["signature"]
    rows = [(name, version[name]) for name in ("model", "aliases", "description", "algorithm")]
    rows += [(name, signature[name]) for name in ("task", "label", "classes")]
    rows += [("inputs", [f"{column['name']} ({column['kind']})" for column in signature["inputs"] or ()])]
    rows += [("run", version["run_id"]), ("created", local_time(version["created"])), ("packages", version["packages"])]
    return table(row for row in rows if row[1])


@app.command("list")
def list_models(
    name: Annotated[str | None, typer.Argument(help="Only the versions of this model.")] = None,
    output: Output = Format.table,
    query: Query = None,
) -> None:
    """List versions, each model's newest first."""
    from tanada.models.registry import describe

    registry = _registry()
    versions = [version for each in ([name] if name else registry.names()) for version in registry.versions(each)[::-1]]
    show([describe(version) for version in versions], output, query, _list)
    if not versions and output is Format.table:
        print("No models yet. Try: tanada demo", file=sys.stderr)


@app.command("show")
def show_model(reference: Reference, output: Output = Format.table, query: Query = None) -> None:
    """Show a version with its signature and the run behind it."""
    from tanada.models.registry import describe

    show(describe(_registry().resolve(reference)), output, query, _one)


@app.command()
def register(
    name: str,
    path: Annotated[Path, typer.Argument(help="A file of Model.save, LightGBM, pickle or joblib.")],
    description: str = "",
    output: Output = Format.table,
    query: Query = None,
) -> None:
    """Add a model's file as the next version. A pickle runs code when opened, so trust its maker."""
    from tanada.models.model import Model
    from tanada.models.registry import describe, register_model

    show(describe(register_model(Model(path), name, description)), output, query, _one)


@app.command()
def alias(
    alias: Annotated[str, typer.Argument(metavar="NAME@ALIAS", help="Such as churn@production.")],
    version: Annotated[int | None, typer.Argument(help="The newest, if left out.", show_default=False)] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the alias instead.")] = False,
    output: Output = Format.table,
    query: Query = None,
) -> None:
    """Point an alias at a version: tanada models alias churn@production 3"""
    from tanada.models.registry import describe
    from tanada.store.names import name_and_alias

    registry, (name, short) = _registry(), name_and_alias(alias)
    number = registry.resolve(alias if remove else name).version if version is None else version
    if remove:
        registry.remove_alias(name, short)
    else:
        registry.set_alias(name, short, number)
    show(describe(registry.resolve(f"{name}:{number}")), output, query, _one)
