"""Jobs of scoring scripts, through `tanada batch`."""

import os
import random
import re
import signal
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tanada as td
from tanada.batch.job import Failure
from tanada.batch.journal import Journal, Outcome
from tanada.batch.listing import MOST_BATCHES_IN_CHUNK, chunk_ranges

ECHO = "def run(batch):\n    return [Path(name).read_text() for name in batch]\n"


def rows(project, name="predictions.csv"):
    return (project.folder / "out" / name).read_text().split()


def numbers(count, without=()):
    return [str(number) for number in range(count) if number not in without]


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ('pd.DataFrame([("0.png", 7), ("my scan.png", None)], dtype=object)', '0.png 7\n"my scan.png" \n'),
        ("""pd.DataFrame({"a": ['x"y', "1,2", "p\\nq", None]})""", '"x""y"\n1,2\n"p\nq"\n""\n'),
        ('["0.png: 7", ["a", 1], {"k": 2}]', "0.png: 7\n['a', 1]\n{'k': 2}\n"),
        ('("棚田",)', "棚田\n"),
    ],
)
def test_the_bytes_are_azures(project, deployment, returned, expected):
    project.call(*deployment(f"import pandas as pd\ndef run(batch):\n    return {returned}", files=1))
    assert (project.folder / "out/predictions.csv").read_bytes() == expected.encode()


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_other_formats_keep_names_types_and_odd_text(project, deployment, format):
    script = """
    import numpy as np, pandas as pd
    def run(batch):
        return pd.DataFrame({"text": [Path(batch[0]).name], "code": "007", "n": np.int8(1), "gap": np.nan})
    """
    names = ["=1+1", 'a b,"c".txt', "line\nend", "棚田.txt"]
    command = deployment(script, files=0)
    for name in names:
        project.write(f"in/{name}", "")
    project.call(*command, "--format", format, "--mini-batch-size", "1")
    found = td.Dataset(project.folder / f"out/predictions.{format}").to_arrow().to_pylist()
    assert found == [{"source": name, "text": name, "code": "007", "n": 1, "gap": None} for name in names]


def test_the_script_finds_what_azure_gives_it(project, deployment):
    script = """
    import argparse, glob, logging
    from azureml.core import Model
    from azureml_user.parallel_run import EntryScript
    import beside

    def init():
        parser = argparse.ArgumentParser()
        parser.add_argument("--logging_level")
        logging.debug("level %s", parser.parse_known_args()[0].logging_level.upper())

    def run(batch):
        [weights] = glob.glob(os.environ["AZUREML_MODEL_DIR"] + "/*/*")
        assert weights == Model.get_model_path("any") + "/weights.txt" and os.environ["RAW"] == "$HOME"
        with open(os.path.join(EntryScript().output_dir, Path(batch[0]).name), "w") as file:
            file.write(" ".join(Path(name).name for name in batch))
        return batch

    def shutdown():
        Path(os.environ["AZUREML_BI_OUTPUT_PATH"], f"end-{os.getpid()}").touch()
        time.sleep(0.2)
    """
    project.write("code/beside.py", "")
    project.write("in/.amlignore", "*.tmp\n.amlignore")
    project.write("in/b/.hidden", ""), project.write("in/x.tmp", "")
    settings = {"output_action": "SUMMARY_ONLY", "logging_level": "debug", "environment_variables": {"RAW": "$HOME"}}
    run = td.get_run(project.json(" ".join(deployment(script, **settings)), "--workers", "2")["id"])
    written = {path.name: path.read_text() for path in (project.folder / "out").iterdir()}
    assert (written.pop("000.txt"), written.pop("006.txt")) == ("000.txt 001.txt 002.txt", "006.txt .hidden")
    assert sum(name.startswith("end-") for name in written) == run.logs().count("level DEBUG") == len(written) - 1


FAULTY = """
def run(batch):
    values = [Path(name).read_text() for name in batch]
    with open(os.environ["HERE"] + "/calls", "a") as calls:
        calls.write(",".join(values) + " ")
    if "4" in values:
        FAULT
    return values
"""


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("raise ValueError('bad pixel')", 'File "score.py", line 9, in run\n    raise ValueError'),
        ("os._exit(9)", "exited with status 9 in run()"),
        ("os.kill(os.getpid(), 11)", "killed by SIGSEGV"),
        ("sys.exit()", "SystemExit"),
        ("time.sleep(60)", "run() timed out after 1 s"),
        ("return None", "must return a list, a tuple or a pandas DataFrame, not NoneType"),
    ],
)
def test_a_bad_file_is_found_and_the_good_ones_are_scored(project, deployment, fault, error):
    retry = {"max_retries": 1, "timeout": 1}
    done = project.call(*deployment(FAULTY.replace("FAULT", fault), error_threshold=1, retry_settings=retry))
    assert rows(project) == numbers(7, [4])
    assert (project.folder / "calls").read_text() == "0,1,2 3,4,5 3,4,5 3 4 5 6 "
    assert ". 1 failed." in done.stdout and "Failed: 004.txt" in done.stdout and error in done.stdout


