"""Traces a workflow's body with its real inputs, and checks what goes in and what comes out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.engine.plan import Plan, Ref
from tanada.errors import CheckFailed, TanadaError
from tanada.flow.future import Future
from tanada.flow.places import Place, here, raised_at
from tanada.flow.trace import Trace
from tanada.values.encoded import Encoded, leaves
from tanada.values.resolve import ANY

if TYPE_CHECKING:
    from tanada.flow.workflow import Workflow


class Traced(NamedTuple):
    plan: Plan
    inputs: dict[str, Encoded]
    given: dict[str, Any]  # the inputs as the body received them


def trace_workflow(
    trace: Trace, workflow: Workflow[Any, Any], positional: tuple[Any, ...], named: dict[str, Any]
) -> Traced:
    """Leaves the mistakes in the trace."""
    signature, result, cause = workflow.signature, None, None
    with trace.active():
        inputs, given = _enter(trace, workflow, positional, named, signature.place)
        if len(given) == len(inputs) and all(name in given for name in signature.required):
            try:
                result = _leave(trace, workflow, given)[1]
            except CheckFailed as failure:
                trace.mistakes.update(dict.fromkeys(failure.mistakes, 0))
            except Exception as error:
                message = str(error) if isinstance(error, TanadaError) else _explained(error)
                trace.refuse(message, raised_at(error, signature.place))
                cause = error
        trace.check_order()
    if cause and not isinstance(cause, TanadaError):
        raise CheckFailed(list(trace.mistakes)) from cause
    check = signature.result.decode if trace.unsure else None
    return Traced(Plan(trace.nodes, list(trace.kinds.values()), result, check), inputs, given)


def _explained(error: Exception) -> str:
    """A record that is built with the wrong names gets the list of the right ones."""
    import re

    from tanada.errors import listed
    from tanada.values.records import fields_of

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
    inputs, given = _enter(trace, workflow, positional, named, here())
    if len(given) < len(inputs) or any(name not in given for name in workflow.signature.required):
        return Future(trace, Ref(trace.add("?", "refused", {})), ANY, "?")
    return _leave(trace, workflow, given)[0]


def _enter(
    trace: Trace, workflow: Workflow[Any, Any], positional: tuple[Any, ...], named: dict[str, Any], place: Place
) -> tuple[dict[str, Encoded], dict[str, Any]]:
    signature = workflow.signature
    trace.mistakes.update(dict.fromkeys(signature.problems, 0))
    trace.files.add(signature.place.file)
    bound, problems = signature.bind(positional, named)
    for problem in problems:
        trace.refuse(problem, place)
    inputs, given = {}, {}
    for name, channel in signature.channels.items():
        if name not in bound and name not in signature.defaults:
            continue
        value = bound[name] if name in bound else signature.defaults[name]
        data = inputs[name] = trace.wire(channel, value, f"{signature.name}({name}=...)", place)
        if not trace.refused(data):
            waits = any(type(leaf) is Ref for leaf in leaves(data))
            given[name] = value if waits else channel.decode(data, trace.io)
    return inputs, given


def _leave(trace: Trace, workflow: Workflow[Any, Any], given: dict[str, Any]) -> tuple[Any, Encoded]:
    signature = workflow.signature
    value = signature.call(workflow.__wrapped__, given)
    trace.unsure, before = False, len(trace.mistakes)
    channel = signature.result if signature.declares_result else ANY
    data = trace.wire(channel, value, f"the result of {signature.name}", _last_return(workflow))
    return value, data if len(trace.mistakes) == before else None


def _last_return(workflow: Workflow[Any, Any]) -> Place:
    import dis
    import inspect

    code = inspect.unwrap(workflow.__wrapped__).__code__
    ends = [step.positions for step in dis.get_instructions(code) if step.opname.startswith("RETURN_")]
    return Place(code.co_filename, max(end.lineno or 0 for end in ends if end))
