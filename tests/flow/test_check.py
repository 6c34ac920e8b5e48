import linecache
import os
import threading
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
import pytest

import tanada as td
from tanada import ops


class Person(td.Schema):
    age: int
    city: str


class Renamed(td.Schema):
    age_years: int
    city: str | None


@td.operator
def number() -> float:
    return 0.5


@td.operator
def text() -> str:
    return "a"


@td.operator
def scale(x: float, mode: Literal["log", "linear"] = "log", times: Annotated[int, pydantic.Field(ge=1)] = 1) -> float:
    return x


@td.operator
def people() -> td.Dataset[Person]:
    return td.Dataset({"age": [1, 2], "city": ["a", "b"]})


@td.operator
def renamed() -> td.Dataset[Renamed]:
    raise AssertionError


@td.operator
def ages(rows: td.Dataset[Person]) -> int:
    return len(rows)


def mistakes_of(workflow, *inputs, **named):
    """Each message, with the text of the line that it points at."""
    with pytest.raises(td.CheckFailed) as failure:
        workflow.run(*inputs, **named)
    assert not Path(os.environ["TANADA_HOME"]).exists()
    return [(linecache.getline(item.file, item.line).strip(), item.message) for item in failure.value.mistakes]


def test_every_mistake_is_reported_at_once_at_its_own_line():
    @td.workflow
    def broken() -> int:
        scale(text())
        scale(1, mode="lienar")
        scale(x=1, time=2)
        ages(renamed())
        return number()

    assert mistakes_of(broken) == [
        ("scale(text())", "scale(x=...) needs float, but text is str."),
        (
            'scale(1, mode="lienar")',
            'scale(mode=...) needs one of "log", "linear", but got \'lienar\'. Did you mean "linear"?',
        ),
        ("scale(x=1, time=2)", 'scale has no input "time". Did you mean "times"?'),
        ("ages(renamed())", 'ages(rows=...) needs column "age", but renamed has "age_years". Rename one of them.'),
        (
            "ages(renamed())",
            'ages(rows=...) needs column "city" in every row, but it may be missing in renamed. '
            "Fill or drop those rows first, or allow gaps with | None.",
        ),
        ("return number()", "the result of broken needs int, but number is float."),
    ]


class Declared(NamedTuple):
    model: td.Model
    mse: float


class Returned(NamedTuple):
    model: td.Model
    logloss: float


@pytest.mark.parametrize("record", [Declared, Returned, dict])
def test_declaring_mse_and_returning_logloss_is_caught(record, penguins_csv):
    @td.workflow
    def iris(rows: td.Dataset) -> Declared:
        model = ops.train_decision_tree(rows, label="species")
        metrics = ops.evaluate(model, rows, metrics=["logloss"])
        return record(model=model, logloss=metrics.logloss)

    [(line, message)] = mistakes_of(iris, penguins_csv)
    assert line.startswith("return record")
    assert '"mse"' in message and '"logloss"' in message


def looping():
    while not number():
        pass


def leaking():
    inside = []
    td.when(number() > 0, lambda: inside.append(number()))
    scale(inside[0])


def circular():
    first = number()
    first.after(scale(first))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: 1 if number() > 0.9 else 2, r"number > 0.9 is not known yet.*td\.when"),
        (looping, "td.when"),
        (lambda: [scale(x) for x in scale.map([1])], r"cannot be looped over.*map"),
        (lambda: td.when(number(), lambda: 1), "needs bool, but number is float"),
        (lambda: td.when(number() > 0, number()), "must be a lambda"),
        (lambda: td.when(number() > 0, number, lambda: scale(text())), "needs float, but text is str"),
        (lambda: scale(td.when(number() > 0, number)), r"needs float, but td.when\(...\) is float \| None"),
        (leaking, "only exists in a branch"),
        (circular, "wait for each other"),
        (lambda: text() > 1, "does not work on str and int"),
        (lambda: ops.register(None, f"model-{text()}"), "a text made from a future"),
        (lambda: scale.map(text()), r"scale.map\(...\) needs list\[float\], but text is str"),
        (lambda: scale(1, times=0), "greater than or equal to 1"),
        (lambda: scale(True), "needs float, but got bool"),
        (lambda: scale(), 'scale needs "x"'),
        (lambda: people().to_pandas(), "Use it in an operator"),
        (lambda: td.log_metric("x", number()), "no value yet"),
        (lambda: number.options(cpu=64)(), "asks for cpu=64, but this machine has 2"),
        (lambda: number.options(memory="900TB")(), "asks for 900 TB"),
        (lambda: number.options(secrets=["NOT_SET_HERE"])(), "tanada secrets set NOT_SET_HERE"),
        (lambda: ages("missing.csv"), "missing.csv"),
        (lambda: ops.split(people()).test, 'has no "test", only "train", "evaluation"'),
        (lambda: ages(ops.split(renamed()).train), 'but split.train has "age_years"'),
        (lambda: ops.split(people(), stratify="town"), 'needs column "town"'),
        (lambda: ops.split(people(), train=80), "between 0 and 1"),
        (lambda: ops.train_gbdt(people(), label="citi"), 'needs column "citi", but people has "city"'),
        (lambda: ops.train_gbdt(people(), "city", ["age", "city"]), "gives the answer away"),
        (lambda: ops.predict(ops.train_gbdt(people(), "city"), renamed()), 'needs column "age"'),
        (lambda: ops.evaluate(ops.train_gbdt(people(), "city"), people(), ["aucc"]), 'Did you mean "auc"'),
        (lambda: ops.evaluate(ops.train_gbdt(people(), "city"), people(), ["mse"]), "is for regression"),
        (lambda: ops.evaluate(ops.train_gbdt(people(), "city"), people(), ["auc"])["f1"], 'has no "f1", only "auc"'),
        (lambda: ages(ops.predict(ops.train_gbdt(people(), "city"), people(), "age")), '"age" as int.*as text'),
        (lambda: ops.promote(ops.train_gbdt(people(), "city"), "churn", people(), "auc"), "names no alias"),
        (lambda: ops.read_sql("select 1", "postgresql://me:pw@localhost/db"), "holds a password"),
        (lambda: {}["key"], "KeyError: 'key'"),
    ],
)
def test_a_mistake_is_named(body, message):
    @td.workflow
    def broken() -> None:
        body()

    with pytest.raises(td.CheckFailed, match=message) as failure:
        broken.check()
    assert {Path(mistake.file).name for mistake in failure.value.mistakes} == {"test_check.py"}


