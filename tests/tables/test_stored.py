import datetime as dt
import io
import pickle
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tanada.errors import InvalidInput, StoreError
from tanada.tables import arrow_file
from tanada.tables.dataset import Dataset
from tanada.tables.schema import Column


@pytest.fixture
def store(tmp_path):
    def store(rows):
        with (tmp_path / "table.arrow").open("wb") as sink:
            rows.write_arrow(sink)
        return Dataset.from_arrow_file(lambda: str(tmp_path / "table.arrow"), stored="key")

    return store


def bytes_of(table):
    sink = io.BytesIO()
    Dataset(table).write_arrow(sink)
    return sink.getvalue()


def test_the_file_is_opened_only_when_needed():
    opened = []
    rows = Dataset.from_arrow_file(lambda: opened.append(True), stored="key")
    assert (Dataset(rows).conformed(()).stored, opened) == ("key", [])


def test_only_an_unchanged_table_is_still_the_stored_one(store):
    rows = store(Dataset({"x": [1]}))
    assert rows.conformed([Column("x", "int")]) is rows
    assert rows.conformed([Column("x", "float")]).stored is None
    assert rows.conformed([Column("X", "int")]).stored is None
    assert pickle.loads(pickle.dumps(rows)).to_arrow() == rows.to_arrow()


@pytest.mark.parametrize("make", [Dataset, Dataset.of_frame])
def test_readers_copy_nothing_and_harm_nobody(store, tmp_path, make):
    numbers = np.arange(500_000)
    rows = store(make(pd.DataFrame({"a": numbers, "b": numbers / 2})))
    content, before = (tmp_path / "table.arrow").read_bytes(), pa.total_allocated_bytes()
    tracemalloc.start()
    one, other = rows.to_pandas(), rows.conformed([Column("B", "float")]).to_pandas()
    one.loc[0, "a"], one.iloc[1, 1] = -1, -1.0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pa.total_allocated_bytes() - before < numbers.nbytes / 4
    assert one[:2].to_numpy().tolist() == [[-1, 0], [1, -1]]
    assert other[:2].to_numpy().tolist() == rows.to_pandas()[:2].to_numpy().tolist() == [[0, 0], [1, 0.5]]
    assert (tmp_path / "table.arrow").read_bytes() == content


def test_what_lies_under_a_gap_does_not_reach_the_bytes():
    hidden = pa.array(np.array([1, 99]), mask=np.array([False, True]))
    assert bytes_of({"x": hidden}) == bytes_of({"x": [1, None]}) != bytes_of({"x": [1, 99]})


def test_a_very_large_table_is_cut_the_same_way_however_it_is_chunked(monkeypatch):
    monkeypatch.setattr(arrow_file, "ONE_BATCH_BYTES", 1000)
    monkeypatch.setattr(arrow_file, "BATCH_BYTES", 500)
    table = pa.table({"n": range(99), "s": ["ab"] * 99, "c": pa.array(["x", "y", "z"] * 33).dictionary_encode()})
    content = bytes_of(table)
    assert content == bytes_of(pa.concat_tables([table[:7], table[7:]]))
    assert pa.ipc.open_file(content).num_record_batches > 1
    assert pa.ipc.open_file(content).read_all() == table


def test_a_damaged_file(store, tmp_path):
    rows = store(Dataset({"x": [1]}))
    (tmp_path / "table.arrow").write_bytes(b"ARROW1")
    with pytest.raises(StoreError, match="damaged"):
        len(rows)


FRAMES = {
    "dtypes": pd.DataFrame(
        {
            "small": np.array([1, 2], "uint8"),
            "float": [np.nan, 1.5],
            "nullable": pd.array([1, None], "Int32"),
            "full nullable": pd.array([1.0, 2.0], "Float64"),
            "flag": [True, False],
            "category": pd.Categorical(["b", "a"], ["b", "a", "unused"], ordered=True),
            "text": ["a", None],
            "string": pd.array(["a", None], "string"),
            "object": pd.Series(["a", None], dtype=object),
            "object integers": pd.Series([1, None], dtype=object),
            "lists": [[1], [2, 3]],
            "date": [dt.date(2024, 1, 1)] * 2,
            "decimal": [Decimal("1.5")] * 2,
            "zoned": pd.date_range("2024", periods=2, tz="Asia/Tokyo"),
            "span": pd.to_timedelta([1, 2], "s"),
            "period": pd.period_range("2024", periods=2, freq="M"),
            "bins": pd.cut([1, 5], [0, 2, 9]),
        }
    ),
    "unnamed index": pd.DataFrame({"x": [1, 2]}, index=[7, 7]),
    "range": pd.DataFrame({"x": [1, 2]}, index=pd.RangeIndex(10, 14, 2, name="id")),
    "levels": pd.DataFrame({"x": [1]}, index=pd.MultiIndex.from_tuples([("a", 1)], names=["k", None])),
    "times": pd.DataFrame({"x": [1, 2, 3]}, index=pd.date_range("2024", periods=3, freq="D")),
    "numbered columns": pd.DataFrame(np.eye(2)),
    "column levels": pd.DataFrame({"k": [1], "x": [2.0]}).groupby("k").agg(["min", "max"]),
    "grouped by bins": pd.DataFrame({"x": [1, 5]}).groupby([pd.cut([1, 5], [0, 2, 9]), ["a", "b"]]).sum(),
    "counts of bins": pd.cut(pd.Series([1, 5, 6]), 2).value_counts().to_frame(),
    "no rows": pd.DataFrame({"x": pd.Series([], dtype="int32"), "s": pd.Series([], dtype="str")}),
    "no columns": pd.DataFrame(index=["a", "b"]),
    "only a range": pd.DataFrame(index=range(3)),
    "nothing": pd.DataFrame(),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_a_frame_comes_back_as_it_went_in(store, frame, monkeypatch):
    monkeypatch.setattr(arrow_file, "PRIVATE_MAPPING_BYTES", 0)
    rows = Dataset.of_frame(frame)
    pd.testing.assert_frame_equal(rows.to_pandas(), frame)
    pd.testing.assert_frame_equal(store(rows).to_pandas(), frame)
    assert not any(name.startswith("__") for name in rows.columns)


@pytest.mark.parametrize("frame", [pd.DataFrame({"x": [1, "a"]}), pd.DataFrame({"x": [1], 2: [1]})])
def test_a_frame_that_would_come_back_changed_is_refused(frame):
    with pytest.raises(InvalidInput, match="Pickled"):
        Dataset.of_frame(frame)


def test_another_process_gets_the_same_frame(store, tmp_path):
    store(Dataset.of_frame(FRAMES["dtypes"]))
    program = """
import pickle, sys
from tanada.tables.dataset import Dataset
rows = Dataset.from_arrow_file(lambda: sys.argv[1])
len(rows)
pickle.dump(rows.to_pandas(), sys.stdout.buffer)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "table.arrow"], capture_output=True, check=True)
    pd.testing.assert_frame_equal(pickle.loads(done.stdout), FRAMES["dtypes"])


def test_bins_are_text_categories_outside_pandas(store):
    rows = store(Dataset(pd.DataFrame({"x": pd.cut([1, 5], [0, 2, 9])})))
    assert rows.to_arrow()["x"].to_pylist() == ["(0, 2]", "(2, 9]"]
