"""Keeps a spreadsheet from running text as a formula, by a leading apostrophe that reading takes off again."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from tanada.tables.arrays import matching

# Text that already starts with apostrophes gets one more, so that taking one off always gives the original.
_FORMULA = r"('*[ \n]*[-=+@\t\r＝＋－＠])"
# A signed number is no formula, and labels such as -1 should reach other programs unchanged.
_SIGNED_NUMBER = r"^[-+]\d+(\.\d+)?$"


def guarded(cells: pa.Array) -> pa.Array:
    marked = pc.replace_substring_regex(cells, f"^{_FORMULA}", r"'\1", max_replacements=1)
    return pc.if_else(matching(cells, _SIGNED_NUMBER), cells, marked)


def unguarded(cells: pa.Array) -> pa.Array:
    if not pc.starts_with(cells, "'").true_count:
        return cells
    return pc.if_else(matching(cells, f"^'{_FORMULA}"), pc.utf8_slice_codeunits(cells, 1), cells)


def unguarded_name(name: str) -> str:
    return re.sub(f"^'{_FORMULA}", r"\1", name)