def test_signatures_are_checked():
    lock = threading.Lock()

    @td.operator
    def untyped(x, where: Path, thing: threading.Thread) -> "Missing":  # noqa: F821
        pass

    @td.operator
    def locked() -> None:
        lock.acquire()

    @td.workflow
    def broken() -> None:
        untyped(1, 2, 3), untyped(1, 2, 3), locked()

    messages = [message for _, message in mistakes_of(broken)]
    expected = ["has no type", "td.File", "td.Pickled[Thread]", "'Missing' is not defined", "cannot be sent"]
    assert len(messages) == 5 and all(part in message for part, message in zip(expected, messages, strict=True))


def test_inputs_are_checked_with_their_real_columns(tmp_path):
    @td.workflow
    def typed(rows: td.Dataset[Person], depth: int, file: td.File) -> None:
        pass

    (tmp_path / "rows.csv").write_text("Age,city\n3,a\nold,b\n")
    rows, depth, file = (text for _, text in mistakes_of(typed, tmp_path / "rows.csv", depth="4", file="nowhere"))
    assert "rows.csv" in rows and "old" in rows
    assert "needs int, but got str" in depth and "does not exist" in file


def test_undeclared_columns_pass_through():
    @td.operator
    def same(rows: td.Dataset[Person]) -> td.Dataset[Person]:
        return rows

    @td.workflow
    def train(rows: td.Dataset[Person], label: str) -> None:
        ops.train_gbdt(same(rows), label)

    rows = td.Dataset({"age": [1], "city": ["a"], "bought": [True]})
    assert train.check(rows, "bought") == ["same", "train_gbdt"]
    assert 'has "bought"' in mistakes_of(train, rows, "bougth")[0][1]


@td.operator
def anything(kind: str) -> Any:
    return {"table": td.Dataset({"city": ["a"]}), "text": "a"}[kind]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: ages(anything("table")), r'(?s)ages\(rows=...\) needs Dataset\[Person\].*"age"'),
        (lambda: scale.options(retries=3)(anything("text")), r"failed:\nscale\(x=...\) needs float, but got str"),
        (lambda: anything("text"), "The result of late needs float, but got str"),
        (lambda: anything("text")["key"], "anything gave no 'key'"),
        (lambda: number() / 0, "division by zero"),
    ],
)
def test_what_cannot_be_known_beforehand_is_checked_on_entry(body, message):
    @td.workflow
    def late() -> float:
        return body()

    with pytest.raises(td.RunFailed, match=message):
        late.run()


def test_an_operator_must_return_what_it_declares():
    @td.operator
    def wrong() -> td.Dataset[Person]:
        return td.Dataset({"age": [1, None], "city": ["a", "b"]})

    @td.workflow
    def flow() -> None:
        wrong()

    with pytest.raises(td.RunFailed, match=r'(?s)The result of wrong needs Dataset\[Person\].*"age"'):
        flow.run()


@pytest.mark.parametrize(
    "options", [{"cpu": 0}, {"memory": "lots"}, {"memory": 4}, {"timeout": -1}, {"retry": 1}, {"secrets": ["a b"]}]
)
def test_bad_options_are_refused_where_they_are_written(options):
    with pytest.raises(td.InvalidInput, match=next(iter(options))[:5]):
        td.operator(**options)(lambda: None)


def test_one_signature_gives_the_json_schema():
    @td.workflow
    def flow(rows: td.Dataset[Person], depth: Annotated[int, pydantic.Field(ge=1)] = 4) -> None:
        pass

    schema = flow.json_schema()
    assert schema["required"] == ["rows"]
    assert schema["properties"]["depth"] == {"type": "integer", "minimum": 1, "default": 4}


def test_a_refused_input_does_not_hide_the_mistakes_that_follow():
    @td.workflow
    def flow(x: float, rows: td.Dataset[Person]) -> None:
        scale(x * 2), ages(rows)
        scale(text())
        if x:
            raise AssertionError

    messages = [message for _, message in mistakes_of(flow, x="one")]
    assert [message.split(" needs")[0] for message in messages] == ["flow", "flow(x=...)", "scale(x=...)"]


def test_a_future_is_not_quietly_missing_from_a_set():
    @td.workflow
    def flow() -> bool:
        return text() in {"a", "b"}

    assert "has no value yet" in mistakes_of(flow)[0][1]


def test_texts_from_both_branches_fit_a_literal():
    @td.workflow
    def flow() -> float:
        return scale(1, td.when(number() > 0, lambda: "log", lambda: "linear"))

    assert flow.run().result == 1
