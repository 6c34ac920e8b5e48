"""Traces a workflow's body with its real inputs, and checks what goes in and what comes out."""

from __future__ import annotations

import dis
import functools
import inspect
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.engine.plan import Plan, Ref
from tanada.errors import CheckFailed, TanadaError, listed
from tanada.flow.future import Absent, Future
from tanada.flow.places import Place, here, raised_at
from tanada.flow.trace import Trace
from tanada.values.channel import Channel
from tanada.values.conform import conform
from tanada.values.encoded import Encoded
from tanada.values.records import fields_of
from tanada.values.resolve import ANY
from tanada.values.scalars import NONE

if TYPE_CHECKING:
    from tanada.flow.workflow import Workflow


class Traced(NamedTuple):
    plan: Plan
    inputs: dict[str, Encoded]


def trace_workflow(
    trace: Trace, workflow: Workflow[Any, Any], positional: tuple[Any, ...], named: dict[str, Any]
) -> Traced:
    """Leaves the mistakes in the trace."""
    signature, result, cause = workflow.signature, None, None
    with trace.active():
        inputs, given = _enter(trace, workflow, positional, named, signature.place)
        try:
            value = signature.call(workflow.__wrapped__, given)
            trace.unsure = False
            result = _wire_result(trace, workflow, value)
        except CheckFailed as failure:
            trace.mistakes.update(dict.fromkeys(failure.mistakes, 0))
        except Exception as error:
            if not any(isinstance(value, Absent) for value in given.values()):  # else that may be the cause
                message = str(error) if isinstance(error, TanadaError) else _explained(error)
                trace.refuse(message, raised_at(error, signature.place))
                cause = error
        trace.check_order()
    if cause and not isinstance(cause, TanadaError):
        raise CheckFailed(list(trace.mistakes)) from cause
    unproven = signature.declares_result and (trace.unsure or _has_unbuilt(result))
    check = functools.partial(conform, signature.result) if unproven else None
    return Traced(Plan(trace.nodes, list(trace.kinds.values()), result, check), inputs)


def _has_unbuilt(data: Encoded) -> bool:
    if isinstance(data, dict):
        return data.get("unbuilt") is True or any(map(_has_unbuilt, data.values()))
    return isinstance(data, list) and any(map(_has_unbuilt, data))


def _explained(error: Exception) -> str:
    """A record that is built with the wrong names gets the list of the right ones."""
    message = f"{type(error).__name__}: {error}"
    found = re.search(r"(\w+)\.__(?:new|init)__\(\) got an unexpected keyword argument '(\w+)'", message)
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    kind = found and last and {**last.tb_frame.f_globals, **last.tb_frame.f_locals}.get(found[1])
    if found and isinstance(kind, type) and (fields := fields_of(kind)):
        return f'{found[1]} declares {listed(fields)}, but is given "{found[2]}". Rename one of them.'
    return message


def inline(trace: Trace, workflow: Workflow[Any, Any], positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """A call of one workflow in another. Its declared types hold as an operator's do."""
    signature, first = workflow.signature, len(trace.nodes)
    given = _enter(trace, workflow, positional, named, here())[1]
    if any(isinstance(value, Absent) for value in given.values()):
        return Future(trace, Ref(trace.add("?", "refused", {})), ANY, "?")
    value = signature.call(workflow.__wrapped__, given)
    data = _wire_result(trace, workflow, value)
    span = range(first, len(trace.nodes))
    if trace.refused(data):
        return Future(trace, Ref(trace.add("?", "refused", {})), ANY, "?")
    if value is None and span:  # so that it can be ordered
        return Future(trace, Ref(trace.join(span)), NONE, signature.name, span)
    return trace.unwire(_result_channel(workflow), data, f"the result of {signature.name}", span)


def _enter(
    trace: Trace, workflow: Workflow[Any, Any], positional: tuple[Any, ...], named: dict[str, Any], place: Place
) -> tuple[dict[str, Encoded], dict[str, Any]]:
    """The inputs as they are recorded, and as the body receives them."""
    signature = workflow.signature
    trace.mistakes.update(dict.fromkeys(signature.problems, 0))
    trace.files.add(signature.place.file)
    bound, problems = signature.bind(positional, named)
    for problem in problems:
        trace.refuse(problem, place)
    inputs: dict[str, Encoded] = {}
    given: dict[str, Any] = {name: Absent(trace) for name in signature.required if name not in bound}
    for name, channel in signature.channels.items():
        if name in bound or name in signature.defaults:
            value, what = bound[name] if name in bound else signature.defaults[name], f"{signature.name}({name}=...)"
            data = inputs[name] = trace.wire(channel, value, what, place)
            given[name] = Absent(trace) if trace.refused(data) else trace.unwire(channel, data, what)
    return inputs, given


def _result_channel(workflow: Workflow[Any, Any]) -> Channel:
    return workflow.signature.result if workflow.signature.declares_result else ANY


def _wire_result(trace: Trace, workflow: Workflow[Any, Any], value: Any) -> Encoded:
    what = f"the result of {workflow.signature.name}"
    return trace.wire(_result_channel(workflow), value, what, _return_line(workflow))


def _return_line(workflow: Workflow[Any, Any]) -> Place:
    """That of the definition, if there are several."""
    code = inspect.unwrap(workflow.__wrapped__).__code__
    ends = [step.positions for step in dis.get_instructions(code) if step.opname.startswith("RETURN_")]
    lines = {end.lineno for end in ends if end and end.lineno}
    return Place(code.co_filename, lines.pop()) if len(lines) == 1 else workflow.signature.place
