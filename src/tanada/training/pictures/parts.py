"""Tells from names which pictures are for training, for validation and for the test."""

from __future__ import annotations

import re
from collections.abc import Iterable

_SPELLINGS = {
    "train": "train training trainval",
    "val": "val valid validation dev eval evaluation",
    "test": "test testing",
}
_PARTS = {spelling: part for part, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_DEEPEST = 3


def part_named(name: str) -> str | None:
    """Of a name such as "train", "test_set" or "instances_val2017.json"."""
    found = {_PARTS[word] for word in re.findall("[a-z]+", name.casefold()) if word in _PARTS}
    return found.pop() if len(found) == 1 else None


def are_parts(names: Iterable[str]) -> bool:
    """One of them is "train", and they are not just classes of which one is."""
    distinct = set(names)
    parts = [part for name in distinct if (part := part_named(name))]
    is_alone = len(distinct) == 1 and distinct.pop().casefold() in _PARTS
    return "train" in parts and (is_alone or (len(set(parts)) > 1 and 2 * len(parts) >= len(distinct)))


def depth_of_parts(names: Iterable[str]) -> int | None:
    """The level of folders at which these files are split."""
    folders = {tuple(name.split("/")[:-1]) for name in names}
    return next((at for at in range(_DEEPEST) if are_parts(path[at] for path in folders if at < len(path))), None)
