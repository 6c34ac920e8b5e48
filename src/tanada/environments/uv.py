"""Resolves and installs pip requirements for one Python."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tanada.environments.recipe import name_of
from tanada.environments.tools import run_tool


class Requirements(NamedTuple):
    lines: Sequence[str]
    constraints: Sequence[str] = ()
    excludes: Sequence[str] = ()

    def plus(self, lines: Sequence[str] = (), constraints: Sequence[str] = ()) -> Requirements:
        return self._replace(lines=[*self.lines, *lines], constraints=[*self.constraints, *constraints])

    def without(self, package: str) -> Requirements:
        """Even if another package depends on it."""
        lines = [line for line in self.lines if name_of(line) != package]
        return self._replace(lines=lines, excludes=[*self.excludes, package])


class Resolved(NamedTuple):
    line: str  # such as "torch==2.14.1+cpu"
    source: str | None  # the index


class Uv:
    def __init__(self, program: str, python: Path, folder: Path, variables: dict[str, str], *, refresh: bool) -> None:
        self._program, self._folder, self._variables = program, folder, variables
        self._flags = ["--python", python, "--index-strategy", "unsafe-first-match", *["--refresh"] * refresh]

    def resolve(self, wanted: Requirements, first_index: str | None = None) -> dict[str, Resolved]:
        """By package."""
        result = self._folder / "resolved.txt"
        result.unlink(missing_ok=True)  # or its versions would be preferred
        indexes = {"UV_INDEX": f"{first_index} {self._variables.get('UV_INDEX', '')}".strip()} if first_index else {}
        flags = ["--no-header", "--no-annotate", "--emit-index-annotation", "--quiet", "--output-file", result]
        self._run("resolve the pip packages", ["compile", *flags], wanted, indexes, quiet=True)
        found = re.findall(r"^(\w.*)(?:\n\s+# from (\S+))?", result.read_text(encoding="utf-8"), re.M)
        return {name_of(line): Resolved(line, index or None) for line, index in found}

    def install(self, doing: str, wanted: Requirements) -> None:
        self._run(doing, ["install", "--requirements"], wanted, {})

    def _run(
        self, doing: str, words: list[Any], wanted: Requirements, variables: dict[str, str], **options: Any
    ) -> None:
        files = ["requirements.txt", *["-c", "pins.txt"] * bool(wanted.constraints)]
        files += ["--excludes", "excludes.txt"] * bool(wanted.excludes)
        for name, lines in zip(("requirements", "pins", "excludes"), wanted, strict=True):
            (self._folder / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
        command = [self._program, "pip", *words, *files, *self._flags]
        run_tool(doing, command, cwd=self._folder, env=self._variables | variables, **options)
