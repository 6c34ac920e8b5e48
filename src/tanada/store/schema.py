"""The tables. A change here needs a migration, and a test checks that the two agree."""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()

# SQLite numbers rows by itself only in a column declared exactly as INTEGER, which has 64 bits there.
Serial = BigInteger().with_variant(Integer(), "sqlite")


def _run(*, key: bool = False) -> Column[int]:
    """Deleting a run deletes the rows that have this column."""
    owner = ForeignKey("runs.number", ondelete="CASCADE")
    return Column("run", Serial, owner, nullable=False, primary_key=key, autoincrement=False)


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def _sparse_index(name: str, present: Column[Any], *columns: Column[Any]) -> None:
    """Naming `postgresql_where` here would import that whole dialect at every start."""
    Index(name, *columns, sqlite_where=present.is_not(None))


runs = Table(
    "runs",
    metadata,
    _key("number", Serial),
    _required("id"),
    _required("kind"),
    _required("name"),
    _required("workflow"),
    _required("status"),
    Column("parent_id", Text),
    _required("created", Double),
    Column("started", Double),
    Column("finished", Double),
    Column("error", Text),
    _required("notes"),
    Index("runs_by_id", "id", unique=True),
    Index("runs_by_name", "name"),
    Index("runs_by_workflow", "workflow"),
    Index("runs_by_status", "status"),
    Index("runs_by_parent", "parent_id"),
    Index("runs_by_created", "created"),
    sqlite_autoincrement=True,
)

# What lists and searches never read. `snapshot` and `packages` are digests of documents.
run_contents = Table(
    "run_contents",
    metadata,
    _run(key=True),
    _required("snapshot"),
    _required("packages"),
    _required("inputs"),
    _required("details"),
    Column("result", Text),
)

# What free text is looked for in, already case-folded.
run_texts = Table("run_texts", metadata, _run(key=True), _required("text"))

# Params, metrics and tags, under keys such as "params.depth". `number` and `text` serve searches, `exact` reading.
facts = Table(
    "facts",
    metadata,
    _run(key=True),
    _key("key"),
    Column("number", Double),
    Column("text", Text),
    _required("exact"),
    Index("facts_by_number", "key", "number", "run"),
    sqlite_with_rowid=False,
)
_sparse_index("facts_by_text", facts.c.text, facts.c.key, facts.c.text, facts.c.run)

# A run has a lease exactly while it is unfinished.
leases = Table(
    "leases",
    metadata,
    _run(key=True),
    _required("token"),
    _required("host"),
    _required("pid", Integer),
    _required("birth"),
    _required("heartbeat", Double),
    _required("cancel", Boolean),
)

# Cache keys that a live run is computing.
claims = Table("claims", metadata, _key("key"), _run(), Index("claims_by_run", "run"), sqlite_with_rowid=False)

steps = Table(
    "steps",
    metadata,
    _key("number", Serial),
    _run(),
    _required("name"),
    _required("operator"),
    _required("status"),
    _required("attempt", Integer),
    Column("started", Double),
    Column("finished", Double),
    Column("cache", Text),
    Column("cache_reason", Text),
    Column("cache_key", Text),
    Column("resume_key", Text),
    Column("reused_run_id", Text),
    Column("reused_step", Text),
    Column("peak_memory", BigInteger),
    Column("needs", Text),
    Column("basis", Text),
    Column("output", Text),
    Column("logged", Text),
    Column("error", Text),
    Column("usage", Text),
    Index("steps_by_name", "run", "name", unique=True),
    Index("steps_in_order", "run", "number"),
)
_sparse_index("steps_by_cache_key", steps.c.cache_key, steps.c.cache_key, steps.c.finished)
_sparse_index("cached_steps_by_operator", steps.c.cache_key, steps.c.operator, steps.c.finished)
_sparse_index("cached_steps_by_name", steps.c.cache_key, steps.c.operator, steps.c.name, steps.c.finished)

# Packed little-endian points. `writer` tells the attempts of a resumed run from the earlier ones of the same number.
curves = Table(
    "curves",
    metadata,
    _key("number", Serial),
    _run(),
    _required("step"),
    _required("attempt", Integer),
    _required("writer"),
    _required("name"),
    _required("xs", LargeBinary),
    _required("ys", LargeBinary),
    Index("curves_by_step", "run", "step", "name"),
)

logs = Table(
    "logs",
    metadata,
    _key("number", Serial),
    _run(),
    _required("step"),
    _required("attempt", Integer),
    _required("content", LargeBinary),
    Index("logs_in_order", "run", "number"),
    Index("logs_by_step", "run", "step", "number"),
    sqlite_autoincrement=True,  # readers hold these numbers as cursors
)

links = Table(
    "links",
    metadata,
    _key("number", Serial),
    _run(),
    _required("step"),
    _required("role"),
    _required("kind"),
    _required("name"),
    Index("links_by_run", "run", "step", "role", "kind", "name", unique=True),
    Index("links_by_target", "kind", "name"),
)

# Small content shared between runs, by digest: source files, package lists and values too big for a hot row.
documents = Table("documents", metadata, _key("digest"), _required("content", LargeBinary))

document_uses = Table("document_uses", metadata, _run(key=True), _key("digest"), sqlite_with_rowid=False)

# `step` is empty where the run as a whole uses the blob.
blob_uses = Table(
    "blob_uses",
    metadata,
    _run(key=True),
    _key("step"),
    _key("key"),
    Index("blob_uses_by_key", "key"),
    sqlite_with_rowid=False,
)

# Lets gc tell the files of a deleted run from those of a run that is not recorded yet.
deleted_runs = Table("deleted_runs", metadata, _key("id"))

model_versions = Table(
    "model_versions",
    metadata,
    _key("name"),
    _key("version", Integer),
    _required("identity"),
    Column("run_id", Text),
    Column("step", Text),
    _required("created", Double),
    _required("description"),
    _required("model"),
    Index("model_versions_by_run", "run_id"),
)

model_blobs = Table("model_blobs", metadata, _key("key"), _key("name"), _key("version", Integer))

assets = Table(
    "assets", metadata, _key("kind"), _key("name"), _key("version"), _required("created", Double), _required("content")
)

asset_blobs = Table("asset_blobs", metadata, _key("key"), _key("kind"), _key("name"), _key("version"))

model_aliases = Table("model_aliases", metadata, _key("name"), _key("alias"), _required("version", Integer))

alias_moves = Table(
    "alias_moves",
    metadata,
    _key("number", Serial),
    _required("name"),
    _required("alias"),
    Column("version", Integer),
    _required("moved", Double),
    Index("alias_moves_by_name", "name"),
)
