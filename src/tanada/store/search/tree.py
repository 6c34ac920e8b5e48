"""A parsed search. Every condition is true or false for every run; a missing value never makes it unknown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

GROUPS = ("metrics", "params", "tags")
TEXT_COLUMNS = ("id", "name", "workflow", "kind", "status", "parent")
TIME_COLUMNS = ("created", "started", "finished")
COLUMNS = (*TEXT_COLUMNS, *TIME_COLUMNS, "duration")

Value: TypeAlias = int | float | str


class Field(NamedTuple):
    group: str | None  # one of GROUPS, or None for one of COLUMNS
    name: str

    @property
    def holds_text(self) -> bool:
        return self.group in ("params", "tags") if self.group else self.name in TEXT_COLUMNS

    @property
    def holds_numbers(self) -> bool:
        return self.group == "params" or not self.holds_text

    def __str__(self) -> str:
        return f"{self.group}.{self.name}" if self.group else self.name


@dataclass(frozen=True)
class Compare:
    """`operator` is "in", "<", "<=", ">", ">=", "like", "contains" or "present". Only "in" has several values."""

    field: Field
    operator: str
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Words:
    text: str


@dataclass(frozen=True)
class And:
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Or:
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Not:
    part: Node


Node: TypeAlias = Compare | Words | And | Or | Not


def conjuncts(node: Node) -> list[Node]:
    """The conditions that must all hold, with no And among them."""
    return [inner for part in node.parts for inner in conjuncts(part)] if isinstance(node, And) else [node]
