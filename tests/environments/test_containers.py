import json
import os
import signal
import subprocess

import pytest

import tanada as td


def running(image):
    listed = subprocess.check_output(["podman", "ps", "--format", "json"])
    return [each for each in json.loads(listed) if any(os.getcwd() in mount for mount in each["Mounts"])]  # noqa: PTH109


def test_an_operator_runs_in_a_built_image_with_only_what_it_is_given(project, image, monkeypatch, tmp_path_factory):
    outside = tmp_path_factory.mktemp("a, b")
    (outside / "given").write_text("data"), (outside / "private").write_text("")
    monkeypatch.setenv("KEY", "a secret value"), monkeypatch.setenv("UNRELATED", "1")
    project.write("Dockerfile", f"FROM {image}\nRUN echo built > /mark\n")
    project.write(
        "flow.py",
        """
        @td.operator(env=td.Env(dockerfile="Dockerfile"), secrets=["KEY"])
        def inside(file: td.File) -> tuple[list, td.File]:
            print("key:", os.environ["KEY"])
            (copy := td.checkpoint_dir() / "copy").write_text(Path("/mark").read_text() + file.read_text())
            return ["UNRELATED" in os.environ, file.with_name("private").exists()], td.File(copy)

        @td.workflow
        def flow(file: td.File) -> tuple[list, td.File]:
            return inside(file)
        """,
    )
    run = td.get_run(project.json("run", "flow.py", "--file", str(outside / "given"))["id"])
    assert (run.result[0], run.result[1].read_text()) == ([False, False], "built\ndata")
    assert run.logs("inside") == "key: ***\n"


@pytest.mark.parametrize("ending", ["timeout", "kill"])
def test_a_container_ends_with_its_step(project, image, until, ending, monkeypatch):
    monkeypatch.chdir(project.folder)
    limit = ["--timeout", "8"] * (ending == "timeout")
    process = project.start("exec", "--image", image, *limit, "--", "sh", "-c", "echo > started; sleep 600")
    project.read_when_written("started")
    assert running(image)
    process.send_signal(signal.SIGKILL) if ending == "kill" else process.wait()
    until(lambda: not running(image))


def test_a_script_scores_in_an_image(project, deployment, image):
    script = """
    def run(batch):
        weight = Path(os.environ["AZUREML_MODEL_DIR"], "model/weights.txt").read_text()
        if Path(batch[0]).name == "003.txt" and len(batch) > 1:
            os._exit(1)
        return [Path(name).read_text() + weight + str(Path("/etc/passwd").stat().st_size < 300) for name in batch]
    """
    project.call(*deployment(script, environment={"image": image}, retry_settings={"max_retries": 0}))
    assert (project.folder / "out/predictions.csv").read_text().split() == [f"{n}10True" for n in range(7)]


def test_a_missing_engine_is_named(project, monkeypatch):
    monkeypatch.setenv("TANADA_CONTAINER_ENGINE", "no-such-engine")
    assert "needs no-such-engine" in project.call("exec", "--image", "any", "--", "sh", status=1).stderr
