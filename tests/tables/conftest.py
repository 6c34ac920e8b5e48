import warnings

import pytest

from tanada.tables import delimited, json_lines, spool
from tanada.tables.dataset import Dataset
from tanada.tables.options import TableWarning


@pytest.fixture(autouse=True)
def no_unexpected_warning():
    with warnings.catch_warnings(action="error", category=TableWarning):
        yield


@pytest.fixture
def saved(tmp_path):
    """A Dataset of a new file with this text or these bytes."""

    def save(content, name="table.csv", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Dataset(path, **options)

    return save


@pytest.fixture
def read(saved):
    return lambda *arguments, **options: saved(*arguments, **options).to_arrow().to_pydict()


@pytest.fixture
def as_if_large(monkeypatch):
    """Makes a file of a few kilobytes take many blocks and go through the disk."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 8192)
    monkeypatch.setattr(json_lines, "BLOCK_CHARACTERS", 2048)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 4096)
