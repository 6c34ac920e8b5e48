import os
import signal
import sys
from pathlib import Path

import pytest

import tanada as td

FLOW = """
import pandas  # in none of the environments

@td.operator(cache=True)
def version() -> str:
    import probe
    assert list(Path(probe.__file__).parent.glob("__pycache__/probe.*"))
    return probe.VERSION

@td.workflow
def flow(wanted: list[str]) -> list[str]:
    return [version.options(env=td.Env(pip=[each]))() for each in wanted]
"""


def built():
    return len(list(Path(os.environ["TANADA_HOME"]).glob("environments/*/built.json")))


def test_steps_use_conflicting_libraries_and_a_rerun_the_recorded_versions(project, publish):
    publish("1.0"), publish("2.0")
    project.write("flow.py", FLOW)
    first = td.get_run(project.json("run", "flow.py", "--wanted", "probe<2,probe,probe")["id"])
    assert (first.result, built()) == (["1.0", "2.0", "2.0"], 2)
    assert first.steps["environment_2"].to_dict()["output"]["pip"] == ["probe==2.0"]

    publish("3.0")
    Path(os.environ["TANADA_HOME"], "environments").rename(project.folder / "gone")
    assert project.json("run", "flow.py", "--wanted", "probe")["result"] == ["3.0"]
    assert project.json("rerun", first.id)["result"] == ["1.0", "2.0", "2.0"]
    assert project.json("rerun", "--latest", first.id)["result"] == ["1.0", "3.0", "3.0"]


def test_concurrent_runs_build_once_and_a_killed_build_leaves_nothing_in_use(project, publish, until, monkeypatch):
    monkeypatch.setenv("TANADA_CPUS", "4")
    wheel = publish("1.0")
    project.write("flow.py", FLOW)
    content = wheel.read_bytes()
    wheel.unlink(), os.mkfifo(wheel)  # the installer waits for it for ever
    stuck = project.start("run", "flow.py", "--wanted", "probe")
    until(lambda: list(Path(os.environ["TANADA_HOME"]).glob("environments/*/requirements.txt")))
    until(lambda: td.runs()[0].status == "Preparing")
    wheel.unlink(), wheel.write_bytes(content)
    stuck.send_signal(signal.SIGKILL)
    racing = [project.start("run", "flow.py", "--wanted", "probe") for _ in range(3)]
    reports = [process.communicate()[1] for process in racing]
    assert [run.result for run in td.runs(limit=3)] == [["1.0"]] * 3
    assert "".join(reports).count("Built in") == built() == 1


def test_failures_say_what_to_mend(project, publish):
    publish("1.0")
    project.write("flow.py", FLOW)
    error = project.json("run", "flow.py", "--wanted", "probe>5", status=1)["error"]
    assert "Could not install the pip packages" in error and "probe>5" in error
    project.edit("flow.py", "return probe.VERSION", "return pandas.__version__")
    assert "has no pandas. Add the package" in project.json("run", "flow.py", "--wanted", "probe", status=1)["error"]


OTHER = "3.12" if sys.version_info[:2] != (3, 12) else "3.11"
TYPES = """
from __future__ import annotations
import dataclasses, enum
from typing import NamedTuple
import sklearn
from numpy import mean
import helpers

class Row(td.Schema):
    x: float

class Mode(enum.Enum):
    UP = 1

@dataclasses.dataclass
class Settings:
    mode: Mode
    scale: float = 2

    def apply(self, value: float) -> float:
        return doubled(self, value)

def doubled(settings: Settings, value: float) -> float:
    assert isinstance(settings, Settings)
    return value * settings.scale

class Found(NamedTuple):
    python: str
    numpy: str
    total: float
    rows: td.Dataset[Row]

up, down = (lambda x: x + 1), (lambda x: x - 1)

@td.operator(env=td.Env(python=OTHER, pip=["numpy<2.1", "pandas<3"]))
def there(rows: td.Dataset[Row], settings: Settings) -> Found:
    import numpy
    td.log_metric("seen", len(rows))
    frame = rows.to_pandas()
    total = down(settings.apply(mean([helpers.bump(x) for x in frame.x]))) + (settings.mode is Mode.UP)
    return Found("%d.%d" % sys.version_info[:2], numpy.__version__[:3], total, td.Dataset(frame.assign(y=1)))

@td.operator
def here(found: Found) -> list:
    return [*found[:3], found.rows.columns]

@td.workflow
def flow() -> list:
    return here(there({"x": [1.0, 3.0]}, Settings(Mode.UP)))
"""


@pytest.mark.downloads
def test_a_step_runs_on_another_python_with_the_users_classes_and_tables(project, shared_environments):
    project.header = ""
    project.write(
        "flow.py", TYPES.replace("OTHER", repr(OTHER)).replace("import sklearn", "import sys, sklearn, tanada as td")
    )
    project.write("helpers.py", "def bump(x):\n    return x + 10\n")
    run = project.json("run", "flow.py")
    assert (run["result"], run["metrics"]) == ([OTHER, "2.0", 24, ["x", "y"]], {"seen": 2})
    project.edit("helpers.py", "x + 10", "x // 0 # oops")
    assert "x // 0 # oops" in project.json("run", "flow.py", status=1)["error"]


@pytest.mark.downloads
def test_a_model_is_scored_in_the_environment_that_trained_it(project, shared_environments):
    project.write("rows.csv", "x\n1\n2\n")
    project.write(
        "flow.py",
        """
        from tanada import ops

        class Counter:
            def predict(self, rows):
                return [sys.version_info[1]] * len(rows)

        @td.operator(env=td.Env(python=OTHER, pip=["numpy<2.1", "pandas<3"]))
        def fit() -> td.Model:
            return td.Model(Counter())

        @td.workflow
        def flow() -> td.Dataset:
            model = fit()
            ops.register(model, "counter")
            return ops.batch(model, "rows.csv")
        """.replace("OTHER", repr(OTHER)),
    )
    run = td.get_run(project.json("run", "flow.py")["id"])
    assert run.result.to_arrow()["prediction"].to_pylist() == [int(OTHER[2:])] * 2
    with pytest.raises(td.InvalidInput, match=f"code of yours for Python {OTHER}"):
        td.load_model("counter").predict([[1]])
