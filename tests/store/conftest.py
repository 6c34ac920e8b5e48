"""The store's contract suites run once for each back end in these fixtures."""

import os
import subprocess
import sys
import textwrap

import fsspec
import pytest

from tanada.settings import Settings
from tanada.store.artifacts import open_artifacts
from tanada.store.records import Changes, NewRun, Status, new_run_id
from tanada.store.remote_artifacts import RemoteArtifacts
from tanada.store.store import open_store

PRELUDE = """
import os, sys, time
from tanada.errors import *
from tanada.store.gc import collect
from tanada.store.records import *
from tanada.store.store import open_store

def together():
    print("ready", flush=True)
    sys.stdin.readline()
"""


@pytest.fixture(params=["sqlite"])
def settings(tmp_path):
    return Settings(tmp_path / "home", None, str(tmp_path / "home" / "artifacts"))


@pytest.fixture
def store(settings):
    opened = open_store(settings)
    yield opened
    opened.close()


@pytest.fixture
def memory_url():
    url = f"memory://{new_run_id()}"
    yield url
    if fsspec.filesystem("memory").exists(url):
        fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture(params=["folder", "file URL", "fsspec file", "fsspec memory"])
def artifacts(request, tmp_path, memory_url):
    folder, cache = tmp_path / "棚 田", tmp_path / "cache"
    if request.param == "fsspec file":
        return RemoteArtifacts(f"file://{folder}", cache)
    urls = {"folder": str(folder), "file URL": folder.as_uri(), "fsspec memory": memory_url}
    return open_artifacts(urls[request.param], cache)


@pytest.fixture
def start(store):
    """Creates a live run and gives its lease."""
    return lambda **fields: store.runs.create(NewRun(**{"id": new_run_id(), "name": "n", "workflow": "w", **fields}))


@pytest.fixture
def finished(start):
    """Records a finished run and gives its id."""

    def record(changes=None, **fields):
        lease, changes = start(**fields), changes or Changes()
        changes.status = changes.status or Status.Completed
        lease.commit(changes)
        return lease.run_id

    return record


@pytest.fixture
def put(store):
    """Writes a blob under a run's id and gives it."""
    return lambda run_id, content=b"abc": store.artifacts.put(
        f"{run_id}/{new_run_id()}.bin", lambda sink: sink.write(content)
    )


class Processes:
    """Real Python processes on the test's store."""

    def __init__(self, settings):
        kept = {name: value for name, value in os.environ.items() if not name.startswith("TANADA_")}
        self.environment = {**kept, "TANADA_HOME": str(settings.home)}
        self.started = []

    def spawn(self, code, *arguments):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, arguments)]
        pipe = subprocess.PIPE
        self.started.append(subprocess.Popen(command, env=self.environment, stdin=pipe, stdout=pipe, text=True))
        return self.started[-1]

    def output(self, process):
        text, _ = process.communicate()
        assert process.returncode == 0
        return text.strip()

    def run(self, code, *arguments):
        return self.output(self.spawn(code, *arguments))

    def race(self, count, code, *arguments):
        """Releases the processes at the moment when all have called `together()`. The last argument is an index."""
        racers = [self.spawn(code, *arguments, index) for index in range(count)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * count
        for racer in racers:
            print(file=racer.stdin, flush=True)
        return racers

    def results(self, racers):
        """One line from each racer, read while all of them still live."""
        lines = [racer.stdout.readline().strip() for racer in racers]
        for racer in racers:
            self.output(racer)
        return lines


@pytest.fixture
def processes(settings):
    group = Processes(settings)
    yield group
    for process in group.started:
        with process:
            process.kill()
