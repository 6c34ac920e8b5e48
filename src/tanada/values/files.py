"""Channels for files and folders."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any, BinaryIO

from tanada.values.channel import Channel, Mismatch, StoredChannel, ValueIO, Verdict, already_stored
from tanada.values.encoded import Encoded
from tanada.values.paths import File, Folder, Keep, walk


def _copy_file(path: Path, sink: BinaryIO) -> None:
    with path.open("rb") as file:
        shutil.copyfileobj(file, sink, 1 << 20)


def pack_folder(path: Path, sink: BinaryIO, keep: Keep | None = None, prefix: str = "") -> None:
    """A tar file without times or owners, so that equal folders give equal bytes."""
    import tarfile

    with tarfile.open(fileobj=sink, mode="w|") as archive:
        for name, entry in walk(str(path), keep=keep):
            info = tarfile.TarInfo(prefix + name)
            info.mode = 0o755 if entry.stat().st_mode & 0o100 else 0o644
            if entry.is_dir():
                info.type = tarfile.DIRTYPE
                archive.addfile(info)
            else:
                info.size = entry.stat().st_size
                with Path(entry.path).open("rb") as file:
                    archive.addfile(info, file)


def unpack_folder(file: str, target: Path) -> None:
    import tarfile

    with tarfile.open(file) as archive:
        archive.extractall(target, filter="data")


def _fetch(data: dict[str, Any], io: ValueIO) -> Path:
    target = io.scratch() / (Path(data["summary"]["name"]).name or "folder")
    if data["$"] == "folder":
        target.mkdir()
        unpack_folder(io.path(data["blob"]), target)
    else:
        shutil.copyfile(io.path(data["blob"]), target)
        if data.get("executable"):
            target.chmod(0o755)
    return target


def stored_file(data: dict[str, Any], io: ValueIO) -> Any:
    return (Folder if data["$"] == "folder" else File)._from_store(lambda: _fetch(data, io), (io.url, data))


class PathChannel(StoredChannel):
    tags = ("file", "folder")

    def __init__(self, tag: str) -> None:
        self.tag = tag

    def __str__(self) -> str:
        return self.tag.title()

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        if isinstance(value, File | Folder):
            if type(value).__name__ != str(self):
                raise self.refuse(value)
            if stored := already_stored(value, io):
                return stored
        elif not isinstance(value, os.PathLike) and not (io.lenient and isinstance(value, str)):
            raise self.refuse(value, f" Wrap the path in td.{self}().")
        path = Path(value).expanduser().absolute()
        if not (path.is_dir() if self.tag == "folder" else path.is_file()):
            raise Mismatch(f"needs a {self.tag}, but {path} {'is not one' if path.exists() else 'does not exist'}.")
        data: dict[str, Any] = {"$": self.tag, "summary": {"name": path.name}}
        fetched = isinstance(value, File | Folder) and value._fetch is not None  # a copy that will not last
        if source := None if fetched else io.in_place(path):
            return {**data, "source": source}
        if self.tag == "folder":
            return {**data, "blob": io.put(lambda sink: pack_folder(path, sink), ".tar", Folder(path), immutable=True)}
        suffix = path.suffix if path.suffix[1:].isalnum() and len(path.suffix) < 12 else ""
        blob = io.put(lambda sink: _copy_file(path, sink), suffix, File(path), immutable=True)
        return {**data, "blob": blob, "executable": bool(path.stat().st_mode & 0o100)}

    def load(self, data: dict[str, Any], io: ValueIO) -> Any:
        if data["$"] != self.tag:
            raise self.refuse_stored(data)
        if "source" not in data:
            return stored_file(data, io)
        location = (Folder if self.tag == "folder" else File)(data["source"].path)
        location._stored = (io.url, data)
        return location

    def fits(self, offered: Channel, by: str, verdict: Verdict) -> bool:
        return isinstance(offered, PathChannel) and offered.tag == self.tag

    def json_schema(self) -> dict[str, Any]:
        return {"type": "string", "format": self.tag}
