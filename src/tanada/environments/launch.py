"""The command line that starts a program in an environment, on this machine or in a container."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tanada.devices.device import Assignment
from tanada.environments.env import Built

_OF_THE_CALLER = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX")
_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Access(NamedTuple):
    """What a container may reach. It sees each path under the same name."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    memory: int = 0
    devices: Assignment | None = None  # None leaves them to the engine


class Launch(NamedTuple):
    command: list[str]
    variables: dict[str, str]
    stop: list[str] | None = None  # a container outlives the program that started it, unless this is run

    def end(self) -> None:
        if self.stop:
            subprocess.run(self.stop, stdin=subprocess.DEVNULL, capture_output=True)

    def leave_note(self, folder: str | Path, marker: str) -> Path | None:
        """Lets whoever ends the worker with that marker stop the container too."""
        if not self.stop:
            return None
        note = Path(folder, f"{marker}{self.stop[-1]}.stop")
        note.write_text(json.dumps(self.stop))
        return note


def launch(
    built: Built | None,
    command: Sequence[str],
    folder: str,
    inherited: Mapping[str, str],
    own: Mapping[str, str],
    access: Access,
) -> Launch:
    """Of the variables, a container gets only those in `own`."""
    if built is None:
        return Launch(list(command), {**inherited, **own})
    if built.image:
        return _in_container(built, command, folder, inherited, own, access)
    variables = {name: value for name, value in inherited.items() if name not in _OF_THE_CALLER}
    variables |= {"PYTHONNOUSERSITE": "1", **built.variables}
    variables["PATH"] += os.pathsep + inherited.get("PATH", os.defpath)
    return Launch(list(command), variables | dict(own))


def _in_container(
    built: Built,
    command: Sequence[str],
    folder: str,
    inherited: Mapping[str, str],
    own: Mapping[str, str],
    access: Access,
) -> Launch:
    from tanada.devices.pinning import container_flags
    from tanada.environments.images import engine

    program, name = engine(), f"tanada-{os.urandom(6).hex()}"
    is_podman = "podman" in Path(program).name
    inside = {**built.variables, **own}
    if "PATH" in built.variables and "PATH" not in own:
        inside["PATH"] += f":{_IMAGE_PATH}"
    arguments = [program, "run", "--rm", "--interactive", "--name", name, "--workdir", folder, "--log-driver=none"]
    arguments += [
        "--security-opt",
        "label=disable",
        "--shm-size=2g",
        *[f"--memory={access.memory}"] * bool(access.memory),
    ]
    if sys.platform == "linux":  # so that the files which it writes are the user's
        arguments += ["--user", "0" if is_podman else f"{os.getuid()}:{os.getgid()}"]
        inside = inside if is_podman else {"HOME": "/tmp", **inside}
    if access.devices is not None:
        arguments += container_flags(access.devices, is_podman=is_podman)
    # Values go by the engine's environment, not its command line, which anyone can read. Those that it needs itself
    # are no secrets.
    spelled = {key for key in inside if key in ("PATH", "HOME", "TMPDIR") or key.startswith("LD_")}
    arguments += [f"--env={key}={value}" if key in spelled else f"--env={key}" for key, value in inside.items()]
    links = [os.path.realpath(entry) for entry in os.scandir(folder) if entry.is_symlink()]
    linked = [path for path in links if not Path(path).is_relative_to(folder)]
    arguments += _mounts([*linked, *access.read, *filter(None, [built.prefix])], access.write)
    return Launch(
        [*arguments, f"--entrypoint={command[0]}", str(built.image), *command[1:]],
        {**inherited, **{key: value for key, value in inside.items() if key not in spelled}},
        [program, "rm", "--force", *["--time=0"] * is_podman, name],
    )


def _mounts(read: Iterable[str], write: Iterable[str]) -> list[str]:
    modes = dict.fromkeys(read, ",readonly") | dict.fromkeys(write, "")
    present = [path for path in sorted(modes) if Path(path).exists() and Path(path).parent != Path(path)]
    return [f"--mount=type=bind,{_field('source', path)},{_field('target', path)}{modes[path]}" for path in present]


def _field(key: str, path: str) -> str:
    """The option is a line of CSV."""
    text = f"{key}={path}"
    return '"' + text.replace('"', '""') + '"' if any(character in text for character in ',"\n') else text
