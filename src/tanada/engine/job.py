"""Opens the record of a run, and carries the run out here or in a process of its own."""

from __future__ import annotations

import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tanada.engine import code
from tanada.engine.interrupts import interrupts_deferred
from tanada.engine.local import LocalExecutor
from tanada.engine.messages import Begin, Logged
from tanada.engine.plan import Kind, Plan
from tanada.engine.pool import python_command
from tanada.settings import Settings
from tanada.store.records import Changes, Link, NewRun
from tanada.values import usercode
from tanada.values.encoded import Encoded, identity

if TYPE_CHECKING:
    from tanada.engine.coordinator import Observer
    from tanada.store.lease import Lease
    from tanada.store.store import Store


class Job(NamedTuple):
    run: NewRun
    plan: Plan
    values: list[Encoded]  # the blobs and sources that the plan holds
    links: list[Link]
    logged: Logged | None  # by the workflow's own body
    secrets: dict[str, str]
    workers: int | None
    resumes: bool = False

    def packed(self) -> bytes:
        """For another process."""
        for kind in self.plan.kinds:
            kind.code = code.sealed(kind.code)
            if kind.on_cpu:
                kind.on_cpu.code = kind.code
        holds_types = self.plan.conform_result or any(node.conform for node in self.plan.nodes)
        return usercode.dumps(self, with_modules=True) if holds_types else pickle.dumps(self)


def executor_for(job: Job, settings: Settings) -> LocalExecutor:
    run = job.run
    executor = LocalExecutor(
        Begin(run.id, settings.artifacts_url, str(settings.home)),
        identity(run.packages),
        job.secrets,
        run.details["cwd"],
    )
    first = (node.action for node in job.plan.nodes if not node.waits_for and isinstance(node.action, Kind))
    if (kind := next(first, None)) and not (job.resumes or kind.gpus):
        ours = {each.code.module for each in job.plan.kinds if each.code.module.startswith("tanada.")}
        executor.warm_up(kind, min(2, max(each.policy.workers or 1 for each in job.plan.kinds)), sorted(ours))
    return executor


def begin(job: Job, store: Store, write_values: Callable[[], None] = lambda: None) -> Lease:
    from tanada.engine.resume import Past

    run = job.run
    if not job.resumes:
        write_values()
        run.details["values"] = job.values
        return store.runs.create(run)
    earlier = store.runs.details(run.id).get("values")
    lease = store.runs.take_over(run.id)
    write_values()
    Past(store, run.id, [], earlier).recognize(job.values)
    lease.commit(
        Changes(
            reset_facts=True,
            params=run.params,
            inputs=run.inputs,
            details={**run.details, "values": job.values},
            snapshot=run.snapshot,
            packages=run.packages,
        )
    )
    return lease


def carry_out(
    job: Job,
    store: Store,
    lease: Lease,
    observer: Observer | None = None,
    executor: LocalExecutor | None = None,
    stop: threading.Event | None = None,
) -> None:
    from tanada.engine.coordinator import Coordinator, Observer

    executor = executor or executor_for(job, store.settings)
    Coordinator(job, store, lease, executor, observer or Observer(), stop or threading.Event()).run()


def detach(packed: bytes, store: Store, lease: Lease) -> None:
    """The job goes over a pipe, since it holds secrets."""
    process = subprocess.Popen(
        python_command(__name__, [str(entry) for entry in sys.path]),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    lease.hand_to(process.pid)
    threading.Thread(target=process.wait, daemon=True).start()
    assert process.stdin is not None
    with process.stdin:
        pickle.dump((store.settings, lease.run_id, lease.token, packed), process.stdin)


def main() -> None:
    settings, run_id, token, packed = pickle.load(sys.stdin.buffer)
    from tanada.store.store import open_store

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    store = open_store(settings)
    with interrupts_deferred() as stop:
        carry_out(pickle.loads(packed), store, store.runs.adopt(run_id, token), stop=stop)
