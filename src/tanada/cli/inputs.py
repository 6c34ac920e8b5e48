"""One flag per workflow input, from the workflow's signature."""

from __future__ import annotations

import inspect
import sys
from typing import TYPE_CHECKING, Any

from tanada.cli.output import table
from tanada.errors import InvalidInput, did_you_mean

if TYPE_CHECKING:
    from tanada.flow.workflow import Workflow


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_inputs(workflow: Workflow[Any, Any], words: list[str]) -> dict[str, Any]:
    """Takes `--max-depth 3`, `--max_depth=3`, and for a bool `--fast` or `--no-fast`. Reports all faults at once."""
    from tanada.values.channel import Mismatch

    channels = workflow.signature.channels
    if "help" not in channels and {"--help", "-h"} & set(words):
        print(describe_inputs(workflow))
        sys.exit(0)
    switches = {name for name, channel in channels.items() if "bool" in map(str, channel.alternatives())}
    inputs: dict[str, Any] = {}
    problems, waiting = [], words[::-1]
    while waiting:
        flag, equals, text = waiting.pop().partition("=")
        name = flag.removeprefix("--").replace("-", "_")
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
    return inputs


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
