"""Starts the job of a deployment, or of a job's own file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tanada.azureml import assets, components, deployments, endpoints, jobs, workspace
from tanada.azureml.assets import Asset
from tanada.azureml.sections import Section, document
from tanada.batch.start import start
from tanada.errors import InvalidInput, did_you_mean, listed
from tanada.flow.run import Run
from tanada.tables import locations

_OVERRIDES = (*deployments.TUNING, "compute", "resources")


class Request(NamedTuple):
    """The flags of `batch-endpoint invoke`."""

    name: str
    deployment_name: str | None = None
    input: str | None = None
    input_type: str | None = None
    output_path: str | None = None
    mini_batch_size: str | None = None
    instance_count: str | None = None
    job_name: str | None = None
    experiment_name: str | None = None
    file: str | None = None
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    set: Sequence[str] = ()


def invoke(request: Request, notes: list[str]) -> Run[Any]:
    owner = endpoints.endpoint(request.name)
    name = request.deployment_name or owner["defaults"].get("deployment_name")
    if not name:
        raise InvalidInput(
            f'The endpoint "{owner["name"]}" has no default deployment. Name one with --deployment-name, or set it: '
            f"tanada ml batch-endpoint update -n {owner['name']} --set defaults.deployment_name=NAME"
        )
    deployment = endpoints.deployment(owner["name"], name)
    ports = [change for change in request.set if change.startswith(("inputs.", "outputs."))]
    overrides = [change for change in request.set if change not in ports]
    overrides += [f"mini_batch_size={request.mini_batch_size}"] * bool(request.mini_batch_size)
    overrides += [f"resources.instance_count={request.instance_count}"] * bool(request.instance_count)
    root = Section(document(request.file, [*_as_changes(request, deployment), *ports]), notes=notes)
    described = {
        "name": request.job_name or f"{owner['name']}/{deployment['name']}",
        "tags": jobs.tags(request.job_name, request.experiment_name or owner["name"], deployment),
    }
    inputs, outputs = root.section("inputs"), root.section("outputs")
    root.finish()
    if deployment["type"] == "pipeline":
        if overrides:
            raise InvalidInput(f"{overrides[0].partition('=')[0]} is for model deployments, and {name} is a pipeline.")
        return _pipeline(deployment["_pipeline"], inputs, outputs, notes, described)
    if len(inputs.data) != 1 or len(outputs.data) > 1:
        raise InvalidInput("A model deployment takes one input and at most one output. Give --input FOLDER.")
    job = deployments.job_of(deployment, _settings(deployment, overrides, notes), notes)
    target = next((_target(outputs, key) for key in outputs.data), None)
    if (
        target
        and job.options.file_name
        and Path(target).suffix
        and outputs.section(next(iter(outputs.data))).text("type") == "uri_file"
    ):
        target, _, file_name = target.rpartition("/")
        job = job._replace(options=job.options._replace(file_name=file_name))
    return start(job, _source(inputs, next(iter(inputs.data))), target, wait=False, notes="\n".join(notes), **described)


def _as_changes(request: Request, deployment: Asset) -> list[str]:
    """The flags, in the words of an inputs file."""
    ports = deployment.get("_pipeline", {"inputs": {}, "outputs": {}})
    data = [name for name, port in ports["inputs"].items() if port["type"] in components.DATA]
    changes = []
    if request.input:
        name = data[0] if len(data) == 1 else "input"
        changes += [
            f"inputs.{name}.path={request.input}",
            *[f"inputs.{name}.type={request.input_type}"] * bool(request.input_type),
        ]
    if request.output_path:
        name = next(iter(ports["outputs"])) if len(ports["outputs"]) == 1 else jobs.SCORE
        changes.append(f"outputs.{name}.path={request.output_path}")
    for side, pairs in (("inputs", request.inputs), ("outputs", request.outputs)):
        for pair in pairs:
            name, _, value = pair.partition("=")
            is_literal = side == "inputs" and "_pipeline" in deployment and name not in data
            changes.append(f"{side}.{name}{'' if is_literal or '.' in name else '.path'}={value}")
    return changes


def _settings(deployment: Asset, overrides: list[str], notes: list[str]) -> dict[str, Any]:
    overrides = [re.sub(r"^compute\.instance_count=", "resources.instance_count=", change) for change in overrides]
    for change in overrides:
        if (key := re.split(r"[.=]", change.removeprefix("settings."))[0]) not in _OVERRIDES or key == "compute":
            known = [name for name in _OVERRIDES if name != "compute"]
            hint = did_you_mean(key, known) or f" It can change {listed(known)}."
            raise InvalidInput(f"--set: a job cannot change {key}.{hint}")
    file = deployments.as_file(deployment)
    if any(change.startswith("resources.instance_count=") for change in overrides):
        (file.data.get("settings") or {}).pop("instance_count", None)
    return deployments.tuning(Section(document(None, endpoints.in_form(file, overrides), file), notes=notes))


def _source(inputs: Section, key: str) -> Any:
    port = inputs.section(key)
    kind = port.text("type") and port.choice("type", assets.DATA_TYPES)
    data = components.data_at(port)
    port.finish(["mode"])
    if "files" in data:
        return data["files"]
    place: str = data["location"]
    if not locations.is_url(place) and kind and Path(place).is_dir() != (kind == "uri_folder"):
        raise InvalidInput(f"{place} is not a {kind.removeprefix('uri_')}, but the input's type is {kind}.")
    if place.startswith(("http://", "https://")) and kind != "uri_file":
        raise InvalidInput(f"A folder cannot be listed over HTTP. Download {place}, and give the local folder.")
    return place


def _target(outputs: Section, key: str) -> str:
    port = outputs.section(key)
    text = port.required("path")
    port.finish(["type", "mode"])
    if not workspace.is_in_datastore(text):
        raise port.error(
            "path",
            "an output is written like azureml://datastores/workspaceblobstore/paths/scores. For a folder of your "
            "own, first name it: tanada ml datastore create --name NAME --path FOLDER",
        )
    with assets.blaming(port, "path"):
        return workspace.location(text)


def _pipeline(
    definition: Asset, inputs: Section, outputs: Section, notes: list[str], described: dict[str, Any]
) -> Run[Any]:
    from tanada.azureml.pipelines import pipeline

    for side, section in (("inputs", inputs), ("outputs", outputs)):
        for key in section.data.keys() - definition[side].keys():
            raise section.error(key, f"the pipeline has no such {side[:-1]}. It has {listed(definition[side])}.")
    values = {key: components.value_at(inputs, key, definition["inputs"][key]) for key in inputs.data}
    for key, port in definition["inputs"].items():
        if key not in values and "default" not in port and not port["optional"]:
            raise InvalidInput(
                f'The pipeline needs the input "{key}". Give it in the file of --file, or with --inputs.'
            )
    targets = {key: port["path"] for key, port in definition["outputs"].items() if "path" in port}
    targets |= {key: _target(outputs, key) for key in outputs.data if outputs.section(key).raw("path")}
    definition = _to_run(definition, notes)
    return pipeline.options(notes="\n".join(dict.fromkeys(notes)), **described).submit([definition], values, targets)


def _to_run(component: Asset, notes: list[str]) -> Asset:
    if component["type"] == "command":
        return {**component, "env": assets.to_run(component["env"], notes)}
    steps = {
        name: {**step, "component": _to_run(step["component"], notes)} for name, step in component["steps"].items()
    }
    return {**component, "steps": steps}


def create_job(file: str, name: str | None, changes: Sequence[str], notes: list[str]) -> Run[Any]:
    """A command or pipeline job, from its own YAML."""
    root = Section(document(file, changes, name=name), notes=notes)
    definition, name, nothing = components.component(root), root.text("name"), Section(document(None))
    tags = root.texts("tags") | jobs.tags(name, root.text("experiment_name") or "Default")
    described = {"name": root.text("display_name") or name or Path(file).stem, "tags": tags}
    return _pipeline(definition, nothing, nothing, notes, described)
