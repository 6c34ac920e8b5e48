"""The channel for environments."""

from __future__ import annotations

import os
from typing import Any

from tanada.environments.env import Env
from tanada.errors import InvalidInput
from tanada.values.channel import Channel, Mismatch, ValueIO
from tanada.values.encoded import Encoded


class EnvChannel(Channel):
    tags = ("environment",)

    def __str__(self) -> str:
        return "Env"

    def encode(self, value: Any, io: ValueIO) -> Encoded:
        if io.lenient and isinstance(value, str | os.PathLike):
            try:
                value = Env.from_file(value)
            except InvalidInput as error:
                raise Mismatch(f"needs {self}: {error}") from None
        if not isinstance(value, Env):
            raise self.refuse(value)
        summary = {"name": str(value), **(value.built.versions if value.built else {})}
        return {"$": "environment", **value.to_json(), "summary": summary}

    def decode(self, data: Encoded, io: ValueIO) -> Any:
        return Env.from_json(self.tagged(data))

    def json_schema(self) -> dict[str, Any]:
        return {"type": "string", "format": "environment"}
