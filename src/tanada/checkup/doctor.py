"""Finds out why a GPU cannot be used, by looking at the machine and by computing with each installed framework."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tanada.checkup import drivers, probe
from tanada.checkup.finding import Finding
from tanada.devices import builds, faults
from tanada.devices.device import Assignment, Device
from tanada.devices.discovery import survey
from tanada.devices.frameworks import TORCH_BUILDS
from tanada.devices.pinning import pinned
from tanada.engine import access
from tanada.engine.pool import python_command
from tanada.environments import runtime
from tanada.environments.build import build
from tanada.environments.env import Built, Env
from tanada.environments.launch import Access, launch
from tanada.environments.recipe import name_of

_PATIENCE_SECONDS = 180
_NO_KERNELS = "no kernel image|invalid device function|Tensile"
_RELATIVES = {"gfx103": "10.3.0", "gfx110": "11.0.0"}  # whose kernels the rest of the family can use


def examine(env: Env | None = None) -> Iterator[Finding]:
    """The frameworks are those of `env`, or else Tanada's own."""
    found = survey()
    for device in found.bookable:
        yield Finding("ok", "driver", f"{device.name}, driver {device.driver or 'unknown'}")
    if not found.cards:
        yield Finding("note", "no GPU", 'None was found. Steps with gpu="auto" run on the CPU.')
    yield from drivers.findings(found)
    models = {(device.name, device.architecture): device for device in reversed(found.bookable)}
    yield from _Frameworks(build(env).built if env else None).findings(list(models.values()))


class _Frameworks:
    def __init__(self, built: Built | None) -> None:
        if built:
            runtime.check_python(built.python_version, "The doctor")
        self._built = built
        self._about = self._probe(Assignment())

    def findings(self, devices: list[Device]) -> Iterator[Finding]:
        if "frameworks" not in self._about:
            yield Finding("fault", "python", f"It does not start: {self._about['error']}")
        elif not self._about["frameworks"]:
            evidence = "None of PyTorch, TensorFlow and ONNX Runtime is installed, so nothing was computed."
            yield Finding("note", "no framework", evidence, *self._remedy("torch", devices))
        for name in self._about.get("frameworks", ()):
            if name == "onnxruntime" and len(twins := self._installed(name)) > 1:
                evidence = f"{' and '.join(twins)} are both installed, and overwrite each other's files."
                yield Finding("fault", "two builds", evidence, *self._remedy(name, devices))
                continue
            for cards in [[device] for device in devices] or [[]]:
                yield self._verdict(name, cards, self._probe(Assignment(tuple(cards)), name))

    def _verdict(self, name: str, cards: list[Device], facts: dict[str, Any]) -> Finding:
        what = f"{name} {facts.get('version', '')}".strip()
        if not (error := facts["error"]):
            return Finding("ok", name, f"{what} computes on {Assignment(tuple(cards))}")
        if not cards or "version" not in facts:
            return Finding("fault", name, f"{what} fails: {error}", *self._remedy(name, cards))
        device, (advice, command) = cards[0], self._remedy(name, cards)
        built_for = next((api for api in TORCH_BUILDS.values() if facts.get(api)), None)
        if "is not a build for" in error or "is a build without" in error:
            check = "build for another vendor" if built_for else "CPU build"
            error = f"{what} is built for {built_for.upper() if built_for else 'the CPU'}, not for {device.name}."
        elif facts.get("cuda") and (oldest := builds.driver_lacking(device, facts["cuda"])):
            check = "driver too old"
            error = f"{what} is built for CUDA {facts['cuda']}, which needs driver {oldest}, not {device.driver}."
            advice = f"Upgrade the driver, or take an older build. {advice}"
            command = command or drivers.install_command("nvidia")
        elif re.search(_NO_KERNELS, error):
            check, kernels = "card unsupported", " ".join(facts.get("kernels") or ["other cards"])
            error = f"{what} has no kernels for {device.name} ({device.architecture}), only for {kernels}: {error}"
        else:
            check = name
        return Finding("fault", check, error, advice, command)

    def _installed(self, name: str) -> list[str]:
        return [each for each in self._about["packages"] if each in (name, *builds.rivals()[name])]

    def _remedy(self, name: str, devices: list[Device]) -> tuple[str, str | None]:
        python = self._about["python"]
        best = builds.fitting(name, devices, python)[0]
        if devices and best.vendor == "cpu":
            advice = builds.why_none(name, devices[0], python)
            if relative := _RELATIVES.get((devices[0].architecture or "")[:6]):
                risk = "It may work as a close relative, though a wrong value can hang the machine."
                return f"{advice} {risk}", f"export HSA_OVERRIDE_GFX_VERSION={relative}"
            return advice, None
        if self._built:
            return f"The {best.name} build fits. Name plain {name} under pip, and Tanada chooses it.", None
        companions = [
            each for each in ("torchvision", "torchaudio") if name == "torch" and each in self._about["packages"]
        ]
        wanted = [best.package or name, *companions, *(word for line in best.adds for word in line.split())]
        bounded = set(map(name_of, best.constraints))
        wanted = [each for each in wanted if each not in bounded] + list(best.constraints)
        from uv import find_uv_bin

        # The environment may have no pip, but it has uv, which Tanada depends on.
        commands = [["uninstall", *self._installed(name), *companions]] if self._installed(name) else []
        commands.append(["install", *wanted, *(["--index-url", best.index_url] if best.index_url else [])])
        lines = (shlex.join([find_uv_bin(), "pip", *words, "--python", sys.executable]) for words in commands)
        return f"Install the {best.name} build.", " && ".join(lines)

    def _probe(self, assignment: Assignment, *arguments: str) -> dict[str, Any]:
        built, reach = self._built, Access()
        command = python_command(probe.__name__, sys.path, *arguments)
        if built:
            folder = str(runtime.runtime_folder(access.home()))
            program = f"import sys; sys.path[:1] = [{folder!a}]; import {probe.__name__} as p; p.main()"
            command, reach = [str(built.python), "-c", program, *arguments], Access((folder,), devices=assignment)
        start = launch(
            built, command, str(Path(folder) if built else Path.cwd()), pinned(os.environ, assignment), {}, reach
        )
        try:
            done = subprocess.run(
                start.command,
                env=start.variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            start.end()
            return {"error": f"It did not finish in {_PATIENCE_SECONDS} s."}
        last_words = faults.lack_in(done.stderr) or done.stderr.strip().rpartition("\n")[2]
        facts = {"error": f"Its process ended with status {done.returncode}. {last_words}".strip()}
        for line in re.findall(f"^{probe.MARK}(.*)", done.stdout, re.M):
            facts |= json.loads(line)
        return facts
