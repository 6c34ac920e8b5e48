import dataclasses
import math
import os
import threading
import time
from typing import Any, NamedTuple

import pydantic
import pytest

import tanada as td
from tanada import ops


@td.operator
def add(x: int, y: int = 1) -> int:
    return x + y


@td.operator
def count_up(n: int) -> list[int]:
    return list(range(n))


@td.operator
def total(numbers: list[float]) -> float:
    return sum(numbers)


@td.operator
def note(path: str, text: str, seconds: float = 0) -> None:
    time.sleep(seconds)
    with open(path, "a") as file:  # noqa: PTH123
        file.write(text)


def test_the_example_of_the_design(tmp_path):
    from sklearn.datasets import load_iris

    class Flower(td.Schema):
        petal_width: float
        petal_length: float | None

    class Labelled(Flower):
        species: str

    class Result(NamedTuple):
        model: td.Model
        logloss: float
        predictions: td.Dataset[Labelled]

    @td.operator(cache=True)
    def clean(rows: td.Dataset[Labelled]) -> td.Dataset[Labelled]:
        td.log_metric("rows", len(rows))
        return td.Dataset(rows.to_pandas().dropna())

    @td.workflow
    def iris(labelled: td.Dataset[Labelled], unlabelled: td.Dataset[Flower], depth: int = 4) -> Result:
        split = ops.split(clean(labelled), train=0.8, seed=0)
        model = ops.train_decision_tree(split.train, label="species", max_depth=depth)
        scores = ops.evaluate(model, split.evaluation, metrics=["logloss"])
        return Result(model, scores["logloss"], ops.predict(model, unlabelled, output_column="species"))

    data = load_iris(as_frame=True)
    frame = data.data.iloc[:, 2:].set_axis(["petal_length", "petal_width"], axis=1)
    species = data.target_names[data.target]
    frame.assign(species=species).to_csv(tmp_path / "iris.csv", index=False)
    run = iris.options(name="first try", tags={"team": "ads"}, workers=2).run(
        labelled=str(tmp_path / "iris.csv"), unlabelled=frame
    )
    assert (run.status, run.name, run.tags, run.params) == ("Completed", "first try", {"team": "ads"}, {"depth": 4})
    assert run.metrics == {"rows": 150, "logloss": run.result.logloss}
    assert isinstance(run.result, Result)
    assert (run.result.predictions.to_pandas().species == species).mean() > 0.9
    assert td.runs(where="metrics.logloss < 9 and params.depth >= 3", order_by="metrics.logloss", limit=10) == [run]
    assert list(td.get_run(run.id).result.model.predict(frame)) == list(run.result.predictions.to_pandas().species)
    assert run.steps["evaluate"].needs == ("split", "train_decision_tree")
    assert ("", "input", "table", str(tmp_path / "iris.csv")) in run.lineage


def test_outside_a_workflow_everything_is_an_ordinary_function(tmp_path):
    @td.workflow
    def plain(n: int) -> float:
        td.log_metric("ignored", 1)
        return td.when(n > 1, lambda: total(add.map(count_up(n), y=10)))

    assert (plain(3), plain(0)) == (33, None)
    assert td.runs() == []


@pytest.mark.parametrize("n", [0, 1, 3000])
def test_a_map_over_a_list_known_at_run_time_keeps_the_order(n):
    @td.workflow
    def fan(n: int) -> list[int]:
        return add.map(count_up(n), y=5)

    run = fan.run(n)
    assert run.result == list(range(5, n + 5))
    assert len(run.steps) == n + 1


def test_lists_of_futures_loops_arithmetic_and_nested_workflows():
    @td.workflow
    def twice(x: int) -> tuple[int, int]:
        return add(x), add(x, 2)

    @td.workflow
    def outer(n: int) -> dict[str, float]:
        first, second = twice(add(n))
        return {"sum": total([add(i) for i in range(n)] + [first * 2, 0.5]), "ratio": -second / 2}

    run = outer.run(3)
    assert run.result == run.metrics == {"sum": 16.5, "ratio": -3}
    assert list(run.steps) != [] and set(run.steps) == {"add", *(f"add_{n}" for n in range(2, 7)), "total"}


@pytest.mark.parametrize(
    ("x", "result", "steps"), [(9, 110, {"add", "add_2"}), (1, None, {"add"}), (5, -1, {"add", "add_3"})]
)
def test_when_runs_one_branch(x, result, steps):
    @td.workflow
    def choose(x: int) -> int | None:
        score = add(x)
        return td.when(
            score > 8, lambda: add(score, 100), lambda: td.when((score > 4) & ~(score == 7), lambda: add(-2))
        )

    run = choose.run(x)
    assert (run.result, set(run.steps)) == (result, steps)


