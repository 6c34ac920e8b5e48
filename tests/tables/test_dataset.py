import copy
import gc
import pickle
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tanada.errors import InvalidInput
from tanada.tables.dataset import Dataset
from tanada.tables.schema import Column

COLUMNS = {"n": [1, 2], "name": ["a", None]}


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        pa.record_batch,
        Dataset,
        lambda columns: [{"n": 1, "name": "a"}, {"n": 2}],
        lambda columns: {"n": range(1, 3), "name": pl.Series(columns["name"])},
        lambda columns: pa.table(pl.DataFrame(columns)),
        lambda columns: pa.Table.from_pandas(pd.DataFrame(columns, index=[7, 3])),
    ],
)
def test_every_source_gives_the_same_table(make):
    rows = Dataset(make(COLUMNS))
    assert (len(rows), rows.columns, rows.source, rows.stored) == (2, ["n", "name"], None, None)
    assert rows.describe() == (Column("n", "int"), Column("name", "text", True))
    assert rows.to_arrow().to_pydict() == rows.to_polars().to_dict(as_series=False) == COLUMNS
    assert [batch.num_rows for batch in rows.batches(1)] == [1, 1]
    pd.testing.assert_frame_equal(rows.to_pandas(), pd.DataFrame(COLUMNS))


def test_other_libraries_read_it_as_an_arrow_stream():
    rows = Dataset(COLUMNS)
    assert pa.table(rows).to_pydict() == COLUMNS
    assert duckdb.from_arrow(rows).sum("n").fetchall() == [(3,)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (5, "cannot be made from int"),
        (np.zeros((2, 2)), "cannot be made from ndarray"),
        (pd.Series([1]), "cannot be made from Series"),
        ([[1, 2]], "Row 1 is list"),
        ({"a": 1}, 'Column "a" is one int'),
        ({"a": "text"}, 'Column "a" is one str'),
        ({"a": [1], "b": [1, 2]}, '"b" has 2 values, but "a" has 1'),
        ({"a": [1, "x"]}, r"mixes int \(1 in row 1\) and str \('x' in row 2\)"),
        (pd.DataFrame({"a": [object()]}), 'Column "a" holds object'),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 'more than one column named "a"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_source_that_is_no_table(source, message):
    with pytest.raises(InvalidInput, match=message):
        Dataset(source)


def test_unusual_arrow_types_become_usual_ones():
    columns = {"c": pl.Series(["a", None], dtype=pl.Categorical), "l": [["a"], None], "s": [{"k": "v"}, None]}
    table = pa.table(pl.DataFrame(columns)).append_column("d", pa.array(["b", None]).dictionary_encode("encode"))
    rows = pickle.loads(pickle.dumps(Dataset(table)))
    assert rows.to_arrow().to_pydict() == table.to_pydict()
    assert rows.to_pandas().isna().to_numpy().tolist() == [[False] * 4, [True] * 4]


def test_file_options_are_refused_for_other_sources():
    with pytest.raises(InvalidInput, match="encoding: only for files"):
        Dataset(COLUMNS, encoding="cp932")


@pytest.mark.parametrize("make", [Dataset, Dataset.of_frame, lambda frame: Dataset(dict(frame.items()))])
def test_changing_the_frame_changes_nothing_even_after_the_dataset_is_gone(make):
    frame = pd.DataFrame({"x": [1.0, 2.0], "n": pd.array([1, None]), "c": pd.Categorical(["a", "b"]), "s": ["a", "b"]})
    table = make(frame).to_arrow()
    before = table.to_pydict()
    gc.collect()
    frame.loc[0, "x"], frame.loc[0, "n"], frame.loc[0, "c"], frame.loc[0, "s"] = 9.0, 9, "b", "z"
    assert table.to_pydict() == before


def test_a_frames_numbers_are_not_copied():
    frame = pd.DataFrame({"x": np.arange(1000.0)})
    assert np.shares_memory(Dataset(frame).to_arrow()["x"].chunk(0).to_numpy(), frame["x"].to_numpy())


def test_changing_an_array_or_a_result_changes_nothing():
    array, matrix = np.array([1.0, np.nan]), np.ones((2, 2))
    rows = Dataset({"x": array, "m": matrix, "n": [1, 2], "c": pd.Series(["a", "b"], dtype="category")})
    array[:] = matrix[:] = 0
    frame = rows.to_pandas()
    frame.loc[0, "n"], frame.loc[0, "c"] = 9, "b"
    assert rows.to_arrow().to_pydict() == {"x": [1.0, None], "m": [[1, 1], [1, 1]], "n": [1, 2], "c": ["a", "b"]}


def test_only_a_named_index_is_kept():
    frame = pd.DataFrame({"x": [1, 2]}, index=[7, 3])
    assert Dataset(frame).columns == ["x"]
    assert Dataset(frame.rename_axis("id")).to_pandas().to_dict("list") == {"id": [7, 3], "x": [1, 2]}
    assert Dataset(frame.set_index("x", drop=False)).columns == ["x"]


def test_gaps_do_not_round_long_integers_in_pandas():
    frame = Dataset({"id": [2**53 + 1, None], "n": [1, None], "flag": [True, None]}).to_pandas()
    assert frame["id"][0] == 2**53 + 1
    assert frame.dtypes.astype(str).tolist() == ["Int64", "float64", "boolean"]


def test_a_pickle_holds_the_rows(saved, tmp_path):
    rows = saved("n,name\n1,a\n2,\n")
    pickled = pickle.dumps(rows)
    (tmp_path / "table.csv").unlink()
    assert pickle.loads(pickled).to_arrow().to_pydict() == COLUMNS
    assert pickle.loads(pickled).source == rows.source
    assert copy.deepcopy(rows) is rows


def test_repr(saved):
    rows = saved("名前,n\n花子,1\nBo,\n")
    assert repr(rows).endswith("table.csv', not read yet)")
    assert len(rows) == 2
    assert repr(rows) == "Dataset: 2 rows, 2 columns\n名前  n\ntext  int?\n花子  1\nBo"
    assert "more" in repr(Dataset({f"column_{number}": range(9) for number in range(99)}))


def test_heavy_libraries_load_only_when_needed(saved):
    path = saved("Title\n\nday;x;sex\n31.01.2024;1,5;male\n01.02.2024;NA;NA\n").source["location"]
    program = """
import sys
from tanada.tables.dataset import Column, Dataset
def loaded(): return sorted({"numpy", "pyarrow", "pandas", "polars", "duckdb", "fsspec"} & set(sys.modules))
rows = Dataset(sys.argv[1])
print(loaded())
rows.conformed([Column("x", "float", True)]).write_arrow(__import__("io").BytesIO())
print(loaded())
"""
    output = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["[]", "['numpy', 'pyarrow']"]
