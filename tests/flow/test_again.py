import subprocess

import nbformat
import pytest
from nbclient import NotebookClient

import tanada as td
from tanada.flow import provenance

FLOW = """
from prep import scale

def ran(name):
    Path("ran").open("a").write(name + " ")

@td.operator
def load(rows: td.Dataset) -> int:
    ran("load")
    td.log_metric("rows", len(rows))
    return len(rows)

@td.operator
def prepare(x: int) -> int:
    ran("prepare")
    return scale(x)

@td.operator
def train(x: int, depth: int) -> int:
    ran("train")
    return x * depth // 0

@td.workflow(include=["*.yaml", "*"])
def flow(rows: td.Dataset, depth: int = 2) -> int:
    return train(prepare(load(rows)), depth)
"""


@pytest.fixture
def failed(project):
    project.write("flow.py", FLOW)
    project.write("prep.py", "def scale(x):\n    return x * 10\n")
    project.write("rows.csv", "a\n1\n2\n")
    project.write("config.yaml", "a: 1")
    project.write(".env", "KEY=1")
    project.write("server.pem", "KEY")
    run = td.get_run(project.json("run", "--tag", "team=ads", "flow.py:flow", "--rows", "rows.csv", status=1)["id"])
    (project.folder / "ran").unlink()
    project.edit("flow.py", " // 0", "")
    return run


@pytest.mark.parametrize(
    ("edit", "ran", "result", "rows"),
    [
        (None, "train", 40, 2),
        (("prep.py", "10", "100"), "prepare train", 400, 2),
        (("rows.csv", "2", "2\n3"), "load prepare train", 60, 3),
        (("rows.csv", "2", "5"), "load train", 40, 2),
    ],
)
def test_resume_keeps_the_steps_whose_code_and_inputs_are_unchanged(project, failed, edit, ran, result, rows):
    if edit:
        project.edit(*edit)
    project.call("resume", failed.id[:6])
    assert (project.folder / "ran").read_text().split() == ran.split()
    assert (failed.result, failed.metrics) == (result, {"rows": rows, "result": result})
    assert "// 0" not in failed.code["flow.py"]
    assert "cannot be resumed" in project.call("resume", failed.id, status=2).stderr


def test_resume_drops_steps_that_are_gone_and_uses_its_copy_of_a_deleted_table(project, failed):
    project.edit("flow.py", "train(prepare(load(rows)), depth)", "prepare(len(rows))")
    (project.folder / "rows.csv").unlink()
    project.call("resume", failed.id)
    assert (list(failed.steps), failed.metrics) == (["prepare"], {"result": 20})


def test_resume_recognizes_a_large_table_that_it_reads_again(project):
    td.Dataset({"a": list(range(2_200_000))}).write(project.folder / "big.parquet")
    project.write("flow.py", FLOW.replace('(include=["*.yaml", "*"])', ""))
    project.write("prep.py", "def scale(x):\n    return x\n")
    run_id = project.json("run", "flow.py", "--rows", "big.parquet", status=1)["id"]
    project.call("resume", run_id, status=1)
    assert (project.folder / "ran").read_text() == "load prepare train train "


def test_rerun_uses_the_recorded_code_and_data_unless_asked_for_the_latest(project, failed):
    project.call("resume", failed.id)
    project.edit("prep.py", "10", "1000")
    project.edit("rows.csv", "2", "2\n3")
    variant = project.json("rerun", failed.id, "--depth", "5")
    assert (variant["result"], variant["params"], variant["tags"]) == (100, {"depth": 5}, {"team": "ads"})
    assert ("", "rerun of", "run", failed.id) in td.get_run(variant["id"]).lineage
    assert project.json("rerun", "--latest", failed.id)["result"] == 6000
    (project.folder / "flow.py").unlink()
    assert td.get_run(variant["id"]).rerun(depth=7).result == 140


def test_a_snapshot_holds_sources_and_what_is_listed_but_no_keys(failed):
    assert set(failed.code) == {"flow.py", "prep.py", "config.yaml", "rows.csv"}


def test_a_snapshot_past_the_limit_is_refused(project, failed):
    with (project.folder / "weights.bin").open("wb") as file:
        file.truncate(provenance.MAX_SNAPSHOT_BYTES)
    assert "weights.bin is 50 MB" in project.call("run", "flow.py", "--rows", "rows.csv", status=2).stderr