def test_after_orders_side_effects_and_unused_steps_run(tmp_path):
    @td.workflow
    def ordered(path: str) -> None:
        last = note(path, "c")
        slow = td.when(add(1) > 0, lambda: note(path, "a", 0.3))
        last.after(note(path, "b").after(slow))

    ordered.run(str(tmp_path / "log"))
    assert (tmp_path / "log").read_text() == "abc"


@dataclasses.dataclass(frozen=True)
class AsDataclass:
    value: int
    more: list[int]


class AsModel(pydantic.BaseModel):
    value: int
    more: list[int]


@pytest.mark.parametrize("record", [AsDataclass, AsModel])
def test_a_result_may_be_any_kind_of_record(record):
    @td.workflow
    def build() -> record:
        return record(value=add(1), more=[add(2), 7])

    run = build.run()
    assert run.result == record(value=2, more=[3, 7])
    assert td.get_run(run.id).result.more == [3, 7]
    with pytest.raises(pydantic.ValidationError):
        AsModel(value="no", more=[])


def test_a_pydantic_result_may_hold_tables_models_and_files(penguins_csv):
    class Trained(pydantic.BaseModel):
        model: td.Model
        rows: td.Dataset
        file: td.File

    @td.workflow
    def train(rows: td.Dataset, file: td.File) -> Trained:
        return Trained(model=ops.train_decision_tree(rows, "species"), rows=rows, file=file)

    result = train.run(penguins_csv, penguins_csv).result
    assert (len(result.model.predict(result.rows)), result.file.name) == (344, "penguins.csv")


def overlap(spans):
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


@td.operator
def span(_: int) -> tuple[float, float]:
    start = time.time()
    time.sleep(0.4)
    return start, time.time()


@pytest.mark.parametrize(
    ("options", "workers", "most"),
    [({}, None, 2), ({}, 1, 1), ({"cpu": 2}, None, 1), ({"cpu": 0.5}, 3, 3), ({"memory": "600MB"}, None, 1)],
)
def test_steps_run_side_by_side_within_what_they_declare(options, workers, most, monkeypatch):
    monkeypatch.setenv("TANADA_MEMORY", "1GB")

    @td.workflow
    def spans() -> list[tuple[float, float]]:
        return span.options(**options).map(range(3 * most))

    assert overlap(spans.options(workers=workers).run().result) == most


def test_concurrent_runs_share_the_machine():
    @td.workflow
    def spans() -> list[tuple[float, float]]:
        return span.map(range(4))

    runs = [spans.submit() for _ in range(3)]
    assert overlap([each for run in runs for each in run.result]) == 2


def test_a_slow_task_does_not_hold_back_the_quick_ones_in_its_turn(tmp_path):
    @td.operator
    def mostly_quick(n: int, flag: str) -> int:
        if n == 1001:
            open(flag, "w").close()  # noqa: PTH123
        while n == 1000 and not os.path.exists(flag):  # noqa: PTH110
            time.sleep(0.01)
        return n

    @td.workflow
    def fan(flag: str) -> list[int]:
        return mostly_quick.options(timeout=30).map(range(1500), flag=flag)

    assert fan.run(str(tmp_path / "flag")).result == list(range(1500))


def test_workers_stay_warm_and_get_their_thread_count():
    @td.operator
    def about() -> tuple[int, str]:
        return os.getpid(), os.environ["OMP_NUM_THREADS"]

    @td.workflow
    def ask(cpu: int) -> tuple[int, str]:
        return about.options(cpu=cpu)()

    first, second, wide = ask.run(1).result, ask.run(1).result, ask.run(2).result
    assert first == second != wide
    assert (first[1], wide[1]) == ("1", "2")
    os.kill(first[0], 9)
    assert ask.run(1).result[0] != first[0]


def test_values_of_many_megabytes_pass_both_ways():
    @td.operator
    def double(text: str) -> str:
        return text * 2

    @td.workflow
    def big(texts: list[str]) -> list[str]:
        return double.map(double.map(texts))

    assert td.get_run(big.run(["é" * 3_000_000] * 3).id).result == ["é" * 12_000_000] * 3


