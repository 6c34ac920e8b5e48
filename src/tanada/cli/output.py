"""Prints records as a table, JSON, YAML or TSV."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import click

from tanada.errors import InvalidInput
from tanada.values.encoded import strict_json

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_WIDEST_CELL = 60


FORMATS = ("table", "json", "yaml", "tsv")
Command = TypeVar("Command", bound=Callable[..., Any])


def valid_query(query: str | None) -> str | None:
    """Checked while the arguments are parsed, so that a slip does not cost a finished run its report."""
    if query is not None:
        _apply(query, None)
    return query


def prints_record(command: Command) -> Command:
    """Gives a command the parameters `output` and `query`."""
    output = click.option(
        "-o", "--output", type=click.Choice(FORMATS), default="table", help="How to print the result."
    )
    query = click.option(
        "--query",
        metavar="JMESPATH",
        callback=lambda context, option, value: valid_query(value),
        help="Pick from the result, such as metrics.auc",
    )
    return output(query(command))


def _apply(query: str, data: Any) -> Any:
    import jmespath

    try:
        expression = jmespath.compile(query)
        return None if data is None else expression.search(data)
    except jmespath.exceptions.JMESPathError as error:
        raise InvalidInput(f"--query: {error}") from None


def show(data: Any, output: str, query: str | None, for_people: Callable[[Any], str] | None = None) -> None:
    data = json.loads(json.dumps(strict_json(data)))
    if query is not None:
        data, for_people = _apply(query, data), None
    if output == "json":
        text = json.dumps(data, indent=2, ensure_ascii=False)
    elif output == "yaml":
        import yaml

        text = yaml.safe_dump(data, allow_unicode=True, sort_keys=False).removesuffix("...\n").rstrip("\n")
    elif output == "tsv":
        text = "\n".join("\t".join(map(_tsv_cell, row)) for row in _rows(data))
    else:
        text = (for_people or _any_table)(data)
    if text:
        print(text)


def _rows(data: Any) -> list[list[Any]]:
    items = data if isinstance(data, list) else [data]
    return [
        list(item.values()) if isinstance(item, dict) else item if isinstance(item, list) else [item] for item in items
    ]


def _tsv_cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    is_formula = value.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+]([\d.]+|Infinity)", value)
    return "'" * is_formula + _visible(value)


def _visible(text: str) -> str:
    """Users' text cannot move the cursor or break a row."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _any_table(data: Any) -> str:
    if isinstance(data, dict):
        return table(flattened(data).items())
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        rows = [flattened(item) for item in data]
        names = list({name: None for row in rows for name in row})
        return table(([row.get(name) for name in names] for row in rows), names)
    return table(_rows(data))


def flattened(data: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in data.items():
        nested = isinstance(value, dict) and value and not {"type", "path"} <= set(value)
        flat.update(flattened(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value})
    return flat


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}" if abs(value) < 1e5 else f"{value:.10g}"
    if isinstance(value, dict) and {"type", "path"} <= set(value):  # a stored table, model or file
        facts = [f"{value['rows']:,} rows"] if value["type"] == "table" else []
        facts += [str(value[name]) for name in ("algorithm", "name", "shape", "class") if name in value]
        return _visible(f"{value['type']}: {', '.join(facts)}".removesuffix(": "))
    if isinstance(value, dict):
        return ", ".join(f"{_visible(name)}={cell(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(cell, value[:20])) + f", ... ({len(value):,} items)" * (len(value) > 20)
    return "" if value is None else _visible(str(value))


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = (), indent: str = "") -> str:
    """Aligned columns. Long cells are cut, but for those in the last column."""
    lines = [[cell(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths: dict[int, int] = {}
    for line in lines:
        line[:-1] = [text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..." for text in line[:-1]]
        for column, text in enumerate(line):
            widths[column] = max(widths.get(column, 0), _width(text))
    padded = ([text + " " * (widths[column] - _width(text)) for column, text in enumerate(line)] for line in lines)
    return "\n".join((indent + "  ".join(line)).rstrip() for line in padded)