def test_the_git_commit_is_recorded(project, failed):
    assert failed.git is None
    git = ["git", "-C", project.folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-b", "trunk"], ["add", "flow.py"], ["commit", "-m", "Start"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    project.edit("flow.py", "x * depth", "depth * x")
    project.call("resume", failed.id)
    assert failed.git == {"commit": commit, "branch": "trunk", "dirty": True}


def test_a_workflow_in_a_package_loads_by_file_and_by_module(project):
    project.write("shop/__init__.py", "")
    project.write("shop/parts.py", "@td.operator(cache=True)\ndef one() -> int:\n    return 1\n")
    project.write("shop/flows.py", "from .parts import one\n@td.workflow\ndef flow() -> int:\n    return one()\n")
    first, second = (td.get_run(project.json("run", target)["id"]) for target in ("shop/flows.py", "shop.flows:flow"))
    assert set(first.code) == set(second.code) == {"shop/__init__.py", "shop/parts.py", "shop/flows.py"}
    assert second.steps["one"].cache == "hit"
    project.edit("shop/parts.py", "return 1", "return 22")
    assert [project.json("rerun", run.id)["result"] for run in (first, second)] == [1, 1]


def test_a_notebook_runs_its_newest_definitions_and_resumes(project):
    cells = [
        "import tanada as td\ndef helper(x):\n    return x + 1",
        "@td.operator(cache=True)\ndef first(x: int) -> int:\n    return helper(x)",
        "@td.operator\ndef second(x: int) -> int:\n    return x * 10",
        "@td.workflow\ndef flow(x: int = 1) -> int:\n    return second(first(x))",
        "assert flow.run().result == 20",
        "def helper(x):\n    return x + 2",
        "assert flow.run().result == 30",
        "@td.operator\ndef second(x: int) -> int:\n    return x // 0  # oops",
        "try:\n    flow.run()\nexcept td.RunFailed as failure:\n    run = failure.run",
        "assert 'x // 0  # oops' in run.error",
        "@td.operator\ndef second(x: int) -> int:\n    return x * 100",
        "assert td.get_run(run.id).resume().result == 300",
        "assert flow.submit(2).result == 400",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=100, resources={"metadata": {"path": str(project.folder)}}).execute()
    newest = td.runs()[0]
    assert any("x * 100" in text for text in newest.code.values())
    assert "defined in a notebook" in project.call("rerun", newest.id, status=2).stderr


def test_a_program_that_mends_a_module_and_resumes_gets_the_new_code(project):
    project.write("prep.py", "def scale(x):\n    return x // 0\n")
    project.write(
        "flow.py",
        """
        import prep

        @td.operator
        def step() -> int:
            return prep.scale(4)

        @td.workflow
        def flow() -> int:
            return step()

        try:
            flow.run()
        except td.RunFailed as failure:
            Path("prep.py").write_text("def scale(x):\\n    return x * 100\\n")
            print(failure.run.resume().result)
        """,
    )
    assert project.call("flow.py").stdout == "400\n"


SCRIPT = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=int, required=True)
RATE, SETTINGS = parser.parse_args().rate, {"extra": 0}

@td.operator
def step() -> int:
    assert Path("mended").exists()
    return RATE + SETTINGS["extra"]

def make():
    @td.workflow
    def flow() -> int:
        return step()
    return flow

made = make()
if __name__ == "__main__":
    made.run()
"""


def test_resume_and_rerun_load_a_script_with_its_arguments(project):
    project.write("flow.py", SCRIPT)
    project.call("flow.py", "--rate", "7", status=1)
    project.write("mended", "")
    run_id = td.runs()[0].id
    assert project.json("resume", run_id)["result"] == 7
    assert project.json("rerun", project.json("rerun", run_id)["id"])["result"] == 7


@pytest.mark.parametrize(
    ("line", "use", "name"), [('SETTINGS["extra"] = 1', "RATE", "SETTINGS"), ("late = 1", "late", "late")]
)
def test_a_variable_that_loading_does_not_set_again_is_refused(project, line, use, name):
    project.write(
        "flow.py", SCRIPT.replace("made.run()", f"{line}; made.run()").replace("return RATE", f"return {use}")
    )
    project.call("flow.py", "--rate", "7", status=1)
    for command in ("resume", "rerun"):
        assert f'set "{name}" as it ran' in project.call(command, td.runs()[0].id, status=2).stderr


def test_the_snapshot_holds_the_code_that_ran_and_not_a_later_edit(project):
    project.write("prep.py", "def scale(x):\n    return x * 10\n")
    project.write("rows.csv", "a\n1\n")
    project.write("config.yaml", "")
    start = 'if __name__ == "__main__": Path("prep.py").write_text("def scale(x): return 0"); flow.run("rows.csv")'
    project.write("flow.py", FLOW.replace(" // 0", "") + start)
    project.call("flow.py")
    assert td.runs()[0].result == project.json("rerun", td.runs()[0].id)["result"] == 20


def test_tables_inside_a_list_are_read_again_and_changes_are_meant_from_here(project, monkeypatch):
    project.write(
        "flow.py",
        """
        @td.operator
        def count(tables: list[td.Dataset]) -> int:
            assert len(tables[0]) > 1
            return sum(map(len, tables))

        @td.workflow
        def flow(tables: list[td.Dataset]) -> int:
            return count(tables)
        """,
    )
    project.write("a.csv", "a\n1\n")
    project.write("other/a.csv", "a\n1\n2\n3\n")
    run = td.get_run(project.json("run", "flow.py", "--tables", "a.csv", status=1)["id"])
    project.write("a.csv", "a\n1\n2\n")
    assert project.json("resume", run.id)["result"] == 2
    monkeypatch.chdir(project.folder / "other")
    assert run.rerun(tables=["a.csv", "*.csv"]).result == 6


def test_a_finished_step_that_must_run_again_starts_without_its_checkpoint(project):
    project.write(
        "flow.py",
        """
        @td.operator(retries=1)
        def train() -> str:
            state = td.checkpoint_dir() / "state"
            if not state.exists():
                state.write_text("old")
                td.log_param("first", True)
                raise OSError
            td.log_param("second", True)
            return state.read_text()

        @td.operator
        def report(text: str) -> str:
            assert text == "new"
            return text

        @td.workflow
        def flow() -> str:
            return report(train())
        """,
    )
    run = project.json("run", "flow.py", status=1)
    project.edit("flow.py", '"old"', '"new"')
    assert project.json("resume", run["id"])["result"] == "new"
    assert set(td.get_run(run["id"]).params) == {"first", "second"}
