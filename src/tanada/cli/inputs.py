"""One flag per workflow input, from the workflow's signature."""

from __future__ import annotations

import inspect
import sys
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from tanada.cli.output import table
from tanada.errors import InvalidInput, did_you_mean

if TYPE_CHECKING:
    from tanada.flow.workflow import Workflow
    from tanada.values.channel import Channel


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_inputs(workflow: Workflow[Any, Any], words: list[str]) -> dict[str, Any]:
    """Takes `--max-depth 3`, `--max_depth=3`, and for a bool `--fast` or `--no-fast`. Reports all faults at once."""
    from tanada.values.channel import Mismatch

    channels = workflow.signature.channels
    switches = {name for name, channel in channels.items() if "bool" in map(str, channel.alternatives())}
    inputs: dict[str, Any] = {}
    tables = [
        name for name, channel in channels.items() if any("table" in kind.tags for kind in channel.alternatives())
    ]
    if any(word.startswith("--") and "." in word.partition("=")[0] for word in words):
        channels = channels | {f"{name}.{option}": kind for name in tables for option, kind in _table_options().items()}
    problems, waiting = [], words[::-1]
    while waiting:
        flag, equals, text = waiting.pop().partition("=")
        name = flag.removeprefix("--").replace("-", "_")
        if flag in ("--help", "-h") and name not in channels:
            print(describe_inputs(workflow))
            sys.exit(0)
        if name not in channels and name.removeprefix("no_") in switches and not equals:
            name, text = name.removeprefix("no_"), "false"
        elif not equals and flag.startswith("-") and waiting and not waiting[-1].startswith("--"):
            text = waiting.pop()
        elif not equals and name in switches:
            text = "true"
        elif not equals and name in channels and flag.startswith("--"):
            problems.append(f"{flag} needs a value.")
            continue
        if not flag.startswith("--") or name not in channels:
            problems.append(_unknown(flag, workflow))
        elif name in inputs:
            problems.append(f"{flag} is given twice. Write a list as one value: {flag} a,b")
        else:
            try:
                inputs[name] = channels[name].parse(text)
            except Mismatch as mismatch:
                problems.append(f"{flag} {mismatch}")
    if problems:
        raise InvalidInput("\n".join(problems))
    for name in tables:
        if options := {key.partition(".")[2]: inputs.pop(key) for key in list(inputs) if key.startswith(f"{name}.")}:
            from tanada.tables.dataset import Dataset

            if name not in inputs:
                raise InvalidInput(f"{_flag(name)}.{min(options)} needs {_flag(name)} with the file's path.")
            inputs[name] = Dataset(inputs[name], **options)
    return inputs


def _table_options() -> dict[str, Channel]:
    """`--rows.encoding cp932` and the like."""
    from tanada.tables.options import Options
    from tanada.values.resolve import channel_for

    return {name: channel_for(get_args(hint)[0]) for name, hint in get_type_hints(Options).items()}


def _unknown(flag: str, workflow: Workflow[Any, Any]) -> str:
    flags = [_flag(name) for name in workflow.signature.channels]
    if flag in ("--workers", "--name", "--tag", "--notes", "--detach", "--latest"):
        return f"{flag} is an option of Tanada's. Put it before the workflow or the run's id."
    known = f" Its inputs are {', '.join(flags)}." if flags else " It has none."
    return f"{workflow.__name__} has no input {flag}.{did_you_mean(flag, flags) or known}"


def describe_inputs(workflow: Workflow[Any, Any]) -> str:
    signature = workflow.signature
    rows = [
        (
            _flag(name),
            str(channel),
            f"default: {signature.defaults[name]!r:.60}" if name in signature.defaults else "required",
        )
        for name, channel in signature.channels.items()
    ]
    about = inspect.cleandoc(workflow.__doc__ or "")
    return "\n\n".join(
        filter(None, [f"Workflow {workflow.__name__}", about, f"Inputs:\n{table(rows, indent='  ') or '  none'}"])
    )
