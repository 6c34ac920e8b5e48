import os
import time
from pathlib import Path

import numpy as np
import pytest

import tanada as td
from tanada.store.gc import collect
from tanada.store.store import open_store

FLOW = """
import helpers
from helpers import bump

LIMIT = 10

class Scaler:
    factor = 1
    def apply(self, x):
        return x * self.factor

def closure(offset):
    return lambda x: x + offset

shift = closure(0)

@td.operator
def source() -> int:
    return 2 - 1

@td.operator(cache=True)
def work(x: int, default: int = 0) -> int:
    import late
    print("working")
    td.log_metric("loss", 3), td.log_metric("loss", 2), td.log_param("seen", x)
    return min(LIMIT, 1000) + shift(Scaler().apply(bump(x))) + helpers.BASE + late.extra() + default

@td.workflow
def flow() -> int:
    return work(source())
"""


@pytest.fixture
def cached(project):
    project.write("flow.py", FLOW)
    project.write("helpers.py", "BASE = 0\ndef bump(x):\n    return x + 1\ndef unused():\n    return 1\n")
    project.write("late.py", "def extra():\n    return 0\n")
    assert project.json("run", "flow.py:flow")["result"] == 12
    return project


@pytest.mark.parametrize(
    ("file", "old", "new", "result", "reason"),
    [
        ("helpers.py", "x + 1", "x + 100", 111, "helpers.bump changed"),
        ("helpers.py", "x + 1", "x + 2", 13, "helpers.bump changed"),
        ("helpers.py", "BASE = 0", "BASE = 50", 62, "helpers.BASE changed"),
        ("late.py", "return 0", "return 7", 19, "late changed"),
        ("flow.py", "LIMIT = 10", "LIMIT = 20", 22, "LIMIT changed"),
        ("flow.py", "factor = 1", "factor = 3", 16, "Scaler changed"),
        ("flow.py", "closure(0)", "closure(4)", 16, "closure.<locals>.<lambda> changed"),
        ("flow.py", "default: int = 0", "default: int = 1", 13, "work changed"),
        ("flow.py", "2 - 1", "2", 13, 'input "x" changed'),
    ],
)
def test_an_edit_to_anything_that_it_reaches_runs_it_again_and_says_why(cached, file, old, new, result, reason):
    cached.edit(file, old, new)
    run = td.get_run(cached.json("run", "flow.py:flow")["id"])
    assert (run.result, run.steps["work"].cache, run.steps["work"].cache_reason) == (result, "miss", reason)


def test_edits_that_change_nothing_keep_the_hit_which_replays_what_was_logged(cached):
    cached.edit("flow.py", "return 2 - 1", "one = int('1')\n    return one")
    cached.edit("flow.py", "    import late", "    # a comment\n\n    import late")
    cached.edit("flow.py", "return work(source())", "return work(source())\n\nflow.run()")
    cached.edit("helpers.py", "return 1", "return 222")
    cached.call("flow.py")
    again, first = td.runs()
    assert (again.steps["work"].cache, again.steps["work"].reused_from) == ("hit", (first.id, "work"))
    assert again.steps["source"].cache is None
    assert (again.curve("loss").values, again.params, again.logs()) == ([3, 2], {"seen": 1}, "working\n")
    assert "+    one = int('1')" in td.compare(first, again).code[again.id]


def test_an_installed_package_counts(cached):
    (cached.folder / "newcomer-1.0.dist-info").mkdir()
    run = td.get_run(cached.json("run", "flow.py:flow")["id"])
    assert (run.steps["work"].cache_reason, run.packages["newcomer"]) == ("package newcomer was installed", "1.0")


def test_warm_workers_never_run_stale_imports(cached):
    cached.write(
        "session.py",
        """
        import importlib, helpers, flow
        def edit(file, old, new):
            Path(file).write_text(Path(file).read_text().replace(old, new))
        def result():
            return flow.flow.run().result
        flow.work.policy = flow.work.policy._replace(cache=sys.argv[1] == "cache")
        print(result())
        edit("helpers.py", "BASE = 0", "BASE = 100")
        print(result())  # this process still has the old module
        importlib.reload(helpers)
        print(result())
        helpers.BASE = 1000
        print(result())
        edit("late.py", "return 0", "return 5")
        print(result(), td.__name__)
        """,
    )
    for mode in ("cache", "no cache"):
        assert cached.call("session.py", mode).stdout.split()[:5] == ["12", "12", "112", "1012", "1017"]
        cached.edit("helpers.py", "BASE = 100", "BASE = 0")
        cached.edit("late.py", "return 5", "return 0")


@td.operator(cache=True)
def counted(x: int, log: str, seconds: float = 0) -> int:
    with open(log, "a") as file:  # noqa: PTH123
        file.write(f"{x}")
    time.sleep(seconds)
    return x


