"""Settings, read from `TANADA_*` environment variables each time they are needed."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from tanada.errors import InvalidInput

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


class Settings(NamedTuple):
    """Where one store keeps its things."""

    home: Path
    database_url: str | None
    artifacts_url: str

    @classmethod
    def from_environment(cls) -> Settings:
        home = Path(os.environ.get("TANADA_HOME") or _data_folder()).expanduser().absolute()
        return cls(
            home,
            os.environ.get("TANADA_DATABASE_URL") or None,
            os.environ.get("TANADA_ARTIFACTS_URL") or str(home / "artifacts"),
        )


def _data_folder() -> str:
    import platformdirs

    return platformdirs.user_data_dir("tanada", appauthor=False)


def thread_limit() -> int | None:
    """What a step was given, for the libraries that heed no variable by themselves."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() else None


def parse_size(size: int | str, what: str) -> int:
    """Bytes from a number of bytes or a text such as "512MB" or "2GiB"."""
    found = _SIZE.fullmatch(str(size).strip())
    if not found:
        raise InvalidInput(f'{what} must be a size such as "512MB" or "2GiB", not {size!r}.')
    number, prefix, binary = found.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
