"""Sends a class to another Python: it is defined again from its source, and then given the values that it has here."""

from __future__ import annotations
import __future__

import ast
import contextlib
import enum
import functools
import linecache
import sys
import threading
import types
from collections import namedtuple
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput
from tanada.values import references

_LIVE = "_tanada_values"
_NONE: Any = object()
_DECLARING = ("field", "Field", "PrivateAttr")
_MADE_ANEW = (type(threading.Lock()), type(threading.RLock()), types.MemberDescriptorType)


def by_source(kind: Any, namespace: dict[str, Any], shared: Any, read: Callable[[str], str]) -> tuple[Any, ...] | None:
    """None for a class that is made inside a function or by a call, which then goes as cloudpickle sends it."""
    outer, _, inner = kind.__qualname__.partition(".")
    if inner:
        holder = namespace.get(outer) if "<" not in inner else None
        if not isinstance(holder, type):
            return None
        return functools.reduce, (getattr, inner.split("."), holder), ({}, {}, _attributes(kind)), None, None, _complete
    cells = [file for file in reversed(linecache.cache) if not Path(file).exists()]  # the newest first
    for file in [namespace["__file__"]] if "__file__" in namespace else cells:
        if node := _definition(source := read(file), outer):
            break
    else:
        is_named_tuple = kind.__bases__ == (tuple,) and hasattr(kind, "_fields")
        return (_named_tuple, (outer, kind._fields, kind._field_defaults, kind.__module__)) if is_named_tuple else None
    values = {name: value for name, _ in _assignments(node) if _is_plain(value := _declared(kind, name))}
    _substitute(node, values)
    methods = [part for part in ast.walk(node) if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef)]
    in_bodies = {id(part) for method in methods for statement in method.body for part in ast.walk(statement)}
    used = [part for part in ast.walk(node) if isinstance(part, ast.Name) and part.id in namespace and part.id != outer]
    first = {part.id: namespace[part.id] for part in used if id(part) not in in_bodies}
    # What the methods use may refer back to the class, so it follows once the class is there.
    later = {part.id: namespace[part.id] for part in used if part.id not in first}
    flags = __future__.annotations.compiler_flag * (namespace.get("annotations") is __future__.annotations)
    arguments = outer, file, source, flags, shared, first, values
    return _define, arguments, (shared, later, _attributes(kind)), None, None, _complete


def _definition(source: str, name: str) -> ast.ClassDef | None:
    if f"class {name}" not in source:
        return None
    with contextlib.suppress(SyntaxError):
        found = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef) and node.name == name]
        return found[-1] if found else None
    return None


def _assignments(node: ast.ClassDef) -> list[tuple[str, Any]]:
    statements = [each for each in node.body if isinstance(each, ast.Assign | ast.AnnAssign) and each.value]
    targets = [(each.targets[0] if isinstance(each, ast.Assign) else each.target, each) for each in statements]
    return [(target.id, each) for target, each in targets if isinstance(target, ast.Name) and target.id[:2] != "__"]


def _declared(kind: Any, name: str) -> Any:
    """The value that a line of the class's body gave here, where the clock or a variable may have decided it."""
    if issubclass(kind, enum.Enum):
        takes_more = any(method in vars(kind) for method in ("__init__", "__new_member__"))
        return kind[name].value if name in kind.__members__ and not takes_more else _NONE
    for holder in ("__dataclass_fields__", "__pydantic_fields__", "__private_attributes__"):
        if name in getattr(kind, holder, ()):
            return getattr(kind, holder)[name].default
    return getattr(kind, "_field_defaults", vars(kind)).get(name, _NONE)


def _is_plain(value: Any) -> bool:
    """It cannot refer back to the class."""
    if type(value) in (list, tuple, set, frozenset, dict):
        return all(map(_is_plain, value.items() if type(value) is dict else value))
    is_scalar = value is None or type(value) in (bool, int, float, str, bytes)
    return is_scalar or type(value).__module__.partition(".")[0] in ("datetime", "decimal", "pathlib", "uuid")


def _substitute(node: ast.ClassDef, values: dict[str, Any]) -> None:
    for name, statement in _assignments(node):
        if name in values:
            live, given = ast.parse(f"{_LIVE}[{name!r}]", mode="eval").body, statement.value
            if not (isinstance(given, ast.Call) and ast.unparse(given.func).rpartition(".")[2] in _DECLARING):
                statement.value = live
            else:
                given.args = []
                given.keywords = [
                    ast.keyword("default", live),
                    *(word for word in given.keywords if word.arg != "default"),
                ]
    ast.fix_missing_locations(node)


def _attributes(kind: type) -> dict[str, Any]:
    """Those that may have been set or replaced after the class was defined."""
    fixed = {*getattr(kind, "__members__", ()), *getattr(kind, "_fields", ())}
    is_managed = issubclass(kind, enum.Enum | tuple) or hasattr(kind, "__pydantic_fields__")
    found = {}
    for name, value in vars(kind).items():
        inner = getattr(value, "__func__", value) if isinstance(value, staticmethod | classmethod) else value
        if type(inner) is types.FunctionType:
            if Path(inner.__code__.co_filename).name != "<string>" and references.is_user_function(inner):
                found[name] = value
        elif not (
            name in fixed
            or name.startswith(("__", "_abc_", *("_", "model_") * is_managed))
            or isinstance(value, _MADE_ANEW)
            or hasattr(type(value), "__get__")
        ):
            found[name] = value
    return found


def _define(
    name: str, file: str, source: str, flags: int, shared: dict[str, Any], names: dict[str, Any], values: dict[str, Any]
) -> Any:
    node = _definition(source, name)
    if node is None:
        raise InvalidInput(f"Python {sys.version.split()[0]} cannot read {file}, which defines {name}.")
    _substitute(node, values)
    shared.update(names, **{_LIVE: values})
    module = shared["__name__"]
    home, real = types.ModuleType(module), sys.modules.get(module)
    vars(home).update({key: value for key, value in shared.items() if key != "__getattr__"})
    sys.modules[module] = home  # where dataclasses and pydantic look up annotations
    try:
        exec(compile(ast.Module([node], []), file, "exec", flags, dont_inherit=True), shared)
    finally:
        del sys.modules[module], shared[_LIVE]
        sys.modules.update({module: real} if real else {})
    return shared[name]


def _complete(kind: type, state: tuple[dict[str, Any], dict[str, Any], dict[str, Any]]) -> None:
    shared, names, attributes = state
    shared.update(names)
    for name, value in attributes.items():
        setattr(kind, name, value)


def _named_tuple(name: str, fields: tuple[str, ...], defaults: dict[str, Any], module: str) -> Any:
    return namedtuple(name, fields, defaults=defaults.values(), module=module)
