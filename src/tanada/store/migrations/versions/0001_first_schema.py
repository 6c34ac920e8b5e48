"""The first schema. Like every migration it is frozen, so it imports nothing from Tanada."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TYPES: dict[str, Any] = {
    "serial": _SERIAL,
    "text": sa.Text(),
    "int": sa.Integer(),
    "bigint": sa.BigInteger(),
    "float": sa.Double(),
    "bool": sa.Boolean(),
    "bytes": sa.LargeBinary(),
}

# Columns are "name:type" (text if left out), with "*" before a key column and "?" after one that may be NULL.
_TABLES = {
    "runs": "*number:serial id kind name workflow status parent_id? created:float started:float? finished:float? "
    "error? notes",
    "run_contents": "*run snapshot packages inputs details result?",
    "run_texts": "*run text",
    "facts": "*run *key number:float? text? exact",
    "leases": "*run token host pid:int birth heartbeat:float cancel:bool",
    "claims": "*key run",
    "steps": "*number:serial run name operator status attempt:int started:float? finished:float? cache? cache_reason? "
    "cache_key? resume_key? reused_run_id? reused_step? peak_memory:bigint? needs? basis? output? logged? error? "
    "usage?",
    "curves": "*number:serial run step attempt:int writer name xs:bytes ys:bytes",
    "logs": "*number:serial run step attempt:int content:bytes",
    "links": "*number:serial run step role kind name",
    "documents": "*digest content:bytes",
    "document_uses": "*run *digest",
    "blob_uses": "*run *step *key",
    "deleted_runs": "*id",
    "model_versions": "*name *version:int identity run_id? step? created:float description model",
    "model_blobs": "*key *name *version:int",
    "assets": "*kind *name *version created:float content",
    "asset_blobs": "*key *kind *name *version",
    "model_aliases": "*name *alias version:int",
    "alias_moves": "*number:serial name alias version:int? moved:float",
}
_NEVER_REUSING_NUMBERS = ("runs", "logs")
_WITHOUT_ROWID = ("facts", "claims", "document_uses", "blob_uses")

_INDEXES = (
    "UNIQUE INDEX runs_by_id ON runs (id)",
    "INDEX runs_by_name ON runs (name)",
    "INDEX runs_by_workflow ON runs (workflow)",
    "INDEX runs_by_status ON runs (status)",
    "INDEX runs_by_parent ON runs (parent_id)",
    "INDEX runs_by_created ON runs (created)",
    'INDEX facts_by_number ON facts ("key", number, run)',
    'INDEX facts_by_text ON facts ("key", text, run) WHERE text IS NOT NULL',
    "INDEX claims_by_run ON claims (run)",
    "UNIQUE INDEX steps_by_name ON steps (run, name)",
    "INDEX steps_in_order ON steps (run, number)",
    "INDEX steps_by_cache_key ON steps (cache_key, finished) WHERE cache_key IS NOT NULL",
    "INDEX cached_steps_by_operator ON steps (operator, finished) WHERE cache_key IS NOT NULL",
    "INDEX cached_steps_by_name ON steps (operator, name, finished) WHERE cache_key IS NOT NULL",
    "INDEX curves_by_step ON curves (run, step, name)",
    "INDEX logs_in_order ON logs (run, number)",
    "INDEX logs_by_step ON logs (run, step, number)",
    "UNIQUE INDEX links_by_run ON links (run, step, role, kind, name)",
    "INDEX links_by_target ON links (kind, name)",
    'INDEX blob_uses_by_key ON blob_uses ("key")',
    "INDEX model_versions_by_run ON model_versions (run_id)",
    "INDEX alias_moves_by_name ON alias_moves (name)",
)


def upgrade() -> None:
    for table, columns in _TABLES.items():
        op.create_table(
            table,
            *map(_column, columns.split()),
            sqlite_autoincrement=table in _NEVER_REUSING_NUMBERS,
            sqlite_with_rowid=table not in _WITHOUT_ROWID,
        )
    for index in _INDEXES:
        op.execute(f"CREATE {index}")
    if op.get_bind().dialect.name == "sqlite":
        _index_text()


def _column(spec: str) -> sa.Column[Any]:
    name, _, kind = spec.strip("*?").partition(":")
    key = spec.startswith("*")
    if name == "run":
        owner = sa.ForeignKey("runs.number", ondelete="CASCADE")
        return sa.Column(name, _SERIAL, owner, primary_key=key, nullable=False, autoincrement=False)
    return sa.Column(name, _TYPES[kind or "text"], primary_key=key, nullable=spec.endswith("?"))


def _index_text() -> None:
    options = "content='run_texts', content_rowid='run', columnsize=0, tokenize='trigram case_sensitive 1'"
    op.execute(f"CREATE VIRTUAL TABLE text_index USING fts5(text, {options})")
    add = "INSERT INTO text_index(rowid, text) VALUES (new.run, new.text);"
    drop = "INSERT INTO text_index(text_index, rowid, text) VALUES ('delete', old.run, old.text);"
    triggers = ("added", "INSERT", add), ("changed", "UPDATE", f"{drop} {add}"), ("dropped", "DELETE", drop)
    for name, event, body in triggers:
        op.execute(f"CREATE TRIGGER text_{name} AFTER {event} ON run_texts BEGIN {body} END")
