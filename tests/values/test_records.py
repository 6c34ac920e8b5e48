import dataclasses
import enum
from typing import Any, NamedTuple, TypedDict

import pydantic
import pytest

import tanada as td


class Mode(enum.Enum):
    FAST = "fast"


class Score(pydantic.BaseModel):
    share: float = pydantic.Field(le=1)
    label: str = "none"

    @pydantic.field_validator("share")
    def halved(cls, share):
        return share / 2


class Open(pydantic.BaseModel, extra="allow"):
    x: int
    _seen: int = 0


@dataclasses.dataclass
class Box:
    side: int

    def __post_init__(self):
        self.area = self.side**2


class Cube(Box):
    pass


class Pair(NamedTuple):
    first: float
    second: int = 7


class Totals(TypedDict):
    total: float


@td.operator
def number(x: Any) -> Any:
    return x


@td.operator
def whole() -> int:
    return 3


@td.operator
def share_of(score: Score) -> float:
    return score.share


@pytest.mark.parametrize("build", [Score, dict])
def test_validators_run_once_when_a_future_gets_its_value(build):
    @td.workflow
    def flow(x: float) -> tuple[float, Score]:
        return share_of(build(share=number(x))), build(share=number(x))

    run = flow.run(0.5)
    assert (run.result[0], run.result[1].share, run.result[1].label) == (0.25, 0.25, "none")
    assert run.to_dict()["result"] == [0.25, {"share": 0.25, "label": "none"}]
    with pytest.raises(td.RunFailed, match="not a valid Score: share Input should be less than or equal to 1"):
        flow.run(2)


def test_a_result_that_breaks_its_rules_fails_the_run():
    @td.workflow
    def flow() -> Score:
        return Score(share=whole())

    with pytest.raises(td.RunFailed, match="The result of flow is not a valid Score"):
        flow.run()


def test_a_record_keeps_what_it_holds_besides_its_fields():
    @td.operator
    def make() -> tuple[Box, Open]:
        opened = Open(x=1, more=[2])
        opened._seen = 5
        return Box(3), opened

    @td.operator
    def read(box: Box, opened: Open) -> list[Any]:
        return [box.area, opened.more, opened._seen]

    @td.workflow
    def flow() -> list[Any]:
        return read(*make())

    assert flow.run().result == [9, [2], 5]


def test_a_subclass_is_refused_rather_than_cut_down():
    @td.workflow
    def flow(box: Box) -> None: ...

    with pytest.raises(td.CheckFailed, match="its subclass Cube"):
        flow.run(Cube(1))


def test_enums_and_records_keep_their_class_under_any():
    @td.operator
    def read(settings: dict[str, Any]) -> list[bool]:
        return [settings["mode"] is Mode.FAST, settings["box"] == Box(2), settings["box"].area == 4]

    @td.workflow
    def flow(settings: dict[str, Any]) -> list[bool]:
        assert settings["mode"] is Mode.FAST
        return read(settings)

    assert flow.run({"mode": Mode.FAST, "box": Box(2)}).result == [True] * 3


def test_the_stored_result_has_the_declared_form():
    @td.workflow
    def flow() -> tuple[Totals, Pair]:
        return {"total": whole()}, {"first": whole()}

    assert repr(td.get_run(flow.run().id).result) == "({'total': 3.0}, Pair(first=3.0, second=7))"