def test_one_bad_file_fails_the_job_and_a_resume_scores_only_what_is_left(project, deployment):
    command = deployment(FAULTY.replace("FAULT", "raise OSError('bad')"), retry_settings={"max_retries": 0})
    run = project.json(" ".join(command), status=1)
    assert "Failed: 004.txt" in run["error"] and "OSError: bad" in run["error"]
    assert not (project.folder / "out").exists()
    project.write("in/004.txt", "40"), project.write("calls", "")
    project.call("resume", run["id"])
    assert ((project.folder / "calls").read_text(), rows(project)[4]) == ("3,40,5 6 ", "40")


@pytest.mark.parametrize(("threshold", "status"), [(2, 1), (3, 0), (-1, 0)])
def test_a_short_return_is_written_and_counted(project, deployment, threshold, status):
    project.call(*deployment(ECHO.replace("in batch", "in batch[1:]"), error_threshold=threshold), status=status)
    assert status or rows(project) == ["1", "2", "4", "5"]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("def init():\n    {}['weights']\n" + ECHO, "in init\n    {}['weights']"),
        ("import absent\n" + ECHO, "No module named 'absent'"),
        ("", "defines no run(mini_batch)"),
        ("def run(batch):\n    return []", "Nothing was scored"),
        ("def shutdown():\n    1 / 0\n" + ECHO, "shutdown() failed"),
        ("def init():\n    time.sleep(600)\n" + ECHO, "init() timed out after 30.3 s"),
    ],
)
def test_a_script_that_cannot_work_fails_the_job_at_any_threshold(project, deployment, script, error):
    command = " ".join(deployment(script, error_threshold=-1))
    assert error in project.json(command, "--timeout", "0.1" if "600" in script else "30", status=1)["error"]


def test_every_row_lands_once_and_in_order_whatever_is_killed(project, deployment, until):
    script = FAULTY.replace("FAULT", "pass").replace("return values", "time.sleep(0.02)\n    return values")
    process = project.start(*deployment(script, files=900, max_concurrency_per_instance=2))
    choice, calls, kills = random.Random(0), project.folder / "calls", 0
    for target in ["host.py", "engine.worker", "driver"] * 3:
        seen = len(project.read_when_written("calls"))
        until(lambda seen=seen: len(calls.read_text()) > seen + 100)
        time.sleep(choice.random() / 20)
        if target == "driver":
            process.kill(), process.wait()
            process = project.start("resume", until(lambda: td.runs("status = 'Failed'"))[0].id)
        else:
            family = psutil.Process(process.pid).children(recursive=True)
            choice.choice([each for each in family if target in " ".join(each.cmdline())]).send_signal(signal.SIGKILL)
        kills += 1 + (target == "driver")
    assert process.wait() == 0, process.stderr.read()
    assert rows(project) == numbers(900)
    assert sum(count - 1 for count in Counter(calls.read_text().split()).values()) <= 2 * kills  # those in flight


def test_an_output_is_not_overwritten_unasked(project, deployment):
    command = deployment(ECHO)
    project.write("out/predictions.csv", "mine")
    assert "exists already" in project.call(*command, status=2).stderr
    assert (rows(project), td.runs()) == (["mine"], [])
    project.call(*command, "--overwrite")
    assert rows(project) == numbers(7)


@pytest.mark.parametrize("format", ["azure", "csv", "jsonl", "parquet"])
def test_a_nightly_job_appends_only_what_is_new(project, deployment, format):
    script = "def run(batch):\n    return [int(Path(name).read_text()) for name in batch]"
    command = [*deployment(script, files=2, error_threshold=-1), "--format", format, "--glob", "*.txt", "--only-new"]
    project.write("in/late.txt", "not yet"), project.write("in/other.log", "9")
    project.call(*command)
    project.write("in/late.txt", "2"), project.write("in/night 2/a.txt", "3")
    os.utime(project.folder / "in/late.txt", (0, 0))
    project.call(*command)
    assert "Nothing was written" in project.call(*command).stdout
    project.write("in/000.txt", "4")
    project.call(*command)
    found = rows(project) if format == "azure" else td.Dataset(project.folder / "out").to_pandas().prediction
    assert list(map(int, found)) == [0, 1, 2, 3, 4]


