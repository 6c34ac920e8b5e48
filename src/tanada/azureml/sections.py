"""Takes typed values from Azure's YAML. A key that nobody takes is an error, so no setting is dropped in silence."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput, did_you_mean, listed
from tanada.yaml_file import Keys, YamlFile

MAX_WHOLE = 10**9


class Section:
    """One mapping of a file. `notes` gathers the valid settings that have no effect here."""

    def __init__(self, file: YamlFile, at: Keys = (), notes: list[str] | None = None) -> None:
        self.file, self.at, self.notes = file, at, [] if notes is None else notes
        data: Any = file.data
        for key in at:
            data = data.get(key) or {}
        self.data: dict[str, Any] = data
        self._known = {"$schema"}

    def error(self, key: str, problem: str) -> InvalidInput:
        return self.file.error((*self.at, key) if key else self.at, problem)

    def raw(self, key: str) -> Any:
        self._known.add(key)
        return self.data.get(key)

    def text(self, key: str) -> str | None:
        if not isinstance(value := self.raw(key), str | None):
            raise self.error(key, "it must be one value, not a list or a mapping.")
        return value

    def required(self, key: str, example: str = "") -> str:
        if not (value := self.text(key)):
            raise self.missing(key, example)
        return value

    def missing(self, key: str, example: str = "") -> InvalidInput:
        near = [other for other in self.data if other not in self._known and did_you_mean(other, [key])]
        if near:
            return self.error(near[0], f'there is no such key. Did you mean "{key}"?')
        return self.error(key, f"it is required{f', such as {example}' * bool(example)}.")

    def whole(self, key: str, default: int, lowest: int) -> int:
        text = self.text(key)
        if text is None:
            return default
        if not (
            text.isascii()
            and text.removeprefix("-").isdecimal()
            and len(text) < 12
            and lowest <= int(text) <= MAX_WHOLE
        ):
            raise self.error(key, f"it must be a whole number of at least {lowest}, not {text!r}.")
        return int(text)

    def choice(self, key: str, choices: Sequence[str], default: str | None = None) -> str:
        """Without a default, the first."""
        text = (self.text(key) or default or choices[0]).lower()
        if text not in choices:
            raise self.error(key, f"it must be one of {listed(choices)}, not {self.text(key)!r}.")
        return text

    def truth(self, key: str) -> bool:
        return self.choice(key, ("false", "true", "no", "yes")) in ("true", "yes")

    def section(self, key: str) -> Section:
        if not isinstance(self.raw(key), dict | None):
            raise self.error(key, "it must hold `key: value` lines.")
        return Section(self.file, (*self.at, key), self.notes)

    def texts(self, key: str) -> dict[str, str]:
        inner = self.section(key)
        return {name: inner.text(name) or "" for name in inner.data}

    def variables(self, key: str = "environment_variables") -> dict[str, str]:
        for name, value in (variables := self.texts(key)).items():
            if not name or "=" in name or "\0" in name + value:
                raise self.section(key).error(name, "this is not a valid environment variable.")
        return variables

    def path(self, key: str, *, folder: bool | None = None) -> Path:
        """It must exist. A relative one starts at the file's folder, or here if it came from the command line."""
        text = self.required(key).removeprefix("file:")
        is_typed = self.file.lines.get((*self.at, key)) == 0
        start, text = (Path.cwd(), text) if is_typed else (self.file.folder, text.replace("\\", "/"))
        path = Path(os.path.normpath(start / Path(text).expanduser()))
        if not os.path.exists(path):  # noqa: PTH110 (a name may be too long)
            raise self.error(key, f"{path} does not exist.")
        if folder is not None and path.is_dir() != folder:
            raise self.error(key, f"{path} is not a {'folder' if folder else 'file'}.")
        return path

    def unheeded(self, *keys: str, why: str = "has no effect on this machine") -> None:
        self.notes += [f"{'.'.join((*self.at, key))} {why}." for key in keys if self.raw(key) is not None]

    def finish(self, descriptive: Collection[str] = (), misplaced: dict[str, str] | None = None) -> None:
        """`descriptive` keys are allowed and need no reading. `misplaced` has advice for some of the others."""
        known = self._known | set(descriptive)
        for key in self.data:
            if key not in known:
                advice = (misplaced or {}).get(key) or did_you_mean(key, known).strip()
                raise self.error(
                    key, f"there is no such key here. {advice or f'The keys are {listed(sorted(known), 30)}.'}"
                )


def document(file: str | None, changes: Sequence[str] = (), start: YamlFile | None = None, **given: Any) -> YamlFile:
    """A file's content, or else `start`, with the flags that were `given` and each `--set key.key=value`."""
    found = YamlFile.read(file) if file else start or YamlFile({}, "", Path.cwd())
    for key, value in given.items():
        if value is not None:
            found.data[key], found.lines[(key,)] = value, 0
    for change in changes:
        dotted, equals, value = change.partition("=")
        if not (equals and dotted):
            raise InvalidInput(f'--set takes KEY=VALUE, such as mini_batch_size=20, not "{change}".')
        *outer, last = keys = tuple(dotted.split("."))
        place = found.data
        for key in outer:
            if not isinstance(place.get(key), dict):
                place[key] = {}
            place = place[key]
        place[last], found.lines[keys] = _given(value), 0
    return found


def _given(text: str) -> Any:
    """A JSON object stands for a mapping."""
    with contextlib.suppress(ValueError, RecursionError):
        if text.startswith("{"):
            values = json.loads(text, parse_int=str, parse_float=str)
            return {key: json.dumps(value) if isinstance(value, bool) else value for key, value in values.items()}
    return text
