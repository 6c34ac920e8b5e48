import io
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tanada as td
from tanada import ops
from tanada.programs import placeholders, tensorboard


def test_exec_records_the_program_its_output_and_its_code(project):
    project.write(
        "train.py", "import os, sys\nprint(sys.argv[1:])\nos.mkdir('outputs')\nopen('outputs/w', 'w').write('1')"
    )
    project.write("helper.py", "")
    run = td.get_run(project.json("exec", "--tag", "a=b", "--", "python", "train.py", "--rate", "a b")["id"])
    assert (run.name, run.logs(), (run.result / "w").read_text()) == ("train.py", "['--rate', 'a b']\n", "1")
    assert (set(run.code), run.tags) == ({"train.py", "helper.py"}, {"a": "b"})
    assert "FileExistsError" in project.call("rerun", run.id, status=1).stderr


def test_a_failing_program_fails_the_run_and_keeps_what_it_wrote(project, ends):
    script = "sleep 600 & echo $! > $TANADA_OUTPUT/pid; exit 3"
    run = td.get_run(project.json("exec", "--", "sh", "-c", script, status=1)["id"])
    assert "exited with status 3" in run.error
    ends((run.artifacts["output"] / "pid").read_text())
    assert "Cannot start no-such-program" in project.call("exec", "no-such-program", status=1).stderr


def test_exec_runs_in_an_environment(project, publish):
    publish("1.0")
    project.write("requirements.txt", "probe")
    done = project.call("exec", "--env", "requirements.txt", "--", "python", "-c", "import probe; print(probe.VERSION)")
    assert "\n1.0\n" in done.stderr


def test_commands_are_steps_whose_inputs_stay_text():
    @td.workflow
    def flow(text: str) -> td.Folder:
        first = ops.command("echo ${{inputs.text}} > ${{output}}/a", {"text": text})
        copy = "import shutil, sys; shutil.copy(sys.argv[1] + '/a', sys.argv[2])"
        return ops.command([sys.executable, "-c", copy, "${{inputs.first}}", "${{output}}"], {"first": first})

    assert (flow.run("a  $(b); 'c'").result / "a").read_text() == "a  $(b); 'c'\n"


def test_a_misspelt_placeholder_is_caught_by_the_check():
    @td.workflow
    def flow() -> None:
        ops.command("cat ${{inputs.dta}}", {"data": 1})

    with pytest.raises(td.CheckFailed, match=r'Did you mean "inputs\.data"'):
        flow.check()


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.text("a \"'$`\\*;()!{}\n棚", max_size=8),
    st.sampled_from(["{}", '"{}"', "'{}'", '"it\'s"{}', "\\'{}", '"$(printf %s. {})"']),
)
def test_a_value_reaches_the_shell_as_one_word_in_any_quoting(value, form):
    words, variables = placeholders.filled("printf '<%s>' " + form.format("${{x}}") + " $[[--y ${{y}}]]", {"x": value})
    expected = {'"it\'s"{}': "it's{}", "\\'{}": "'{}", '"$(printf %s. {})"': "{}."}.get(form, "{}").format(value)
    assert subprocess.check_output(words, env=variables, text=True) == f"<{expected}>"


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=40), st.integers(0, 60))
def test_a_damaged_or_unfinished_event_is_skipped_or_left_for_later(record, size):
    file = io.BytesIO((len(record).to_bytes(8, "little") + bytes(4) + record + bytes(4))[:size])
    size = len(file.getvalue())
    assert all(isinstance(value, float) for _, value, _ in tensorboard.scalars(file, size))
    assert file.tell() == (size if size == len(record) + 16 else 0)


TRACKED = """
import sys, mlflow
from tensorboard.summary import Writer
from tensorboardX import SummaryWriter

if sys.argv[1:]:
    mlflow.set_tracking_uri(sys.argv[1])
mlflow.log_params({"rate": 0.1, "id": "007"})
writers = SummaryWriter(), Writer("logs/train"), Writer("logs/validation")
for step in range(3):
    mlflow.log_metric("auc/test", step / 4, step)
    for number, writer in enumerate(writers):
        writer.add_scalar("loss" if number else "rate", number + step, step * 10)
writers[0].add_text("note", "no number"), writers[0].add_histogram("weights", [1, 2])
mlflow.log_text("kept", "note.txt")
for writer in writers:
    writer.close()
"""


@pytest.mark.downloads
def test_what_real_tensorboard_and_mlflow_write_is_picked_up(project, shared_environments):
    project.write(
        "requirements.txt", "mlflow-skinny\nsqlalchemy\nalembic\npandas\ntensorboard\ntensorboardX\nsetuptools<80"
    )
    project.write("train.py", TRACKED)
    for store in ([], ["file:./mlruns"], ["sqlite:///mlflow.db"]):
        run = td.get_run(project.json("exec", "--env", "requirements.txt", "--", "python", "train.py", *store)["id"])
        assert run.metrics == {"auc/test": 0.5, "rate": 2, "train.loss": 3, "validation.loss": 4}
        assert (run.curve("train.loss"), run.curve("auc/test").steps) == (([0, 10, 20], [1, 2, 3]), [0, 1, 2])
        assert (run.params["rate"], run.params["id"]) == (0.1, "007")
    assert [path.read_text() for path in td.runs()[-1].artifacts["mlflow"].rglob("*")] == ["kept"]


def test_a_program_is_queued_until_the_machine_has_room(project, until):
    wait = "touch started; until [ -e go ]; do sleep 0.05; done"
    project.start("exec", "--cpu", "2", "--", "sh", "-c", wait)
    until((project.folder / "started").exists)
    second = td.get_run(project.json("exec", "--detach", "--", "true")["id"])
    until(lambda: second.status == "Queued")
    project.write("go", "")
    assert second.wait().status == "Completed"


def test_comments_and_here_documents_do_not_spoil_a_value():
    def shell(script, value):
        words, variables = placeholders.filled(script, {"x": value})
        return subprocess.check_output(words, env=variables, text=True)

    assert shell("# don't ${{x}}\necho a#b ${{x}}", "1  2") == "a#b 1  2\n"
    assert shell("cat <<EOF\nrate=${{x}}\nEOF", "0.1") == "rate=0.1\n"
    with pytest.raises(td.InvalidInput, match="here-document"):
        shell("cat <<EOF\n${{x}}\nEOF", "1 2")


def test_programs_in_one_folder_do_not_take_each_others_files(project):
    project.write("outputs/old", "")
    write = "touch {0}; until [ -e a -a -e b ]; do sleep 0.01; done; sleep 0.3; exec 3>outputs/{0}; sleep 1"
    both = [project.start("exec", "--name", name, "--", "sh", "-c", write.format(name)) for name in "ab"]
    assert [process.wait() for process in both] == [0, 0]
    assert {run.name: [path.name for path in run.result.iterdir()] for run in td.runs()} == {"a": ["a"], "b": ["b"]}


def test_a_resumed_program_finds_its_output_which_can_be_downloaded(project):
    script = "cd $TANADA_OUTPUT; [ -e state ] || { echo 1 > state; sleep 600; }"
    run = project.json("exec", "--timeout", "1", "--", "sh", "-c", script, status=1)
    project.call("resume", run["id"])
    project.call("runs", "download", run["id"], "got")
    assert (project.folder / "got/result/state").read_text() == "1\n"
    assert "wrote nothing to otuputs" in project.call("exec", "--keep", "otuputs", "true", status=1).stderr
    assert project.call("exec", "--cpu", "99", "true", status=2).stderr.startswith("command asks for cpu=99")
