import datetime as dt
import enum
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest

from tanada.errors import InvalidInput
from tanada.tables.schema import Column, Schema, columns_of, mismatches


class Size(enum.Enum):
    SMALL = "S"
    LARGE = "L"


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (int, ("int", False, None)),
        (float | None, ("float", True, None)),
        (int | float, ("float", False, None)),
        ("str | None", ("text", True, None)),
        (Annotated[bool, "note"], ("bool", False, None)),
        (dt.date, ("date", False, None)),
        (dt.datetime, ("datetime", False, None)),
        (Decimal, ("decimal", False, None)),
        (list[float], ("list", False, None)),
        (Any, ("any", True, None)),
        (Literal["a", "b", None], ("text", True, ("a", "b"))),
        (Size, ("text", False, ("S", "L"))),
    ],
)
def test_an_annotation_gives_a_column(annotation, expected):
    assert columns_of(Schema.of("One", {"unit price": annotation})) == (Column("unit price", *expected),)


def test_inherited_columns_come_first_and_can_be_narrowed():
    class Base(Schema):
        a: int | None
        b: str

    class Child(Base):
        c: float
        a: int

    assert columns_of(Child) == (Column("a", "int"), Column("b", "text"), Column("c", "float"))


def test_a_quoted_local_name_is_resolved():
    Grade = Literal[1, 2]

    class Local(Schema):
        grade: "Grade"

    assert columns_of(Local) == (Column("grade", "int", False, (1, 2)),)


@pytest.mark.parametrize("annotation", [dict, int | str, Literal[1, "a"], "Unknown"])
def test_an_impossible_type_names_its_column(annotation):
    with pytest.raises(InvalidInput, match='Column "x" of Bad has the type'):
        columns_of(Schema.of("Bad", {"x": annotation}))


def test_only_a_schema_has_columns():
    with pytest.raises(InvalidInput, match="is not a schema"):
        columns_of(dict)


@pytest.mark.parametrize(
    ("needed", "offered"),
    [
        (Column("x", "float"), Column("x", "int")),
        (Column("id", "int"), Column(" ＩＤ", "int")),
        (Column("x", "int", True), Column("x", "int")),
        (Column("x", "bool"), Column("x", "int", False, (0, 1))),
        (Column("x", "int"), Column("x", "any", True)),
    ],
)
def test_columns_that_fit(needed, offered):
    assert mismatches([needed], [offered, Column("other", "text")], "load") == []


@pytest.mark.parametrize(
    ("needed", "offered", "message"),
    [
        (Column("age", "int"), [Column("age_years", "int")], 'load has "age_years". Rename'),
        (Column("age", "int"), [Column("sex", "text")], 'load has only "sex"'),
        (Column("age", "int"), [Column("Age", "int"), Column("AGE", "int")], 'has "Age", "AGE"'),
        (Column("x", "int"), [Column("x", "float")], "as int, but load has it as float"),
        (Column("x", "int"), [Column("x", "int", True)], "may be missing"),
        (Column("x", "text", False, ("a",)), [Column("x", "text", False, ("a", "b"))], 'also allows "b"'),
    ],
)
def test_columns_that_do_not_fit(needed, offered, message):
    (problem,) = mismatches([needed], offered, "load")
    assert message in problem
