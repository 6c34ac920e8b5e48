"""The first 50 runs that meet a metric and a param condition, in order, against MLflow on SQLite with no server.

Both hold the same runs; MLflow's tables are bulk-loaded and analysed. It compares params only as text, so those
conditions are equalities. Every answer is checked against a plain scan of all runs.
Timed: one search and reading each run's name, params and metrics; a process gives the median of three per query.
For the command line, the whole process, with its table sent to a file.
Not timed: filling the stores (once, as searches only read), imports, opening the store, each query's first asking.
"""

import json
import operator
import sqlite3
import statistics
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import (
    PYTHON,
    TANADA,
    Bench,
    Figures,
    Row,
    call,
    duration,
    execute,
    expect,
    scratch,
    timed,
    versus,
)

RUNS, MANY_RUNS, LIMIT = 100_000, 500_000, 50
MLFLOW_DATABASE = "mlflow.db"

Found = list[tuple[str, dict[str, Any], dict[str, float]]]


class Query(NamedTuple):
    metric: str
    comparison: str
    bound: float
    param: str
    value: int | str
    order: str  # a metric; "-" in front descends

    def where(self, spell: Callable[[Any], Any] = lambda value: value) -> str:
        return f"metrics.{self.metric} {self.comparison} {self.bound} and params.{self.param} = {spell(self.value)!r}"

    def order_by(self) -> str:
        return f"-metrics.{self.order[1:]}" if self.order[0] == "-" else f"metrics.{self.order}"

    def scan(self, runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        meets = {"<": operator.lt, ">": operator.gt}[self.comparison]
        found = [run for run in runs if run["metrics"] and run["params"][self.param] == self.value]
        found = [run for run in found if meets(run["metrics"][self.metric], self.bound)]
        return sorted(found, key=lambda run: run["metrics"][self.order.lstrip("-")], reverse="-" in self.order)[:LIMIT]


QUERIES = {
    "the best of many matches": Query("auc", ">", 0.8, "optimizer", "adam", "-auc"),
    "ordered by another metric": Query("logloss", "<", 0.2, "depth", 7, "-auc"),
    "few matches": Query("auc", ">", 0.93, "depth", 1, "logloss"),
    "matches far down the order": Query("auc", "<", 0.75, "optimizer", "sgd", "logloss"),
}


def fill_tanada(count: int, export: bool) -> dict[str, list[dict[str, Any]]]:
    """Gives each query's right answer."""
    from benchmarks.fill_store import fill
    from tanada.store.store import open_store

    store = open_store()
    fill(store, count)
    fields = "id", "name", "status", "created", "finished", "params", "metrics", "tags"
    runs = [{name: getattr(run, name) for name in fields} for run in store.runs.search(None, None, None, None).runs]
    expect("runs stored", len(runs), count)
    if export:
        Path("runs.json").write_text(json.dumps(runs))
    answers = {label: query.scan(runs) for label, query in QUERIES.items()}
    expect("rows per answer", {len(answer) for answer in answers.values()}, {LIMIT})
    return answers


def fill_mlflow() -> None:
    from mlflow import MlflowClient

    MlflowClient(f"sqlite:///{MLFLOW_DATABASE}").get_experiment("0")
    tables: dict[str, list[tuple[Any, ...]]] = {"runs": [], "params": [], "tags": [], "metrics": []}
    for run in reversed(json.loads(Path("runs.json").read_text())):
        key, began, ended = uuid.uuid4().hex, int(run["created"] * 1000), int(run["finished"] * 1000)
        status = "FINISHED" if run["status"] == "Completed" else "FAILED"
        tables["runs"].append((key, run["name"], status, began, ended, f"mlruns/0/{key}", 0, "active", "LOCAL", ""))
        tables["params"] += [(key, name, str(value)) for name, value in run["params"].items()]
        tables["tags"] += [(key, *tag) for tag in (run["tags"] | {"mlflow.runName": run["name"]}).items()]
        tables["metrics"] += [(key, *metric, ended, 0, False) for metric in run["metrics"].items()]
    tables["latest_metrics"] = tables["metrics"]
    point = "key, value, timestamp, step, is_nan"
    columns = {"params": "key, value", "tags": "key, value", "metrics": point, "latest_metrics": point}
    columns["runs"] = "name, status, start_time, end_time, artifact_uri, experiment_id, lifecycle_stage, source_type"
    columns["runs"] += ", user_id"
    with sqlite3.connect(MLFLOW_DATABASE) as database:
        database.execute("PRAGMA cache_size = -500000")
        for table, rows in tables.items():
            places = ", ".join("?" * len(rows[0]))
            database.executemany(f"INSERT INTO {table} (run_uuid, {columns[table]}) VALUES ({places})", rows)
        database.execute("ANALYZE")  # without statistics, its searches take minutes


def ask(search: Callable[[Query], Found], spell: Callable[[Any], Any]) -> Figures:
    answers, figures = json.loads(Path("answers.json").read_text()), {}
    for label, query in QUERIES.items():
        wanted = [
            (run["name"], {name: spell(value) for name, value in run["params"].items()}, run["metrics"])
            for run in answers[label]
        ]
        askings = [timed(search, query) for _ in range(4)]
        for _, found in askings:
            expect(label, found, wanted)
        figures[label] = statistics.median(seconds for seconds, _ in askings[1:])
    return figures


def tanada() -> Figures:
    import tanada as td

    def search(query: Query) -> Found:
        runs = td.runs(where=query.where(), order_by=query.order_by(), limit=LIMIT)
        return [(run.name, run.params, run.metrics) for run in runs]

    return ask(search, lambda value: value)


def mlflow() -> Figures:
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{MLFLOW_DATABASE}")

    def search(query: Query) -> Found:
        order = f"metrics.{query.order.lstrip('-')} {'DESC' if '-' in query.order else 'ASC'}"
        runs = client.search_runs(["0"], query.where(str), max_results=LIMIT, order_by=[order])
        return [(run.info.run_name, run.data.params, run.data.metrics) for run in runs]

    return ask(search, str)


def command_line(folder: Path) -> Figures:
    label, query = next(iter(QUERIES.items()))
    command = [TANADA, "runs", "list", "--where", query.where(), f"--order-by={query.order_by()}"]
    execute(command, folder)
    seconds, output = execute(command, folder)
    wanted = [run["id"] for run in json.loads((folder / "answers.json").read_text())[label]]
    expect("runs listed", [word for word in output.split() if word in wanted], wanted)
    return {"seconds": seconds}


def measure(bench: Bench) -> Iterator[Row]:
    peer = bench.python("mlflow")
    with scratch() as folder, scratch() as large:
        for place, count in ((folder, RUNS), (large, MANY_RUNS)):
            answers = call(PYTHON, fill_tanada, count, place is folder, folder=place)
            (place / "answers.json").write_text(json.dumps(answers))
        call(peer, fill_mlflow, folder=folder)
        ours, theirs, alone, command = bench.medians(
            partial(call, PYTHON, tanada, folder=folder),
            partial(call, peer, mlflow, folder=folder),
            partial(call, PYTHON, tanada, folder=large),
            partial(command_line, folder),
        )
    for label in QUERIES:
        yield versus(f"search: {RUNS:,} runs, {label}", ours[label], "MLflow", theirs[label], "≥ 20×")
    for label in QUERIES:
        yield Row(f"search: {MANY_RUNS:,} runs, {label}", duration(alone[label]), target="< 100 ms")
    yield Row(f"search: {RUNS:,} runs, `tanada runs list`, whole process", duration(command["seconds"]))
