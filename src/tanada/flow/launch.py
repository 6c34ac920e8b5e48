"""From a workflow and its inputs to a run."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.engine import access
from tanada.engine import job as jobs
from tanada.engine.interrupts import interrupts_deferred
from tanada.engine.plan import Kind, Plan
from tanada.engine.secrets import Masker, Vault
from tanada.errors import CheckFailed, InvalidInput, Mistake, listed
from tanada.flow import provenance, script_state
from tanada.flow.checking import Traced, trace_workflow
from tanada.flow.decorated import TRACE
from tanada.flow.loading import refuse_while_loading
from tanada.flow.progress import Progress
from tanada.flow.run import Run
from tanada.flow.trace import Trace
from tanada.settings import Settings
from tanada.store.artifacts import open_artifacts
from tanada.store.records import RUN_ID, Link, NewRun, new_run_id
from tanada.values import imported
from tanada.values.encoded import Blob, Source, leaves, scalars_by_name
from tanada.values.usercode import ENTRY_MODULES, SCRIPT, is_user_file

if TYPE_CHECKING:
    from tanada.flow.workflow import Workflow


class Earlier(NamedTuple):
    """The run that this one resumes, or is a variant of."""

    run_id: str
    resumes: bool
    details: dict[str, Any]  # those of its details that still hold
    folder: Path
    versions: dict[str, Any]  # of its environments


class _Checked(NamedTuple):
    trace: Trace
    traced: Traced
    secrets: dict[str, str]


def check(workflow: Workflow[Any, Any], positional: tuple[Any, ...], named: dict[str, Any]) -> list[str]:
    checked = _check(workflow, positional, named, Settings.from_environment(), new_run_id())
    return [node.name + "[]" * bool(node.over) for node in checked.trace.nodes if isinstance(node.action, Kind)]


def _check(
    workflow: Workflow[Any, Any],
    positional: tuple[Any, ...],
    named: dict[str, Any],
    settings: Settings,
    run_id: str,
    earlier: Earlier | None = None,
) -> _Checked:
    if TRACE.get():
        raise InvalidInput(f"Inside a workflow, call {workflow.__name__}(...) itself: its steps join this run.")
    refuse_while_loading()
    trace = Trace(open_artifacts(settings.artifacts_url), run_id, earlier.versions if earlier else {})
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
    for node in trace.nodes if secrets and not trace.mistakes else ():
        if masker.reveals(node.arguments):
            file, _, line = node.site.rpartition(":")
            message = f"{node.name} is given a secret, and arguments are recorded. Read it from os.environ in the step."
            trace.mistakes[Mistake(file, int(line), message)] = 1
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
    with contextlib.chdir(earlier.folder) if earlier else contextlib.nullcontext():
        checked = _check(workflow, positional, named, settings, run_id, earlier)
        job, io = _job(workflow, checked, run_id, earlier), checked.trace.io
    if access.host:
        io.write(job.values)
        access.host.ask("child", job.packed(), wait)
        run: Run[Any] = Run(run_id, access.current_store(), workflow)
        return run.wait() if wait else run
    executor = jobs.executor_for(job, settings) if wait else None
    store = access.current_store()
    run = Run(run_id, store, workflow)
    with interrupts_deferred() as stop:
        lease = jobs.begin(job, store, lambda: io.write(job.values))
        if not wait and not stop.is_set():
            jobs.detach(job.packed(), store, lease)
            return run
        shown = workflow.settings.get("progress", True)
        with Progress(sys.stderr, run, job) if shown else contextlib.nullcontext() as progress:
            jobs.carry_out(job, store, lease, progress, executor, stop)
    return run.wait()


def _job(workflow: Workflow[Any, Any], checked: _Checked, run_id: str, earlier: Earlier | None) -> jobs.Job:
    trace, traced, secrets = checked
    options, masker = workflow.settings, Masker(secrets.values())
    file, module, name = _entry(workflow)
    if workflow.kind == "workflow":
        snapshot, places = provenance.snapshot(trace.files, file, options["include"])
        in_snapshot = provenance.name_in_snapshot(file) if Path(file).is_file() else None
    else:
        snapshot, places, in_snapshot = provenance.snapshot_of(options["include"]), {}, None
    details: dict[str, Any] = {
        "entry": {"file": in_snapshot, "module": module, "name": name},
        "files": places,
        "cwd": os.getcwd(),  # noqa: PTH109
        "git": provenance.git_state(Path(file).absolute().parent if in_snapshot else Path.cwd()),
        "workers": options.get("workers"),
        **_script_details(workflow, traced.plan, masker),
        **(earlier.details if earlier else {}),
    }
    if earlier:
        _refuse_lost_variables(workflow, traced.plan, earlier)
    origins = {name: found for name, data in traced.inputs.items() if any(found := [*map(_origin, leaves(data))])}
    details["origins"] = {**details.get("origins", {}), **origins}
    logged = trace.logbook.drain() if trace.logbook.changed else None
    values = [*trace.values.values(), *leaves(logged.logged if logged else None)]
    run = NewRun(
        run_id,
        options.get("name") or workflow.__name__,
        workflow.__name__,
        traced.inputs,
        {key: value for name, data in traced.inputs.items() for key, value in scalars_by_name(data, name)},
        {str(key): str(value) for key, value in options.get("tags", {}).items()},
        details,
        masker.mask_files(snapshot),
        provenance.packages(),
        kind=workflow.kind,
        notes=options.get("notes", ""),
    )
    tables = [
        place for found in details["origins"].values() for origin in filter(None, found) for place in origin["places"]
    ]
    links = [*trace.links, *(Link("", "input", "table", place) for place in tables)]
    links += [Link("", "input", "file", value.path) for value in values if isinstance(value, Source)]
    makers = {value.key.partition("/")[0] for value in values if isinstance(value, Blob)} - {"", run_id}
    links += [Link("", "input", "run", maker) for maker in sorted(makers) if RUN_ID.fullmatch(maker)]
    if earlier and not earlier.resumes:
        links.append(Link("", "rerun of", "run", earlier.run_id))
    resumes = bool(earlier and earlier.resumes)
    return jobs.Job(
        run, traced.plan, values, list(dict.fromkeys(links)), logged, secrets, options.get("workers"), resumes
    )


def _entry(workflow: Workflow[Any, Any]) -> tuple[str, str | None, str]:
    """The file, the module and the name under which it can be loaded, also if a function made it."""
    file, module, name = workflow.signature.place.file, workflow.__module__, workflow.__qualname__
    for holder in () if name.isidentifier() else (SCRIPT, "__main__", module):
        names = getattr(sys.modules.get(holder), "__dict__", {})
        for key, value in names.items():
            if type(value) is type(workflow) and value.__wrapped__ is workflow.__wrapped__ and "__file__" in names:
                return names["__file__"], None if holder in ENTRY_MODULES else holder, key
    return file, None if module in ENTRY_MODULES else module, name


def _script_details(workflow: Workflow[Any, Any], plan: Plan, masker: Masker) -> dict[str, Any]:
    """What a resume or a rerun needs to know of the script that starts this run."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    if not script.endswith(".py") or not is_user_file(script) or not Path(script).is_file():
        return {}
    names = script_state.set_while_running(imported.text_of(script))
    return {"arguments": masker.mask(sys.argv[1:]), "variables": script_state.digests(workflow, plan, names)}


def _refuse_lost_variables(workflow: Workflow[Any, Any], plan: Plan, earlier: Earlier) -> None:
    before = earlier.details.get("variables", {})
    now = script_state.digests(workflow, plan, {name.rpartition(".")[2] for name in before})
    if lost := [name for name, digest in now.items() if before.get(name, digest) != digest]:
        way = f'td.get_run("{earlier.run_id}").{"resume" if earlier.resumes else "rerun"}()'
        raise InvalidInput(
            f"The script that started run {earlier.run_id} set {listed(lost)} as it ran, and loading it gives another "
            f"value. Call {way} from the script, where that is set. An input of the workflow would be recorded."
        )


def _origin(leaf: Any) -> dict[str, Any] | None:
    """The files that a table was read from. A URL is recorded without its credentials, and is then not read again."""
    value = getattr(leaf, "staged", None)
    source = getattr(value, "source", None) if type(value).__module__ == "tanada.tables.dataset" else None
    if source is None:
        return None
    places = source["location"] if isinstance(source["location"], list) else [source["location"]]
    public = [re.sub(r"(?<=://)[^/]*@|\?.*", "", place) if "://" in place else place for place in places]
    return {"places": public, "options": source["options"] if public == places else None}
