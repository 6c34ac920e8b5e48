"""Command and pipeline components, from their YAML to a checked description that holds their code and environments."""

from __future__ import annotations

import graphlib
import re
from typing import Any

from tanada.azureml import assets, workspace
from tanada.azureml.assets import Asset
from tanada.azureml.sections import Section
from tanada.batch import bundles, listing
from tanada.errors import InvalidInput, did_you_mean, listed
from tanada.programs import placeholders
from tanada.tables import locations
from tanada.yaml_file import YamlFile

MAX_DEPTH = 10
LITERALS = ("string", "integer", "number", "float", "boolean")
DATA = ("uri_folder", "uri_file", "mlflow_model", "custom_model", "triton_model", "mltable", "path")
_DESCRIPTIVE = (*assets.DESCRIPTIVE, "display_name", "experiment_name", "is_deterministic")
_BINDING = re.compile(r"\$\{\{\s*parent\.(?:inputs\.(\w+)|jobs\.(\w+)\.outputs\.(\w+)|outputs\.(\w+))\s*\}\}")


def of_deployment(root: Section) -> Asset:
    if bool(root.raw("component")) == bool(root.raw("job_definition")):
        raise root.error("component", "a pipeline deployment needs either component or job_definition.")
    if root.raw("component"):
        return _at(root, "component", 0)
    given = root.raw("job_definition")
    if isinstance(given, str) and given.startswith("azureml:"):
        from tanada.azureml import jobs

        with assets.blaming(root, "job_definition"):
            return jobs.definition_of(given.removeprefix("azureml:"))
    return _at(root, "job_definition", 0)


def note_settings(settings: Section) -> None:
    if name := settings.text("default_compute"):
        settings.notes.append(f'The compute "{name.removeprefix("azureml:")}" is this machine.')
    if settings.truth("continue_on_step_failure"):
        settings.unheeded(
            "continue_on_step_failure", why="is not followed: after a failure, running steps finish and no other starts"
        )
    others = [key for key in settings.data if key not in ("default_compute", "continue_on_step_failure", "force_rerun")]
    settings.unheeded(*others)


def _at(section: Section, key: str, depth: int) -> Asset:
    """The component that a key holds, refers to or names the file of."""
    if depth > MAX_DEPTH:
        raise section.error(key, f"components contain each other, or nest over {MAX_DEPTH} deep.")
    if isinstance(section.raw(key), dict):
        return component(section.section(key), depth)
    if workspace.is_reference(section.required(key)):
        return assets.referred("component", section, key)["_definition"]  # type: ignore[no-any-return]
    return component(Section(YamlFile.read(section.path(key, folder=False)), notes=section.notes), depth)


def component(section: Section, depth: int = 0, *, bound: bool = False) -> Asset:
    """Also reads a job, whose inputs have values. In a step that is its own component, they are `bound` instead."""
    kind = section.choice("type", ("command", "pipeline"), "pipeline" if section.raw("jobs") else "command")
    inputs, outputs = section.section("inputs"), section.section("outputs")
    found = {
        "type": kind,
        "inputs": {name: {"type": None, "optional": False} if bound else _input(inputs, name) for name in inputs.data},
        "outputs": {name: _output(outputs, name, bound=bound) for name in outputs.data},
    }
    for ports in (inputs, outputs):
        for name in ports.data:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                raise ports.error(name, "a name has letters, digits and underscores.")
    if compute := section.text("compute"):
        section.notes.append(f'The compute "{compute.removeprefix("azureml:")}" is this machine.')
    found |= _command(section, found) if kind == "command" else _pipeline(section, found, depth)
    found = placed(found, section, "compute")
    section.finish(_DESCRIPTIVE)
    return found


def placed(component: Asset, section: Section, key: str, *, overrides: bool = True) -> Asset:
    """With whether the compute under that key has a GPU. Its steps go by that, unless they name their own."""
    resources = section.section("resources")
    resources.unheeded(*(name for name in resources.data if name != "instance_type"))
    gpu = assets.has_gpu(section.text(key), resources.text("instance_type"))
    return component if gpu is None or ("gpu" in component and not overrides) else {**component, "gpu": gpu}


