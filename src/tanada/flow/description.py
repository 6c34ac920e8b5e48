"""What is recorded of a run as it starts, so that it can be understood, resumed and run again."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.engine import job as jobs
from tanada.engine.plan import Plan
from tanada.engine.secrets import Masker
from tanada.errors import InvalidInput, listed
from tanada.flow import provenance, script_state
from tanada.flow.checking import Traced
from tanada.flow.trace import Trace
from tanada.store.records import RUN_ID, Link, NewRun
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


class Checked(NamedTuple):
    trace: Trace
    traced: Traced
    secrets: dict[str, str]


def job_of(workflow: Workflow[Any, Any], checked: Checked, run_id: str, earlier: Earlier | None) -> jobs.Job:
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
        "recipes": trace.recipes,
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