def test_equal_keys_in_flight_run_once_within_and_across_runs(tmp_path):
    @td.workflow
    def flow(log: str) -> list[int]:
        return counted.map([1, 1, 2, 1], log=log, seconds=1)

    runs = [flow.submit(str(tmp_path / "log")) for _ in range(3)]
    assert [run.result for run in runs] == [[1, 1, 2, 1]] * 3
    assert sorted((tmp_path / "log").read_text()) == ["1", "2"]


def test_a_wide_map_is_cached_item_by_item(tmp_path):
    @td.workflow
    def flow(n: int, log: str) -> list[int]:
        return counted.map(range(n), log=log)

    flow.run(3000, str(tmp_path / "log"))
    run = flow.run(3002, str(tmp_path / "log"))
    assert run.result == list(range(3002))
    assert sum(step.cache == "miss" for step in run.steps.values()) == 2


@pytest.mark.parametrize("size", [10, 17_000_000])
def test_files_count_by_content(tmp_path, size):
    @td.operator(cache=True)
    def first_byte(file: td.File) -> int:
        return file.read_bytes()[0]

    @td.workflow
    def flow(file: td.File) -> int:
        return first_byte(file)

    path, outcomes = tmp_path / "data.bin", []
    for byte in b"aab":
        path.write_bytes(bytes([byte]) * size)
        os.utime(path, (0, 0))
        run = flow.run(path if not outcomes else td.runs()[-1].inputs["file"])
        outcomes.append((run.result, run.steps["first_byte"].cache))
    assert outcomes == [(97, "miss"), (97, "hit"), (98, "miss")]


def test_a_result_is_not_cached_if_its_input_file_changed_meanwhile(tmp_path):
    @td.operator(cache=True)
    def meddle(file: td.File) -> None:
        file.write_text("new")

    @td.workflow
    def flow(file: td.File) -> None:
        meddle(file)

    for _ in range(2):
        (tmp_path / "data").write_text("old")
        assert "changed during the run" in flow.run(tmp_path / "data").steps["meddle"].cache_reason


def test_large_values_count_by_content_and_outlive_the_run_that_made_them():
    @td.operator
    def make() -> np.ndarray:
        return np.ones(2_500_000)

    @td.operator(cache=True)
    def double(values: np.ndarray) -> np.ndarray:
        return values * 2

    @td.workflow
    def flow() -> np.ndarray:
        return double(make())

    first, second = flow.run(), flow.run()
    first.delete()
    assert 20_000_000 <= collect(open_store()).bytes < 21_000_000
    assert (second.steps["double"].cache, second.result.sum()) == ("hit", 5_000_000)


def test_when_unsure_it_runs_again_and_says_why():
    @td.operator(cache=True)
    def dynamic() -> int:
        return eval("1")

    @td.operator(cache=True)
    def reads_records() -> int:
        return len(td.runs())

    @td.workflow
    def flow() -> int:
        return dynamic() + reads_records()

    assert flow.run().result == 2
    run = flow.run()
    assert run.result == 3
    assert "eval()" in run.steps["dynamic"].cache_reason
    assert "run records" in run.steps["reads_records"].cache_reason


@pytest.mark.parametrize("size", [10, 17_000_000])
def test_a_file_that_an_earlier_step_rewrites_counts_as_it_is_then(tmp_path, size):
    @td.operator
    def download(path: str, byte: int) -> None:
        Path(path).write_bytes(bytes([byte]) * size)

    @td.operator(cache=True)
    def first_byte(file: td.File) -> int:
        return file.read_bytes()[0]

    @td.workflow
    def flow(file: td.File, byte: int) -> int:
        return first_byte(file).after(download(str(file), byte))

    (tmp_path / "data").write_bytes(b"\1" * size)
    runs = [flow.run(tmp_path / "data", byte) for byte in (1, 2, 2)]
    assert [(run.result, run.steps["first_byte"].cache) for run in runs] == [(1, "miss"), (2, "miss"), (2, "hit")]


def test_files_and_tables_count_by_content_as_defaults_and_constants(tmp_path):
    paths = [tmp_path / name for name in ("constant", "default", "rows.csv")]
    for path in paths:
        path.write_text("a\n")
    constant = td.File(paths[0])

    @td.operator(cache=True)
    def lines(default: td.File = str(paths[1]), rows: td.Dataset = str(paths[2])) -> int:
        return len((constant.read_text() + default.read_text()).split()) + len(rows)

    @td.workflow
    def flow() -> int:
        return lines()

    assert (flow.run().result, flow.run().steps["lines"].cache) == (2, "hit")
    for expected, path in enumerate(paths, 3):
        path.write_text("a\n1\n")
        assert flow.run().result == expected


def test_an_import_inside_a_step_sees_what_the_caller_set(cached):
    cached.write(
        "session.py",
        """
        import late, flow
        for value in (0, 5, 6, 0):
            late.extra = eval(f"lambda: {value}", vars(late))
            print(flow.flow.run().result)
        """,
    )
    assert cached.call("session.py").stdout.split() == ["12", "17", "18", "12"]
