"""Small content stored once by its digest: code snapshots, package lists and values too big for a hot row."""

from __future__ import annotations

import json
from collections.abc import Collection

from sqlalchemy import Connection, select

from tanada.errors import NotFound
from tanada.store.database import in_groups
from tanada.store.schema import documents
from tanada.store.sqlite import insert_rows
from tanada.values.encoded import Encoded, digest_of, loads

INLINE_LIMIT = 256_000
_SPILLED = "@"  # no JSON text starts with it


def add_documents(connection: Connection, contents: dict[str, bytes]) -> None:
    insert_rows(connection, documents, list(contents.items()))


def read_documents(connection: Connection, digests: Collection[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for group in in_groups(digests):
        found.update(connection.execute(select(documents).where(documents.c.digest.in_(group))).all())
    for digest in digests:
        if digest not in found:
            raise NotFound(f'The store has no document "{digest}". The runs that used it may have been deleted.')
    return found


def read_document(connection: Connection, digest: str) -> bytes:
    return read_documents(connection, [digest])[digest]


def add_mapping(contents: dict[str, bytes], mapping: dict[str, str]) -> str:
    """Puts the mapping among the contents, and gives its digest."""
    content = json.dumps(mapping, sort_keys=True, separators=(",", ":")).encode()
    digest = digest_of(content)
    contents[digest] = content
    return digest


def add_snapshot(contents: dict[str, bytes], files: dict[str, bytes]) -> str:
    """Puts the files and a manifest of them among the contents, and gives the manifest's digest."""
    manifest = {path: digest_of(content) for path, content in files.items()}
    contents.update({digest: files[path] for path, digest in manifest.items()})
    return add_mapping(contents, manifest)


def read_mapping(connection: Connection, digest: str) -> dict[str, str]:
    return dict(json.loads(read_document(connection, digest)))


def read_snapshot(connection: Connection, digest: str) -> dict[str, bytes]:
    manifest = read_mapping(connection, digest)
    contents = read_documents(connection, set(manifest.values()))
    return {path: contents[file] for path, file in manifest.items()}


def spill(contents: dict[str, bytes], text: str) -> str:
    """Puts a long JSON text among the contents, and gives what stands for it in a row."""
    content = text.encode()
    digest = digest_of(content)
    contents[digest] = content
    return _SPILLED + digest


def read_value(connection: Connection, text: str | None) -> Encoded:
    if text is None:
        return None
    return loads(read_document(connection, text[1:]).decode() if text[0] == _SPILLED else text)
