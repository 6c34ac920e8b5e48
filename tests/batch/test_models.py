"""Jobs of Tanada's own models."""

import numpy as np
import pytest

import tanada as td
from tanada import ops
from tanada.models.registry import register_model


@pytest.fixture
def birds(penguins_csv):
    frame = td.Dataset(penguins_csv).to_pandas().assign(id=lambda frame: [f"{n}.10" for n in range(len(frame))])
    register_model(ops.train_gbdt(frame.drop(columns="id"), "species"), "birds")
    return frame


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_a_table_is_split_by_rows_and_scored_as_predict_would(project, birds, format):
    birds.to_csv(project.folder / "rows.csv", index=False, sep=";", encoding="cp932")
    command = ["batch", "birds", "--input", "rows.csv", "--output", "out", "--keep", "id", "--encoding", "cp932"]
    project.call(*command, "--format", format)
    found = td.Dataset(project.folder / f"out/predictions.{format}").to_pandas()
    expected = ops.predict(td.load_model("birds"), birds, probabilities=True).to_pandas().iloc[:, -4:]
    assert list(found) == ["source", "row", "id", *expected, "model_version"]
    assert (list(found.row), list(found.id), list(found.prediction)) == (
        list(range(344)),
        list(birds.id),
        list(expected.prediction),
    )
    np.testing.assert_allclose(found[list(expected)[1:]], expected.iloc[:, 1:], rtol=1e-12)
    assert (set(found.source), set(found.model_version)) == ({"rows.csv"}, {"birds:1"})
    assert ("", "input", "model", "birds:1") in td.runs()[0].lineage
    assert sum(name.startswith("score") for name in td.runs()[0].steps) > 2


def test_a_folder_of_tables_names_those_that_fail(project, birds):
    for number in range(20):
        td.Dataset(birds[number * 10 : number * 10 + 10]).write(
            project.folder / f"in/{number:02}.{['csv', 'parquet'][number % 2]}"
        )
    birds[:10].drop(columns="body_mass_g").to_csv(project.folder / "in/04.csv", index=False)
    project.write("in/notes.md", ""), project.write("in/.DS_Store", ""), project.write("in/_SUCCESS", "")
    command = ["batch", "birds", "--input", "in", "--output", "out"]
    assert "body_mass_g" in project.call(*command, status=1).stderr
    report = project.call(*command, "--error-threshold", "2").stdout
    assert "Failed: 04.csv" in report and "Failed: notes.md" in report
    found = td.Dataset(project.folder / "out").to_pandas()
    assert list(found.prediction) == list(td.load_model("birds").predict(birds[:200].drop(range(40, 50))))


class Inverse:
    def predict(self, rows):
        return [1 / x for x in rows.x.tolist()]


class Sizes:
    def predict(self, paths):
        return [len(open(path).read()) for path in paths]  # noqa: PTH123


def test_a_workflow_scores_what_it_made_and_bad_rows_are_found(tmp_path):
    @td.operator
    def make(folder: str) -> tuple[td.Model, td.Dataset, td.Model, td.Folder]:
        return td.Model(Inverse()), td.Dataset({"x": range(-500, 500)}), td.Model(Sizes()), td.Folder(folder)

    @td.workflow
    def flow(folder: str, allowed: int) -> tuple[td.Dataset, td.Dataset]:
        inverse, rows, sizes, files = make(folder)
        return ops.batch(inverse, rows, error_threshold=allowed), ops.batch(sizes, files)

    (tmp_path / "a.png").write_text("abc")
    run = flow.run(str(tmp_path), 1)
    assert run.result[0].to_arrow()["prediction"].to_pylist() == [1 / x for x in range(-500, 500) if x]
    assert run.result[1].to_arrow().to_pylist() == [{"source": "a.png", "prediction": 3}]
    assert '"source": "row 500"' in run.artifacts["failures"].read_text()
    with pytest.raises(td.RunFailed, match="Failed: row 500"):
        flow.run(str(tmp_path), 0)


def test_the_operator_alone_takes_a_name_an_empty_table_or_a_deployment(birds, project, deployment):
    assert ops.batch("birds", birds[:0]).columns[:2] == ["row", "prediction"]
    deployment("def run(batch):\n    return [{'n': Path(name).stat().st_size} for name in batch]", files=2)
    found = ops.batch(str(project.folder / "deployment.yml"), str(project.folder / "in"))
    assert found.to_arrow().to_pylist() == [{"n": 1}] * 2


@pytest.mark.parametrize("others", [0, 20])
def test_a_bad_cell_costs_one_row_and_a_mended_table_replaces_its_rows(project, birds, others):
    rows = birds[:3].assign(id=["NA", "null", "x"], year=["2007", "oops", "2008"])
    project.write("in/a.csv", rows.to_csv(index=False))
    for number in range(others):
        project.write(f"in/b{number}.csv", birds[:3].to_csv(index=False))
    command = ["batch", "birds", "--input", "in", "--output", "out", "--keep", "id", "--only-new"]
    assert "Failed: a.csv row 1" in project.call(*command, "--error-threshold", "1").stdout
    project.edit("in/a.csv", "oops", "2009")
    project.call(*command)
    found = td.Dataset(project.folder / "out").to_pandas()
    assert (len(found), list(found[found.source == "a.csv"].id)) == (3 + 3 * others, ["NA", "null", "x"])


def test_a_workflow_scores_the_version_that_it_registered(birds):
    @td.workflow
    def flow(rows: td.Dataset) -> td.Dataset:
        return ops.batch(ops.register(ops.train_decision_tree(rows, "species"), "birds"), rows)

    assert set(flow.run(birds.drop(columns="id")).result.to_pandas().model_version) == {"birds:2"}
