"""A component as a workflow: each command is a step."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tanada.batch import output
from tanada.engine.logbook import log_artifact
from tanada.environments.env import Env
from tanada.errors import InvalidInput
from tanada.flow.operator import operator
from tanada.flow.workflow import built_in
from tanada.programs.command import run_program, scratch
from tanada.tables import locations
from tanada.values.paths import Folder


@built_in("pipeline")
def pipeline(definition: list[Any], inputs: dict[str, Any], outputs: dict[str, str]) -> dict[str, Folder]:
    """`definition` holds the one component, in a list so that its parts do not become params."""
    results = _wired(definition[0], inputs, "")
    for name, target in outputs.items():
        if name in results:
            publish.options(name=f"publish {name}")(results[name]["files"], target)
    return {name: result["files"] for name, result in results.items()}


def _wired(component: dict[str, Any], given: dict[str, Any], name: str, gpu: bool = False) -> dict[str, Any]:
    """Each output as data, in the form that inputs have."""
    gpu = component.get("gpu", gpu)
    inputs = {key: port["default"] for key, port in component["inputs"].items() if "default" in port} | given
    if component["type"] == "command":
        for key, port in component["inputs"].items():
            if key not in inputs and not port["optional"]:
                raise InvalidInput(f'The step {name} needs the input "{key}", which the job was not given.')
        files = {key: port["type"] == "uri_file" for key, port in component["outputs"].items()}
        step = run.options(name=name or "command", timeout=component["timeout"], gpu="auto" if gpu else 0)
        made = step(component["command"], component["code"], inputs, files, component["variables"], component["env"])
        return {key: {"files": made[key], "entry": is_file} for key, is_file in files.items()}
    results: dict[str, dict[str, Any]] = {}
    outputs: dict[str, Any] = {}
    for own, step in component["steps"].items():
        values = {}
        for key, link in step["inputs"].items():
            if "step" in link:
                values[key] = results[link["step"]][link["output"]]
            elif "value" in link or link["parent"] in inputs:
                values[key] = link["value"] if "value" in link else inputs[link["parent"]]
        results[own] = _wired(step["component"], values, f"{name}.{own}" if name else own, gpu)
        outputs |= {outer: results[own][inner] for inner, outer in step["outputs"].items()}
    return outputs


@operator
def run(
    command: str,
    code: Folder | None,
    inputs: dict[str, Any],
    outputs: dict[str, bool],
    variables: dict[str, str],
    env: Env | None,
) -> dict[str, Folder]:
    """`outputs` says of each whether it is a file, which is then the one entry of its folder."""
    folder, folders = code.path if code else scratch(), {name: scratch() for name in outputs}
    values = {f"inputs.{name}": _local(value) for name, value in inputs.items()}
    values |= {
        f"outputs.{name}": folders[name] / name if is_file else folders[name] for name, is_file in outputs.items()
    }
    run_program(command, values, env, folder, variables)
    if any((folder / "outputs").rglob("*")):
        log_artifact("outputs", folder / "outputs")
    return {name: Folder(path) for name, path in folders.items()}


def _local(value: Any) -> str | Path:
    if not isinstance(value, dict):
        return str(value)
    if "location" in value:
        place = value["location"]
        return (
            locations.fetch(place, scratch() / (Path(place).name or "data")) if locations.is_url(place) else Path(place)
        )
    folder: Path = value["files"].path
    return next(folder.iterdir(), folder / "missing") if value["entry"] else folder


@operator
def publish(files: Folder, target: str) -> None:
    output.copy_into(files.path, target, overwrite=False)
