"""`model`, `data`, `environment`, `component`, `compute` and `datastore`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from tanada.azureml import assets, workspace
from tanada.azureml.sections import Section, document
from tanada.cli.ml.common import changes, command, confirm, file, name, yes


def _component(section: Section) -> assets.Asset:
    from tanada.azureml.components import component

    definition = component(section)
    return {"type": definition["type"], "_definition": definition}


def _group(
    kind: str, about: str, read: Callable[[Section], assets.Asset], *flags: str, versioned: bool = True
) -> click.Group:
    """Each of the `flags`, such as "-t --type", gives the key of that name."""
    group = click.Group(kind, help=about)
    version = [click.option("-v", "--version")] * versioned
    keys = [click.option(*flag.split()) for flag in (*flags, "--description")]

    @command(
        group,
        "create",
        file,
        name(required=False),
        *version,
        *keys,
        changes,
        click.option("--tags", metavar="KEY=VALUE...", multiple=True),
    )
    def create(notes: list[str], file: str | None, changes: list[str], tags: list[str], **given: Any) -> Any:
        """Create one, from a file or from flags."""
        section = Section(document(file, [*changes, *(f"tags.{tag}" for tag in tags)], **given), notes=notes)
        title = section.required("name", f"--name my-{kind}")
        if versioned:
            return workspace.shown(assets.register(kind, section, read(section)))
        return workspace.put(
            kind, workspace.checked_name(title, f"a {kind}"), {**assets.described(section), **read(section)}
        )

    @command(
        group, "show", name(), *version, *[click.option("-l", "--label", type=click.Choice(["latest"]))] * versioned
    )
    def show(notes: list[str], name: str, version: str | None = None, label: str | None = None) -> Any:
        """Show one."""
        return workspace.shown(workspace.datastore(name) if kind == "datastore" else workspace.get(kind, name, version))

    @command(group, "list", name(required=False))
    def every(notes: list[str], name: str | None) -> Any:
        """List them, newest first."""
        return [workspace.shown(asset) for asset in reversed(workspace.every(kind, name))]

    if not versioned:

        @command(group, "delete", name(), yes)
        def delete(notes: list[str], name: str, yes: bool) -> None:
            """Forget the name."""
            confirm(yes, f"the {kind} {workspace.get(kind, name)['name']}")
            workspace.delete(kind, name)

    return group


GROUPS = [
    _group("model", "A model's files.", assets.model, "-t --type", "-p --path"),
    _group("data", "A copy of local data, or a name for a place.", assets.data, "-t --type", "-p --path"),
    _group(
        "environment", "A conda file, an image or a Dockerfile.", assets.environment, "-i --image", "-c --conda-file"
    ),
    _group("component", "A command, or a pipeline of commands.", _component),
    _group(
        "compute",
        "A name for this machine.",
        assets.compute,
        "-t --type",
        "--min-instances",
        "--max-instances",
        "--size",
        "--tier",
        "--idle-time-before-scale-down",
        versioned=False,
    ),
    _group("datastore", "A name for a folder or a URL.", assets.datastore, "-p --path", versioned=False),
]
