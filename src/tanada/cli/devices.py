"""Commands about this machine's devices."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import click

from tanada.cli import views
from tanada.cli.batch import environment_of, names_environment
from tanada.cli.output import cell, prints_record, show, table
from tanada.flow.durations import format_duration
from tanada.settings import format_size


@click.group(invoke_without_command=True)
@prints_record
@click.pass_context
def devices(context: click.Context, /, output: str, query: str | None) -> None:
    """List the CPU and the GPUs, with their use and what is booked."""
    if context.invoked_subcommand is None:
        from tanada.engine import overview

        show(overview.devices(), output, query, _devices)


def _devices(records: list[dict[str, Any]]) -> str:
    rows = []
    for each in records:
        used = "" if each["memory_used"] is None else f"{format_size(each['memory_used'])} of "
        rows.append(
            [
                each["name"],
                each["apis"],
                used + format_size(each["memory"]) if each["memory"] else "unknown",
                "" if each["utilisation"] is None else f"{each['utilisation']:.0f}%",
                f"{each['booked']:g} of {each['count']:g}",
                each["architecture"],
                each["driver"],
                f"not used: {each['note']}" if each["note"] else each["id"] * (each["vendor"] != "cpu"),
            ]
        )
    header = ["device", "kind", "memory", "busy", "booked", "architecture", "driver", "id"]
    if len(records) == 1:
        return table([rows[0][:5]], header[:5]) + "\n\nNo GPU was found."
    return table(rows, header)


@devices.command()
@click.option("--seconds", type=click.FloatRange(0, 3600), default=10, show_default=True, help="For each row.")
@prints_record
def bench(seconds: float, output: str, query: str | None) -> None:
    """Time two training loops on the CPU and on the GPU.

    It uses the PyTorch beside Tanada, or else builds an environment with one.
    """
    from tanada.checkup.bench import measure

    show(measure(seconds), output, query, _times)


def _times(records: list[dict[str, Any]]) -> str:
    rows = (
        [
            each["work"],
            each["device"],
            f"{1000 * each['step_seconds']:,.0f} ms",
            format_duration(each["epoch_seconds"]),
            each["speed_up"] and f"{each['speed_up']:.1f}×",
            "; ".join(each["fallbacks"]),
        ]
        for each in records
    )
    has_gpu = any(each["device"] != "CPU" or each["fallbacks"] for each in records)
    shown = table(rows, ["work", "device", "step", "epoch", "speed-up", ""])
    return shown + "\n\nThere is no GPU to compare with. See: tanada doctor" * (not has_gpu)


@click.command()
@prints_record
def queue(output: str, query: str | None) -> None:
    """Show which runs, of any user, hold this machine's CPUs, memory and GPUs, and which wait."""
    from tanada.engine import overview

    show(overview.queue(), output, query, _queue)


def _queue(records: list[dict[str, Any]]) -> str:
    rows = (
        [
            *(each[name] for name in ("id", "name", "user", "status")),
            views.local_time(each["since"]),
            _amounts(each["holds"]),
            _amounts(each["waits_for"]) if each["waits_for"] else "",
            list(each["holds"]["cards"]),
        ]
        for each in records
    )
    header = ["id", "name", "user", "status", "since", "holds", "waits for", "cards"]
    return table(rows, header) if records else "Nothing is running or waiting."


def _amounts(amounts: dict[str, Any]) -> str:
    counts = [f"{amounts[key]:g} {key.upper()}{'s' * (amounts[key] > 1)}" for key in ("gpu", "cpu") if amounts[key]]
    return ", ".join(counts + [format_size(amounts["memory"])] * bool(amounts["memory"]))


@click.command()
@names_environment
@prints_record
def doctor(env: str | None, image: str | None, output: str, query: str | None) -> None:
    """Try a computation on each kind of GPU here, and say how to mend what fails.

    It tries the frameworks beside Tanada, or those of --env or --image. The exit status is 1 if there is a fault.
    """
    from tanada.checkup.doctor import examine

    with contextlib.redirect_stdout(sys.stderr):  # building the environment is progress
        findings = [finding._asdict() for finding in examine(environment_of(env, image))]
    show(findings, output, query, _findings)
    sys.exit(any(finding["status"] == "fault" for finding in findings))


def _findings(findings: list[dict[str, Any]]) -> str:
    lines = []
    for each in findings:
        lines.append(f"{each['status']:<6} {each['check']}: {cell(each['evidence'])}")
        lines += [f"{'':<6} {cell(each['advice'])}"] * bool(each["advice"])
        lines += [f"{'':<8} {cell(each['command'])}"] * bool(each["command"])
    return "\n".join(lines)
