import datetime as dt
import math

import pyarrow as pa
import pytest

from tanada.errors import InvalidInput
from tanada.tables.options import TableWarning
from tanada.tables.schema import Column

JANUARY, FEBRUARY = dt.date(2024, 1, 31), dt.date(2024, 2, 1)


def file_of(cells, delimiter="\t"):
    quoted = (f'"{cell}"' if delimiter in cell else cell for cell in cells)
    return f"key{delimiter}x\n" + "".join(f"k{delimiter}{cell}\n" for cell in quoted)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "+3", "0"], [1, -2, 3, 0]),
        (["1", "2.0", "1e3", ".5", "-inf"], [1.0, 2.0, 1000.0, 0.5, -math.inf]),
        (["1,234.5", "12", "1,000"], [1234.5, 12.0, 1000.0]),
        (["1.234,5", "0,25"], [1234.5, 0.25]),
        (["1\u00a0234,5", "2 000"], [1234.5, 2000.0]),
        (["1'234.5"], [1234.5]),
        (["1,234,567", "12,34,567"], [1234567, 1234567]),
        (["１２．５", "−3"], [12.5, -3.0]),
        (["1", "NA", "n/a", "", "-", "NaN", "#N/A", " null "], [1, *[None] * 7]),
        (["9007199254740993", ""], [9007199254740993, None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["2024-01-31", "2024/2/1", "2024年2月1日"], [JANUARY, FEBRUARY, FEBRUARY]),
        (["31.01.2024", "01.02.2024"], [JANUARY, FEBRUARY]),
        (["1/31/2024", "2/1/2024"], [JANUARY, FEBRUARY]),
        (["31 Jan 2024", "February 1, 2024", "01-FEB-2024"], [JANUARY, FEBRUARY, FEBRUARY]),
        (["2024-01-31", "1/31/2024 1:05 PM"], [dt.datetime(2024, 1, 31), dt.datetime(2024, 1, 31, 13, 5)]),
        (["2024-01-31T09:00:00+09:00", "2024-01-31 00:00 UTC"], [dt.datetime(2024, 1, 31, tzinfo=dt.UTC)] * 2),
    ],
    ids=str,
)
def test_spellings(read, cells, expected):
    values = read(file_of(cells))["x"]
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["1.5", "00.5"],
        ["0x1F", "0x20"],
        ["+819012345678"],
        ["12345678901234567890123", "1"],
        ["9007199254740993", "1.5"],
        ["1e999"],
        ["10²"],
        ["1.2.3"],
        ["192.168.100.200"],
        ["yes", "no"],
        ["US", "NA", "JP"],
        ["Europe", "NA"],
        ["None", "-", "some"],
    ],
    ids=str,
)
def test_text_that_another_type_would_damage(read, cells):
    assert read(file_of(cells))["x"] == cells


def test_na_among_words_is_a_gap_where_the_numbers_use_it_too(read):
    table = read("country,sex,n\nUS,M,1\nNA,NA,NA\nJP,N/A,2\n")
    assert table == {"country": ["US", "NA", "JP"], "sex": ["M", None, None], "n": [1, None, 2]}


def test_a_schema_says_what_na_means(saved):
    def conformed(cells, *column):
        return saved(file_of(cells)).conformed([Column("x", "text", *column)]).to_arrow()["x"].to_pylist()

    assert conformed(["male", "NA"], True) == ["male", None]
    assert conformed(["US", "NA"], True) == ["US", "NA"]
    assert conformed(["Ann", "null"]) == ["Ann", "null"]
    assert conformed(["other", "NA"], True, ("other", "NA")) == ["other", "NA"]


def test_missing_replaces_the_usual_spellings(read):
    assert read("a,b\n-999,N/A\n1,x\n", missing=["-999"]) == {"a": [None, 1], "b": ["N/A", "x"]}


@pytest.mark.parametrize(
    ("cell", "delimiter", "expected"),
    [("1.234", ",", 1.234), ("1,234", ",", 1234), ("1,234", ";", 1.234), ("1.234", "\t", 1.234)],
)
def test_the_delimiter_tells_the_decimal_mark(read, cell, delimiter, expected):
    assert read(file_of([cell], delimiter))["x"] == [expected]


def test_other_columns_settle_a_doubt(read):
    assert read("a;b\n1.234;0,5\n")["a"] == [1234]
    assert read("a;b\n1.234;0.5\n")["a"] == [1.234]
    assert read("a,b\n01/02/2024,31/01/2024\n")["a"] == [FEBRUARY]


def test_a_list_of_digits_does_not_turn_decimals_into_thousands(read):
    with pytest.warns(TableWarning, match="decimal="):
        assert read('a,tags\n1.234,"1,2"\n')["a"] == ["1.234"]


@pytest.mark.parametrize(
    ("cell", "delimiter", "kind", "option", "expected"),
    [
        ("01/02/2024", ",", "date", {"day_first": True}, FEBRUARY),
        ("02/01/2024", ",", "date", {"day_first": False}, FEBRUARY),
        ("1.234", ";", "float", {"decimal": ","}, 1234),
        ("1,234", "\t", "float", {"decimal": ","}, 1.234),
    ],
)
def test_a_doubt_is_named_and_an_option_ends_it(saved, read, cell, delimiter, kind, option, expected):
    content, message = file_of([cell], delimiter), rf'"{cell}" in row 1 \(line 2\).*{next(iter(option))}='
    with pytest.warns(TableWarning, match=message):
        assert read(content)["x"] == [cell]
    with pytest.raises(InvalidInput, match=message):
        saved(content).conformed([Column("x", kind)])
    assert read(content, **option)["x"] == [expected]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "2.5", [1.0, 2.5]),
        ("1", "007", ["1", "007"]),
        ("", "x", [None, "x"]),
        ("", "3", [None, 3]),
        ("1.500", "0,5", [1500.0, 0.5]),
        ("02/01/2024", "01/31/2024", [FEBRUARY, JANUARY]),
    ],
)
def test_the_last_row_of_a_large_file_decides_too(read, as_if_large, early, late, expected):
    values = read(file_of([early] * 6000 + [late], ";"))["x"]
    assert [values[0], values[-1]] == expected
    assert len(values) == 6001


@pytest.mark.parametrize(("usual", "stray"), [("1.5", "#DIV/0!"), ("2024-01-31", "2024-02-30"), ("true", "maybe")])
def test_a_stray_cell_is_named(read, as_if_large, usual, stray):
    with pytest.warns(TableWarning, match=rf'"x" is read as text, because "{stray}" in row 3001 \(line 3002\)'):
        assert read(file_of([usual] * 3000 + [stray]))["x"][-2:] == [usual, stray]


def test_a_large_file_is_not_held_in_memory(saved, as_if_large):
    rows = saved(file_of(map(str, range(100_000))))
    before = pa.total_allocated_bytes()
    assert sum(len(batch) for batch in rows.batches(999)) == 100_000
    assert pa.total_allocated_bytes() - before < 200_000


@pytest.mark.parametrize("cell", ["$1,234.50", "12 kg", "5%"])
def test_a_unit_is_named(read, cell):
    with pytest.warns(TableWarning, match="row 1 .* has a unit"):
        assert read(file_of([cell]))["x"] == [cell]
