"""Dates, times and durations as people spell them. A cell that cannot be read gives a gap."""

from __future__ import annotations

import datetime as dt
import functools
import re
import unicodedata

import pyarrow as pa

from tanada.tables.arrays import cast_or_gaps, cast_or_none, matching, only, respelled

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)}
_TIME = (
    r"(?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)
_DATES = [
    re.compile(date + _TIME, re.IGNORECASE | re.ASCII)
    for date in (
        r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
        r"(?P<one>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4})",
        r"(?P<day>\d\d?)\.?[ -](?P<month>[a-z]{3,9})\.?[ -](?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
# From the narrowest type to the widest, each with the ISO spellings that it holds.
TYPES = {
    pa.date32(): r"^.{10}$",
    pa.timestamp("us"): r"^.{10}(T.{8}(\.\d{1,6})?)?$",
    pa.timestamp("us", "UTC"): r"^.{19}(\.\d{1,6})?[Z+-]",
    pa.timestamp("ns"): r"^.{10}(T.{8}(\.\d+)?)?$",
    pa.timestamp("ns", "UTC"): r"^.{19}(\.\d+)?[Z+-]",
}


def iso(cell: str, day_first: bool) -> str | None:
    """The ISO 8601 spelling of a date, with its time if it has one."""
    cell = unicodedata.normalize("NFKC", cell)
    found = next(filter(None, (pattern.fullmatch(cell) for pattern in _DATES)), None)
    if found is None:
        return None
    parts = found.groupdict()
    if "one" in parts:
        parts["day"], parts["month"] = found.group("one", "other") if day_first else found.group("other", "one")
    hour = int(parts["hour"] or 0)
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    try:
        month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
        date = dt.date(int(parts["year"]), month, int(parts["day"]))
        time = dt.time(hour, int(parts["minute"] or 0), int(parts["second"] or 0))
    except ValueError:
        return None
    if parts["hour"] is None:
        return date.isoformat()
    fraction = (parts["fraction"] or "").rstrip("0")
    zone = "Z" if (parts["zone"] or "").isalpha() else parts["zone"] or ""
    return f"{date}T{time}{'.' * bool(fraction)}{fraction}{zone}"


def moments(cells: pa.Array, day_first: bool, *, to: pa.DataType) -> pa.Array:
    if (values := cast_or_none(cells, to)) is not None:
        return values
    spelled = respelled(cells, functools.partial(iso, day_first=day_first))
    return cast_or_gaps(only(spelled, matching(spelled, TYPES[to])), to)


def durations(cells: pa.Array) -> pa.Array:
    """Reads PT1H30M and 01:30:00."""
    import pydantic

    adapter = pydantic.TypeAdapter(dt.timedelta)

    def microseconds(cell: str) -> str | None:
        try:
            return str(adapter.validate_python(cell) // dt.timedelta(microseconds=1))
        except ValueError:
            return None

    return cast_or_gaps(respelled(cells, microseconds), pa.int64()).cast(pa.duration("us"))
