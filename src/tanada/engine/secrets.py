"""Secrets: kept in a private folder, given only to the steps that name them, and masked in all that is recorded."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput, NotFound, did_you_mean

MASK = "***"


class Vault:
    """One file per secret, readable by its owner alone."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "secrets"

    def names(self) -> list[str]:
        return sorted(path.name for path in self._folder.glob("[!.]*"))

    def set(self, name: str, value: str) -> None:
        if not value or "\0" in value:
            raise InvalidInput(f"The secret {name} must be a text that is not empty.")
        path, draft = self._path(name), self._folder / f".{os.urandom(8).hex()}"
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft.touch(mode=0o600)
        draft.write_bytes(value.encode())
        draft.replace(path)

    def delete(self, name: str) -> None:
        if not self._path(name).exists():
            raise NotFound(f'There is no secret "{name}".{did_you_mean(name, self.names())}')
        self._path(name).unlink()

    def values(self, names: Iterable[str]) -> dict[str, str]:
        """Those that exist. A variable in the caller's environment comes before a stored secret."""
        found = {name: os.environ.get(name) or self._stored(name) for name in names}
        return {name: value for name, value in found.items() if value}

    def _stored(self, name: str) -> str | None:
        return self._path(name).read_bytes().decode() if self._path(name).exists() else None

    def _path(self, name: str) -> Path:
        return self._folder / checked_name(name)


def checked_name(name: str) -> str:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) < 200):
        raise InvalidInput(f"A secret is named like an environment variable, such as API_KEY, not {name!r}.")
    return name


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        self._values = list(values)
        forms = sorted({form for value in self._values for form in _forms(value)}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, forms))) if forms else None

    def mask(self, data: Any) -> Any:
        """Masks a text, or every text in lists and dicts."""
        if self._pattern is None:
            return data
        if type(data) is list:
            return [self.mask(item) for item in data]
        if type(data) is dict and data.get("$") == "bytes":
            text = self.mask(base64.b64decode(data["value"]).decode(errors="surrogateescape"))
            return {**data, "value": base64.b64encode(text.encode(errors="surrogateescape")).decode()}
        if type(data) is dict:
            return {self.mask(key): self.mask(item) for key, item in data.items()}
        return self._pattern.sub(MASK, data) if type(data) is str else data

    def mask_files(self, files: dict[str, bytes]) -> dict[str, bytes]:
        """A short secret is left, since it may be an ordinary word of the code."""
        for secret in [value.encode() for value in self._values if len(value) >= 8]:
            files = {name: content.replace(secret, MASK.encode()) for name, content in files.items()}
        return files

    def reveals(self, data: Any) -> bool:
        return self._pattern is not None and self.mask(data) != data


def _forms(value: str) -> set[str]:
    """The spellings in which programs print a secret, and its telling parts: long lines and a URL's password."""
    import json
    from urllib.parse import quote, quote_plus

    parts = [line.strip() for line in value.splitlines() if len(line.strip()) >= 8]
    parts += re.findall(r"://[^/:@]*:([^@]{4,})@", value)
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe=""), quote_plus(value), *parts}
