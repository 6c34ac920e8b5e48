"""Fills a store with realistic finished runs, in the same rows that real ones leave.

Usage: python benchmarks/fill_store.py COUNT [SEED], which fills the store in TANADA_HOME.
"""

from __future__ import annotations

import math
import random
import sys
import time
from collections import defaultdict
from typing import Any

from sqlalchemy import Table, func, select

from tanada.store import schema
from tanada.store.facts import as_facts, searched_text
from tanada.store.records import Status, StepRecord, new_run_id
from tanada.store.sqlite import insert_rows
from tanada.store.steps import step_row
from tanada.store.store import Store, open_store
from tanada.store.uses import Uses

WORKFLOWS = ("churn", "click_through", "demand_forecast", "fraud", "ranking")
OPTIMIZERS = ("adam", "adamw", "sgd", "rmsprop")
TEAMS = ("ads", "feed", "search", "payments", "growth", "検索品質")
SOURCE = {"train.py": b"def train(depth: int, lr: float, optimizer: str) -> dict[str, float]: ...\n"}
RUNS_PER_COMMIT = 20_000
SECONDS_APART = 30.0


def fill(store: Store, count: int, seed: int = 0) -> None:
    """Adds `count` runs. The seed decides everything but their ids and the time of the newest."""
    chance, began = random.Random(seed), time.time() - (count + 100) * SECONDS_APART
    for done in range(0, count, RUNS_PER_COMMIT):
        rows: dict[Table, list[tuple[Any, ...]]] = defaultdict(list)
        uses = Uses()
        documents = uses.snapshot(SOURCE), uses.packages({"lightgbm": "4.7.0"})
        indexes = range(done, min(done + RUNS_PER_COMMIT, count))
        ids = [new_run_id() for _ in indexes]
        made = [_invent(chance, index, began + index * SECONDS_APART) for index in indexes]
        with store.database.write() as connection:
            insert_rows(connection, schema.runs, [(run_id, *run["row"]) for run_id, run in zip(ids, made, strict=True)])
            last = connection.execute(select(func.max(schema.runs.c.number))).scalar_one()
            for number, run in enumerate(made, last - len(made) + 1):
                facts = [
                    fact for group in ("params", "metrics", "tags") for fact in as_facts(number, group, run[group])
                ]
                result = run["step"].output and uses.text(run["step"].output)
                rows[schema.facts] += facts
                rows[schema.run_texts].append((number, searched_text(run["texts"], facts)))
                rows[schema.run_contents].append((number, *documents, uses.text(run["params"]), "{}", result))
                rows[schema.document_uses].append((number, documents[1]))
                rows[schema.steps].append(step_row(number, run["step"], uses))
            uses.record(connection, last)
            for table, added in rows.items():
                insert_rows(connection, table, added)


def _invent(chance: random.Random, index: int, created: float) -> dict[str, Any]:
    """Scores depend on the params and on each other, as real ones do; that is what makes some searches hard."""
    depth, lr = chance.randint(1, 12), float(f"{10 ** chance.uniform(-4, -0.5):.3g}")
    workflow, finished = chance.choice(WORKFLOWS), created + chance.uniform(5, 900)
    skill = 1.5 - 0.02 * (depth - 7) ** 2 - 0.15 * (math.log10(lr) + 2) ** 2 + chance.gauss(0, 0.6)
    auc = 0.5 + 0.5 / (1 + math.exp(-skill))
    failed = chance.random() < 0.03
    metrics = {} if failed else {"auc": auc, "logloss": 1.3 * (1 - auc) * chance.lognormvariate(0, 0.25)}
    status, error = (Status.Failed, "ValueError: the label has one class") if failed else (Status.Completed, None)
    output = None if failed else {"$": "dict", "items": [list(item) for item in metrics.items()]}
    name = f"{workflow}-{index}"
    return {
        "row": ("workflow", name, workflow, status.value, None, created, created, finished, error, ""),
        "texts": (name, workflow, error),
        "params": {"depth": depth, "lr": lr, "optimizer": chance.choice(OPTIMIZERS)},
        "metrics": metrics,
        "tags": {"team": chance.choice(TEAMS)},
        "step": StepRecord("train", "train", status, 1, created, finished, output, error),
    }


if __name__ == "__main__":
    fill(open_store(), *map(int, sys.argv[1:3]))