def _input(inputs: Section, name: str) -> Asset:
    if not isinstance(inputs.raw(name), dict):
        return {"type": None, "optional": False, **({} if inputs.raw(name) is None else {"default": inputs.text(name)})}
    port = inputs.section(name)
    kind = port.choice("type", (*DATA, *LITERALS))
    found: Asset = {"type": kind, "optional": port.truth("optional")}
    if kind in LITERALS:
        found |= {"enum": port.raw("enum"), "min": port.text("min"), "max": port.text("max")}
        if (default := port.text("default")) is not None:
            with assets.blaming(port, "default"):
                found["default"] = literal(default, found)
    elif port.raw("path"):
        found["default"] = data_at(port)
    port.finish(["description", "mode"])
    return found


def _output(outputs: Section, name: str, *, bound: bool) -> Asset:
    if not isinstance(outputs.raw(name), dict):
        return {"type": "uri_folder"}
    port = outputs.section(name)
    found = {"type": port.choice("type", DATA)}
    if (path := port.text("path")) and not bound:
        with assets.blaming(port, "path"):
            found["path"] = workspace.location(path)
    port.unheeded("name", "version", why="is not followed: the output is kept with the job, and not registered")
    port.finish(["description", "mode"])
    return found


def literal(text: str, port: Asset) -> str:
    """As a command gets it."""
    kind = port["type"]
    if kind in DATA:
        raise InvalidInput(f"it needs a {kind}, with a path, but got {text!r}.")
    if port.get("enum") and text not in port["enum"]:
        raise InvalidInput(f"it must be one of {listed(port['enum'])}, not {text!r}.")
    try:
        if kind == "boolean" or (kind is None and text in ("true", "false")):
            return {"true": "True", "false": "False"}[text.lower()]
        if kind in ("integer", "number", "float"):
            number = int(text) if kind == "integer" else float(text)
            if not float(port.get("min") or "-inf") <= number <= float(port.get("max") or "inf"):
                raise InvalidInput(
                    f"it must be from {port.get('min') or 'any'} to {port.get('max') or 'any'}, not {text}."
                )
    except (KeyError, ValueError) as error:
        raise (
            error if isinstance(error, InvalidInput) else InvalidInput(f"it must be a {kind}, not {text!r}.")
        ) from None
    return text


def data_at(port: Section) -> Asset:
    """`{"files": folder, "entry": whether it is the folder's one entry}` or `{"location": path or URL}`."""
    text, kind = port.required("path"), (port.text("type") or "").lower()
    if workspace.is_reference(text):
        asset = assets.referred("model" if kind.endswith("_model") else "data", port, "path")
        if "_files" in asset:
            return {"files": asset["_files"], "entry": asset["type"] != "uri_folder"}
        if "_location" not in asset:
            raise port.error(
                "path", "a component takes the files of a model. Register them with `tanada ml model create`."
            )
        return {"location": asset["_location"]}
    with assets.blaming(port, "path"):
        is_local = not (workspace.is_in_datastore(text) or locations.is_url(text))
        place = str(port.path("path")) if is_local else workspace.location(text)
        listing.check_input(place)
    return {"location": place}


def _command(section: Section, ports: Asset) -> Asset:
    line = section.required("command", "python train.py")
    names = [f"{side}.{name}" for side in ("inputs", "outputs") for name in ports[side]]
    with assets.blaming(section, "command"):
        optional = [
            f"inputs.{name}" for name, port in ports["inputs"].items() if port["optional"] and "default" not in port
        ]
        placeholders.check_names(line, names, optional)
    code = section.path("code", folder=True) if section.raw("code") else None
    environment = assets.environment_of(section)
    if section.raw("distribution"):
        raise section.error("distribution", "a step runs as one process here.")
    limits = section.section("limits")
    timeout = limits.whole("timeout", 0, 1) or None
    limits.finish()
    section.unheeded("identity", "services", "queue_settings", "additional_includes")
    return {
        "command": line,
        "code": code and bundles.bundle(code, contents=True, is_code=True),
        "env": environment and environment["_env"],
        "variables": section.variables(),
        "timeout": timeout,
    }


