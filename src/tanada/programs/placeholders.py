"""Fills `${{inputs.name}}` and its kin into a command. A value stays one word, whatever characters it has."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from tanada.errors import InvalidInput, did_you_mean, listed

_PLACEHOLDER = r"\$\{\{\s*([^{}]*?)\s*\}\}"
_OPTIONAL = re.compile(r"\$\[\[(.*?)\]\]", re.DOTALL)
_SHELL_TOKEN = re.compile(rf"""{_PLACEHOLDER}|\\(?!\$\{{\{{).|\$\(|['"()\n]|(?<![^\s;])\#""", re.DOTALL)
_HARMLESS = re.compile(r"[\w@%+=:,./-]+")
_QUOTED = {"": '"${{{}}}"', '"': "${{{}}}", "'": "'\"${{{}}}\"'"}


def check_names(command: str | list[str], known: Collection[str], optional: Collection[str] = ()) -> None:
    """Those that are `optional` may be named only inside `$[[...]]`."""
    for text in [command] if isinstance(command, str) else command:
        for name in re.findall(_PLACEHOLDER, text):
            if name not in known:
                hint = did_you_mean(name, known) or f" It can use {listed(known)}."
                raise InvalidInput(f"the command uses ${{{{{name}}}}}, which it is not given.{hint}")
        for name in set(re.findall(_PLACEHOLDER, _OPTIONAL.sub("", text))) & set(optional):
            raise InvalidInput(f"{name} is optional, so put the part of the command that uses it inside $[[...]].")


def filled(command: str | list[str], values: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The words to run, and the variables through which a shell gets the values."""
    if not isinstance(command, str):
        check_names(command, values)
        return [re.sub(_PLACEHOLDER, lambda found: values[found[1]], word) for word in command], {}
    text = _OPTIONAL.sub(lambda part: part[1] * (set(re.findall(_PLACEHOLDER, part[1])) <= set(values)), command)
    check_names(text, values)
    names = {name: f"TANADA_VALUE_{position}" for position, name in enumerate(values)}
    quotes = [""]  # the quote or comment that is open, in each $(...) that is

    def follow(token: re.Match[str]) -> str:
        if token[1] is not None:
            if _HARMLESS.fullmatch(values[token[1]]) or quotes[-1] == "#":
                return values[token[1]] * (quotes[-1] != "#")
            if re.search(r"(?<!<)<<(?!<)", text[: token.start()]):
                raise InvalidInput(
                    f"{token[0]} has spaces or signs, and follows a here-document (<<). Pass it in a variable."
                )
            return _QUOTED[quotes[-1]].format(names[token[1]])
        mark = token[0][-1] if quotes[-1] == "'" else token[0]  # a backslash means nothing in single quotes
        if (mark, quotes[-1]) in (("#", ""), ("\n", "#")):
            quotes[-1] = mark.strip()
        elif mark in ("'", '"') and quotes[-1] in ("", mark):
            quotes[-1] = "" if quotes[-1] else mark
        elif mark == "$(" or (mark == "(" and not quotes[-1]):
            quotes.append("")
        elif mark == ")" and not quotes[-1] and len(quotes) > 1:
            quotes.pop()
        return token[0]

    script = _SHELL_TOKEN.sub(follow, text)
    shell = ["sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$0"', script]
    return shell, {names[name]: value for name, value in values.items()}
