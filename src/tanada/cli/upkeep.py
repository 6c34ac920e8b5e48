"""Commands that look after the store."""

from __future__ import annotations

from typing import Annotated

import typer

from tanada.cli.output import Format, Output, Query, show
from tanada.settings import format_size


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    output: Output = Format.table,
    query: Query = None,
) -> None:
    """Free the files that no run or model refers to. Safe while runs are going on."""
    from tanada.store.gc import collect
    from tanada.store.store import open_store

    freed = collect(open_store(), dry_run)
    summary = f"{'Would free' if dry_run else 'Freed'} {format_size(freed.bytes)} in {freed.files:,} files."
    show(freed._asdict(), output, query, lambda _: summary)
