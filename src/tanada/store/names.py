"""The names of models and aliases. Workers import this, so it stays light."""

from __future__ import annotations

import re
import unicodedata

from tanada.errors import InvalidInput

LONGEST_NAME = 128
_REFERENCE = re.compile(r"([^:@]+)(?::([0-9]{1,9})|@([^:@]+))?")


def check_name(name: str, what: str = "model name") -> None:
    """Refuses a model name or an alias that would not be safe in a reference, a URL or a file name."""
    if not (isinstance(name, str) and len(name) <= LONGEST_NAME and name[:1].isalnum() and all(map(_fits_name, name))):
        raise InvalidInput(
            f"{name!r} is not a valid {what}. Use up to {LONGEST_NAME} letters, digits, "
            '"-", "_" and ".", starting with a letter or a digit.'
        )


def _fits_name(character: str) -> bool:
    return character in "-_." or unicodedata.category(character)[0] in "LMN"  # many scripts write vowels as marks


def parse_reference(reference: str) -> tuple[str, int | None, str | None]:
    """The name, version and alias in "churn", "churn:3" or "churn@production"."""
    found = _REFERENCE.fullmatch(reference) if isinstance(reference, str) and reference.isprintable() else None
    if not found:
        raise InvalidInput(f'{reference!r} does not name a model. Write "churn", "churn:3" or "churn@production".')
    name, version, alias = found.groups()
    return name, None if version is None else int(version), alias


def name_and_alias(reference: str) -> tuple[str, str]:
    name, _, alias = parse_reference(reference)
    if alias is None:
        raise InvalidInput(f'"{reference}" names no alias. Write it like "{name}@production".')
    check_name(name)
    check_name(alias, "alias")
    return name, alias
