"""The step that builds an environment. It runs before each step that uses one, and records the versions."""

from __future__ import annotations

from collections.abc import Iterable

from tanada.engine import access
from tanada.engine.fitting import bookable
from tanada.environments.env import Env
from tanada.environments.recipe import ARROW
from tanada.flow.operator import operator
from tanada.flow.signature import Signature
from tanada.store.records import StepRecord

# What a worker needs in order to read and write each kind of value.
TABLE_PACKAGES = ("numpy", ARROW)
_PACKAGES = {"array": ("numpy",), "table": TABLE_PACKAGES, "series": TABLE_PACKAGES, "model": TABLE_PACKAGES}


@operator
def environment(env: Env) -> Env:
    from tanada.environments.build import build

    if access.host:
        access.host.ask("transient")
    return build(env, bookable)


def for_operator(env: Env, signature: Signature) -> Env:
    tags = {tag for channel in (*signature.channels.values(), signature.result) for tag in channel.all_tags()}
    return env.needing(sorted({package for tag in tags for package in _PACKAGES.get(tag, ())}))


def recorded_versions(steps: Iterable[StepRecord]) -> dict[str, dict[str, list[str]]]:
    """By the key of each recipe that a run built."""
    outputs = [step.output for step in steps if step.operator == environment.__name__ and isinstance(step.output, dict)]
    built = [Env.from_json(data) for data in outputs if data["$"] == "environment"]
    return {env.recipe.key: env.built.versions for env in built if env.built}
