"""Reads from bytecode which globals a function uses and which modules it imports."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.machinery
import importlib.util
import inspect
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tanada.values.usercode import ENTRY_MODULES, is_user_file, is_user_module

_DYNAMIC_BUILTINS = frozenset({"eval", "exec", "globals", "__import__", "import_module", "run_path", "run_module"})
_DYNAMIC_ATTRIBUTES = frozenset(
    {"import_module", "spec_from_file_location", "run_path", "run_module", "__subclasses__", "addsitedir"}
)
_IMPORT_STATE = frozenset({"modules", "path", "meta_path"})


class References(NamedTuple):
    chains: list[tuple[str, ...]]  # each global with the attributes taken from it: ("prep", "scale")
    imports: list[tuple[str, int, tuple[str, ...]]]  # module, leading dots, names taken from it
    dynamic: list[str]  # calls that pick code at run time


def is_user_function(function: types.FunctionType) -> bool:
    file = function.__code__.co_filename
    if file.startswith("<"):  # typed at a prompt, or generated, as dataclasses do
        return (
            is_user_module(function.__globals__.get("__name__"))
            and "__create_fn__" not in function.__code__.co_qualname
        )
    return is_user_file(file)


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def shape(code: types.CodeType) -> tuple[Any, ...]:
    """Everything about a code object but its constants and its place in a file."""
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & 0x2AC
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, code.co_exceptiontable, counts


@functools.lru_cache(maxsize=4096)
def scan(code: types.CodeType) -> References:
    chains: list[tuple[str, ...]] = []
    imports = []
    dynamic = []
    in_chain = False
    instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, step in enumerate(instructions):
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if is_attribute and step.argval in _DYNAMIC_ATTRIBUTES:
            dynamic.append(f"{step.argval}()")
        if is_attribute and step.argval in _IMPORT_STATE and instructions[position - 1].argval == "sys":
            dynamic.append(f"sys.{step.argval}")
        if is_attribute and in_chain:
            chains[-1] += (step.argval,)
            continue
        in_chain = step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
        if in_chain:
            chains.append((step.argval,))
        elif step.opname == "IMPORT_NAME":
            level, members = (earlier.argval for earlier in instructions[position - 2 : position])
            imports.append((step.argval, level, members or ()))
    dynamic += [f"{chain[0]}()" for chain in chains if chain[0] in _DYNAMIC_BUILTINS]
    dynamic += [f"sys.{name}" for module, _, names in imports if module == "sys" for name in _IMPORT_STATE & {*names}]
    for nested in (scan(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)):
        chains += nested.chains
        imports += nested.imports
        dynamic += nested.dynamic
    return References(list(dict.fromkeys(chains)), imports, list(dict.fromkeys(dynamic)))


def in_annotations(owner: Any) -> list[tuple[str, ...]]:
    """The globals that a class or function names in annotations that are still text."""
    chains: list[tuple[str, ...]] = []
    waiting = list(annotations_of(owner).values())
    while waiting:
        hint = waiting.pop()
        text = getattr(hint, "__forward_arg__", hint)
        if isinstance(text, str):
            with contextlib.suppress(SyntaxError, ValueError):
                code = compile(text, "<annotation>", "eval")
                chains += scan(code).chains
                waiting += [inner for inner in code.co_consts if isinstance(inner, str) and inner != text]
        else:
            waiting += typing.get_args(hint)
    return chains


def annotations_of(owner: Any) -> dict[str, Any]:
    try:
        return inspect.get_annotations(owner)
    except NameError:  # from Python 3.14, they are worked out only now
        return {}


def drop_stale_bytecode(file: str) -> None:
    """Python trusts bytecode if the source has the same size and second, which a quick edit can keep."""
    compiled = Path(importlib.util.cache_from_source(file))
    with contextlib.suppress(OSError):
        if compiled.stat().st_mtime_ns <= Path(file).stat().st_ctime_ns:
            compiled.unlink()


def scan_file(file: str) -> References:
    if not file.endswith(".py"):
        return References([], [], [])
    drop_stale_bytecode(file)
    try:
        return scan(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True))
    except (SyntaxError, ValueError):  # the step will report it
        return References([], [], [])


def user_files_imported(name: str, members: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The (module, file) pairs of the user's that an import statement would run, found without running them."""
    parts = name.split(".")
    specs = [None if parts[0] in ENTRY_MODULES else importlib.util.find_spec(parts[0])]
    if specs[0] is None:
        raise ModuleNotFoundError(name)
    for part in parts[1:]:
        specs.append(_child(specs[-1], part))
    parent = specs[-1]
    if members == ("*",) and parent and parent.submodule_search_locations:
        members = tuple(path.stem for folder in parent.submodule_search_locations for path in Path(folder).iterdir())
    for found in [*specs, *(_child(parent, member) for member in members)]:
        if found and found.has_location and found.origin and is_user_file(found.origin):
            yield found.name, found.origin


def _child(parent: importlib.machinery.ModuleSpec | None, name: str) -> importlib.machinery.ModuleSpec | None:
    folders = list(parent.submodule_search_locations or ()) if parent else []
    if not parent or not any(map(is_user_file, folders)):
        return None
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec and spec.origin is None:  # a namespace package, whose own path would be looked up again by name
        spec.submodule_search_locations = [str(Path(folder, name)) for folder in folders]
    if spec:
        spec.name = f"{parent.name}.{name}"
    return spec
