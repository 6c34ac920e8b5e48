"""From a path, folder, pattern or URL to the files that it means."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from tanada.errors import InvalidInput, did_you_mean

_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
# Trusted only for a file that is asked for by name: in a folder these are more often notes and settings.
_LOOSE_FORMATS = {".txt": "csv", ".tab": "tsv", ".json": "jsonl"}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class Found(NamedTuple):
    """One file. `inside` is its path below the folder that was asked for."""

    location: str
    inside: str = ""


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", location) is not None


def absolute(location: str | os.PathLike[str]) -> str:
    text = os.fspath(location)
    if not text:
        raise InvalidInput("The path is empty. Name a file, a folder or a URL.")
    if text.startswith("file://"):
        from urllib.request import url2pathname

        text = url2pathname(text.removeprefix("file://"))
    return text if is_url(text) else os.path.normpath(Path(text).expanduser().absolute())


def label(location: str) -> str:
    """A location for a message, without a URL's password or signature."""
    if not is_url(location):
        return location
    return re.sub(r"//[^/@]*:[^/@]*@", "//", location.partition("?")[0] if _is_web(location) else location)


def refuse_credentials(location: str) -> None:
    if label(location) != location:
        raise InvalidInput(
            f"{label(location)} is given with a password or a signature, and it would be recorded. "
            "Put credentials in the environment variables of that storage."
        )


def _is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def compression_of(location: str) -> str | None:
    return _COMPRESSIONS.get(PurePath(label(location)).suffix.lower())


def format_of(location: str, *, loosely: bool = False) -> str | None:
    path = PurePath(label(location))
    suffix = (PurePath(path.stem) if compression_of(location) else path).suffix.lower()
    return _FORMATS.get(suffix) or (_LOOSE_FORMATS.get(suffix) if loosely else None)


@contextlib.contextmanager
def reaching(location: str, verb: str = "read") -> Iterator[None]:
    """Reports a failure of the file system as one of this location."""
    try:
        yield
    except InvalidInput:
        raise
    except FileNotFoundError:
        raise absent(location) from None
    except ImportError as error:
        raise InvalidInput(f"Cannot {verb} {label(location)} until a package is installed: {error}") from None
    except Exception as error:
        if not (isinstance(error, OSError) or is_url(location)):  # each remote client has errors of its own
            raise
        reason = str(getattr(error, "strerror", None) or error).replace(location, label(location))
        raise InvalidInput(f"Cannot {verb} {label(location)}: {reason}") from None


def remote(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    import fsspec

    system, path = fsspec.url_to_fs(url)
    return system, path


def exists(location: str) -> bool:
    if not is_url(location):
        return os.path.lexists(location)
    with reaching(location):
        system, path = remote(location)
        return bool(system.exists(path))


def fetch(url: str, target: Path) -> Path:
    """Copies a remote file or folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with reaching(url):
        system, path = remote(url)
        if not _is_web(url) and system.isdir(path):
            system.get(f"{path.rstrip('/')}/", str(target), recursive=True)
        else:
            system.get_file(path, str(target))
    return target


@contextlib.contextmanager
def replacing(location: str) -> Iterator[Path]:
    """A path to write to, which then takes the place of `location`."""
    import shutil
    import tempfile

    if is_url(location):
        system, remote_path = remote(location)
        with tempfile.TemporaryDirectory(prefix="tanada-") as folder:
            yield (draft := Path(folder, "table"))
            system.makedirs(remote_path.rpartition("/")[0], exist_ok=True)
            system.put_file(str(draft), remote_path)
        return
    target = Path(location).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # A folder, because gzip records the name of the file that it writes.
    draft = target.with_name(f".tanada-{os.urandom(8).hex()}") / target.name
    draft.parent.mkdir()
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


def files_at(location: str, format: str | None) -> list[Found]:
    """The files in name order. Those of a folder are its tables, at any depth."""
    with reaching(location):
        is_folder, paths = (list_remote if is_url(location) else _list_local)(location)
    if not is_folder:
        if not paths:
            raise absent(location)
        return [Found(path) for path in sorted(paths)]
    found = [
        Found(f"{location.rstrip('/')}/{inside}", inside)
        for inside in sorted(paths)
        # Names such as _SUCCESS and .ipynb_checkpoints are the bookkeeping of other programs.
        if not any(part.startswith((".", "_", "~$")) for part in inside.split("/"))
    ]
    tables = [
        file
        for file in found
        if format_of(file.location, loosely=bool(format)) in ([format] if format else _FORMATS.values())
    ]
    if not (tables := tables or (found if format else [])):
        raise InvalidInput(
            f"{label(location)} holds no .csv, .tsv, .parquet or .jsonl file. "
            'If its tables have other names, pass a pattern such as "folder/*.txt", or format="csv".'
        )
    return tables


def _list_local(location: str) -> tuple[bool, list[str]]:
    path = Path(location)
    if path.is_dir():
        return True, [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
    if path.exists():
        return False, [location]
    # The part that exists is no pattern, even if it has brackets.
    root = next(parent for parent in path.parents if parent.exists())
    names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return False, [str(root / name) for name in names if (root / name).is_file()]


def list_remote(url: str) -> tuple[bool, list[str]]:
    if _is_web(url):
        return False, [url]
    system, path = remote(url)
    if system.isdir(path):
        return True, [file.removeprefix(path.rstrip("/") + "/") for file in system.find(path)]
    if system.isfile(path):
        return False, [url]
    # The start of the URL may hold a host or an account that fsspec's own paths leave out.
    start = url.removesuffix(path) if url.endswith(path) else url.partition("://")[0] + "://"
    return False, [start + file for file, entry in system.glob(path, detail=True).items() if entry["type"] == "file"]


def absent(location: str) -> InvalidInput:
    near = ""
    if not is_url(location):
        with contextlib.suppress(OSError):
            near = did_you_mean(Path(location).name, (entry.name for entry in Path(location).parent.iterdir()))
    return InvalidInput(f"There is no file at {label(location)}.{near or ' Check the path.'}")
