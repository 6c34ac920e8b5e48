"""The form in which values travel and are stored.

An encoded value is None, a bool, a number, a text, a list of encoded values, or a dict whose "$" names its kind.
It describes itself, so a result opens without the code that made it. Large things are a `Blob` in the artifact
store or a `Source` on the user's disk.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Encoded: TypeAlias = Any

# Hashing this much takes about 10 ms, so it is always done. Anything larger is hashed only for a cache key.
ALWAYS_HASHED_BYTES = 16_000_000


class Blob:
    """An immutable file in the artifact store. `staged` holds the value while a workflow is still being traced."""

    __slots__ = ("digest", "key", "size", "staged")

    def __init__(self, key: str, size: int, digest: str | None, staged: Any = None) -> None:
        self.key, self.size, self.digest, self.staged = key, size, digest, staged

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.key, self.size, self.digest)


class Source:
    """A file or folder of the user's, read in place. `stamp` covers sizes and times, `digest` the content."""

    __slots__ = ("digest", "path", "size", "stamp")

    def __init__(self, path: str, size: int, stamp: str, digest: str | None) -> None:
        self.path, self.size, self.stamp, self.digest = path, size, stamp, digest


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _as_json(leaf: Blob | Source) -> dict[str, Any]:
    if isinstance(leaf, Blob):
        return {"$": "blob", "key": leaf.key, "size": leaf.size, "digest": leaf.digest}
    return {"$": "source", "path": leaf.path, "size": leaf.size, "stamp": leaf.stamp, "digest": leaf.digest}


def _from_json(data: dict[str, Any]) -> Any:
    kind = data.get("$")
    if kind == "blob" and len(data) == 4:
        return Blob(data["key"], data["size"], data["digest"])
    if kind == "source" and len(data) == 5:
        return Source(data["path"], data["size"], data["stamp"], data["digest"])
    return data


def _as_identity(leaf: Blob | Source) -> Any:
    if isinstance(leaf, Blob):
        return leaf.digest or leaf.key
    return [leaf.path, leaf.digest or leaf.stamp]  # a step can see the path, so the path counts


dumps: Callable[[Encoded], str] = json.JSONEncoder(separators=(",", ":"), default=_as_json).encode
loads: Callable[[str], Encoded] = json.JSONDecoder(object_hook=_from_json).decode
_identity_text = json.JSONEncoder(separators=(",", ":"), default=_as_identity).encode


def identity(data: Encoded) -> str:
    """A short text that is equal for equal values, wherever they are stored."""
    text = repr(data) if type(data) is int else _identity_text(data)
    return text if len(text) <= 32 else digest_of(text.encode())


def leaves(data: Encoded) -> Iterator[Any]:
    """Everything inside that is neither a scalar nor a container, such as blobs and sources."""
    if type(data) is list or type(data) is dict:
        for item in data.values() if type(data) is dict else data:
            if type(item) not in SCALARS:
                yield from leaves(item)
    elif type(data) not in SCALARS:
        yield data


def holds_future(data: Encoded) -> bool:
    return any(not isinstance(leaf, Blob | Source) for leaf in leaves(data))


def with_leaves(data: Encoded, kind: type | tuple[type, ...], change: Callable[..., Encoded]) -> Encoded:
    """A copy in which each leaf of that kind is changed."""
    if type(data) is list:
        return [with_leaves(item, kind, change) for item in data]
    if type(data) is dict:
        return {key: with_leaves(item, kind, change) for key, item in data.items()}
    return change(data) if isinstance(data, kind) else data


SCALARS = frozenset({type(None), bool, int, float, str})


def members(data: Encoded) -> Any:
    """The fields of a record, the entries of a dict, or the items of a list or tuple, ready to be indexed."""
    if isinstance(data, list):
        return data
    kind = data["$"] if isinstance(data, dict) else None
    if kind == "record":
        return data["fields"]
    if kind == "dict":
        return {name: value for name, value in data["items"] if type(name) in SCALARS}
    return data["items"] if kind == "tuple" else {}


def plain(data: Encoded, locate: Callable[[Blob], str] = lambda blob: blob.key) -> Any:
    """The value as ordinary JSON data for people to read: large things become a description and a place."""
    if isinstance(data, list):
        return [plain(item, locate) for item in data]
    if not isinstance(data, dict):
        return data
    kind = data["$"]
    if kind == "record":
        return {name: plain(value, locate) for name, value in data["fields"].items()}
    if kind == "dict":
        return {str(plain(key, locate)): plain(value, locate) for key, value in data["items"]}
    if "items" in data:
        return plain(data["items"], locate)
    if "value" in data:
        return plain(data["value"], locate)
    if kind == "environment":
        return {"type": kind, **data["summary"], "path": (data["built"] or {}).get("prefix")}
    place = data["source"].path if "source" in data else locate(data["blob"])
    return {"type": kind, **data.get("summary", {}), "path": place}


def scalars_by_name(data: Encoded, name: str = "") -> Iterator[tuple[str, Any]]:
    """The scalars of a value under dotted names, through records and dicts but not lists."""
    if not isinstance(data, dict | list):
        yield name, data
    elif isinstance(data, dict) and data["$"] in ("record", "dict"):
        for key, value in data["fields"].items() if data["$"] == "record" else data["items"]:
            yield from scalars_by_name(value, f"{name}.{plain(key)}" if name else str(plain(key)))
    elif isinstance(data, dict) and "value" in data and data["$"] != "bytes":
        yield from scalars_by_name(data["value"], name)


def strict_json(data: Any) -> Any:
    """Spells the floats that JSON lacks as "NaN", "Infinity" and "-Infinity"."""
    if isinstance(data, float) and not math.isfinite(data):
        return json.dumps(data)
    if isinstance(data, dict):
        return {key: strict_json(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [strict_json(item) for item in data]
    return data
