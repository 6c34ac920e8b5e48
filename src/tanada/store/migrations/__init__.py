"""Brings a database to the current schema. Alembic is slow to import, so only an older store loads it."""

from __future__ import annotations

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, inspect, select

from tanada.errors import IncompatibleStore, StoreError
from tanada.store import schema, sqlite
from tanada.store.database import Database

FOLDER = Path(__file__).parent
REVISIONS = ("0001",)  # oldest first, as in versions/

_stamp = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def prepare(database: Database) -> None:
    with database.read() as connection:
        if _revision(connection, database) == REVISIONS[-1]:
            return
    with database.write() as connection:
        revision = _revision(connection, database)  # another process may have been first
        if revision is None:
            _create(connection, database)
        elif revision != REVISIONS[-1]:
            upgrade(connection)


def _revision(connection: Connection, database: Database) -> str | None:
    if not connection.dialect.has_table(connection, _stamp.name):
        return None
    revision: str | None = connection.scalar(select(_stamp.c.version_num))
    if revision is not None and revision not in REVISIONS:
        raise IncompatibleStore(
            f"A newer Tanada wrote the store {database.path}: its schema is {revision}, and this version knows up to "
            f"{REVISIONS[-1]}. Upgrade Tanada, or set TANADA_HOME to another folder."
        )
    return revision


def _create(connection: Connection, database: Database) -> None:
    if inspect(connection).get_table_names():
        raise StoreError(f"The database {database.path} holds another program's tables. Give Tanada one of its own.")
    schema.metadata.create_all(connection, checkfirst=False)
    for statement in sqlite.TEXT_INDEX:
        connection.exec_driver_sql(statement)
    _stamp.create(connection)
    connection.execute(_stamp.insert(), {"version_num": REVISIONS[-1]})


def upgrade(connection: Connection) -> None:
    """Runs the missing migrations inside the caller's transaction, so that a failure changes nothing."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
