"""Runs as Azure's jobs. A job's name is its run's id unless it was given one, and its children are its steps."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tanada.azureml import workspace
from tanada.errors import InvalidInput, NotFound, listed
from tanada.flow import pace
from tanada.flow.experiments import get_run, runs
from tanada.flow.run import Run
from tanada.store.records import RUN_ID, Status
from tanada.tables import locations

SCORING_STEP, SCORE = "batchscoring", "score"
_REPORT_SECONDS = 5


class Job(NamedTuple):
    run: Run[Any]
    step: str | None = None  # of a child job

    @property
    def is_batch(self) -> bool:
        return self.run.workflow == "batch"

    @property
    def status(self) -> str:
        if self.step and not self.is_batch:
            return str(self.run.steps[self.step].status)
        return str(self.run.status)

    def to_dict(self) -> dict[str, Any]:
        record = self.run.to_dict(result=False)
        tags, metrics = record["tags"], record["metrics"]
        name = f"{self.run.id}-{self.step}" if self.step else tags.get("job", self.run.id)
        counts = {key: int(metrics[key]) for key in (pace.TOTAL, pace.SCORED, pace.FAILED) if key in metrics}
        return {
            "name": name,
            "id": f"azureml:{name}",
            "display_name": self.step or record["name"],
            "status": self.status,
            "type": "command" if self.step else "pipeline",
            "experiment_name": tags.get("experiment"),
            "parent_job_name": tags.get("job", self.run.id) if self.step else None,
            "tags": tags,
            "properties": {"status": self.status, **counts},
            "creation_context": {"created_at": record["created"]},
            "run_id": self.run.id,
            "notes": record["notes"].splitlines(),
            "error": record["error"],
        }


def tags(name: str | None, experiment: str, deployment: dict[str, Any] | None = None) -> dict[str, str]:
    found = {"experiment": experiment}
    if name:
        if runs(f"tags.job = '{workspace.checked_name(name, 'a job')}'", limit=1):
            raise InvalidInput(f'There is a job "{name}" already. Choose another name, or leave it out.')
        found["job"] = name
    return found | ({"endpoint": deployment["endpoint_name"], "deployment": deployment["name"]} if deployment else {})


def find(name: str) -> Job:
    if named := runs(f"tags.job = '{workspace.checked_name(name, 'a job')}'", limit=1):
        return Job(named[0])
    run_id, _, step = name.partition("-")
    if RUN_ID.fullmatch(run_id):
        job = Job(get_run(run_id))
        if not step or step in (child.step for child in children(job)):
            return job._replace(step=step or None)
    raise NotFound(f'There is no job "{name}". `tanada ml job list` shows the jobs.')


def children(job: Job) -> list[Job]:
    if job.step or job.is_batch:
        return [] if job.step else [Job(job.run, SCORING_STEP)]
    return [Job(job.run, name) for name, step in job.run.steps.items() if step.operator == "run"]


def search(limit: int | None = None, **tagged: str) -> list[Job]:
    """Newest first."""
    conditions = [
        f"tags.{key} = '{workspace.checked_name(value.lower(), f'a {key}')}'" for key, value in tagged.items()
    ]
    kinds = "(kind = 'batch' or kind = 'pipeline') and tags.experiment is not null"
    return [Job(run) for run in runs(" and ".join([kinds, *conditions]), limit=limit)]


def definition_of(name: str) -> dict[str, Any]:
    job = find(name)
    if job.is_batch or job.step:
        raise InvalidInput(f'"{name}" is not a pipeline job.')
    return job.run.inputs["definition"][0]  # type: ignore[no-any-return]


def stream(job: Job) -> Iterator[str]:
    """What its steps print, and now and then how far it is, until it ends."""
    meter, reported = pace.Pace(), time.monotonic()
    for text in job.run.follow(None if job.is_batch else job.step):
        yield text
        if not text and job.is_batch:
            line = meter.line(job.run.metrics, time.monotonic())
            if line and time.monotonic() - reported > _REPORT_SECONDS:
                yield f"Scored {line}\n"
                reported = time.monotonic()
    if line := pace.Pace().line(job.run.metrics, 0):
        yield f"Scored {line}\n"


def download(job: Job, name: str | None, folder: Path, *, everything: bool, overwrite: bool) -> list[Path]:
    """Gives the folders that it wrote. As in Azure, only a batch job's own files go straight into `folder`."""
    from tanada.batch.output import copy_into

    if not Status(job.status).finished:
        raise InvalidInput(f"The job is {job.status}. Wait for it with `tanada ml job stream`, then download it.")
    outputs = _outputs(job)
    if name and name not in outputs:
        reason = f"only {listed(outputs)}" if job.status == Status.Completed else f"since it is {job.status}"
        raise NotFound(f'The job has no output "{name}", {reason}.')
    written = []
    for key in [name] if name else outputs if everything or job.is_batch else ():
        target = folder if job.is_batch and not job.step else folder / "named-outputs" / key
        for source in outputs[key]:
            copy_into(source(), str(target.absolute()), overwrite=overwrite)
        written.append(target)
    if everything or not written:
        logs = folder / "artifacts" / "user_logs"
        logs.mkdir(parents=True, exist_ok=True)
        (logs / "std_log.txt").write_text(job.run.logs(None if job.is_batch else job.step), encoding="utf-8")
        if job.is_batch and outputs and job.run.result.failures:
            (logs / "failures.jsonl").write_bytes(job.run.result.failures.read_bytes())
        written.append(logs)
    return written


def _outputs(job: Job) -> dict[str, list[Any]]:
    """For each, the functions that give the local folders which hold it."""
    if job.status != Status.Completed:
        return {}
    if not job.is_batch:
        folders = job.run.steps[job.step].output if job.step else job.run.result
        return {name: [lambda files=files: files.path] for name, files in folders.items()}
    summary = job.run.result
    stored = [lambda: summary.files.path] * bool(summary.files) + [lambda: summary.predictions.parent] * bool(
        summary.predictions
    )
    return {SCORE: stored if summary.output is None else [lambda: _fetched(job)]}


def _fetched(job: Job) -> Path:
    """What a job wrote into a datastore, without what other jobs put beside it."""
    import shutil

    from tanada.programs.command import scratch

    folder, target = scratch(), job.run.inputs["output"]
    for name in job.run.result.written:
        if locations.is_url(target):
            locations.fetch(f"{target}/{name}", folder / name)
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(target, name), folder / name)
    return folder
