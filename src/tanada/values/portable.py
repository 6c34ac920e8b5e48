"""Pickles the user's code for another environment, whose Python and libraries may differ.

Functions carry their source beside their bytecode, classes are defined again from their source, and a library's
objects go by their public names. Only what is reached travels, so the other imports of a file need not be installed.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import importlib
import linecache
import marshal
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput
from tanada.values import imported, references, usercode

_POSTPONED = __future__.annotations.compiler_flag


def dumps(value: object) -> bytes:
    return usercode.dumps(value, with_modules=True, pickler=_Pickler)


class _Pickler(usercode.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.CodeType:
            source = _source(obj.co_filename)
            twins = [references.shape(twin) for twin in _like(obj, source)]
            place = twins.index(references.shape(obj)) if references.shape(obj) in twins else 0
            origin = obj.co_filename, obj.co_qualname, obj.co_firstlineno, place
            return _code, (sys.version_info[:2], marshal.dumps(obj), source, origin)
        if isinstance(obj, type) and usercode.is_user_module(obj.__module__) and (reduced := _class_by_source(obj)):
            return reduced
        if isinstance(obj, type | types.FunctionType) and (module := _public_home(obj)):
            return _public, (module, obj.__name__)
        return super().reducer_override(obj)


def _source(file: str) -> str:
    return _decoded(imported.text_of(file)) if Path(file).is_file() else "".join(linecache.getlines(file))


@functools.lru_cache(maxsize=64)  # also makes it one object, which a pickle holds once
def _decoded(content: bytes) -> str:
    import importlib.util

    return importlib.util.decode_source(content)


@functools.lru_cache(maxsize=64)
def _compiled(source: str, file: str) -> list[types.CodeType]:
    with contextlib.suppress(SyntaxError):
        return list(_nested(compile(source, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))
    return []


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _at(source: str, file: str, name: str, line: int) -> list[types.CodeType]:
    """Several lambdas may start on one line. A comprehension is part of a name only before Python 3.12."""

    def plain(name: str) -> list[str]:
        return [part for part in name.split(".") if not part.endswith("comp>")]

    return [
        code
        for code in _compiled(source, file)
        if (plain(code.co_qualname), code.co_firstlineno) == (plain(name), line)
    ]


def _like(code: types.CodeType, source: str) -> list[types.CodeType]:
    return _at(source, code.co_filename, code.co_qualname, code.co_firstlineno)


def _code(version: tuple[int, int], bytecode: bytes, source: str, origin: tuple[str, str, int, int]) -> Any:
    if version == sys.version_info[:2]:
        return marshal.loads(bytecode)
    file, name, line, place = origin
    if place >= len(found := _at(source, file, name, line)):
        raise InvalidInput(
            f"{name} ({file}:{line}) has no source that Python {sys.version.split()[0]} can compile. "
            "Define it in a file or a notebook cell, in syntax that both Pythons know."
        )
    return found[place]


def _public_home(value: Any) -> str | None:
    """The shortest module that offers it, since a library's private modules move between versions."""
    module = getattr(value, "__module__", None) or ""
    if "." in module and not usercode.is_user_module(module) and not module.startswith(("tanada.", "cloudpickle.")):
        parts = module.split(".")
        for home in (".".join(parts[:size]) for size in range(1, len(parts))):
            if getattr(sys.modules.get(home), "__dict__", {}).get(value.__name__) is value:
                return home
    return None


def _public(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _class_by_source(kind: type) -> tuple[Any, ...] | None:
    """None for a class that is made inside a function or by a call, which then goes as cloudpickle sends it."""
    namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    outer, _, inner = kind.__qualname__.partition(".")
    if inner:
        holder = namespace.get(outer) if "<" not in inner else None
        return (functools.reduce, (getattr, inner.split("."), holder)) if isinstance(holder, type) else None
    cells = [file for file in reversed(linecache.cache) if not Path(file).exists()]  # the newest first
    for file in [namespace["__file__"]] if "__file__" in namespace else cells:
        if node := _definition(source := _source(file), outer):
            break
    else:
        return None
    methods = [part for part in ast.walk(node) if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef)]
    in_bodies = {id(part) for method in methods for statement in method.body for part in ast.walk(statement)}
    used = [part for part in ast.walk(node) if isinstance(part, ast.Name) and part.id in namespace and part.id != outer]
    first = {part.id: namespace[part.id] for part in used if id(part) not in in_bodies}
    # What the methods use may refer back to the class, so it follows once the class is there.
    later = {part.id: namespace[part.id] for part in used if part.id not in first}
    postponed = namespace.get("annotations") is __future__.annotations
    return _class, (kind.__module__, outer, file, source, postponed, first), later, None, None, _complete


def _definition(source: str, name: str) -> ast.ClassDef | None:
    if f"class {name}" not in source:
        return None
    with contextlib.suppress(SyntaxError):
        found = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef) and node.name == name]
        return found[-1] if found else None
    return None


_namespaces: dict[type, dict[str, Any]] = {}


def _class(module: str, name: str, file: str, source: str, postponed: bool, names: dict[str, Any]) -> Any:
    home, real = types.ModuleType(module), sys.modules.get(module)
    vars(home).update(names)
    node = _definition(source, name)
    if node is None:
        raise InvalidInput(f"Python {sys.version.split()[0]} cannot read {file}, which defines {name}.")
    sys.modules[module] = home  # where dataclasses and pydantic look up annotations
    try:
        exec(compile(ast.Module([node], []), file, "exec", _POSTPONED * postponed, dont_inherit=True), vars(home))
    finally:
        if real:
            sys.modules[module] = real
        else:
            del sys.modules[module]
    _namespaces[getattr(home, name)] = vars(home)
    return getattr(home, name)


def _complete(kind: type, names: dict[str, Any]) -> None:
    _namespaces.pop(kind).update(names)
