"""A value that a step will give. It has a type now and a value later."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from tanada.engine.plan import Ref
from tanada.errors import CheckFailed
from tanada.flow.decorated import TRACE
from tanada.values.channel import Channel, Mismatch
from tanada.values.containers import TupleChannel
from tanada.values.records import RecordChannel
from tanada.values.resolve import ANY

if TYPE_CHECKING:
    from tanada.flow.trace import Trace

T = TypeVar("T")
IN_TEXT = "\N{INVISIBLE SEPARATOR}\N{WORD JOINER}"


def _binary(action: str, symbol: str, *, swapped: bool = False) -> Callable[[Future, Any], Future]:
    def method(self: Future, other: Any) -> Future:
        from tanada.flow.expressions import compute

        return compute(self._trace, action, symbol, (other, self) if swapped else (self, other))

    return method


def _unary(action: str, symbol: str) -> Callable[[Future], Future]:
    def method(self: Future) -> Future:
        from tanada.flow.expressions import compute

        return compute(self._trace, action, symbol, (self,))

    return method


class Future:
    """Take fields and items from it, compare it, do arithmetic on it, or pass it to an operator."""

    __slots__ = ("_channel", "_label", "_ref", "_span", "_trace")
    __array_ufunc__ = None  # so that NumPy numbers leave the arithmetic to this class

    def __init__(self, trace: Trace, ref: Ref, channel: Channel, label: str, span: range = range(0)) -> None:
        self._trace, self._ref, self._channel, self._label = trace, ref, channel, label
        self._span = span  # the nodes of the workflow call that gave it

    def after(self, *others: Any) -> Future:
        """Makes the step or workflow behind this future wait for other futures, whose values it does not need."""
        self._trace.order(self, others)
        return self

    def __getattr__(self, name: str) -> Future:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._member(name, f"{self._label}.{name}")

    def __getitem__(self, key: Any) -> Future:
        if type(key) not in (int, str, float, bool):
            return self._refuse(f"{self._label} can be indexed with a plain number or text only. Use an operator.")
        return self._member(key, f"{self._label}[{key!r}]")

    def _member(self, key: Any, label: str) -> Future:
        try:
            key, channel = self._channel.member(key, self._label)
        except Mismatch as mismatch:
            return self._refuse(str(mismatch))
        return Future(self._trace, Ref(self._ref.node, (*self._ref.path, key)), channel, label, self._span)

    def _refuse(self, message: str) -> Future:
        """Notes the mistake and gives a future that fits anywhere, so that it causes no others."""
        if not self._label.startswith("?"):
            self._trace.refuse(message)
        return Future(self._trace, self._ref, ANY, "?")

    def __iter__(self) -> Iterator[Future]:
        channel = self._channel
        if isinstance(channel, TupleChannel):
            return (self[position] for position in range(len(channel.items)))
        if isinstance(channel, RecordChannel) and issubclass(channel.kind, tuple):
            return (getattr(self, name) for name in channel.fields)
        return iter([self._refuse(f"{self._label} is not known yet, so it cannot be looped over. Use operator.map().")])

    def __bool__(self) -> bool:
        self._refuse(
            f"{self._label} is not known yet, so if, and, or, not, min() and max() cannot use it. "
            "Use td.when(condition, then, otherwise), with & | ~ in the condition."
        )
        return False

    def _needs_value(self, stand_in: T) -> T:
        self._refuse(f"{self._label} has no value yet while the workflow is traced. Pass it to an operator.")
        return stand_in

    def __call__(self, *positional: Any, **named: Any) -> Future:
        return self._needs_value(Future(self._trace, self._ref, ANY, "?"))

    def __len__(self) -> int:
        return self._needs_value(1) if not isinstance(self._channel, TupleChannel) else len(self._channel.items)

    def __float__(self) -> float:
        return self._needs_value(1.0)

    def __index__(self) -> int:
        return self._needs_value(1)

    def __round__(self, digits: int = 0) -> Future:
        return self()

    def __format__(self, specification: str) -> str:
        return self._needs_value("?") if specification else repr(self)

    def __repr__(self) -> str:
        """Fine to print. The mark lets the check notice if the text is passed on as though it held the value."""
        return f"<future {self._label}: {self._channel}>{IN_TEXT}"

    def __hash__(self) -> int:
        return self._needs_value(0)  # or `in` on a set would quietly be False

    __lt__, __le__, __gt__, __ge__ = _binary("lt", "<"), _binary("le", "<="), _binary("gt", ">"), _binary("ge", ">=")
    __eq__, __ne__ = _binary("eq", "=="), _binary("ne", "!=")  # type: ignore[assignment]
    __add__, __radd__ = _binary("add", "+"), _binary("add", "+", swapped=True)
    __sub__, __rsub__ = _binary("sub", "-"), _binary("sub", "-", swapped=True)
    __mul__, __rmul__ = _binary("mul", "*"), _binary("mul", "*", swapped=True)
    __truediv__, __rtruediv__ = _binary("truediv", "/"), _binary("truediv", "/", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv", "//"), _binary("floordiv", "//", swapped=True)
    __mod__, __rmod__ = _binary("mod", "%"), _binary("mod", "%", swapped=True)
    __pow__, __rpow__ = _binary("pow", "**"), _binary("pow", "**", swapped=True)
    __and__, __rand__ = _binary("and_", "&"), _binary("and_", "&", swapped=True)
    __or__, __ror__ = _binary("or_", "|"), _binary("or_", "|", swapped=True)
    __neg__, __abs__, __invert__ = _unary("neg", "-"), _unary("abs", "abs "), _unary("not_", "~")


class Absent(Future):
    """Stands for an input that was refused, so that the check goes on until the body needs its value."""

    __slots__ = ()

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace, Ref(trace.add("?", "refused", {})), ANY, "?")

    def _member(self, key: Any, label: str) -> Future:
        return self

    def _refuse(self, message: str) -> NoReturn:
        raise CheckFailed([])

    def __repr__(self) -> str:
        self._refuse("")


def when(condition: Any, then: Callable[[], T], otherwise: Callable[[], T] | None = None) -> T:
    """Runs the steps of one of two lambdas, by a condition that is known only at run time. Both are checked."""
    trace = TRACE.get()
    if trace is None:
        return then() if condition else otherwise() if otherwise else None  # type: ignore[return-value]
    from tanada.flow.expressions import choose

    return choose(trace, condition, then, otherwise)  # type: ignore[return-value]
