"""One line of the doctor's report."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    status: Literal["ok", "note", "fault"]
    check: str
    evidence: str
    advice: str | None = None
    command: str | None = None  # that mends it
