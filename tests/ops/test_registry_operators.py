import sqlite3

import pytest

import tanada as td
from tanada import ops


@td.workflow
def challenge(rows: td.Dataset, depth: int) -> bool:
    model = ops.train_decision_tree(rows, "species", max_depth=depth)
    return ops.promote(model, "birds@production", rows, metric="logloss")


def test_promote_moves_the_alias_only_for_a_better_model(penguins_csv):
    runs = [challenge.run(penguins_csv, depth) for depth in (2, 1, 6, 6)]
    assert [run.result for run in runs] == [True, False, True, True]
    assert td.load_model("birds@production").version == td.load_model("birds").version == "birds:2"
    assert runs[1].metrics["logloss_of_candidate"] > runs[1].metrics["logloss_of_production"]
    assert ("promote", "output", "model", "birds:2") in runs[2].lineage


def test_the_cache_sees_the_model_behind_an_alias(penguins_csv):
    @td.workflow
    def score(rows: td.Dataset, model: td.Model) -> tuple[float, float]:
        loaded = td.load_model("birds@production")
        return ops.evaluate(model, rows)["logloss"], ops.evaluate(loaded, rows)["logloss"]

    for depth in (1, 6):
        expected = challenge.run(penguins_csv, depth).metrics["logloss_of_candidate"]
        run = score.run(penguins_csv, "birds@production")
        assert run.result == (expected, expected)
    assert ("", "input", "model", "birds:2") in run.lineage


def test_a_registered_model_carries_its_code_and_names_its_run(project):
    project.write("mine.py", "class Doubler:\n    def predict(self, rows):\n        return rows['x'] * 2\n")
    project.write(
        "flow.py",
        """
        from mine import Doubler

        @td.operator
        def build() -> td.Model:
            return td.Model(Doubler())

        @td.workflow
        def flow() -> str:
            return td.ops.register(build(), "double")
        """,
    )
    run = project.json("run", "flow.py")
    (project.folder / "mine.py").unlink()
    assert list(td.load_model(run["result"]).predict(td.Dataset({"x": [1, 2]}))) == [2, 4]
    assert project.json("models show", "double")["run_id"] == run["id"]
    assert "double:1" in project.call("runs", "delete", run["id"], status=2).stderr


def test_outside_a_workflow_the_registry_works_too(penguins_csv):
    assert ops.register(ops.train_decision_tree(td.Dataset(penguins_csv), "species"), "birds") == "birds:1"
    with pytest.raises(td.NotFound, match='Did you mean "birds"'):
        td.load_model("bird")


def test_read_sql_gets_its_url_from_a_secret(tmp_path, monkeypatch):
    with sqlite3.connect(tmp_path / "shop.db") as database:
        database.execute("CREATE TABLE sales AS SELECT 3 AS amount")
    monkeypatch.setenv("SHOP", f"sqlite:///{tmp_path}/shop.db")

    @td.workflow
    def read() -> td.Dataset:
        return ops.read_sql("SELECT * FROM sales", url_secret="SHOP")

    assert read.run().result.to_arrow().to_pydict() == {"amount": [3]}
    monkeypatch.delenv("SHOP")
    with pytest.raises(td.CheckFailed, match="needs the secret SHOP"):
        read.run()
