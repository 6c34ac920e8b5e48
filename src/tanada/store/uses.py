"""Records which blobs and documents a run uses, which is all that keeps gc from them."""

from __future__ import annotations

from collections.abc import Iterable

from sqlalchemy import Connection

from tanada.errors import NotFound
from tanada.store.artifacts import Artifacts
from tanada.store.documents import INLINE_LIMIT, add_documents, add_mapping, add_snapshot, spill
from tanada.store.schema import blob_uses, document_uses
from tanada.store.sqlite import insert_rows
from tanada.values.encoded import Blob, Encoded, dumps, leaves

WHOLE_RUN = ""


class Uses:
    """Gathers what the values of one commit refer to, while it turns them into text for their rows."""

    def __init__(self) -> None:
        self.blobs: set[tuple[str, str]] = set()  # step name, key
        self.contents: dict[str, bytes] = {}
        self.digests: set[str] = set()
        self._snapshot_contents: dict[str, bytes] = {}

    @property
    def keys(self) -> set[str]:
        return {key for _, key in self.blobs}

    def text(self, data: Encoded, step: str = WHOLE_RUN) -> str:
        if type(data) is int:
            return repr(data)
        text = dumps(data)
        if '"$":"blob"' in text:  # far cheaper than walking a large value for nothing
            self.add_blobs(data, step)
        return text if len(text) <= INLINE_LIMIT else spill(self.contents, text)

    def add_blobs(self, data: Encoded, step: str = WHOLE_RUN) -> None:
        self.blobs.update((step, key) for key in blob_keys(data))

    def snapshot(self, files: dict[str, bytes]) -> str:
        """Snapshots need no row for each file, since gc reads their manifests."""
        return add_snapshot(self._snapshot_contents, files)

    def packages(self, versions: dict[str, str]) -> str:
        return add_mapping(self.contents, versions)

    def record(self, connection: Connection, run: int) -> None:
        add_documents(connection, self.contents | self._snapshot_contents)
        insert_rows(connection, document_uses, [(run, digest) for digest in self.digests.union(self.contents)])
        insert_rows(connection, blob_uses, [(run, step, key) for step, key in self.blobs])


def blob_keys(data: Encoded) -> set[str]:
    keys = set()
    for leaf in leaves(data):
        if isinstance(leaf, Blob):
            keys.add(leaf.key)
        elif isinstance(leaf, dict):  # a subclass, which JSON stores like its plain kind
            keys |= blob_keys(list(leaf.values()))
        elif isinstance(leaf, list | tuple):
            keys |= blob_keys(list(leaf))
    return keys


def require_blobs(artifacts: Artifacts, keys: Iterable[str]) -> None:
    """Inside a write transaction the answer holds until the commit, because gc deletes only inside one too."""
    for key in keys:
        if not artifacts.exists(key):
            raise NotFound(
                f"The artifact {artifacts.location(key)} is gone: the run that made it was probably deleted. "
                "Run its workflow again to make it anew."
            )
