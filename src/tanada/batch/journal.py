"""The mini-batches that a step has scored so far. An entry counts only if it is whole, so each lands exactly once."""

from __future__ import annotations

import json
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from tanada.batch.job import Failure

_HEADER = struct.Struct("<IQI")  # the lengths of the facts and the content, and their checksum


class Outcome(NamedTuple):
    content: bytes
    rows: int
    scored: int
    failures: list[Failure]


class Journal:
    """Opening it again keeps the entries without failures; the others are due for another try."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a+b")
        self._places: dict[int, int] = {}
        self.scored = self.failed = 0
        self._size, end = self._file.tell(), 0
        while entry := self._read(end):
            if not entry[1].failures:
                self._count(*entry, end)
            end = self._file.tell()
        self._size = self._file.truncate(end)

    def __contains__(self, number: int) -> bool:
        return number in self._places

    def __getitem__(self, number: int) -> Outcome:
        entry = self._read(self._places[number])
        assert entry is not None
        return entry[1]

    def add(self, number: int, outcome: Outcome) -> None:
        facts = json.dumps([number, *outcome[1:]]).encode()
        header = _HEADER.pack(len(facts), len(outcome.content), zlib.crc32(outcome.content, zlib.crc32(facts)))
        self._count(number, outcome, self._size)
        self._size += self._file.write(header + facts + outcome.content)
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def _count(self, number: int, outcome: Outcome, place: int) -> None:
        self._places[number] = place
        self.scored += outcome.scored
        self.failed += sum(failure.items for failure in outcome.failures)

    def _read(self, place: int) -> tuple[int, Outcome] | None:
        if place + _HEADER.size > self._size:
            return None
        self._file.seek(place)
        facts_size, content_size, checksum = _HEADER.unpack(self._file.read(_HEADER.size))
        if not facts_size or place + _HEADER.size + facts_size + content_size > self._size:
            return None
        facts, content = self._file.read(facts_size), self._file.read(content_size)
        if zlib.crc32(content, zlib.crc32(facts)) != checksum:
            return None
        number, rows, scored, failures = json.loads(facts)
        return number, Outcome(content, rows, scored, [Failure(*failure) for failure in failures])
