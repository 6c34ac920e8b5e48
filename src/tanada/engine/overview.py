"""The machine at a glance: its devices, and the runs that hold them or wait for them."""

from __future__ import annotations

import datetime as dt
import sys
from typing import Any

from tanada.devices import system
from tanada.devices.device import WHOLE, Device, Reading
from tanada.devices.discovery import survey
from tanada.devices.vendors import VENDORS
from tanada.engine import machine
from tanada.engine.board import Board, Notice
from tanada.engine.resources import Resources

_DESCRIBED = "id", "vendor", "name", "memory", "driver", "architecture", "pci"


def devices() -> list[dict[str, Any]]:
    """The CPU comes first. `count` and `booked` are in CPUs for it, and otherwise in cards."""
    import psutil

    found, total, held = survey(), machine.capacity(), Resources()
    for notice in Board().others():
        held = held.plus(notice.entry.held)
    cpu = Device("cpu", "cpu", system.processor_name(), total.memory)
    memory = psutil.virtual_memory()
    reading = Reading(psutil.cpu_percent(0.1), memory.used if memory.total == total.memory else None)
    records = [_record(cpu, reading, total.millicpu, held.millicpu, ["cpu"], None)]
    for card in found.cards:
        reading = Reading() if card.problem else VENDORS[card.vendor].read(card)
        apis = [device.vendor for device in found.found if device.id == card.id]
        records.append(_record(card, reading, WHOLE, dict(held.cards).get(card.id, 0), apis, found.why_unused(card)))
    return records


def _record(device: Device, reading: Reading, count: int, booked: int, apis: list[str], why: str | None) -> Any:
    return {
        **{name: getattr(device, name) for name in _DESCRIBED},
        **reading._asdict(),
        "count": count / WHOLE,
        "booked": min(booked, count) / WHOLE,
        "apis": apis,
        "usable": why is None,
        "note": why,
    }


def queue() -> list[dict[str, Any]]:
    """The holders, and then those that only wait, the earliest first."""
    notices = [each for each in Board().others() if any(each.entry.held) or each.entry.next or each.entry.wish]
    return list(map(_place, sorted(notices, key=lambda each: (not any(each.entry.held), each.entry.since))))


def _place(notice: Notice) -> dict[str, Any]:
    held, following, since, wish, *_ = notice.entry
    wanted = wish.resources if wish else following
    return {
        "id": notice.run_id,
        "name": notice.name,
        "user": _user(notice.user),
        "status": "Running" if any(held) else "Queued",
        "since": dt.datetime.fromtimestamp(since, dt.UTC).isoformat(timespec="milliseconds"),
        "holds": {**_amounts(held, held.gpu), "cards": {card: share / WHOLE for card, share in held.cards}},
        "waits_for": _amounts(wanted, wish.gpu if wish else 0) if wanted else None,
    }


def _amounts(resources: Resources, gpu: int) -> dict[str, float]:
    return {"cpu": resources.millicpu / 1000, "memory": resources.memory, "gpu": gpu / WHOLE}


def _user(number: int) -> str | None:
    if sys.platform == "win32":
        return None
    import pwd

    try:
        return pwd.getpwuid(number).pw_name
    except KeyError:
        return str(number)