def test_inputs_and_outputs_may_be_urls(project, deployment):
    deployment(ECHO)
    places = ["--input", f"local://{project.folder}/in", "--output", f"local://{project.folder}/out"]
    project.call("batch", "deployment.yml", *places)
    assert rows(project) == numbers(7)
    assert "exists already" in project.call("batch", "deployment.yml", *places, status=2).stderr


def test_progress_shows_rate_and_time_left(project, deployment):
    script = ECHO.replace("return", "time.sleep(0.4)\n    return")
    report = project.call(*deployment(script, files=48)).stderr
    assert re.search(r"of 48 \(\d+%\), [\d.]+/s, [\d.]+ s left", report)
    assert td.runs()[0].metrics["items_scored"] == 48


@settings(max_examples=200, derandomize=True, database=None)
@given(st.integers(0, 20_000), st.integers(1, 64))
def test_chunks_cover_the_mini_batches_in_order_and_end_small(batches, workers):
    ranges = list(chunk_ranges(batches, workers))
    assert [number for start, stop in ranges for number in range(start, stop)] == list(range(batches))
    assert all(stop - start <= MOST_BATCHES_IN_CHUNK for start, stop in ranges)
    assert all(stop - start == 1 for start, stop in ranges[-workers:])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.binary(max_size=20), st.booleans()), max_size=5), st.integers(0, 300), st.binary(max_size=30)
)
def test_a_journal_cut_anywhere_keeps_exactly_its_whole_good_entries(tmp_path_factory, entries, cut, garbage):
    path, ends = tmp_path_factory.mktemp("journal") / "journal", []
    journal = Journal(path)
    for number, (content, fails) in enumerate(entries):
        journal.add(number, Outcome(content, 1, 1, [Failure("a", "bad")] * fails))
        ends.append(path.stat().st_size)
    journal.close()
    path.write_bytes(path.read_bytes()[:cut] + bytes(byte | 128 for byte in garbage))
    journal = Journal(path)
    journal.add(9, Outcome(b"next", 1, 1, []))
    kept = {number: content for number, (content, fails) in enumerate(entries) if ends[number] <= cut and not fails}
    assert {number: journal[number].content for number in range(10) if number in journal} == {**kept, 9: b"next"}
    journal.close()


def test_nightly_jobs_neither_double_nor_lose_a_file(project, deployment):
    script = "def run(batch):\n    return [int(text) for name in batch if (text := Path(name).read_text())]"
    command = " ".join([*deployment(script, files=3, retry_settings={"max_retries": 0}), "--only-new"])
    project.write("in/001.txt", "bad")
    os.utime(project.folder / "in/000.txt", (2**31 - 1, 2**31 - 1))
    failed = project.json(command, status=1)["id"]
    project.write("in/001.txt", "")
    project.json(command, "--error-threshold", "1")
    project.write("in/001.txt", "1")
    assert "scored some of these files meanwhile" in project.call("resume", failed, status=1).stderr
    project.json(command), project.json(command)
    assert rows(project) == ["0", "2", "1"]
    assert "nothing is appended" in project.json(command, "--format", "csv", status=1)["error"]


def test_a_secret_in_a_failure_is_masked(project, deployment, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    command = deployment(FAULTY.replace("FAULT", "raise ValueError(os.environ['TOKEN'])"), error_threshold=1)
    assert "ValueError: ***" in project.call(*command, "--secret", "TOKEN").stdout
    stored = [path for path in Path(os.environ["TANADA_HOME"]).rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in stored)


def test_what_is_left_out_of_the_input_is_named(project, deployment):
    command = deployment(ECHO, files=2, error_threshold=1)
    project.write("in/.gitignore", "000.txt"), project.write("in/a.dat", "7"), project.write("in/b.log", "")
    (project.folder / "in/gone.txt").symlink_to("nowhere")
    done = project.call(*command, "--glob", "*.txt", "--glob", "*.dat")
    assert rows(project) == ["1", "7"]
    assert 'leaves out "000.txt"' in done.stderr and "Failed: gone.txt" in done.stdout
