import contextlib
import datetime as dt
import decimal
import sqlite3
from pathlib import Path

import pytest

from tanada.errors import InvalidInput
from tanada.ops import sql
from tanada.ops.sql import read_sql

pytestmark = pytest.mark.filterwarnings("error")

URL = "sqlite:///my shop#1.db"
SALES = [{"id": 1, "item": "tea", "price": None}, {"id": 2, "item": None, "price": 2.5}]
SALES.append({"id": 2**60 + 1, "item": "o'clock", "price": 3.0})


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sql, "BATCH_ROWS", 1)  # so that types must be reconciled across batches
    with contextlib.closing(sqlite3.connect("my shop#1.db")) as database, database:
        database.execute("CREATE TABLE 'sales.csv' (id INTEGER, item TEXT, price NUMERIC)")
        database.executemany("INSERT INTO 'sales.csv' VALUES (:id, :item, :price)", SALES)
    Path("sales.csv").write_text(f"id,item,price\n1,tea,\n2,,2.5\n{2**60 + 1},o'clock,3\n")


@pytest.fixture(params=[URL, None], ids=["sqlite", "files"])
def url(request):
    return request.param


def rows_of(*arguments, **options):
    return read_sql(*arguments, **options).to_arrow().to_pylist()


def test_types_and_nulls_are_kept(url):
    assert repr(rows_of('-- all; of them\nSELECT * FROM "sales.csv" ORDER BY id; ', url)) == repr(SALES)


def test_parameters_are_bound_and_quotes_left_alone(url):
    query = """SELECT id, ' :item;' AS note FROM "sales.csv" WHERE item = :item OR id IN :ids ORDER BY id"""
    found = rows_of(query, url, {"item": "o'clock", "ids": [2, 5], "unused": 0})
    assert found == [{"id": 2, "note": " :item;"}, {"id": 2**60 + 1, "note": " :item;"}]


def test_an_empty_result_has_its_columns(url):
    rows = read_sql('SELECT id, item FROM "sales.csv" WHERE id < 0', url)
    assert (len(rows), rows.columns) == (0, ["id", "item"])


def test_duckdbs_own_syntax_works():
    query = "SELECT :day::DATE AS day, 1.50 AS price, {'a': 1}.a AS a, [7, 8][1:1] AS head"
    expected = {"day": dt.date(2024, 1, 31), "price": decimal.Decimal("1.50"), "a": 1, "head": [7]}
    assert rows_of(query, params={"day": "2024-01-31"}) == [expected]
    assert rows_of("PIVOT (SELECT 'x' AS k, 2.5::DOUBLE AS v) ON k USING sum(v)") == [{"x": 2.5}]


@pytest.mark.parametrize(
    "query",
    [
        'DELETE FROM "sales.csv"',
        'WITH t AS (SELECT 1) DELETE FROM "sales.csv"',
        "COPY (SELECT 1) TO 'sales.csv'",
        "VACUUM INTO 'copy.db'",
        "SELECT 1; ATTACH 'new.db' AS other",
    ],
)
def test_nothing_is_written(url, query):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InvalidInput, match=r"only reads|readonly|one statement"):
        read_sql(query, url)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_missing_sqlite_file_is_not_created():
    with pytest.raises(InvalidInput, match=r"no SQLite file .*absent\.db"):
        read_sql("SELECT 1", "sqlite:///absent.db")
    assert not Path("absent.db").exists()


def test_duckdb_downloads_no_extensions():
    assert rows_of("SELECT current_setting('autoinstall_known_extensions') AS installs") == [{"installs": False}]


@pytest.mark.parametrize("url", ["nodriver://me:hunter2@/shop", "nodriver:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2"])
def test_a_password_is_refused_and_not_repeated(url):
    with pytest.raises(InvalidInput, match="url_secret") as refusal:
        read_sql("SELECT 1", url)
    assert "hunter2" not in str(refusal.value)


def test_the_url_can_come_from_a_secret(monkeypatch):
    with pytest.raises(InvalidInput, match="SHOP_DB is not set"):
        read_sql("SELECT 1", url_secret="SHOP_DB")
    monkeypatch.setenv("SHOP_DB", URL)
    assert len(read_sql('SELECT * FROM "sales.csv"', url_secret="SHOP_DB")) == 3


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "is empty"),
        ("SELECT * FROM absent", "absent"),
        ("SELECT :sinse", 'Did you mean "since"'),
        ("SELECT 1 AS a, 2 AS a", 'several columns named "a"'),
    ],
)
def test_a_bad_query_is_explained(url, query, message):
    with pytest.raises(InvalidInput, match=message):
        read_sql(query, url, {"since": 1})


@pytest.mark.parametrize("batch_rows", [1, 10])
def test_a_column_of_mixed_types_is_refused(monkeypatch, batch_rows):
    monkeypatch.setattr(sql, "BATCH_ROWS", batch_rows)
    with pytest.raises(InvalidInput, match=r"mixed.*CAST"):
        read_sql("SELECT 'a' AS mixed UNION ALL SELECT 1", URL)


def test_a_missing_driver_is_explained():
    with pytest.raises(InvalidInput, match="no driver for nodriver"):
        read_sql("SELECT 1", "nodriver:///shop")
