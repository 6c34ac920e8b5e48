"""Commands that look after the store."""

from __future__ import annotations

import click

from tanada.cli.output import prints_record, show
from tanada.settings import format_size


@click.command()
@click.option("--dry-run", is_flag=True, help="Only count.")
@prints_record
def gc(dry_run: bool, output: str, query: str | None) -> None:
    """Free the files that no run or model refers to. Safe while runs are going on."""
    from tanada.store.gc import collect
    from tanada.store.store import open_store

    freed = collect(open_store(), dry_run)
    summary = f"{'Would free' if dry_run else 'Freed'} {format_size(freed.bytes)} in {freed.files:,} files."
    show(freed._asdict(), output, query, lambda _: summary)
