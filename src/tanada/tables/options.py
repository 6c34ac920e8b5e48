"""What a user can say about files when they are not clear by themselves."""

from __future__ import annotations

import codecs
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tanada.errors import InvalidInput

FORMATS = ("csv", "tsv", "parquet", "jsonl")


class TableWarning(UserWarning):
    """A file was read, but perhaps not as it was meant."""


def warn(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("tanada.", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TableWarning, stacklevel=level)


class Options(NamedTuple):
    """The keyword arguments of Dataset. None leaves the matter to the file."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    names: Sequence[str] | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: Sequence[str] | None = None

    def given(self) -> dict[str, Any]:
        """The options that are set, checked, as JSON values."""
        rules = {
            "format": (self.format in FORMATS, '"csv", "tsv", "parquet" or "jsonl"'),
            "encoding": (is_encoding(self.encoding), 'the name of an encoding, such as "shift_jis" or "cp1252"'),
            "delimiter": (_is_delimiter(self.delimiter), 'one ASCII character, such as ";"'),
            "header_line": (type(self.header_line) is int and self.header_line > 0, "a line number, from 1"),
            "names": (_is_texts(self.names) and bool(self.names), "a list of column names"),
            "decimal": (self.decimal in (".", ","), '"." or ","'),
            "day_first": (isinstance(self.day_first, bool), "True or False"),
            "missing": (_is_texts(self.missing), 'a list of texts, such as ["NA", "-999"]'),
        }
        given = {name: value for name, value in self._asdict().items() if value is not None}
        for name, value in given.items():
            is_valid, rule = rules[name]
            if not is_valid:
                raise InvalidInput(f"{name} must be {rule}, not {value!r}.")
        return {name: list(value) if _is_texts(value) else value for name, value in given.items()}


def is_encoding(name: object) -> bool:
    try:
        return isinstance(name, str) and isinstance(codecs.encode("a", name), bytes)
    except (LookupError, TypeError):
        return False


def _is_delimiter(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
