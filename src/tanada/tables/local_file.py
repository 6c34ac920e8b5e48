"""One table file on this machine, opened as bytes or as text."""

from __future__ import annotations

import codecs
import contextlib
import io
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import pyarrow as pa

from tanada.errors import InvalidInput
from tanada.tables.locations import reaching

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class LocalFile(NamedTuple):
    label: str
    path: str
    compression: str | None
    declared_encoding: str | None

    def bytes(self) -> pa.NativeFile:
        return pa.input_stream(self.path, compression=self.compression)

    def encoding(self) -> str:
        """What the byte-order mark says, else what the user said, else UTF-8."""
        with reaching(self.label), self.bytes() as stream:
            start = stream.read(4)
        if start == b"PK\x03\x04":
            raise InvalidInput(f"{self.label} is a workbook or a ZIP archive. Save the sheet as CSV, or unpack it.")
        marked = (name for mark, name in _MARKS.items() if start.startswith(mark))
        return codecs.lookup(next(marked, self.declared_encoding or "utf-8")).name

    @contextlib.contextmanager
    def text(self) -> Iterator[TextIO]:
        """The text, with its line ends as they are."""
        encoding = self.encoding()
        codec = "utf-8-sig" if encoding == "utf-8" else encoding
        try:
            with reaching(self.label), io.TextIOWrapper(self.bytes(), codec, newline="") as text:
                yield text
        except UnicodeError:
            raise self.not_encoded_as(encoding) from None

    def not_encoded_as(self, encoding: str) -> InvalidInput:
        return InvalidInput(
            f"{self.label} is not {encoding.upper()} text. Save it as UTF-8, or name its encoding: "
            'Dataset(path, encoding="cp932") for Shift_JIS as Windows writes it, "cp1252" for Western Windows, '
            '"utf-16-le" for UTF-16 without a mark. On the command line: --INPUT.encoding cp932'
        )
