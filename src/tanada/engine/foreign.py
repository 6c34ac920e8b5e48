"""Starts a worker in an environment other than the caller's."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tanada.devices.device import Assignment
from tanada.engine import family
from tanada.engine.messages import Begin
from tanada.engine.plan import ENVIRONMENT, Task
from tanada.environments import runtime
from tanada.environments.env import Built
from tanada.environments.launch import Access, Launch, launch
from tanada.store.artifacts import LocalArtifacts, open_artifacts

if TYPE_CHECKING:
    from tanada.engine.pool import Profile

# The caller's folders come last, so that a library on its PYTHONPATH cannot hide the version that was asked for.
_PROGRAM = "import sys; sys.path[:1] = {}; sys.path += {}; import tanada.engine.worker as w; w.main()"


class Foreign(NamedTuple):
    built: str  # as JSON, so that profiles can be compared
    runtime: str
    path: tuple[str, ...]
    passed: tuple[str, ...]  # the names of the variables that a container gets
    access: Access

    @classmethod
    def of(
        cls, tasks: list[Task], begin: Begin, folder: str, passed: tuple[str, ...], assignment: Assignment
    ) -> Foreign:
        kind, built = tasks[0].kind, Built(**tasks[0].arguments[ENVIRONMENT]["built"])
        runtime.check_python(built.python_version, f"The operator {kind.name}")
        ours, path, access = str(runtime.runtime_folder(Path(begin.home))), tuple(runtime.user_path()), Access()
        if built.image:
            written = [Path(begin.home, "checkpoints")]
            if isinstance(artifacts := open_artifacts(begin.artifacts_url), LocalArtifacts):
                written.append(artifacts.root)
            for place in written:
                place.mkdir(mode=0o700, parents=True, exist_ok=True)
            sources = {source.path for task in tasks for source in (*task.sources, *kind.code.sources)}
            read = (*path, *sorted(sources))
            access = Access(read, (folder, ours, *map(str, written)), kind.policy.resources.memory, assignment)
        return cls(json.dumps(built), ours, path, passed, access)

    def start(self, profile: Profile, variables: Mapping[str, str], folder: Path, socket: str, log: Path) -> Launch:
        built = Built(*json.loads(self.built))
        program = _PROGRAM.format(ascii([self.runtime]), ascii(list(self.path)))
        command = [str(built.python), "-c", program, str(log) if built.image else socket, str(folder)]
        own = {name: variables[name] for name in (*self.passed, family.MARKER)}
        access = self.access._replace(write=(*self.access.write, str(folder)))
        return launch(built, command, profile.folder, variables, own, access)
