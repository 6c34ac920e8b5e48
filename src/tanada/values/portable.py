"""Pickles the user's code for another environment, whose Python and libraries may differ.

Functions carry their source beside their bytecode, classes are defined again from their source, and a library's
objects go by their public names. Only what is reached travels, so the other imports of a file need not be installed.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import io
import linecache
import marshal
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tanada.errors import InvalidInput
from tanada.values import imported, portable_classes, references, usercode

_OF_THE_IMPORT = ("__builtins__", "__loader__", "__spec__", "__cached__", "__path__")


_displaced: dict[str, types.ModuleType | None] = {}


def dumps(value: object, *, foreign: bool) -> bytes:
    """With the user's modules inside. Unless it is for a `foreign` environment, their code goes as bytecode alone."""
    return usercode.dumps(value, with_modules=True, pickler=_Foreign if foreign else _WithModules)


def put_in_place(modules: dict[str, Any]) -> None:
    """Makes these the modules that a pickle brought, and gives the others' places back to the real ones."""
    while _displaced:
        name, real = _displaced.popitem()
        sys.modules.update({name: real}) if real else sys.modules.pop(name, None)
    for name, module in modules.items():
        _displace(name, module)
    for package in {name.partition(".")[0] for name in modules} - sys.modules.keys():
        if not importlib.util.find_spec(package):  # pickle imports the package of a class's module
            _displace(package, types.ModuleType(package))


def brought() -> dict[str, Any]:
    return {name: sys.modules[name] for name in _displaced}


def _displace(name: str, module: types.ModuleType) -> None:
    _displaced.setdefault(name, sys.modules.get(name))
    sys.modules[name] = module


class _Globals(NamedTuple):
    """Stands for a module's namespace, which its functions, its classes and the module itself then share."""

    known: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _namespace, (self.known,)


class _WithModules(usercode.Pickler):
    @functools.cached_property
    def _modules(self) -> set[types.ModuleType]:
        return set(usercode.user_modules())

    def _globals_of(self, namespace: dict[str, Any]) -> Any:
        if id(namespace) not in self.globals_ref:  # where cloudpickle looks for a function's
            known: dict[str, Any] = {
                name: namespace[name] for name in ("__name__", "__file__", "__package__") if name in namespace
            }
            if "__path__" in namespace:
                known["__path__"] = list(namespace["__path__"])
            self.globals_ref[id(namespace)] = _Globals(known)
        return self.globals_ref[id(namespace)]

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.ModuleType and obj in self._modules:
            state = {name: value for name, value in vars(obj).items() if name not in _OF_THE_IMPORT}
            return _module, (self._globals_of(vars(obj)),), state, None, None, _fill
        is_function = type(obj) is types.FunctionType
        if not (is_function or isinstance(obj, type)):
            return super().reducer_override(obj)
        namespace = obj.__globals__ if is_function else getattr(sys.modules.get(obj.__module__), "__dict__", {})
        shared = self._globals_of(namespace) if usercode.is_user_module(namespace.get("__name__")) else None
        name, reduced = obj.__qualname__, super().reducer_override(obj)
        if shared and reduced is not NotImplemented and namespace.get(name) is obj:
            return _named, (shared, name, *reduced[:2]), *reduced[2:]
        return reduced


class _Foreign(_WithModules):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.CodeType:
            source = _source(obj.co_filename)
            twins = [references.shape(twin) for twin in _like(obj, source)]
            place = twins.index(references.shape(obj)) if references.shape(obj) in twins else 0
            origin = obj.co_filename, obj.co_qualname, obj.co_firstlineno, place
            return _code, (sys.version_info[:2], marshal.dumps(obj), source, origin)
        if isinstance(obj, type) and usercode.is_user_module(obj.__module__):
            namespace = getattr(sys.modules.get(obj.__module__), "__dict__", {})
            if reduced := portable_classes.by_source(obj, namespace, self._globals_of(namespace), _source):
                return reduced
        library = type(obj).__module__.partition(".")[0], type(obj).__name__
        if library == ("numpy", "ndarray") and not obj.dtype.hasobject:  # its own pickle names private modules
            sys.modules["numpy"].save(content := io.BytesIO(), obj)
            return _array, (content.getvalue(),)
        if library in (("pandas", "DataFrame"), ("pandas", "Series")):
            raise InvalidInput(f"a pandas {library[1]}, which another version of pandas could not read")
        if isinstance(obj, type | types.FunctionType) and (module := _public_home(obj)):
            return _public, (module, obj.__name__)
        return super().reducer_override(obj)


def _namespace(known: dict[str, Any]) -> dict[str, Any]:
    """It takes the place of the module, so that its classes can be pickled by name as they can for the caller."""
    module = types.ModuleType(known.get("__name__", "__main__"))
    vars(module).update(known)
    if module.__name__ not in usercode.ENTRY_MODULES and "__file__" in known:
        vars(module)["__getattr__"] = functools.partial(_from_file, module.__name__, known["__file__"])
        _displace(module.__name__, module)
    return vars(module)


def _from_file(module: str, file: str, name: str) -> Any:
    """What the operator does not reach did not travel, but a pickled input may name it."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_executed(module, file), name)


@functools.cache
def _executed(name: str, file: str) -> types.ModuleType:
    spec: Any = importlib.util.spec_from_file_location(name, file)
    module, stand_in = importlib.util.module_from_spec(spec), sys.modules[name]
    sys.modules[name] = module
    try:
        spec.loader.exec_module(module)
    finally:
        sys.modules[name] = stand_in
    return module


def _named(namespace: dict[str, Any], name: str, make: Any, arguments: tuple[Any, ...]) -> Any:
    namespace[name] = make(*arguments)
    return namespace[name]


def _module(namespace: dict[str, Any]) -> types.ModuleType:
    module = sys.modules.get(namespace["__name__"])
    return module if module and vars(module) is namespace else types.ModuleType(namespace["__name__"])


def _fill(module: types.ModuleType, state: dict[str, Any]) -> None:
    vars(module).pop("__getattr__", None)
    vars(module).update(state)


def _source(file: str) -> str:
    return _decoded(imported.text_of(file)) if Path(file).is_file() else "".join(linecache.getlines(file))


@functools.lru_cache(maxsize=64)  # also makes it one object, which a pickle holds once
def _decoded(content: bytes) -> str:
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


def _array(content: bytes) -> Any:
    import numpy as np

    return np.load(io.BytesIO(content))