def _pipeline(section: Section, ports: Asset, depth: int) -> Asset:
    note_settings(section.section("settings"))
    listed_steps = section.section("jobs")
    if not listed_steps.data:
        raise section.missing("jobs")
    steps = {name: _step(listed_steps, name, ports, depth) for name in listed_steps.data}
    for name, step in steps.items():
        for key, given in step["inputs"].items():
            if "step" in given and given["output"] not in steps.get(given["step"], {}).get("component", {}).get(
                "outputs", ()
            ):
                where = listed_steps.section(name).section("inputs")
                raise where.error(key, f'there is no job "{given["step"]}" with an output "{given["output"]}".')
    earlier = {
        name: [given["step"] for given in step["inputs"].values() if "step" in given] for name, step in steps.items()
    }
    try:
        in_order = {name: steps[name] for name in graphlib.TopologicalSorter(earlier).static_order()}
    except graphlib.CycleError as cycle:
        raise section.error("jobs", f"{listed(cycle.args[1][1:])} wait for each other.") from None
    return placed({"steps": in_order}, section.section("settings"), "default_compute")


def _step(steps: Section, name: str, parent: Asset, depth: int) -> Asset:
    step = steps.section(name)
    if not re.fullmatch(r"\w+", name):
        raise steps.error(name, "a job's name has letters, digits and underscores.")
    if step.raw("component"):
        inner = _at(step, "component", depth + 1)
        step.choice("type", ("command", "pipeline"))
        limits = step.section("limits")
        if inner["type"] == "command":
            timeout = limits.whole("timeout", 0, 1) or inner["timeout"]
            inner = {**inner, "variables": inner["variables"] | step.variables(), "timeout": timeout}
        inner = placed(inner, step, "compute")
        step.unheeded("identity", "queue_settings")
        step.finish([*_DESCRIPTIVE, "inputs", "outputs"])
    else:
        inner = component(step, depth + 1, bound=True)
    inputs, outputs = step.section("inputs"), step.section("outputs")
    for side, ports in (("inputs", inputs), ("outputs", outputs)):
        for key in ports.data.keys() - inner[side].keys():
            raise ports.error(key, f"the component has no such {side[:-1]}.{did_you_mean(key, inner[side])}")
    given = {
        key: _given(inputs, key, inner["inputs"][key], parent) for key in inputs.data if inputs.raw(key) is not None
    }
    for key, port in inner["inputs"].items():
        if key not in given and "default" not in port and not port["optional"]:
            raise inputs.error(key, "the component needs this input.")
    return {
        "component": inner,
        "inputs": given,
        "outputs": {key: to for key in outputs.data if (to := _sent(outputs, key, parent))},
    }


def _text_of(ports: Section, key: str) -> str:
    return (ports.section(key).text("path") if isinstance(ports.raw(key), dict) else ports.text(key)) or ""


def _given(inputs: Section, key: str, port: Asset, parent: Asset) -> Asset:
    text = _text_of(inputs, key)
    found = _BINDING.fullmatch(text)
    if found and found[2]:
        return {"step": found[2], "output": found[3]}
    if found and found[1] in parent["inputs"]:
        return {"parent": found[1]}
    if "${{" in text:
        advice = "Write ${{parent.inputs.NAME}} or ${{parent.jobs.JOB.outputs.NAME}}, with nothing around it."
        raise inputs.error(key, f"{text} is no input of the pipeline, which has {listed(parent['inputs'])}. {advice}")
    return {"value": value_at(inputs, key, port)}


def value_at(inputs: Section, key: str, port: Asset) -> Any:
    """A literal, as it stands or as `{type, default}`; or data, as `{type, path}`."""
    if isinstance(inputs.raw(key), dict) and inputs.section(key).raw("path"):
        if port["type"] in LITERALS:
            raise inputs.error(key, f"it needs a {port['type']}, not a path.")
        inputs.section(key).finish(["type", "path", "mode"])
        return data_at(inputs.section(key))
    text = inputs.section(key).required("default") if isinstance(inputs.raw(key), dict) else inputs.text(key) or ""
    if isinstance(inputs.raw(key), dict):
        inputs.section(key).finish(["type", "default"])
    with assets.blaming(inputs, key):
        return literal(text, port)


def _sent(outputs: Section, key: str, parent: Asset) -> str | None:
    """The output of the pipeline that this one becomes."""
    text = _text_of(outputs, key)
    found = _BINDING.fullmatch(text)
    if text and not (found and found[4] in parent["outputs"]):
        raise outputs.error(
            key, f"write ${{{{parent.outputs.NAME}}}} with one of {listed(parent['outputs'])}, or nothing."
        )
    return found[4] if found else None
