"""Checks the settings that the built-in operators are given."""

from __future__ import annotations

import math
import numbers
from typing import Any

from tanada.errors import InvalidInput

_MAX_WHOLE = 2**31 - 1  # what the libraries' C code can hold


def require_whole(operator: str, lowest: int, highest: int = _MAX_WHOLE, **arguments: int | None) -> None:
    """None, which leaves a setting to the operator, passes."""
    for name, value in arguments.items():
        if value is not None and not (_is(value, numbers.Integral) and lowest <= value <= highest):
            raise InvalidInput(f"{operator}({name}={value!r}) needs a whole number from {lowest} to {highest:,}.")


def require_positive(operator: str, *, or_zero: bool = False, **arguments: float) -> None:
    for name, value in arguments.items():
        if not (_is(value, numbers.Real) and (0 < value < math.inf or (or_zero and value == 0))):
            raise InvalidInput(f"{operator}({name}={value!r}) needs a number above 0{', or 0' * or_zero}.")


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
