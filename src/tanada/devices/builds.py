"""Looks up which builds of a framework fit the cards. The facts are in builds.toml."""

from __future__ import annotations

import functools
import os
import re
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tanada.devices import system
from tanada.devices.device import Device


class Build(NamedTuple):
    framework: str
    name: str
    vendor: str
    platforms: Sequence[str] = ("linux", "win32", "darwin")
    cuda: str | None = None
    capability: Sequence[str] = ()
    architectures: Sequence[str] = ()
    newest_python: str | None = None
    needs_rocm: bool = False
    folder: str | None = None
    default_serves: Sequence[str] = ()
    package: str | None = None
    adds: Sequence[str] = ()
    constraints: Sequence[str] = ()

    @property
    def index_url(self) -> str | None:
        """`TANADA_TORCH_INDEX` names a mirror."""
        base: str = os.environ.get("TANADA_TORCH_INDEX") or _table()["torch_index"]
        return self.folder and f"{base.rstrip('/')}/{self.folder}"

    def objection(self, device: Device, python: str) -> str | None:
        """Why it does not fit. What is not known of a card is no objection."""
        if self.capability and device.architecture:
            lowest, *highest = map(numbers, self.capability)
            if not lowest <= (capability := numbers(device.architecture)) <= min([capability, *highest]):
                return f"has no kernels for compute capability {device.architecture}"
        if self.architectures and device.architecture not in self.architectures:
            return f"has no kernels for {device.architecture or 'it'}"
        if self.cuda and (driver := driver_lacking(device, self.cuda)):
            return f"needs driver {driver} or newer"
        if self.newest_python and numbers(python)[:2] > numbers(self.newest_python):
            return f"needs Python {self.newest_python} or older"
        return "needs ROCm to be installed" if self.needs_rocm and not _rocm() else None


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("builds.toml").read_text(encoding="utf-8"))


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def rivals() -> dict[str, list[str]]:
    """Of each framework."""
    return _table()["rivals"]  # type: ignore[no-any-return]


def driver_lacking(device: Device, cuda: str) -> str | None:
    """The oldest driver for that version of CUDA, if the card's is older."""
    oldest = _table()["cuda"].get(cuda.partition(".")[0], {}).get(sys.platform)
    return oldest if oldest and device.driver and numbers(device.driver) < numbers(oldest) else None


def _rocm() -> str | None:
    found = re.match(r"\d+\.\d+", system.text(system.path("/opt/rocm/.info/version")) or "")
    return found[0] if found else None


def _builds(framework: str, vendor: str) -> list[Build]:
    rows = (Build(framework, **row) for row in _table()["builds"][framework] if row["vendor"] == vendor)
    ours = [row for row in rows if sys.platform in row.platforms]
    return [row._replace(adds=[line.format(rocm=_rocm()) for line in row.adds]) for row in ours]


def fitting(framework: str, devices: Sequence[Device], python: str) -> list[Build]:
    """The builds that fit the most of the cards, best first; the CPU's if none fits any."""
    builds = _builds(framework, devices[0].vendor) if devices else []
    counts = [sum(not build.objection(device, python) for device in devices) for build in builds]
    best = [build for build, count in zip(builds, counts, strict=True) if count == max(counts) > 0]
    return best or _builds(framework, "cpu") or [Build(framework, "cpu", "cpu")]


def why_none(framework: str, device: Device, python: str) -> str:
    objections: dict[str, list[str]] = {}
    for build in _builds(framework, device.vendor):
        objections.setdefault(build.objection(device, python) or "", []).append(build.name)
    reasons = "; ".join(f"{' or '.join(names)} {objection}" for objection, names in objections.items() if objection)
    return f"No build of {framework} fits {device.name}{f': {reasons}' if reasons else ' on this system'}."
