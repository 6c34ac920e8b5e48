"""One call of an operator, as its `derive` function sees it while the workflow is checked."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tanada.engine.plan import Ref
from tanada.flow.future import Future
from tanada.values.channel import Channel
from tanada.values.encoded import Encoded, leaves
from tanada.values.resolve import ANY

if TYPE_CHECKING:
    from tanada.flow.signature import Signature
    from tanada.flow.trace import Trace

UNKNOWN: Any = type("Unknown", (), {"__repr__": lambda self: "UNKNOWN"})()


class Call:
    def __init__(self, trace: Trace, signature: Signature, given: dict[str, Any], wired: dict[str, Encoded]) -> None:
        self._trace, self._signature, self._given, self._wired = trace, signature, given, wired
        self.result = signature.result
        self.secrets: list[str] = []  # more secrets that this call needs
        self.reads_more = False  # than its inputs, so that it may not be cached

    def value(self, name: str) -> Any:
        """The argument or its default; `UNKNOWN` if it is known only at run time."""
        if name not in self._given:
            return self._signature.defaults.get(name, UNKNOWN)
        if name not in self._wired or any(type(leaf) is Ref for leaf in leaves(self._wired[name])):
            return UNKNOWN
        return self._signature.channels[name].decode(self._wired[name], self._trace.io)

    def keys(self, name: str) -> Any:
        """Those of a dict argument, even if its values are futures."""
        given = self._given.get(name) or {}
        return list(given) if isinstance(given, dict) else UNKNOWN

    def type(self, name: str) -> Channel:
        """All that is known of the argument's type, such as a table's columns."""
        if isinstance(given := self._given.get(name), Future) and name in self._wired:
            return given._channel
        value = self.value(name)
        return ANY if value is UNKNOWN else self._signature.channels[name].refined(value)

    def label(self, name: str) -> str:
        given = self._given.get(name)
        return given._label if isinstance(given, Future) else f'the table given as "{name}"'

    def refuse(self, name: str, message: str) -> None:
        """Reports a mistake in an argument. The message starts with a verb."""
        self._trace.refuse(f"{self._signature.name}({name}=...) {message}")

    def with_passing_columns(self) -> Channel:
        """The declared result. If it is a table, the columns of the tables that went in may still be there."""
        if "table" not in self.result.tags:
            return self.result
        from tanada.values.table import TableChannel

        declared, passing = self.result, set()
        if not isinstance(declared, TableChannel) or declared.columns is None:
            return declared
        for name in self._given:
            channel = self._signature.channels[name]
            if isinstance(channel, TableChannel):
                offered = self.type(name)
                if not isinstance(offered, TableChannel) or not (offered.complete or offered.may_pass is not None):
                    return declared
                passing |= {column.name for column in offered.columns or ()} | (offered.may_pass or set())
            elif "Dataset" in str(channel) or "DataFrame" in str(channel) or channel is ANY:
                return declared
        return TableChannel(
            declared.flavor, declared.columns, schema_name=declared.schema_name, may_pass=frozenset(passing)
        )
