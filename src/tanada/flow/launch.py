"""From a workflow and its inputs to a run."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any

from tanada.engine import access
from tanada.engine import job as jobs
from tanada.engine.interrupts import interrupts_deferred
from tanada.engine.plan import Kind
from tanada.engine.secrets import Masker, Vault
from tanada.errors import CheckFailed, InvalidInput, Mistake
from tanada.flow.checking import trace_workflow
from tanada.flow.decorated import TRACE
from tanada.flow.description import Checked, Earlier, job_of
from tanada.flow.loading import refuse_while_loading
from tanada.flow.progress import Progress
from tanada.flow.run import Run
from tanada.flow.trace import Trace
from tanada.settings import Settings
from tanada.store.artifacts import open_artifacts
from tanada.store.records import new_run_id

if TYPE_CHECKING:
    from tanada.flow.workflow import Workflow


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
) -> Checked:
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
    if trace.mistakes and workflow.kind != "workflow":  # none of the user's lines is to blame
        raise InvalidInput("\n".join(masker.mask(mistake.message) for mistake in trace.mistakes))
    if trace.mistakes:
        raise CheckFailed([mistake._replace(message=masker.mask(mistake.message)) for mistake in trace.mistakes])
    return Checked(trace, traced, secrets)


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
        job, io = job_of(workflow, checked, run_id, earlier), checked.trace.io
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
