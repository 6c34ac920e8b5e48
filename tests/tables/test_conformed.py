import datetime as dt
from decimal import Decimal
from typing import Literal

import pandas as pd
import pyarrow as pa
import pytest

from tanada.errors import InvalidInput
from tanada.tables.dataset import Dataset
from tanada.tables.schema import Column, Schema


class Order(Schema):
    id: str
    count: int
    price: float | None
    size: Literal["S", "L"]


def test_the_schema_guides_reading_and_others_pass_through(saved):
    rows = saved("ＩＤ,extra,Count,price,size\n12,1,007,3,S\n1.50,2,8.0,NA,L\n")
    assert rows.to_arrow()["ＩＤ"].to_pylist() == [12, 1.5]
    conformed = rows.conformed(Order)
    assert conformed.to_arrow().to_pydict() == {
        "id": ["12", "1.50"],
        "extra": [1, 2],
        "count": [7, 8],
        "price": [3, None],
        "size": ["S", "L"],
    }
    assert conformed.describe()[3] == Column("price", "float", True)
    assert conformed.source == rows.source
    assert conformed.conformed(Order) is conformed


def test_every_fault_is_reported_at_once_with_its_place(saved):
    with pytest.raises(InvalidInput) as raised:
        saved('Orders\n\nkey,count,price,size\n"a\nb",1.5,1,S\n\nc,,cheap,XL\n').conformed(Order)
    first, *faults = str(raised.value).splitlines()
    assert first.endswith("table.csv does not fit its schema.")
    expected = [
        'needs column "id"',
        '"count" must be int, but has "1.5" in row 1 (line 4)',
        '"count" has missing values: row 2 (line 7)',
        '"price" must be float, but has "cheap" in row 2 (line 7)',
        '"size" must be one of "S", "L", but has "XL" in row 2 (line 7)',
    ]
    assert [part in fault for part, fault in zip(expected, faults, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1, None], "float", [1.0, None]),
        ([1.0, None], "int", [1, None]),
        ([0, 1], "bool", [False, True]),
        ([3], "decimal", [Decimal(3)]),
        ([Decimal("0.3")], "float", [0.3]),
        ([Decimal("2.0")], "int", [2]),
        ([dt.date(2024, 1, 31)], "datetime", [dt.datetime(2024, 1, 31)]),
        ([dt.datetime(2024, 1, 31)], "date", [dt.date(2024, 1, 31)]),
        (pd.Series([pd.Timestamp("2024-01-31", tz="Asia/Tokyo")]), "date", [dt.date(2024, 1, 31)]),
        (["2024-01-31 00:00:00"], "date", [dt.date(2024, 1, 31)]),
        (["2024-01-31"], "datetime", [dt.datetime(2024, 1, 31)]),
        (["1.10", "2"], "decimal", [Decimal("1.10"), Decimal(2)]),
        (["Yes", "0"], "bool", [True, False]),
        (["01:30:00", "PT1S"], "timedelta", [dt.timedelta(minutes=90), dt.timedelta(seconds=1)]),
        (["[1, 2]", "[]"], "list", [[1, 2], []]),
        (["é"], "bytes", ["é".encode()]),
        (pd.Series(["1", "2", ""], dtype="category"), "int", [1, 2, None]),
        (pd.Series(["1.5", "NA"]), "float", [1.5, None]),
        ([None], "text", [None]),
        ([], "int", []),
    ],
    ids=str,
)
def test_conversions(values, kind, expected):
    rows = Dataset({"x": values}).conformed([Column("x", kind, True)])
    assert rows.to_arrow()["x"].to_pylist() == expected
    assert rows.describe()[0].kind == kind


@pytest.mark.parametrize(
    ("values", "column", "message"),
    [
        ([1.0, 1.5], ("int",), '"1.5" in row 2'),
        ([1.0, float("inf")], ("int",), '"inf" in row 2'),
        ([2.0**63], ("int",), "in row 1"),
        (["99999999999999999999", "0x10"], ("int",), '"99999999999999999999" in row 1, "0x10" in row 2'),
        ([0, 2], ("bool",), '"2" in row 2'),
        ([dt.datetime(2024, 1, 31, 9)], ("date",), "09:00:00"),
        ([None, 7], ("text", True), 'must be text, but is int: "7" in row 2'),
        ([True], ("float",), "must be float, but is bool"),
        (pd.Series([1.0, float("nan")]), ("float",), "missing values: row 2"),
        ([1, 3], ("int", False, (1, 2)), '"3" in row 2'),
        (pd.Series(["a", "c"], dtype="category"), ("text", False, ("a", "b")), '"c" in row 2'),
        (["x"] * 2000, ("float",), "in row 3 and 1,997 more"),
        (["[1]", '["a"]'], ("list",), "several types"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(values, column, message):
    with pytest.raises(InvalidInput, match=f'Column "x" .*{message}'):
        Dataset({"x": values}).conformed([Column("x", *column)])


def test_what_fits_is_left_alone():
    rows = Dataset({"a": pa.array([1], pa.int8()), "b": pd.Series(["x"], dtype="category"), "c": [{"k": 1}]})
    assert rows.conformed([Column("a", "int"), Column("b", "text", True, ("x",)), Column("c", "any", True)]) is rows


def test_a_file_without_rows_takes_the_schemas_types(saved):
    kinds = [column.kind for column in saved("id,count,price,size\n").conformed(Order).describe()]
    assert kinds == ["text", "int", "float", "text"]


def test_an_index_that_a_schema_names_becomes_a_column():
    rows = Dataset.of_frame(pd.DataFrame({"id": [5, 3], "x": [1, 2]}).set_index("id"))
    assert rows.conformed([Column("x", "int")]) is rows
    assert rows.conformed([Column("id", "int")]).to_pandas()["id"].tolist() == [5, 3]
