import os
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
from alembic.script import ScriptDirectory

from tanada.errors import IncompatibleStore, InvalidInput, StoreError
from tanada.store import migrations
from tanada.store.database import Database
from tanada.store.records import NewRun
from tanada.store.store import Store, open_store

NEXT_MIGRATION = """
from alembic import op
revision, down_revision = "next", {previous!r}
def upgrade():
    op.execute("CREATE TABLE added (a INTEGER)")
    {ending}
"""


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def definitions(path):
    return {name: text and "".join(text.split()) for name, text in sql(path, "SELECT name, sql FROM sqlite_master")}


def test_the_migrations_give_the_schema_of_a_new_store(store, settings, tmp_path):
    migrated = Database(settings._replace(home=tmp_path / "migrated"))
    with migrated.write() as connection:
        migrations.upgrade(connection)
    assert definitions(migrated.path) == definitions(store.database.path)
    assert sql(migrated.path, "SELECT * FROM alembic_version") == sql(
        store.database.path, "SELECT * FROM alembic_version"
    )
    scripts = ScriptDirectory(str(migrations.FOLDER)).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == migrations.REVISIONS


@pytest.fixture
def release_with_migration(tmp_path, monkeypatch):
    def install(ending):
        folder = shutil.copytree(migrations.FOLDER, tmp_path / "migrations")
        (folder / "versions/next.py").write_text(
            NEXT_MIGRATION.format(previous=migrations.REVISIONS[-1], ending=ending)
        )
        monkeypatch.setattr(migrations, "FOLDER", folder)
        monkeypatch.setattr(migrations, "REVISIONS", (*migrations.REVISIONS, "next"))

    return install


def test_an_older_store_is_upgraded_and_then_refused_by_the_old_release(
    settings, finished, release_with_migration, monkeypatch
):
    run_id = finished(params={"depth": 3})
    release_with_migration("")
    upgraded = Store(settings)
    assert upgraded.runs.get(run_id).params == {"depth": 3}
    assert "added" in definitions(upgraded.database.path)
    monkeypatch.undo()
    with pytest.raises(IncompatibleStore, match=r"newer Tanada.*Upgrade Tanada"):
        Store(settings)


def test_a_failed_upgrade_changes_nothing(store, settings, release_with_migration):
    before = definitions(store.database.path)
    release_with_migration("1 / 0")
    with pytest.raises(ZeroDivisionError):
        Store(settings)
    assert definitions(store.database.path) == before


def test_a_store_is_opened_once_until_its_folder_is_deleted(store, settings, finished):
    finished()
    assert open_store(settings) is store
    shutil.rmtree(settings.home)
    assert open_store(settings).runs.count() == 0
    open_store(settings).runs.create(NewRun("a", "n", "w"))
    assert Store(settings).runs.count() == 1


def test_a_store_still_works_after_many_others_were_opened(store, settings, finished, tmp_path):
    for index in range(9):
        open_store(settings._replace(home=tmp_path / str(index)))
    assert store.runs.get(finished()).status == "Completed"


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX")
def test_a_new_store_is_private_and_in_wal_mode(store, settings):
    assert stat.S_IMODE(settings.home.stat().st_mode) == 0o700
    assert sql(store.database.path, "PRAGMA journal_mode") == [("wal",)]


def test_the_environment_names_the_database(tmp_path, monkeypatch):
    monkeypatch.setenv("TANADA_HOME", str(tmp_path / "home ?#%"))
    monkeypatch.delenv("TANADA_DATABASE_URL", raising=False)
    assert open_store().database.path == tmp_path / "home ?#%" / "tanada.db"
    monkeypatch.setenv("TANADA_DATABASE_URL", f"sqlite:///{tmp_path}/other/runs.db")
    assert open_store().runs.count() == 0
    assert (tmp_path / "other/runs.db").exists()


@pytest.mark.parametrize("url", ["nonsense", "sqlite://", "sqlite:///:memory:", "otherdb://me:hunter2@/runs"])
def test_an_unusable_database_url_is_refused_without_its_password(settings, url):
    with pytest.raises(InvalidInput, match="TANADA_DATABASE_URL") as refusal:
        open_store(settings._replace(database_url=url))
    assert "hunter2" not in str(refusal.value)


def test_what_is_not_a_store_is_refused(settings):
    settings.home.write_text("a file")
    with pytest.raises(StoreError, match="Cannot create the store's folder"):
        open_store(settings)
    settings.home.unlink()
    settings.home.mkdir()
    (settings.home / "tanada.db").write_text("not a database" * 100)
    with pytest.raises(StoreError, match="damaged"):
        open_store(settings)
    (settings.home / "tanada.db").unlink()
    sql(settings.home / "tanada.db", "CREATE TABLE theirs (a)")
    with pytest.raises(StoreError, match="another program's tables"):
        open_store(settings)


def test_a_run_imports_nothing_heavy(processes):
    loaded = processes.run("""
        for _ in "new", "existing":
            from tanada.store.store import Settings, Store
            Store(Settings.from_environment()).runs.create(NewRun(new_run_id(), "n", "w")).commit(Changes())
        print(*sys.modules)
    """)
    heavy = {"alembic", "fsspec", "numpy", "pyarrow", "pydantic", "sqlalchemy.dialects.postgresql"}
    assert heavy.isdisjoint(loaded.split())


def test_a_worker_writes_artifacts_without_sqlalchemy_or_fsspec(processes, tmp_path):
    size = processes.run(
        """
        for name in [name for name in sys.modules if name.startswith(("tanada", "sqlalchemy"))]:
            del sys.modules[name]
        sys.modules["sqlalchemy"] = sys.modules["fsspec"] = None
        import tanada.store.records
        from tanada.store.artifacts import open_artifacts
        print(open_artifacts(sys.argv[1]).put("run/a", lambda sink: sink.write(b"abc")).size)
        """,
        tmp_path,
    )
    assert size == "3"
