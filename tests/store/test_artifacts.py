import errno
import io
import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tanada.errors import InvalidInput, StoreError
from tanada.store.artifacts import open_artifacts
from tanada.values.encoded import ALWAYS_HASHED_BYTES, digest_of


def writing(content):
    return lambda sink: sink.write(content)


@pytest.mark.parametrize("content", [b"", b"abc"])
def test_what_is_put_is_read_back(artifacts, content):
    blob = artifacts.put("run/表 [1]*.bin", writing(content))
    artifacts.sync([blob.key])
    assert (blob.key, blob.size, blob.digest) == ("run/表 [1]*.bin", len(content), digest_of(content))
    assert Path(artifacts.local_path(blob.key)).read_bytes() == content
    assert artifacts.location(blob.key).endswith("表 [1]*.bin")


def test_a_large_file_is_hashed_only_on_request(artifacts):
    content = bytes(ALWAYS_HASHED_BYTES + 1)
    assert artifacts.put("run/large", writing(content)).digest is None
    assert artifacts.digest("run/large") == digest_of(content)
    assert artifacts.put("run/limit", writing(content[1:])).digest == digest_of(content[1:])


def test_the_sink_suits_the_usual_writers(artifacts):
    table = pa.table({"a": [1, 2]})

    def arrow(sink):
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)

    def zipped(sink):
        with zipfile.ZipFile(sink, "w") as archive:
            archive.writestr("a", "text")

    def tarred(sink):
        with sink, tarfile.open(fileobj=sink, mode="w") as archive:
            archive.addfile(tarfile.TarInfo("a"), io.BytesIO())

    paths = []
    for index, write in enumerate([arrow, zipped, tarred, lambda sink: np.save(sink, np.arange(3))]):
        blob = artifacts.put(f"run/{index}", write)
        paths.append(artifacts.local_path(blob.key))
        assert blob.digest == digest_of(Path(paths[-1]).read_bytes())
    assert pa.ipc.open_file(pa.memory_map(paths[0])).read_all() == table
    with zipfile.ZipFile(paths[1]) as archive, tarfile.open(paths[2]) as tar:
        assert (archive.read("a"), tar.getnames()) == (b"text", ["a"])
    assert np.load(paths[3]).tolist() == [0, 1, 2]


def test_a_key_is_written_once(artifacts):
    artifacts.put("run/a", writing(b"first"))
    with pytest.raises(StoreError, match="only once"):
        artifacts.put("run/a", writing(b"second"))
    assert Path(artifacts.local_path("run/a")).read_bytes() == b"first"


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (ValueError("mine"), ValueError, "mine"),
        (FileNotFoundError(errno.ENOENT, "mine"), FileNotFoundError, "mine"),
        (KeyboardInterrupt("mine"), KeyboardInterrupt, "mine"),
        (OSError(errno.ENOSPC, "No space"), StoreError, "disk is full.*tanada gc"),
    ],
)
def test_a_failed_write_leaves_nothing(artifacts, tmp_path, error, raised, message):
    def fail(sink):
        sink.write(b"half")
        raise error

    with pytest.raises(raised, match=message):
        artifacts.put("run/a", fail)
    assert not artifacts.exists("run/a")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_missing_artifact_is_named(artifacts):
    with pytest.raises(StoreError, match=r"lost\.bin is missing"):
        artifacts.local_path("run/lost.bin")


@pytest.mark.parametrize("key", ["", "a", "../a", "a/..", "a/../../b", "/tmp/a", "a/b/c", "a/b\\..", "C:/a", "a/b\0"])
def test_keys_cannot_leave_the_store(artifacts, key):
    uses = (artifacts.local_path, artifacts.digest, artifacts.location, lambda key: artifacts.delete([key]))
    for use in (*uses, lambda key: artifacts.put(key, writing(b""))):
        with pytest.raises(InvalidInput, match="not an artifact key"):
            use(key)


def test_listing_and_deleting(artifacts):
    assert list(artifacts.files()) == []
    for key in ("one/a", "one/b", "two/a"):
        artifacts.put(key, writing(b"12345"))
    artifacts.delete(["one/a", "two/a", "two/never"])
    assert [(file.key, file.size) for file in artifacts.files()] == [("one/b", 5)]
    with pytest.raises(StoreError, match="missing"):
        artifacts.local_path("two/a")
    assert artifacts.put("two/b", writing(b"1")).size == 1


def test_another_machine_downloads_once_and_never_sees_half_a_file(memory_url, tmp_path, monkeypatch):
    open_artifacts(memory_url, tmp_path / "one").put("run/a", writing(b"whole"))
    other = open_artifacts(memory_url, tmp_path / "two")

    def interrupted(self, source, target):
        Path(target).write_bytes(b"wh")
        raise ConnectionResetError("link down")

    with monkeypatch.context() as patch:
        patch.setattr("fsspec.implementations.memory.MemoryFileSystem.get_file", interrupted)
        with pytest.raises(StoreError, match=r"Cannot download .*link down"):
            other.local_path("run/a")
    assert Path(other.local_path("run/a")).read_bytes() == b"whole"
    monkeypatch.setattr("fsspec.implementations.memory.MemoryFileSystem.get_file", interrupted)
    assert Path(other.local_path("run/a")).read_bytes() == b"whole"


def test_an_unknown_protocol_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match=r"TANADA_ARTIFACTS_URL.*nonsense"):
        open_artifacts("nonsense://bucket", tmp_path)


def test_sync_reaches_the_file_and_its_folders(tmp_path, monkeypatch):
    artifacts, synced = open_artifacts(str(tmp_path)), []
    artifacts.put("run/a", writing(b"1"))
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    artifacts.sync(["run/a"])
    expected = [tmp_path / "run/a", tmp_path / "run", tmp_path] if os.name == "posix" else [tmp_path / "run/a"]
    assert synced == [path.stat().st_ino for path in expected]
