import contextlib
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil
import pytest


@pytest.fixture(autouse=True)
def own_store_and_machine(tmp_path_factory, monkeypatch):
    """A store of its own for each test, and two CPUs that it shares with no other test."""
    folder = tmp_path_factory.mktemp("tanada")
    for name in [name for name in os.environ if name.startswith("TANADA_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TANADA_HOME", str(folder / "home"))
    monkeypatch.setenv("TANADA_CPUS", "2")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))


class Project:
    """A user's folder, driven through real processes."""

    header = "import os, subprocess, sys, time\nfrom pathlib import Path\nimport tanada as td\n"

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.header * ("td." in text and name.endswith(".py")) + textwrap.dedent(text))

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def start(self, *arguments, **options):
        command = [sys.executable, *([] if arguments[0].endswith(".py") else ["-m", "tanada"]), *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started.append(subprocess.Popen(command, cwd=self.folder, text=True, **{**pipes, **options}))
        return self.started[-1]

    def call(self, *arguments, status=0, given=None, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(given, timeout=150)
        assert process.returncode == status, f"{out}\n{err}"
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, command, *arguments, status=0):
        return json.loads(self.call(*command.split(), "-o", "json", *arguments, status=status).stdout)

    def read_when_written(self, name):
        path = self.folder / name
        return until(lambda: path.exists() and path.read_text())


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.started:
        process.kill()
        process.wait()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return outcome


@pytest.fixture(name="until")
def until_fixture():
    return until


@pytest.fixture
def ends():
    """Waits for a process to end."""

    def has_ended(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        return True

    return lambda pid: until(lambda: has_ended(pid), 20)


@pytest.fixture
def penguins_csv():
    import tanada.demo

    return Path(tanada.demo.__file__).with_name("penguins.csv")
