"""From a workflow and its inputs to a run."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.engine import access
from tanada.engine import job as jobs
from tanada.engine.plan import Kind
from tanada.engine.secrets import Masker, Vault
from tanada.errors import CheckFailed, InvalidInput
from tanada.flow import provenance
from tanada.flow.checking import Traced, trace_workflow
from tanada.flow.decorated import TRACE
from tanada.flow.loading import refuse_while_loading
from tanada.flow.progress import Progress
from tanada.flow.run import Run
from tanada.flow.trace import Trace
from tanada.settings import Settings
from tanada.store.artifacts import open_artifacts
from tanada.store.records import Link, NewRun, new_run_id
from tanada.values.encoded import Blob, Source, leaves, scalars_by_name
from tanada.values.usercode import ENTRY_MODULES

if TYPE_CHECKING:
    from tanada.flow.workflow import Workflow


class Earlier(NamedTuple):
    """The run that this one resumes, or is a variant of."""

    run_id: str
    resumes: bool
    details: dict[str, Any]  # those of its details that still hold


class _Checked(NamedTuple):
    trace: Trace
    traced: Traced
    secrets: dict[str, str]


def check(workflow: Workflow[Any, Any], positional: tuple[Any, ...], named: dict[str, Any]) -> list[str]:
    checked = _check(workflow, positional, named, Settings.from_environment(), new_run_id())
    return [node.name + "[]" * bool(node.over) for node in checked.trace.nodes if isinstance(node.action, Kind)]


def _check(
    workflow: Workflow[Any, Any], positional: tuple[Any, ...], named: dict[str, Any], settings: Settings, run_id: str
) -> _Checked:
    if TRACE.get():
        raise InvalidInput(f"Inside a workflow, call {workflow.__name__}(...) itself: its steps join this run.")
    refuse_while_loading()
    trace = Trace(open_artifacts(settings.artifacts_url), run_id)
    traced = trace_workflow(trace, workflow, positional, named)
    secrets = Vault(settings.home).values({name for kind in traced.plan.kinds for name in kind.policy.secrets})
    for kind, place in trace.places.items():
        for name in [name for name in kind.policy.secrets if name not in secrets]:
            advice = f"Run `tanada secrets set {name}`, or set that environment variable."
            trace.mistakes[place.mistake(f"{kind.name} needs the secret {name}. {advice}")] = 1
    masker = Masker(secrets.values())
    for name, data in traced.inputs.items():
        if masker.reveals(data):
            message = (
                f'the input "{name}" holds a secret, and inputs are recorded. Read it from os.environ in the step.'
            )
            trace.mistakes[workflow.signature.place.mistake(message)] = 1
    if trace.mistakes:
        raise CheckFailed([mistake._replace(message=masker.mask(mistake.message)) for mistake in trace.mistakes])
    return _Checked(trace, traced, secrets)


def launch(
    workflow: Workflow[Any, Any],
    positional: tuple[Any, ...],
    named: dict[str, Any],
    *,
    wait: bool = True,
    earlier: Earlier | None = None,
) -> Run[Any]:
    settings = Settings.from_environment()
    run_id = earlier.run_id if earlier and earlier.resumes else new_run_id()
    checked = _check(workflow, positional, named, settings, run_id)
    job, io = _job(workflow, checked, run_id, earlier), checked.trace.io
    if access.host:
        io.write(job.values)
        access.host.ask("child", job.packed(), wait)
        run: Run[Any] = Run(run_id, access.current_store(), workflow)
        return run.wait() if wait else run
    executor = jobs.executor_for(job, settings) if wait else None
    store = access.current_store()
    lease = jobs.begin(job, store, lambda: io.write(job.values))
    run = Run(run_id, store, workflow)
    if not wait:
        jobs.detach(job.packed(), store, lease)
        return run
    if not workflow.settings.get("progress", True):
        jobs.carry_out(job, store, lease, executor=executor)
        return run.wait()
    with Progress(sys.stderr, run, job.run.name, job.resumes) as progress:
        jobs.carry_out(job, store, lease, progress, executor)
    return run.wait()


def _job(workflow: Workflow[Any, Any], checked: _Checked, run_id: str, earlier: Earlier | None) -> jobs.Job:
    trace, traced, secrets = checked
    options, file = workflow.settings, workflow.signature.place.file
    snapshot, places = provenance.snapshot(trace.files, file, options.get("include", ()))
    on_disk = Path(file).is_file()
    origins = {name: source for name, value in traced.given.items() if (source := _origin(value))}
    details = {
        "entry": {
            "file": provenance.name_in_snapshot(file) if on_disk else None,
            "module": None if workflow.__module__ in ENTRY_MODULES else workflow.__module__,
            "name": workflow.__qualname__,
        },
        "files": places,
        "cwd": os.getcwd(),  # noqa: PTH109
        "git": provenance.git_state(Path(file).absolute().parent if on_disk else Path.cwd()),
        "workers": options.get("workers"),
        **(earlier.details if earlier else {}),
    }
    details["origins"] = {**details.get("origins", {}), **origins}
    logged = trace.logbook.drain() if trace.logbook.changed else None
    values = [*trace.values.values(), *leaves(logged.logged if logged else None)]
    for secret in secrets.values():
        snapshot = {name: _without(secret, content) for name, content in snapshot.items()}
    run = NewRun(
        run_id,
        options.get("name") or workflow.__name__,
        workflow.__name__,
        traced.inputs,
        {key: value for name, data in traced.inputs.items() for key, value in scalars_by_name(data, name)},
        {str(key): str(value) for key, value in options.get("tags", {}).items()},
        details,
        snapshot,
        provenance.packages(),
        notes=options.get("notes", ""),
    )
    tables = [place for origin in details["origins"].values() for place in origin["places"]]
    links = [*trace.links, *(Link("", "input", "table", place) for place in tables)]
    links += [Link("", "input", "file", value.path) for value in values if isinstance(value, Source)]
    makers = {value.key.partition("/")[0] for value in values if isinstance(value, Blob)} - {"", run_id}
    links += [Link("", "input", "run", maker) for maker in sorted(makers)]
    if earlier and not earlier.resumes:
        links.append(Link("", "rerun of", "run", earlier.run_id))
    resumes = bool(earlier and earlier.resumes)
    return jobs.Job(
        run, traced.plan, values, list(dict.fromkeys(links)), logged, secrets, options.get("workers"), resumes
    )


def _without(secret: str, content: bytes) -> bytes:
    return content.replace(secret.encode(), b"***") if len(secret) >= 8 else content


def _origin(value: Any) -> dict[str, Any] | None:
    """The files that a table was read from. A URL is recorded without its credentials, and is then not read again."""
    source = value.source if type(value).__module__ == "tanada.tables.dataset" else None
    if source is None:
        return None
    places = source["location"] if isinstance(source["location"], list) else [source["location"]]
    public = [re.sub(r"(?<=://)[^/]*@|\?.*", "", place) if "://" in place else place for place in places]
    return {"places": public, "options": source["options"] if public == places else None}
