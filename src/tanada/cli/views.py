"""Runs as people read them."""

from __future__ import annotations

import datetime as dt
from collections import Counter
from typing import Any

from tanada.cli.output import cell, flattened, table
from tanada.settings import format_size

_MOST_ROWS = 40
_MOST_COLUMNS = 4


def local_time(moment: str) -> str:
    return f"{dt.datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"


def _duration(seconds: float | None) -> str:
    from tanada.flow.durations import format_duration

    return "" if seconds is None else format_duration(seconds)


def _section(title: str, rows: list[Any]) -> str:
    more = [[f"... and {len(rows) - _MOST_ROWS:,} more; -o json has all"]] if len(rows) > _MOST_ROWS else []
    return (
        f"{title}\n{table(rows[:_MOST_ROWS], indent='  ')}{''.join(f'{chr(10)}  {row[0]}' for row in more)}"
        if rows
        else ""
    )


def one_run(run: dict[str, Any]) -> str:
    git = run.get("git")
    head = [
        ("id", run["id"]),
        ("name", run["name"]),
        ("status", run["status"]),
        ("created", local_time(run["created"])),
        ("duration", _duration(run["duration"])),
        ("tags", run["tags"]),
        ("notes", run["notes"]),
        ("parent", run["parent_id"]),
        ("git", git and f"{git['commit'][:12]} on {git['branch']}{', with uncommitted changes' * git['dirty']}"),
        ("code", run.get("code")),
    ]
    result = flattened({"result": run["result"]} if run["result"] is not None else {})
    outputs = {name.removeprefix("result."): value for name, value in result.items()}
    sections = [
        table(row for row in head if row[1]),
        _section("Params", [row for row in run["params"].items() if row[1] is not None or run["kind"] == "workflow"]),
        _section(
            "Inputs",
            [row for row in flattened(run.get("inputs", {})).items() if row[0] not in run["params"] and row[1]],
        ),
        _section("Metrics", list(run["metrics"].items())),
        _section("Result", [row for row in outputs.items() if row[0] not in run["metrics"] and row[1] is not None]),
        _section("Steps", _steps(run.get("steps", []))),
        _section("Devices", _usage(run.get("steps", []))),
        _section("Fallbacks to the CPU", _fallbacks(run.get("steps", []))),
        _section("Environments", _environments(run.get("steps", []))),
        _section("Artifacts", [(name, _place(value)) for name, value in run.get("artifacts", {}).items()]),
        _section("Lineage", [(link["role"], link["kind"], link["name"]) for link in _distinct(run.get("lineage", []))]),
        f"Error\n{run['error']}" if run["error"] and "steps" in run else "",
    ]
    return "\n\n".join(filter(None, sections))


def _environments(steps: list[dict[str, Any]]) -> list[tuple[str, str, str]]:
    built = [step for step in steps if isinstance(step["output"], dict) and step["output"].get("type") == "environment"]
    parts = "image", "builds", "conda", "pip"
    return [(step["name"], part, step["output"][part]) for step in built for part in parts if step["output"].get(part)]


def _usage(steps: list[dict[str, Any]]) -> list[list[str]]:
    """The steps of a map share a row for each device."""
    uses: dict[tuple[str, str], list[tuple[float | None, int | None]]] = {}
    for step in steps:
        name = step["name"].partition("[")[0]
        for gpu in step["gpus"]:
            count = len(step["gpus"])
            label = f"{gpu['share']:g} of " * (gpu["share"] < 1) + f"{count} × " * (count > 1) + gpu["name"]
            uses.setdefault((name, label), []).append((gpu["utilisation"], gpu["peak_memory"]))
        if step["peak_memory"]:
            uses.setdefault((name, "CPU"), []).append((step["cpu_utilisation"], step["peak_memory"]))
    rows = []
    for key, pairs in uses.items():
        busy, peaks = ([value for value in column if value is not None] for column in zip(*pairs, strict=True))
        mean = f"{sum(busy) / len(busy):.0f}% busy" if busy else ""
        rows.append([*key, mean, f"peak memory {format_size(max(peaks))}" if peaks else ""])
    return rows


def _fallbacks(steps: list[dict[str, Any]]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((step["name"].partition("[")[0], line) for step in steps for line in step["fallbacks"]))


def _place(value: Any) -> Any:
    return value["path"] if isinstance(value, dict) and "path" in value else value


def _distinct(links: list[dict[str, str]]) -> list[dict[str, str]]:
    return list({(link["role"], link["kind"], link["name"]): link for link in links}.values())


def _steps(steps: list[dict[str, Any]]) -> list[list[Any]]:
    """The steps of a map share a row, but for those that failed."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for step in steps:
        groups.setdefault(step["name"] if step["error"] else step["name"].partition("[")[0], []).append(step)
    rows = []
    for name, group in groups.items():
        first = group[0]
        statuses = Counter(step["status"] for step in group)
        status = first["status"] if len(statuses) == 1 else ", ".join(f"{n:,} {word}" for word, n in statuses.items())
        hits = sum(step["cache"] == "hit" for step in group)
        notes = [
            f"attempt {first['attempt']}" * (first["attempt"] > 1),
            ("cached" if hits == len(group) else f"{hits:,} cached") * bool(hits),
            "kept by resume" * (first["cache"] == "kept"),
            next((step["cache_reason"] for step in group if step["cache_reason"]), ""),
        ]
        label = first["name"] if len(group) == 1 else f"{name} × {len(group):,}"
        rows.append(
            [label, status, _duration(sum(step["duration"] or 0 for step in group)), "; ".join(filter(None, notes))]
        )
    return rows


def run_list(runs: list[dict[str, Any]], mentioned: str) -> str:
    """Shows the params and metrics that the search names first, then those that vary."""
    columns = []
    for part in ("params", "metrics"):
        names = list({name: None for run in runs for name in run[part]})
        names.sort(key=lambda name: len({cell(run[part].get(name)) for run in runs}) == 1)
        names.sort(key=lambda name: f"{part}.{name}" not in mentioned)
        columns += [(part, name) for name in names[: _MOST_COLUMNS - (part == "params")]]
    rows = (
        [run["id"], run["name"], run["status"], local_time(run["created"]), _duration(run["duration"])]
        + [run[part].get(name) for part, name in columns]
        for run in runs
    )
    return table(rows, ["id", "name", "status", "created", "took", *(name for _, name in columns)]) if runs else ""


def comparison(found: dict[str, Any]) -> str:
    parts = "params", "inputs", "metrics", "packages"
    rows = [[f"{part}.{name}", *values] for part in parts for name, values in found[part].items()]
    sections = [table(rows, ["", *found["runs"]]) if rows else "Params, inputs, metrics and packages are the same."]
    return "\n\n".join([*sections, *(found["code"].values() or ["The code is the same."])])
