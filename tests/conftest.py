import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import textwrap
import time
import zipfile
from pathlib import Path

import filelock
import psutil
import pytest
import yaml

from tanada.devices.current import device

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # tests run side by side, where spinning threads starve each other


@pytest.fixture(autouse=True)
def own_store_and_machine(request, tmp_path_factory, monkeypatch):
    """A store of its own for each test, and two CPUs that it shares with no other test. Only `gpu` tests get a GPU."""
    folder = tmp_path_factory.mktemp("tanada")
    for name in [name for name in os.environ if name.startswith("TANADA_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TANADA_HOME", str(folder / "home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("TANADA_CPUS", "2")
    monkeypatch.setenv("TANADA_QUEUE", str(folder / "queue"))
    monkeypatch.setenv("TANADA_TORCH_INDEX", (folder / "torch").as_uri())
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("TANADA_GPU_VENDOR", "cpu")
    device.cache_clear()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))


@functools.cache
def _has_gpu():
    from tanada.devices.discovery import survey

    return bool(survey().bookable)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not _has_gpu():
            item.add_marker(pytest.mark.skip("needs a GPU, and `tanada devices` finds none"))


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

    def start(self, *arguments, python=sys.executable, **options):
        command = [python, *([] if arguments[0].endswith(".py") else ["-m", "tanada"]), *arguments]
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


@pytest.fixture
def shared():
    """Outside material, which a plain clone lacks."""
    folder = Path(__file__).parents[2] / "shared"
    return folder if folder.is_dir() else pytest.skip("needs the folder ../shared")


def _session_folder(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture
def shared_environments(tmp_path_factory, monkeypatch):
    """So that what takes long to build is built once for all tests."""
    monkeypatch.setenv("TANADA_ENVIRONMENTS", str(_session_folder(tmp_path_factory) / "environments"))


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Adds a version of a package to an index that is a local folder, and the only one."""
    index = tmp_path / "index"
    index.mkdir()
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.as_uri())
    monkeypatch.setenv("UV_NO_CACHE", "1")

    def publish(version, name="probe", needs=(), index=index):
        module, needed = name.replace("-", "_"), "".join(f"Requires-Dist: {line}\n" for line in needs)
        info, file = f"{module}-{version}.dist-info", index / f"{name}/{module}-{version}-py3-none-any.whl"
        file.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(file, "w") as wheel:
            wheel.writestr(f"{module}.py", f"VERSION = {version!r}\n")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needed}")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        links = "".join(f'<a href="{path.name}">{path.name}</a>' for path in file.parent.glob("*.whl"))
        file.with_name("index.html").write_text(links)
        return file

    return publish


@pytest.fixture
def image(tmp_path_factory, monkeypatch):
    """A real image with a shell and this Python, made from this machine's files in a Podman storage of our own."""
    if not (shutil.which("podman") and shutil.which("runc") and sys.platform == "linux"):
        pytest.skip("needs podman and runc")
    folder, name = _session_folder(tmp_path_factory) / "podman", "localhost/tanada-test:1"
    folder.mkdir(exist_ok=True)
    monkeypatch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(folder / "storage.conf"))
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    with filelock.FileLock(folder / "lock"):
        if not (folder / "ready").exists():
            limits = 'default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]'
            (folder / "containers.conf").write_text(
                f'[containers]\n{limits}\nnetns = "none"\n[engine]\nruntime = "runc"\n'
            )
            runroot = tempfile.mkdtemp(prefix="pod", dir="/tmp")  # Podman wants a short path
            (folder / "storage.conf").write_text(
                f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/storage"\nrunroot = "{runroot}"\n'
            )
            _pack_root(folder / "root.tar")
            subprocess.run(["podman", "import", "-c", "ENV PATH=/bin", folder / "root.tar", name], check=True)
            (folder / "ready").touch()
    return name


def _pack_root(file):
    python, library = Path(sys.executable).resolve(), Path(os.__file__).parent
    programs = {"python3": python, **{name: Path(shutil.which(name)) for name in ("sh", "sleep")}}
    report = subprocess.run(
        ["ldd", *programs.values(), *library.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    unused = re.compile(r"/(site-packages|test|idlelib|__pycache__|config-[^/]*)$")
    with tarfile.open(file, "w", dereference=True) as root:
        root.add(library, filter=lambda entry: None if unused.search(entry.name) else entry)
        for path in {*re.findall(r"(/\S+) \(0x", report.stdout), *map(str, programs.values())} - {"/bin/sh"}:
            root.add(path)
        for name, path in programs.items():
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, str(path)
            root.addfile(link) if path.parent != Path("/bin") else root.add(path)


@pytest.fixture
def deployment(project):
    """Writes a scoring script, a deployment file for it, and `files` numbered input files."""

    def write(script, files=7, **settings):
        project.write("code/score.py", "import os, sys, time\nfrom pathlib import Path\n" + textwrap.dedent(script))
        project.write("model/weights.txt", "10")
        for number in range(files):
            project.write(f"in/{number:03}.txt", str(number))
        content = {
            "name": "main",
            "endpoint_name": "scores",
            "model": {"path": "model"},
            "code_configuration": {"code": "code", "scoring_script": "score.py"},
            "environment_variables": {"HERE": str(project.folder)},
            "mini_batch_size": 3,
            **settings,
        }
        project.write("deployment.yml", yaml.safe_dump(content, sort_keys=False))
        return "batch", "deployment.yml", "--input", "in", "--output", "out"

    return write
