"""The store as an Azure ML workspace: named assets, and the places that references stand for."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Any

from tanada.engine import access
from tanada.errors import InvalidInput, NotFound, did_you_mean, listed
from tanada.flow.run import as_text
from tanada.store.records import ASSET
from tanada.tables import locations
from tanada.values.resolve import ANY

BUILT_IN_DATASTORES = ("workspaceblobstore", "workspaceartifactstore", "workspacefilestore")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}")
_SHORT = re.compile(r"([^:@/]+)(?::([^:@/]+)|@(latest))")
_LONG = re.compile(
    r"(?:azureml:/?)?/.*/(?:models|environments|components|data)/([^/]+)/(?:versions/([^/]+)|labels/(latest))"
)
_IN_DATASTORE = re.compile(r"azureml:/.*/datastores/([^/]+)(?:/paths/?(.*))?", re.DOTALL)


def checked_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidInput(f'{name!r} cannot name {what}. Use letters, digits, "-", "_" and ".".')
    return name


def put(kind: str, name: str, content: dict[str, Any], version: str | None = "") -> dict[str, Any]:
    """`content` may hold folders and environments, under keys that start with "_", which `shown` leaves out."""
    data = ANY.encode(content, access.current_io(ASSET))
    return _opened(access.current_store().assets.put(kind, name, data, version))


def every(kind: str, name: str | None = None, prefix: str = "") -> list[dict[str, Any]]:
    return [_opened(asset) for asset in access.current_store().assets.find(kind, name, prefix)]


def get(kind: str, name: str, version: str | None = None) -> dict[str, Any]:
    """Without a version, the latest."""
    found = every(kind, name)
    if not found:
        names = dict.fromkeys(asset.name for asset in access.current_store().assets.find(kind))
        hint = did_you_mean(name, names) or f" Make it with `tanada ml {kind} create`."
        raise NotFound(f'There is no {kind} "{name}".{hint}')
    chosen = [asset for asset in found if version in (None, asset.get("version"))]
    if not chosen:
        raise NotFound(
            f'The {kind} "{name}" has no version {version}, only {listed(each["version"] for each in found)}.'
        )
    return chosen[-1]


def delete(kind: str, name: str) -> None:
    access.current_store().assets.delete(kind, name)


def _opened(asset: Any) -> dict[str, Any]:
    content = ANY.decode(asset.content, access.current_io(ASSET))
    version = {"version": asset.version, "id": f"azureml:{asset.name}:{asset.version}"} if asset.version else {}
    return {"name": asset.name, **content, **version, "creation_context": {"created_at": as_text(asset.created)}}


def shown(asset: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in asset.items() if not key.startswith("_")}


def parse_reference(reference: str) -> tuple[str, str | None]:
    """The name, and the version or None for the latest. A shared registry's assets are looked for here by name."""
    found = _LONG.fullmatch(reference) or _SHORT.fullmatch(reference.removeprefix("azureml:"))
    if not found:
        name = reference.removeprefix("azureml:")
        raise InvalidInput(f'"{reference}" names no version. Write azureml:{name}:1 or azureml:{name}@latest.')
    return found[1], found[2]


def is_reference(text: str) -> bool:
    return text.startswith(("azureml:", "/subscriptions/")) and not _IN_DATASTORE.fullmatch(text)


def is_in_datastore(text: str) -> bool:
    return bool(_IN_DATASTORE.fullmatch(text))


def location(text: str) -> str:
    """The absolute path or the URL of a local path, a URL, or azureml://datastores/NAME/paths/PATH."""
    found = _IN_DATASTORE.fullmatch(text)
    if not found:
        return locations.absolute(text)
    name, inside = found[1], PurePosixPath((found[2] or "").lstrip("/"))
    if ".." in inside.parts or "\\" in str(inside):
        raise InvalidInput(f"{text} leads out of its datastore.")
    root = datastore(name)["path"]
    return str(Path(root, inside)) if not locations.is_url(root) else f"{root.rstrip('/')}/{inside}".removesuffix("/.")


def datastore(name: str) -> dict[str, Any]:
    if name in BUILT_IN_DATASTORES and not every("datastore", name):
        return {"name": name, "path": str(access.home() / "datastores" / name)}
    return get("datastore", name)
