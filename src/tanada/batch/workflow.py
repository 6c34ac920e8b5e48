"""The workflow of a batch job."""

from __future__ import annotations

from typing import Any

from tanada.batch.job import Options, Scorer, Source, Summary
from tanada.batch.listing import find
from tanada.batch.output import merge
from tanada.batch.scoring import score, shutdown
from tanada.environments.env import Env
from tanada.flow.decorated import TRACE
from tanada.flow.workflow import built_in
from tanada.store.records import Link


@built_in("batch")
def batch(source: Source, scorer: Scorer, options: Options, env: Env | None, output: str | None) -> Summary:
    parts, listing, ended = scored(source, scorer, options, env, output)
    step = merge.options(secrets=options.secrets)
    return step(parts, listing, scorer, options, output).after(ended)  # type: ignore[attr-defined, no-any-return]


def scored(source: Any, scorer: Scorer, options: Options, env: Env | None, output: str | None) -> tuple[Any, Any, Any]:
    """The futures of the parts, of the listing, and of the end of the scripts."""
    trace = TRACE.get()
    assert trace is not None
    is_known = isinstance(scorer, Scorer) and scorer.model is not None and scorer.version
    places = [
        ("input", "file", source),
        ("input", "model", is_known and f"{scorer.name}:{scorer.version}"),
        ("output", "file", output),
    ]
    trace.links += [Link("", role, kind, name) for role, kind, name in places if isinstance(name, str)]
    group = f"batch-{len(trace.nodes)}"
    needs: Any = {"cpu": options.cpu, "memory": options.memory, "secrets": options.secrets, "workers": options.workers}
    schedule = find.in_group(group, secrets=options.secrets)(source, scorer, options, output)
    parts = score.in_group(group, gpu=options.gpu, **needs).map(
        schedule.chunks, listing=schedule.listing, scorer=scorer, options=options, env=env
    )
    ended: Any = shutdown.in_group(group, **needs).map(schedule.workers)
    return parts, schedule.listing, ended.after(parts)
