"""Resumes a run, or starts a variant of it."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tanada.environments.env import as_recorded
from tanada.errors import InvalidInput, NotFound
from tanada.flow import loading
from tanada.flow.description import Earlier
from tanada.flow.environment import recorded_versions
from tanada.flow.launch import launch
from tanada.flow.run import Run
from tanada.flow.staging import From
from tanada.flow.workflow import Workflow
from tanada.store.records import Status
from tanada.values.encoded import Encoded, digest_of, leaves
from tanada.values.paths import build_folder_once
from tanada.values.usercode import SCRIPT, user_modules


class Again:
    """A resume takes the code and the input files as they are now. A rerun takes the recorded ones, unless `latest`."""

    def __init__(self, run: Run[Any], *, resumes: bool, latest: bool = False) -> None:
        self._run, self._runs, self._resumes, self._latest = run, run._store.runs, resumes, latest or resumes
        self._record, self._details = self._runs.get(run.id), self._runs.details(run.id)
        self._folder = Path(self._details["cwd"]) if Path(self._details["cwd"]).is_dir() else Path.cwd()
        if resumes and self._record.status not in (Status.Failed, Status.Canceled):
            advice = "tanada rerun" if self._record.status is Status.Completed else "tanada cancel"
            raise InvalidInput(
                f"Run {run.id} is {self._record.status}, so it cannot be resumed. See: {advice} {run.id}"
            )
        self._kept: dict[str, Any] = {}
        self._root: Path | None = None  # where the code is loaded from, if the caller's will not do
        self._path, self._modules = sys.path[:], dict[str, Any]()
        self._recipes = {} if self._latest else self._details.get("recipes", {})
        with contextlib.chdir(self._folder), as_recorded(self._recipes):
            self.workflow = self._find_workflow()

    def launch(self, changes: dict[str, Any], *, wait: bool = True, **options: Any) -> Run[Any]:
        record, stored = self._record, self._runs.inputs(self._run.id)
        channels = self.workflow.signature.channels
        inputs = {name: self._input(name, data) for name, data in stored.items() if name in channels.keys() - changes}
        origins = {name: origin for name, origin in self._details["origins"].items() if name in inputs}
        versions = {} if self._latest and not self._resumes else recorded_versions(self._runs.steps(record.id))
        earlier = Earlier(record.id, self._resumes, {**self._kept, "origins": origins}, self._folder, versions)
        workflow = self.workflow.options(name=record.name, tags=record.tags, workers=self._details["workers"])
        inputs |= {name: From(Path.cwd(), value) for name, value in changes.items()}
        with self._own_imports(), as_recorded(self._recipes):
            return launch(workflow.options(**options), (), inputs, wait=wait, earlier=earlier)

    def _input(self, name: str, data: Encoded) -> Any:
        for leaf, origin in zip(leaves(data), self._details["origins"].get(name, ()), strict=False):
            if origin and origin["options"] is not None and self._latest:
                from tanada.tables.dataset import Dataset

                with contextlib.suppress(InvalidInput, NotFound):  # the file is gone, but the run has a copy
                    rows: Dataset[Any] = Dataset(origin["places"], **origin["options"])
                    leaf.staged = rows if rows.columns else None
        run = Run(self._run.id, self._run._store, self.workflow)
        try:
            return run._decoded(data, self.workflow.signature.channels[name])
        except InvalidInput:  # the check will say what no longer fits
            return run._decoded(data)

    def _find_workflow(self) -> Workflow[Any, Any]:
        entry, files = self._details["entry"], self._details["files"]
        name, relative = entry["name"], entry["file"] and Path(entry["file"])
        if self._record.kind != "workflow":  # one of Tanada's own
            return getattr(importlib.import_module(entry["module"]), name)  # type: ignore[no-any-return]
        at_hand = getattr(sys.modules.get(entry["module"] or "__main__"), name, None)
        place = files.get(entry["file"])
        if not isinstance(at_hand, Workflow) or (place and str(Path(at_hand.signature.place.file).absolute()) != place):
            at_hand = self._run._workflow
        if relative is None or not name.isidentifier():
            if at_hand is None:
                raise InvalidInput(
                    f"{self._record.workflow} was defined in a notebook or inside a function, so it cannot be loaded "
                    f'here. Define it again there, then call td.get_run("{self._run.id}").resume() or .rerun().'
                )
            return at_hand
        snapshot = self._runs.snapshot(self._run.id)
        unchanged = all(_content(path) == snapshot[key] for key, path in files.items())
        if Path(place).is_file() and (unchanged or self._latest):
            if at_hand is not None and (unchanged or self._run._workflow is None):
                return at_hand
            self._root = Path(place).parents[len(relative.parts) - 1]
        else:
            self._root = _unpacked(snapshot, self._run._store.settings.home)
            self._kept = {"files": files, "git": self._details["git"]}
        arguments = self._details.get("arguments", [])
        variables = self._details.get("variables", {}) if self._resumes or not self._latest else {}
        self._kept |= {"arguments": arguments, "variables": variables}
        with self._own_imports():
            workflow = loading.load_file(self._root, relative, name, entry["module"], arguments)
            self._path = sys.path[:]
        return workflow

    @contextlib.contextmanager
    def _own_imports(self) -> Iterator[None]:
        """Puts the loaded modules in the place of the caller's own, for a while."""
        if self._root is None:
            yield
            return
        path, sys.path[:] = sys.path[:], self._path
        own = _take_user_modules()
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            self._modules = _take_user_modules()
            sys.modules.update(own)
            sys.path[:] = path


def _take_user_modules() -> dict[str, Any]:
    names = {module.__name__ for module in user_modules()} | {SCRIPT}
    return {name: sys.modules.pop(name) for name in names - {"__main__"} if name in sys.modules}


def _content(path: str) -> bytes | None:
    return Path(path).read_bytes() if Path(path).is_file() else None


def _unpacked(snapshot: dict[str, bytes], home: Path) -> Path:
    def write(draft: Path) -> None:
        for name, content in snapshot.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)

    return build_folder_once(home / "code" / digest_of(repr(sorted(snapshot.items())).encode()), write)
