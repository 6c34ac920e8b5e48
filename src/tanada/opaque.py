"""A base for Tanada's value classes."""

from typing import Any


class Opaque:
    """May be the type of a pydantic model's field, which then checks the class and nothing inside."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.is_instance_schema(cls)
