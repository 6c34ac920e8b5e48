"""Comparisons, arithmetic and `td.when` on futures. The coordinator works these out itself, without a step."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tanada.engine.plan import Ref
from tanada.flow.future import Absent, Future
from tanada.values.channel import Channel, Mismatch
from tanada.values.containers import DictChannel, SequenceChannel, TupleChannel, either
from tanada.values.encoded import SCALARS
from tanada.values.records import RecordChannel, fields_of
from tanada.values.resolve import ANY, channel_of
from tanada.values.scalars import BOOL, SPELLINGS, EnumChannel, LiteralChannel, ScalarChannel, SpelledChannel

if TYPE_CHECKING:
    from tanada.flow.trace import Trace

_EQUALITY = ("eq", "ne")
_LOGIC = ("and_", "or_", "not_")


def _samples(channel: Channel) -> list[Any]:
    """A value of each type that the channel can have, to try the operation on."""
    samples: list[Any] = []
    for option in channel.alternatives():
        if isinstance(option, ScalarChannel):
            samples.append(None if option.kind is type(None) else option.kind(1))
        elif isinstance(option, LiteralChannel):
            samples += [choice if choice is None else type(choice)(1) for choice in option.choices]
        elif isinstance(option, SpelledChannel) and option.tag != "bytes":
            samples.append(SPELLINGS[option.tag].read(SPELLINGS[option.tag].example.split()[0]))
        elif isinstance(option, EnumChannel) and option.kind:
            samples.append(next(iter(option.kind)).value)
        else:
            raise TypeError
    return samples


def _result_type(action: str, channels: list[Channel]) -> Channel:
    from itertools import product

    cases = list(product(*map(_samples, channels)))
    if action in _LOGIC and any(type(value) is not bool for case in cases for value in case):
        raise TypeError
    if action == "mod" and any(type(case[0]) is str for case in cases):
        raise TypeError
    if action in _EQUALITY and cases and all(isinstance(left, str) != isinstance(right, str) for left, right in cases):
        raise TypeError
    kinds = {type(getattr(operator, action)(*case)) for case in cases}
    if not kinds <= SCALARS:
        raise TypeError
    if not kinds:
        return BOOL if action in (*_EQUALITY, *_LOGIC, "lt", "le", "gt", "ge") else ANY
    return ScalarChannel(float if kinds == {int, float} else kinds.pop())


def compute(trace: Trace, action: str, symbol: str, operands: tuple[Any, ...]) -> Future:
    for item in operands:
        if isinstance(item, Absent):
            return item
    labels = [item._label if isinstance(item, Future) else f"{item!r:.40}" for item in operands]
    label = f" {symbol} ".join(labels)[-120:] if len(labels) > 1 else symbol + labels[0]
    channels = [type_of(item) for item in operands]
    try:
        channel = _result_type(action, channels)
    except TypeError:
        future = next(item for item in operands if isinstance(item, Future))
        return future._refuse(f"{label} does not work on {' and '.join(map(str, channels))}. Use an operator.")
    arguments = {str(position): trace.wire(ANY, item, label) for position, item in enumerate(operands)}
    return Future(trace, Ref(trace.add(label, action, arguments)), channel, label)


def choose(trace: Trace, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any] | None) -> Future:
    gate = trace.add("td.when", "truth", {"condition": trace.wire(BOOL, condition, "the condition of td.when")})
    arguments, channels = {"condition": Ref(gate)}, []
    for name, branch in (("then", then), ("otherwise", otherwise)):
        if isinstance(branch, Future) or not (callable(branch) or branch is None):
            trace.refuse(f'"{name}" of td.when must be a lambda, so that its steps run only if chosen.')
            branch = None
        with trace.guarded(gate, name == "then"):
            value = branch() if branch else None
            arguments[name] = trace.wire(ANY, value, f'"{name}" of td.when')
        channels.append(LiteralChannel((value,)) if type(value) is str else type_of(value))
    number = trace.add("td.when", "choose", arguments)
    trace.nodes[number].after = tuple(range(gate + 1, number))
    trace.gates[number] = gate
    return Future(trace, Ref(number), either(*channels), "td.when(...)")


def type_of(value: Any) -> Channel:
    """The type of a value that may be, or hold, futures."""
    if isinstance(value, Future):
        return value._channel
    if (names := fields_of(type(value))) is not None:
        return RecordChannel(type(value), {name: type_of(getattr(value, name, None)) for name in names})
    if isinstance(value, tuple):
        return TupleChannel([type_of(item) for item in value])
    if isinstance(value, list):
        return SequenceChannel(_common(value))
    if isinstance(value, dict):
        return DictChannel(_common(list(value)), _common(list(value.values())))
    try:
        return channel_of(value)
    except Mismatch:
        return ANY


def _common(items: list[Any]) -> Channel:
    channels = {str(channel): channel for channel in map(type_of, items)}
    return channels.popitem()[1] if len(channels) == 1 else ANY
