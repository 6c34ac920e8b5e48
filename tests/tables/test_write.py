import csv
import datetime as dt
import json
import math
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from tanada.errors import InvalidInput
from tanada.tables.dataset import Dataset

FORMULAS = ["=1+1", "+81 3", "-a", "@me", "\t=1", " =1", "＝1", "'=1", "=SUM(1,2)"]
EVERY_KIND = {
    "int": [2**60 + 1, None],
    "float": [1.0, -math.inf],
    "text": ["007", 'a "b",\nc'],
    "bool": [True, None],
    "date": [dt.date(2024, 1, 31), None],
    "datetime": [dt.datetime(2024, 1, 31), dt.datetime(2024, 1, 31, 9, 30, 0, 5)],
    "zoned": [dt.datetime(2024, 1, 31, tzinfo=dt.UTC), None],
    "timedelta": [dt.timedelta(days=-1, seconds=1.5), None],
    "decimal": [Decimal("1.10"), None],
    "list": [[1, 2], []],
    "category": pd.Series(["a", "b"], dtype="category"),
}


@pytest.mark.parametrize("suffix", ["csv", "TSV", "csv.gz", "csv.zst", "jsonl", "jsonl.gz", "parquet"])
def test_every_kind_comes_back_with_its_schema(tmp_path, suffix):
    rows, path = Dataset(EVERY_KIND), tmp_path / "new" / f"t.{suffix}"
    rows.write(path)
    assert Dataset(path).conformed(rows.describe()).to_arrow().to_pydict() == rows.to_arrow().to_pydict()
    assert list(path.parent.iterdir()) == [path]


def test_a_plain_table_gives_a_plain_file(tmp_path):
    Dataset({"name": ["Ann", None], "x": [-1.0, 0.5], "code": ["007", "-1"]}).write(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == b"name,x,code\nAnn,-1.0,007\n,0.5,-1\n"


def test_a_spreadsheet_finds_no_formula_and_we_find_the_text(tmp_path):
    columns = {"=name": FORMULAS, "n": [-1] * len(FORMULAS)}
    Dataset(columns).write(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file)] == [f"'{cell}" for cell in ["=name", *FORMULAS]]
    assert Dataset(tmp_path / "t.csv").to_arrow().to_pydict() == columns


@pytest.mark.parametrize(
    "columns",
    [
        {"x": ["1", "2"]},
        {"x": ["NA", "N/A", "", None, " a "], "n": [1, None, 2, None, 3]},
        {"x": [1.5, None, 2.0]},
        {"x": ["a", None]},
        {"x": ["a;b", "c;d"]},
        {"x": ["1,234", "5,678"], "n": [1, 2]},
        {"1": [1, 2], "2": ["3", "4"]},
        {"x": [None] * 300 + [" NA ", "NA"], "n": list(range(302))},
    ],
    ids=lambda columns: str(columns)[:30],
)
def test_a_csv_comes_back_without_a_schema(tmp_path, columns):
    Dataset(columns).write(tmp_path / "t.csv")
    assert Dataset(tmp_path / "t.csv").to_arrow().to_pydict() == columns


def test_json_lines_are_strict_json(tmp_path):
    Dataset({"x": [math.inf], "名": ["花"]}).write(tmp_path / "t.jsonl")
    assert json.loads((tmp_path / "t.jsonl").read_bytes()) == {"x": "Infinity", "名": "花"}


def test_an_encoding_for_excel(tmp_path):
    Dataset({"名": ["花"]}).write(tmp_path / "t.csv", encoding="utf-8-sig")
    assert (tmp_path / "t.csv").read_bytes() == "\ufeff名\n花\n".encode()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("old")
    with pytest.raises(InvalidInput, match='cp932 has no "😀"'):
        Dataset({"x": ["😀"]}).write(path, encoding="cp932")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize(
    ("name", "message"),
    [("t.xlsx", "end its name in"), ("t.csv", '"x" holds bytes'), ("file/t.parquet", "Cannot write")],
)
def test_refusals(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match=message):
        Dataset({"x": [b"\xff"]}).write(tmp_path / name)


def test_a_table_of_many_small_chunks_is_written_in_order(tmp_path):
    table = pa.concat_tables(pa.table({"n": [n], "x": [n / 2], "name": [f"a,{n}"]}) for n in range(50))
    Dataset(table).write(tmp_path / "rows.csv")
    assert Dataset(tmp_path / "rows.csv").to_arrow().to_pylist() == table.to_pylist()
