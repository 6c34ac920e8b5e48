"""Finds the variables that a script sets as it runs, which loading it for a resume or a rerun would not set again."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tanada.values.fingerprint import fingerprint

if TYPE_CHECKING:
    from tanada.engine.plan import Plan
    from tanada.flow.workflow import Workflow

_CHANGING_METHODS = frozenset({"append", "extend", "insert", "update", "setdefault", "add", "pop", "remove"})
_DIGITS = 4  # enough to notice a change, and too few to help guess a password


def digests(workflow: Workflow[Any, Any], plan: Plan, names: set[str]) -> dict[str, str]:
    """Of the variables with those names that the workflow or its steps use."""
    if not names:
        return {}
    groups = [fingerprint(workflow.__wrapped__, "", into_steps=False).parts, *(kind.code.parts for kind in plan.kinds)]
    parts = {name: digest for group in groups for name, digest in group.items()}
    return {name: digest[:_DIGITS] for name, digest in parts.items() if name.rpartition(".")[2] in names}


def set_while_running(script: bytes) -> set[str]:
    """The names that are set in a block, a loop or a function, or more than once."""
    try:
        statements = ast.parse(script).body
    except (SyntaxError, ValueError):
        return set()
    names: set[str] = set()
    plain: Counter[str] = Counter()
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr):
            plain.update(set(_changed(statement, is_global=True)))
        else:
            is_definition = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            names.update(_changed(statement, is_global=not is_definition))
    return names | {name for name, count in plain.items() if count > 1}


def _changed(statement: ast.stmt, *, is_global: bool) -> Iterator[str]:
    for node in ast.walk(statement):
        target: ast.AST | None = None
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(getattr(node, "ctx", None), ast.Store) and (is_global or not isinstance(node, ast.Name)):
            target = node
        elif isinstance(node, ast.Attribute) and node.attr in _CHANGING_METHODS:
            target = node.value
        while isinstance(target, ast.Attribute | ast.Subscript):
            if isinstance(target, ast.Attribute):
                yield target.attr
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id
