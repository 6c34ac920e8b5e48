"""Splits a search into tokens, and points at the place of a mistake."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from tanada.errors import InvalidInput
from tanada.store.search.tree import GROUPS

_SHOWN = 60  # characters on each side of a mistake, so that the line does not wrap away from its caret
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`)"""
_TOKEN = re.compile(
    rf"""(?P<group>(?i:{"|".join(GROUPS)}))\.(?:(?P<quoted_name>{_QUOTED})|(?P<name>(?![`'])[^\s()<>=!,"]*))
    | (?P<text>{_QUOTED})
    | (?P<symbol>==|!=|<>|<=|>=|&&|\|\||[=<>(),!])
    | (?P<word>(?![`'])(?!(?i:{"|".join(GROUPS)})\.)(?:[^\s()<>=!,"]|!(?!=))+)""",
    re.VERBOSE | re.DOTALL,
)
_SPACE = re.compile(r"\s*")
_QUOTE = re.compile("[\"'`]")


class Token(NamedTuple):
    kind: str  # "word", "text", "symbol", "end", or the group of a name such as metrics.auc
    text: str
    start: int

    @property
    def keyword(self) -> str:
        return self.text.lower() if self.kind in ("word", "symbol") else ""


def tokenize(expression: str) -> list[Token]:
    tokens, position = [], 0
    while (space := _SPACE.match(expression, position)) and (start := space.end()) < len(expression):
        found = _TOKEN.match(expression, start)
        if not found or (found["name"] == "" and expression.startswith('"', found.end())):
            quote = _QUOTE.search(expression, start)
            raise mistake(expression, quote.start() if quote else start, "This quote is never closed.")
        if found["group"]:
            name = _unquoted(found["quoted_name"]) if found["quoted_name"] else found["name"]
            if not name:
                raise mistake(expression, found.end("group") + 1, f'Expected a name after "{found["group"]}.".')
            tokens.append(Token(found["group"].casefold(), name, start))
        elif found["text"]:
            tokens.append(Token("text", _unquoted(found["text"]), start))
        else:
            tokens.append(Token("word" if found["word"] else "symbol", found[0], start))
        position = found.end()
    return [*tokens, Token("end", "", len(expression.rstrip()))]


def _unquoted(quoted: str) -> str:
    """A backslash escapes only the quote and itself, so most Windows paths need no doubling."""
    return re.sub(rf"\\([\\{quoted[0]}])", r"\1", quoted[1:-1])


def mistake(expression: str, position: int, message: str) -> InvalidInput:
    line = "".join(character if character.isprintable() else " " for character in expression)
    before, rest = line[:position], line[position:]
    before = "..." + before[-_SHOWN:] if len(before) > _SHOWN else before
    rest = rest[:_SHOWN] + "..." if len(rest) > _SHOWN else rest
    return InvalidInput(f"Cannot read the search. {message}\n  {before}{rest}\n  {' ' * sum(map(_width, before))}^")


def _width(character: str) -> int:
    """Columns on a terminal."""
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
