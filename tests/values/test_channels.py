import dataclasses
import datetime as dt
import decimal
import enum
import math
import zoneinfo
from typing import Any, Literal, NamedTuple, NewType, TypedDict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from plotly import graph_objects

import tanada as td
from tanada.values.encoded import dumps, identity, loads
from tanada.values.resolve import ANY


class Color(enum.Enum):
    RED = "r"


class Point(NamedTuple):
    x: float
    color: Color


@dataclasses.dataclass
class Shape:
    points: list[Point]
    name: str | None = None


class Options(TypedDict):
    depth: int


class Custom:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value


def through_two_steps(annotation, value):
    @td.operator
    def same(value: annotation) -> annotation:
        return value

    @td.workflow
    def flow(value: annotation) -> annotation:
        return same(same(value))

    return flow.run(value).result


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, 2**80),
        (float, -math.inf),
        (str, "棚田\0\udc80"),
        (bytes, b"\xff"),
        (Literal["a", 1], 1),
        (Color, Color.RED),
        (dt.date, dt.date(2024, 2, 29)),
        (dt.datetime, dt.datetime(2024, 3, 1, 9, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))),
        (dt.timedelta, dt.timedelta(days=400, microseconds=1)),
        (pd.Timestamp, pd.Timestamp("2024-03-01 09:00:00.000000001", tz="Asia/Tokyo")),
        (pd.Timedelta, pd.Timedelta(hours=1)),
        (NewType("Id", int), 5),
        (decimal.Decimal, decimal.Decimal("1.50")),
        (dict[tuple[int, str], set[int]], {(1, "$"): {3, 4}}),
        (float | int | None, 3),
        (Shape, Shape([Point(1.5, Color.RED)])),
        (Options, {"depth": 3}),
        (Any, {"$": "blob", "key": [1, (2, None)]}),
        (td.Pickled[Custom], Custom({1})),
    ],
)
def test_a_value_comes_back_as_it_went_in(annotation, value):
    result = through_two_steps(annotation, value)
    assert result == value and type(result).__name__ == type(value).__name__


def test_tables_arrays_and_figures_come_back_as_they_went_in():
    frame = pd.DataFrame({"a": [1.5, None], "b": pd.Categorical(["x", "y"])}, index=pd.Index([7, 9], name="id"))
    polars, arrow, array = (
        pl.DataFrame({"a": [1, None]}),
        pa.table({"a": ["é"]}),
        np.arange(6, dtype="f4").reshape(2, 3),
    )
    drawn = Figure()
    drawn.add_subplot().set_title("loss")
    interactive = graph_objects.Figure(graph_objects.Bar(y=[1, 2]))
    annotation = tuple[pd.DataFrame, pl.DataFrame, pa.Table, np.ndarray, Figure, graph_objects.Figure]
    result = through_two_steps(annotation, (frame, polars, arrow, array, drawn, interactive))
    pd.testing.assert_frame_equal(result[0], frame)
    np.testing.assert_array_equal(result[3], array, strict=True)
    assert result[1].equals(polars) and result[2].equals(arrow)
    assert (result[4].axes[0].get_title(), result[5].data[0].y) == ("loss", (1, 2))
    assert td.runs()[0].result[4].read_bytes().startswith(b"\x89PNG")


def test_series_and_what_numpy_gives_are_taken():
    series = pd.Series([1.5, None], index=["a", "b"], name=3)
    annotation = tuple[pd.Series, np.float64, list[float], td.Dataset]
    result = through_two_steps(annotation, (series, np.float64(2), np.arange(2.0), {"a": [1]}))
    pd.testing.assert_series_equal(result[0], series)
    assert (*result[1:3], result[3].columns) == (2, [0, 1], ["a"])


def test_input_files_are_read_in_place_and_output_files_are_stored(tmp_path):
    @td.operator
    def copy(source: td.Folder, target: str) -> tuple[str, td.Folder, td.File]:
        import shutil

        shutil.copytree(source, target)
        return str(source), td.Folder(target), td.File(f"{target}/sub/a.txt")

    @td.workflow
    def flow(source: td.Folder, target: str) -> tuple[str, td.Folder, td.File]:
        return copy(source, target)

    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/a.txt").write_text("first")
    run = flow.run(str(tmp_path / "in"), str(tmp_path / "out"))
    (tmp_path / "out/sub/a.txt").write_text("changed")
    seen, folder, file = run.result
    assert (seen, (folder / "sub/a.txt").read_text(), file.read_text()) == (str(tmp_path / "in"), "first", "first")


def test_a_step_may_change_what_it_receives_without_harming_others():
    @td.operator
    def spoil(frame: pd.DataFrame, array: np.ndarray, items: list[int]) -> float:
        seen = frame.a.sum() + array.sum() + sum(items)
        frame.loc[0, "a"] = array[0] = items[0] = 99
        return seen

    @td.workflow
    def flow(frame: pd.DataFrame, array: np.ndarray) -> list[float]:
        first = spoil(frame, array, [1])
        array += 1
        return [first, spoil(frame, array, [1]).after(first), spoil(frame, array, [1]).after(first)]

    assert flow.options(workers=1).run(pd.DataFrame({"a": [1.0]}), np.ones(1)).result == [3, 4, 4]


def test_nothing_is_pickled_unless_declared():
    with pytest.raises(td.CheckFailed, match=r"td.Pickled\[Custom\]"):
        through_two_steps(Any, Custom(1))


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4) | st.dates()
keys = st.sampled_from(["$", "key", "items"]) | scalars
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner))


class Inline:
    lenient = False

    def encode(self, channel, value):
        return channel.encode(value, self)

    def decode(self, channel, data):
        return channel.decode(data, self)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(values, values)
def test_the_stored_form_is_exact_and_its_identity_tells_values_apart(first, second):
    data, other = (ANY.encode(value, Inline()) for value in (first, second))
    assert repr(ANY.decode(loads(dumps(data)), Inline())) == repr(first)
    assert (identity(data) == identity(other)) == (repr(first) == repr(second))