def test_what_steps_log_is_read_back_as_logged(tmp_path):
    @td.operator
    def train(rate: float, file: str) -> None:
        for epoch in range(3):
            td.log_metric("loss", rate / (epoch + 1), step=epoch * 10)
        td.log_param("optimizer", {"name": "sgd", "rate": rate})
        td.log_artifact(file)

    @td.operator
    def diverge() -> float:
        for value in (1, math.inf, math.nan):
            td.log_metric("norm", value)
        thread = threading.Thread(target=td.log_metric, args=("threaded", 4))
        thread.start()
        thread.join()
        print("hello", end="")
        return math.inf

    @td.workflow
    def experiment(file: str) -> float:
        td.log_param("planned", 2)
        train(3, file), train(6, file)
        return diverge()

    (tmp_path / "report.txt").write_text("fine")
    run = td.get_run(experiment.run(str(tmp_path / "report.txt")).id)
    (tmp_path / "report.txt").unlink()
    metrics = run.metrics
    assert math.isnan(metrics.pop("norm"))
    assert metrics == {"train.loss": 1, "train_2.loss": 2, "threaded": 4, "result": math.inf}
    assert (run.params["train_2.optimizer.rate"], run.params["planned"]) == (6, 2)
    assert run.curve("train.loss") == ([0, 10, 20], [3, 1.5, 1])
    assert repr(run.curve("norm").values) == "[1.0, inf, nan]"
    assert run.artifacts["train.report.txt"].read_text() == "fine"
    assert run.logs() == run.steps["diverge"].logs() == "hello"
    assert td.runs("metrics.norm < 1 or metrics.norm > 1") == []


def test_output_goes_to_the_step_that_printed_it(capsys):
    @td.operator
    def talk(n: int) -> None:
        print(f"python {n}")
        os.write(2, f"native {n}\n".encode())

    @td.workflow
    def chatter() -> None:
        talk.map(range(400))

    run = chatter.run()
    assert all(run.logs(f"talk[{n}]") == f"python {n}\nnative {n}\n" for n in range(400))
    progress = capsys.readouterr()
    assert "[talk[399]] native 399\n" in progress.err
    assert "\x1b" not in progress.err and not progress.out


def test_metrics_and_logs_can_be_followed_while_a_step_runs(tmp_path, until):
    @td.operator
    def slow() -> None:
        td.log_metric("loss", 0.5)
        print("started")
        time.sleep(600)

    @td.workflow
    def training() -> None:
        slow()

    run = training.submit()
    until(lambda: run.metrics == {"loss": 0.5} and run.logs() == "started\n")
    assert run.status == run.steps["slow"].status == "Running"
    with pytest.raises(TimeoutError):
        run.wait(0.05)
    run.cancel()
    assert run.status == run.steps["slow"].status == "Canceled"
    with pytest.raises(td.RunFailed, match="was canceled"):
        run.result  # noqa: B018


def test_a_step_may_start_a_child_run_and_holds_no_cpu_meanwhile():
    @td.workflow
    def child(x: int) -> int:
        return add.options(cpu=2)(x)

    @td.operator(cpu=2)
    def parent(x: int) -> int:
        return child.run(x).result + child.submit(x).id.count(" ")

    @td.workflow
    def family() -> int:
        return parent(4)

    run = family.run()
    assert run.result == 5
    assert [each.result for each in td.runs(f"parent = '{run.id}'")] == [5, 5]


def test_async_operators_and_variable_arguments():
    @td.operator
    async def join(*words: str, **more: Any) -> str:
        return " ".join([*words, *map(str, more.values())])

    @td.workflow
    def sentence() -> str:
        return join("a", join("b"), n=add(1))

    assert sentence.run().result == "a b 2"


def test_compare_shows_only_what_differs():
    @td.workflow
    def experiment(x: int, y: int = 1, more: tuple[int, ...] = ()) -> int:
        return add(x, y)

    found = td.compare(experiment.run(1), experiment.run(2, more=(5,)).id)
    assert (found.params, found.metrics, found.inputs) == ({"x": [1, 2]}, {"result": [2, 3]}, {"more": [[], [5]]})
    assert not found.code and not found.packages


def test_tags_notes_paging_and_delete():
    @td.workflow
    def nothing(depth: int) -> None:
        pass

    runs = [nothing.run(depth) for depth in (2, 10, 9)]
    runs[0].tag(team="ads", kept=1)
    runs[0].tag(team=None)
    runs[0].notes = "遅い学習"
    assert td.runs("tags.kept = '1' or params.depth = 9", "params.depth") == [runs[0], runs[2]]
    assert td.runs("学習") == [runs[0]]
    page = td.runs(order_by="params.depth", limit=2)
    assert [run.params["depth"] for run in page + td.runs(order_by="params.depth", after=page.next)] == [2, 9, 10]
    runs[1].delete()
    with pytest.raises(td.NotFound):
        td.get_run(runs[1].id)
