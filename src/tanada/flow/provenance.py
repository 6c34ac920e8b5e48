"""What a run was made from: the user's source files, the git commit and the installed packages."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput
from tanada.settings import format_size
from tanada.values import imported
from tanada.values.usercode import is_user_file, user_modules
from tanada.version import __version__

MAX_SNAPSHOT_BYTES = 50_000_000


def name_in_snapshot(file: str) -> str:
    """The file's path below the import folder that holds it, so that a snapshot can be imported from one folder."""
    return _relative(file, tuple(map(str, sys.path)), os.getcwd())  # noqa: PTH109


@functools.lru_cache(maxsize=4096)
def _relative(file: str, folders: tuple[str, ...], cwd: str) -> str:
    path = Path(cwd, file)
    names = [path.relative_to(root) for folder in folders if path.is_relative_to(root := Path(cwd, folder))]
    names = [name for name in names if all(part.isidentifier() for part in name.parts[:-1])]
    packages = next(parent for parent in path.parents if not (parent / "__init__.py").exists())
    in_package = path.relative_to(packages)
    fitting = [name for name in names if len(name.parts) >= len(in_package.parts)]
    return min(fitting, key=lambda name: len(name.parts), default=in_package).as_posix()


def snapshot_of(files: Sequence[str]) -> dict[str, bytes]:
    """For a run of another program: those of its files that lie below the working folder."""
    paths = [Path(file).absolute() for file in files]
    inside = [path for path in paths if path.is_relative_to(Path.cwd()) and ".." not in path.parts]
    return _read({path.relative_to(Path.cwd()).as_posix(): str(path) for path in inside})


def snapshot(reached: Iterable[str], entry: str, include: Sequence[str]) -> tuple[dict[str, bytes], dict[str, str]]:
    """The content of the Python files in use and of what the workflow lists, and where each is on disk."""
    imported.remember()
    loaded = (module.__dict__["__file__"] for module in user_modules())
    files = [entry, *sorted(file for file in {*reached, *loaded} if is_user_file(file))]
    content: dict[str, bytes] = {}
    places: dict[str, str] = {}
    for file in files:
        if Path(file).is_file():
            places.setdefault(name_in_snapshot(file), str(Path(file).absolute()))
        elif lines := linecache.getlines(file):
            content[f"cells/{Path(file).stem.strip('<>')}.py"] = "".join(lines).encode()
    if include:
        places |= _included(Path(entry).parent if Path(entry).is_file() else Path.cwd(), include, entry)
    return content | _read(places), places


def _read(places: dict[str, str]) -> dict[str, bytes]:
    sizes = {name: Path(place).stat().st_size for name, place in places.items()}
    if sum(sizes.values()) > MAX_SNAPSHOT_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise InvalidInput(
            f"The code snapshot would be {format_size(sum(sizes.values()))}, over the limit of "
            f"{format_size(MAX_SNAPSHOT_BYTES)}; {largest} is {format_size(sizes[largest])}. Pass data as an input."
        )
    return {name: imported.text_of(place) for name, place in places.items()}


def _included(folder: Path, patterns: Sequence[str], entry: str) -> dict[str, str]:
    prefix = Path(name_in_snapshot(entry)).parent if Path(entry).is_file() else Path()
    places = {}
    for pattern in patterns:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise InvalidInput(f'include="{pattern}" must be a pattern below {folder}, such as "config/*.yaml".')
        found = [path.relative_to(folder) for path in folder.glob(pattern) if path.is_file()]
        if not found:
            raise InvalidInput(f'include="{pattern}" matches no file in {folder}.')
        for path in found:
            private = path.suffix in (".env", ".pem", ".key") or any(part.startswith(".") for part in path.parts)
            if not private or path == Path(pattern):  # a wildcard never takes hidden files or keys
                places[(prefix / path).as_posix()] = str(folder / path)
    return places


def git_state(folder: Path) -> dict[str, Any] | None:
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        report = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True
        )
        lines = report.stdout.decode(errors="replace").splitlines()
        heads = dict(line.split(" ", 2)[1:] for line in lines if line.startswith("# branch."))
        if heads["branch.oid"] != "(initial)":
            dirty = any(not line.startswith("#") for line in lines)
            return {"commit": heads["branch.oid"], "branch": heads["branch.head"], "dirty": dirty}
    return None


def packages() -> dict[str, str]:
    """Read from the names of the metadata folders, which is 50 times quicker than opening them."""
    found = {}
    for folder in reversed(sys.path):
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder or "."):  # noqa: PTH208
                if entry.endswith((".dist-info", ".egg-info")) and "-" in entry[:-10]:
                    name, version, *_ = entry.rpartition(".")[0].split("-")
                    found[name.lower().replace("_", "-")] = version
    python = ".".join(map(str, sys.version_info[:3]))
    return dict(sorted({**found, "python": python, "tanada": __version__}.items()))
