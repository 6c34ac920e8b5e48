"""Any command as a step."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tanada.engine import access
from tanada.engine.logbook import log_artifact
from tanada.environments.env import Env
from tanada.environments.launch import Access
from tanada.errors import InvalidInput, TanadaError
from tanada.flow.calls import UNKNOWN, Call
from tanada.flow.operator import operator
from tanada.flow.workflow import built_in
from tanada.programs import placeholders
from tanada.values.paths import File, Folder

_COLLECT_SECONDS = 1


class CommandFailed(TanadaError):
    """A program ended with a status other than 0."""


def _check(call: Call) -> None:
    words, inputs = call.value("command"), call.keys("inputs")
    try:
        if words is not UNKNOWN and inputs is not UNKNOWN:
            placeholders.check_names(words, ["output", *(f"inputs.{name}" for name in inputs)])
    except InvalidInput as error:
        call.refuse("command", f"is refused: {error}")
    if not words:
        call.refuse("command", "is empty.")


@operator(derive=_check)
def command(
    command: str | list[str],
    inputs: dict[str, Any] | None = None,
    env: Env | None = None,
    variables: dict[str, str] | None = None,
    output: str | None = None,
) -> Folder:
    """Runs a list of words, or a line for the shell, in the run's working folder, and gives its output folder.

    `${{inputs.name}}` stands for an input, and `${{output}}` or `$TANADA_OUTPUT` for an empty folder. For a program
    that writes elsewhere, `output` names that folder. Metrics for TensorBoard or MLflow are picked up.
    """
    began, fresh = time.time() - 0.02, scratch()
    given = {f"inputs.{name}": _as_argument(value) for name, value in (inputs or {}).items()}
    target = Path(output).absolute() if output else fresh
    target.mkdir(parents=True, exist_ok=True)
    try:
        run_program(
            command, {**given, "output": target}, env, Path.cwd(), {"TANADA_OUTPUT": str(target), **(variables or {})}
        )
    except CommandFailed:
        if any((kept := _output_folder(target, output, began)).iterdir()):
            log_artifact("output", kept)
        raise
    return Folder(_output_folder(target, output, began))


def _output_folder(target: Path, named: str | None, began: float) -> Path:
    """Programs written for Azure ML put their results in ./outputs."""
    usual = Path("outputs").absolute()
    if not named and not any(target.iterdir()) and any(path.lstat().st_mtime >= began for path in usual.rglob("*")):
        return usual
    return target


def scratch() -> Path:
    return access.host.io.scratch() if access.host else Path(tempfile.mkdtemp(prefix="tanada-"))


def _as_argument(value: Any) -> str | Path:
    if isinstance(value, File | Folder | Path):
        return Path(value).absolute()
    if type(value).__name__ == "Model":
        value.save(path := scratch() / "model.tanada")
        return path
    if type(value).__name__ in ("Dataset", "DataFrame", "Table"):
        from tanada.tables.dataset import Dataset

        Dataset(value).write(path := scratch() / "table.parquet")
        return path
    return str(value)


def run_program(
    command: str | list[str],
    values: Mapping[str, str | Path],
    env: Env | None,
    folder: Path,
    variables: Mapping[str, str],
) -> None:
    """`values` fill the placeholders. A container may write to the paths of those that are not inputs."""
    from tanada.programs.process import Program
    from tanada.programs.tracking import Tracking

    words, carriers = placeholders.filled(command, {name: os.fspath(value) for name, value in values.items()})
    paths = {name: value for name, value in values.items() if isinstance(value, Path)}
    outputs = [path if path.is_dir() else path.parent for name, path in paths.items() if not name.startswith("inputs.")]
    private = scratch()
    tracking = Tracking(private / "mlruns", [folder, *(path for path in outputs if not path.is_relative_to(folder))])
    reach = Access(tuple(map(str, paths.values())), tuple(map(str, [folder, private, *outputs])))
    own = {**tracking.variables, **variables, **carriers}
    program = Program(words, env, folder, own, reach, stdin=subprocess.DEVNULL)
    try:
        pause = 0.25
        while not _ends_within(program.process, pause):
            began = time.monotonic()
            tracking.collect(program.owns)
            pause = max(_COLLECT_SECONDS, 20 * (time.monotonic() - began))
    finally:
        program.end()
    tracking.finish(program.owns)
    if program.process.returncode:
        shown = command if isinstance(command, str) else shlex.join(words)
        raise CommandFailed(f"`{shown.strip():.200}` {program.ending}. What it printed is in the step's log.")


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


@built_in("command")
def program(
    words: list[str],
    env: Env | None = None,
    output: str | None = None,
    cpu: float = 1,
    memory: str | None = None,
    timeout: float | None = None,
    retries: int = 0,
    secrets: Sequence[str] = (),
) -> Folder:
    """What `tanada exec` runs."""
    step = command.options(cpu=cpu, memory=memory, timeout=timeout, retries=retries, secrets=secrets)
    return step(words, env=env, output=output)
