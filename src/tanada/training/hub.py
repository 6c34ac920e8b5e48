"""Fetches pretrained weights, through the libraries' own clients and caches."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from tanada.errors import InvalidInput

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


@contextlib.contextmanager
def fetching(what: str, advice: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise
    except Exception as error:  # each library and its HTTP client has classes of its own
        reason = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
        raise InvalidInput(f"{what} cannot be loaded: {reason}. {advice}") from None
