"""Digests the user's code that a function reaches: functions, classes, constants and closures.

Bytecode alone ignores constants and a pickle is not canonical, so this walks the live objects. Line numbers, file
names and comments do not count. Installed packages count by name only; their versions are keyed separately.
"""

from __future__ import annotations

import builtins
import copyreg
import dataclasses
import enum
import functools
import importlib.util
import io
import pickle
import sys
import threading
import types
from collections import deque
from typing import Any, NamedTuple

from tanada.values import references
from tanada.values.encoded import Source, digest_of
from tanada.values.paths import File, Folder, content_digest, source_at
from tanada.values.usercode import ENTRY_MODULES, is_user_file, is_user_module, reduced_alias

_PRIMITIVES = frozenset({type(None), bool, int, float, complex, str, type(...), type(NotImplemented), range})
_STATELESS = (
    type(threading.Lock()),
    type(threading.RLock()),
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
# Derived from the rest of a class, or different in each process.
_CLASS_NOISE = frozenset(
    {"__module__", "__dict__", "__weakref__", "__firstlineno__", "_abc_impl", "__slotnames__"}
    | {"__signature__", "__class_vars__", "__annotations__", "__annotate_func__", "__annotations_cache__"}
    | {"_hashable_values_", "_value2member_map_", "__static_attributes__"}
)
_MODULE_NOISE = frozenset(
    {"__builtins__", "__cached__", "__loader__", "__package__", "__path__", "__annotations__", "__warningregistry__"}
)
_PYDANTIC_SETTINGS = ("__pydantic_fields__", "__pydantic_config__")
_FIELD_SETTINGS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only", "metadata")


class Fingerprint(NamedTuple):
    parts: dict[str, str]  # the digest of each named thing, which lets a cache miss say what changed
    doubts: list[str]  # why the parts may not cover everything that will run
    files: set[str]  # where the code is written
    sources: dict[str, Source]  # what a worker reads from disk: files imported inside functions, and td.File constants
    late_modules: dict[str, types.ModuleType]  # imported inside functions, and already loaded in this process
    uses_modules: bool  # whether it reaches importable modules, which a worker may find in another state
    named: dict[tuple[str, str], Any]  # the user's classes, and the script's functions, by module and name

    @property
    def digest(self) -> str:
        return digest_of(repr(sorted(self.parts.items())).encode())


def fingerprint(value: Any, name: str, *, into_steps: bool = True) -> Fingerprint:
    walk = _Walk(into_steps)
    walk.add_part(name, value)
    return walk.finish()


def code_behind(value: Any) -> str | None:
    """A digest of the user's classes and functions that a pickle of the value names; None if in doubt."""
    found: list[Any] = []

    class Finder(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            if isinstance(obj, type | types.FunctionType | types.ModuleType | File | Folder):
                found.append(obj)
                return 0
            return None

    try:
        Finder(io.BytesIO(), 5, buffer_callback=lambda buffer: None).dump(value)
    except Exception:
        return None
    result = fingerprint(list({id(obj): obj for obj in found}.values()), "value")
    return None if result.doubts else result.digest


def _qualified(module: str | None, name: str) -> str:
    return name if module in ENTRY_MODULES or not module else f"{module}.{name}"


def _pickles_itself(kind: type) -> bool:
    own = (vars(base) for base in kind.__mro__ if is_user_module(base.__module__))
    return any(not {"__getstate__", "__reduce__", "__reduce_ex__"}.isdisjoint(members) for members in own)


class _Walk:
    def __init__(self, into_steps: bool) -> None:
        self._into_steps = into_steps
        self.parts: dict[str, str] = {}
        self.doubts: list[str] = []
        self.files: set[str] = set()
        self.sources: dict[str, Source] = {}
        self.late_modules: dict[str, types.ModuleType] = {}
        self.uses_modules = False
        self.named: dict[tuple[str, str], Any] = {}
        self._waiting: deque[tuple[str, Any, Any]] = deque()
        self._names: dict[Any, str] = {}
        self._seen: dict[int, tuple[Any, str]] = {}  # keeps each object alive, so that its id is not used again
        self._current = ""

    def add_part(self, name: str, value: Any, describe: Any = None, key: Any = None) -> str:
        key = key or name
        if key not in self._names:
            unique = name if name not in self.parts else f"{name}#{len(self.parts)}"
            self._names[key], self.parts[unique] = unique, ""
            self._seen[id(key)] = key, ""
            self._waiting.append((unique, value, describe or self._canon))
        return self._names[key]

    def finish(self) -> Fingerprint:
        kept = []
        while self._waiting:
            self._current, value, describe = self._waiting.popleft()
            kept.append(value)
            try:
                self.parts[self._current] = digest_of(repr(describe(value)).encode(errors="backslashreplace"))
            except RecursionError:
                self.doubts.append(f"{self._current} nests too deeply to be compared")
        found = self.parts, self.doubts, self.files, self.sources, self.late_modules
        return Fingerprint(*found, self.uses_modules, self.named)

    def _canon(self, value: Any) -> Any:
        """Something whose repr is equal exactly when two values are."""
        kind = type(value)
        if kind in _PRIMITIVES:
            return hex(value) + "i" if kind is int and value.bit_length() > 64 else value
        if kind in (bytes, bytearray):
            return "bytes", digest_of(value)
        if kind is types.FunctionType and references.is_user_function(value):
            return self._named(value, value.__globals__.get("__name__"), value.__code__.co_qualname, self._function)
        if isinstance(value, type) and is_user_module(value.__module__) and not self._is_made_by_library(value):
            return self._named(value, value.__module__, value.__qualname__, self._class)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle {len(self._seen)}"
            self._seen[id(value)] = value, digest_of(repr(self._content(value)).encode(errors="backslashreplace"))
        return (self._seen[id(value)][1],)

    @staticmethod
    def _is_made_by_library(kind: type) -> bool:
        return not kind.__flags__ & (1 << 9) and kind.__module__ not in sys.modules  # a C type with a loose name

    def _named(self, value: Any, module: str | None, name: str, describe: Any) -> Any:
        if module in ENTRY_MODULES or isinstance(value, type):
            self.named[str(module), name] = value
        self.uses_modules |= module not in ENTRY_MODULES
        return "part", self.add_part(_qualified(module, name), value, describe, key=("object", id(value)))

    def _content(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple, deque):
            plain = _PRIMITIVES.issuperset(map(type, value))
            return kind.__name__, list(value) if plain else [self._canon(item) for item in value]
        if kind in (dict, types.MappingProxyType):
            return "dict", self._content(list(value)), self._content(list(value.values()))
        if kind in (set, frozenset):
            return "set", sorted(repr(self._canon(item)) for item in value)
        if kind is types.CodeType:
            return references.shape(value), [self._canon(constant) for constant in value.co_consts]
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._library_name(value.__module__, value.__qualname__)
        if kind is types.FunctionType:  # a library's wrapper may hold the user's function, or settings
            made = "<locals>" in value.__code__.co_qualname
            held = [self._closure(value), self._canon(value.__dict__.get("__wrapped__"))] if made else None
            if registry := value.__dict__.get("registry"):  # functools.singledispatch
                held = [self._canon(registry)]
            return self._library_name(value.__globals__.get("__name__"), value.__code__.co_qualname), held
        return self._object(value)

    def _library_name(self, module: str | None, name: str) -> Any:
        file = getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__")
        if isinstance(file, str) and is_user_file(file) and not file.endswith(".py"):  # the user's own extension
            self.add_part(str(module), file, content_digest)
        return module, name

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, _STATELESS) or any(value is stream for stream in (sys.stdin, sys.stdout, sys.stderr)):
            return "stateless"
        if isinstance(value, property):
            return "property", self._content([value.fget, value.fset, value.fdel])
        if isinstance(value, functools.cached_property):
            return "cached", self._canon(value.func)
        if isinstance(value, staticmethod | classmethod):
            return kind.__name__, self._canon(value.__func__)
        if isinstance(value, types.MethodType):
            return "method", self._canon(value.__func__), self._canon(value.__self__)
        if hasattr(kind, "__tanada_step__"):
            return "step", self._into_steps and self._canon(value.__wrapped__)
        if isinstance(value, File | Folder):
            return kind.__name__, self._source(str(value))
        state = getattr(value, "__dict__", {})
        if kind.__module__.startswith("numba.") and "py_func" in state:
            declared = None if state.get("_can_compile") else str(value.signatures)
            return "numba", declared, self._content([value.py_func, state.get("targetoptions")])
        if isinstance(value, enum.Enum):
            own = {name: item for name, item in state.items() if not name.endswith("_")}
            return self._content([kind, value.name, value.value, own])
        if kind.__name__ == "ForwardRef":
            return value.__forward_arg__
        try:
            reduce = copyreg.dispatch_table.get(kind)
            reduced = reduced_alias(value) or (reduce(value) if reduce else value.__reduce_ex__(4))
        except Exception:
            self.doubts.append(f"{self._current} holds a {kind.__name__}, which cannot be compared")
            return kind.__name__
        if isinstance(reduced, str):
            if "__wrapped__" in state:  # such as lru_cache
                return kind.__name__, self._canon(state["__wrapped__"])
            if not is_user_module(kind.__module__):
                return self._library_name(getattr(value, "__module__", None), reduced)
            reduced = (reduced,)
        items = [list(part) if part is not None else None for part in reduced[3:5]]
        # What a class of the user's leaves out of its pickle is still there when a worker imports its module.
        whole = object.__getstate__(value) if _pickles_itself(kind) else None
        return self._content([kind, *reduced[:3], *items, whole])

    def _source(self, path: str) -> Any:
        source = self.sources[path] = self.sources.get(path) or source_at(path)
        return path, source.digest or source.stamp

    def _annotations(self, owner: Any, namespace: dict[str, Any]) -> dict[str, Any]:
        """What they name in text becomes parts of its own, since a worker may lack those names."""
        for chain in references.in_annotations(owner):
            if chain[0] in namespace:
                name = f"the type {_qualified(namespace.get('__name__'), '.'.join(chain))}"
                self.add_part(name, chain, functools.partial(self._global, namespace))
        return references.annotations_of(owner)

    def _closure(self, function: types.FunctionType) -> list[Any]:
        return [(name, self._canon(value)) for name, value in references.closure_of(function).items()]

    def _function(self, function: types.FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        self.files.add(code.co_filename)
        found = references.scan(code)
        self.doubts += [f"{self._current} uses {name}, so the code that it runs is unknown" for name in found.dynamic]
        for name, level, members in found.imports:
            self._late_import(name, level, members, namespace.get("__package__"))
        used = [self._global(namespace, chain) for chain in found.chains if chain[0] in namespace]
        for name in sorted({chain[0] for chain in found.chains if chain[0] not in namespace}):
            if not hasattr(builtins, name):  # a part of its own, so that its loss shows
                self.add_part(_qualified(namespace.get("__name__"), name), NotImplemented)
        extras: list[Any] = [function.__defaults__, function.__kwdefaults__, function.__dict__ or None]
        extras += [function.__doc__, self._annotations(function, namespace)]
        return self._canon(code), used, self._closure(function), self._content(extras)

    def _global(self, namespace: dict[str, Any], chain: tuple[str, ...]) -> Any:
        """Follows `module.name` into the user's modules, so that only what is used counts."""
        name, value = chain[0], namespace[chain[0]]
        if isinstance(value, types.ModuleType) and is_user_module(value.__name__):
            self.uses_modules = True
            if len(chain) > 1 and chain[1] in vars(value):
                return self._global(vars(value), chain[1:])
        if name in ("__name__", "__file__", "__spec__"):
            return name
        if isinstance(value, type | types.FunctionType | types.ModuleType) or hasattr(type(value), "__tanada_step__"):
            return self._canon(value)
        return self.add_part(_qualified(namespace.get("__name__"), name), value, key=(id(namespace), name, id(value)))

    def _module(self, module: types.ModuleType) -> Any:
        if not is_user_module(module.__name__):
            return "module", module.__name__
        self.uses_modules = True
        namespace = vars(module)
        return [self._global(namespace, (name,)) for name in sorted(namespace) if name not in _MODULE_NOISE]

    def _class(self, kind: type) -> Any:
        namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        if file := namespace.get("__file__"):
            self.files.add(file)
        members = {
            name: value
            for name, value in sorted(vars(kind).items())
            if name not in _CLASS_NOISE and (name in _PYDANTIC_SETTINGS or not name.startswith("__pydantic_"))
        }
        if (kind.__doc__ or "").startswith(f"{kind.__name__}("):  # written by dataclass, with addresses in it
            members.pop("__doc__", None)
        if fields := members.get("__dataclass_fields__"):
            members["__dataclass_fields__"] = [
                (name, [getattr(item, setting) for setting in _FIELD_SETTINGS]) for name, item in fields.items()
            ]
        if decorators := vars(kind).get("__pydantic_decorators__"):  # which fields each validator is for
            groups = [getattr(decorators, group.name) for group in dataclasses.fields(decorators)]
            members["validators"] = [(name, item.info) for group in groups for name, item in group.items()]
        return self._content([type(kind), kind.__bases__, members, self._annotations(kind, namespace)])

    def _late_import(self, name: str, level: int, members: tuple[str, ...], package: str | None) -> None:
        """What a function imports when it is called counts by its whole file, and so does what that file imports."""
        try:
            name = importlib.util.resolve_name("." * level + name, package)
            files = list(references.user_files_imported(name, members))
        except (ImportError, ValueError):
            self.doubts.append(f"{self._current} imports {name}, which cannot be found beforehand")
            return
        if files and (loaded := sys.modules.get(name)):  # the caller may have changed its variables
            self.late_modules[name], self.uses_modules = loaded, True
            for member in () if "*" in members else members:
                self.add_part(f"{name}.{member} as imported", vars(loaded).get(member))
            if not members or "*" in members:
                self.add_part(f"{name} as imported", loaded)
        for module, file in files:
            if file not in self.sources:
                self._source(file)
                self.files.add(file)
                self.add_part(module, file, content_digest, key=("file", file))
                found = references.scan_file(file)
                self.doubts += [f"{module} uses {name}, so the code that it runs is unknown" for name in found.dynamic]
                own_package = module if file.endswith("__init__.py") else module.rpartition(".")[0]
                for inner in found.imports:
                    self._late_import(*inner, own_package)
