"""Turns a workflow's body into a plan, checking every edge and collecting every mistake."""

from __future__ import annotations

import contextlib
import functools
import graphlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tanada.engine import code, logbook
from tanada.engine.fitting import Fitter
from tanada.engine.plan import BUILDER, ENVIRONMENT, MAX_STEPS, Kind, Node, Policy, Ref
from tanada.errors import CheckFailed, InvalidInput, Mistake, listed
from tanada.flow.calls import Call
from tanada.flow.decorated import TRACE
from tanada.flow.future import Future
from tanada.flow.places import Place, here
from tanada.flow.staging import StagingIO
from tanada.store.artifacts import Artifacts
from tanada.store.records import Link
from tanada.values.channel import Channel, Mismatch, Verdict
from tanada.values.conform import conform
from tanada.values.containers import SequenceChannel
from tanada.values.encoded import Encoded, leaves
from tanada.values.resolve import ANY

if TYPE_CHECKING:
    from tanada.environments.env import Env
    from tanada.flow.operator import Operator

_REFUSED: Any = object()
_MAX_REPEATS = 1000  # of one mistake; a `while` on a future would never end


class Trace:
    def __init__(self, artifacts: Artifacts, run_id: str, versions: dict[str, Any]) -> None:
        """`versions` pins environments, by the keys of their recipes."""
        self.io = StagingIO(artifacts, run_id, self._connect, self._reopen)
        self.logbook = logbook.Logbook(self.io)
        self.nodes: list[Node] = []
        self.gates: dict[int, int] = {}  # of each td.when: the node of its result -> that of its condition
        self.kinds: dict[tuple[int, Policy], Kind] = {}
        self.files: set[str] = set()
        self.values: dict[int, Any] = {}
        self.links: list[Link] = []
        self.mistakes: Counter[Mistake] = Counter()
        self.unsure = False
        self.places: dict[Kind, Place] = {}
        self.fitter = Fitter()
        self._versions = versions
        self.recipes: dict[str, Any] = {}  # of the environments in use, by their arguments
        self._environments: dict[tuple[Env, tuple[int, bool] | None], Future] = {}
        self._packed: dict[tuple[int, bool], tuple[Operator[Any, Any], Any]] = {}
        self._names: Counter[str] = Counter(workflow=1)
        self._guards: list[tuple[int, bool]] = []
        self._sites: dict[Place, str] = {}
        self._problems: list[str] = []
        self._first_of: dict[tuple[Any, ...], Mistake] = {}
        self._reordered: Place | None = None
        self._wired: dict[int, Future] = {}  # by the id of their references
        self._reopening = "", range(0)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        from tanada.flow.pydantic_futures import allowing_futures

        tokens = TRACE.set(self), logbook.of_trace.set(self.logbook)
        try:
            with allowing_futures():
                yield
        finally:
            TRACE.reset(tokens[0])
            logbook.of_trace.reset(tokens[1])

    @contextlib.contextmanager
    def guarded(self, gate: int, answer: bool) -> Iterator[None]:
        self._guards.append((gate, answer))
        try:
            yield
        finally:
            self._guards.pop()

    def refuse(self, message: str, place: Place | None = None) -> None:
        if TRACE.get() is not self:
            raise InvalidInput(f"{message} A future means nothing outside its workflow: read run.result instead.")
        mistake = (place or here()).mistake(message)
        # A loop repeats its mistake for step_2, step_3 and so on, and once is enough to read.
        mistake = self._first_of.setdefault((*mistake[:2], re.sub(r'_\d+\b(?!")', "", message)), mistake)
        self.mistakes[mistake] += 1
        if self.mistakes[mistake] > _MAX_REPEATS:
            raise CheckFailed(list(self.mistakes))

    def wire(self, channel: Channel, value: Any, what: str, place: Place | None = None) -> Encoded:
        """The value with references where it holds futures. `what` starts the message if it does not fit."""
        self._problems = []
        try:
            data = self.io.encode(channel, value)
        except Mismatch as mismatch:
            data, self._problems = _REFUSED, [*self._problems, str(mismatch)]
        except (InvalidInput, OSError) as error:
            data, self._problems = _REFUSED, [*self._problems, f"cannot be read: {error}"]
        for problem in self._problems:
            self.refuse(f"{what} {problem}", place)
        if data is not _REFUSED:
            self.values.update((id(leaf), leaf) for leaf in leaves(data) if type(leaf) is not Ref)
        return data

    @staticmethod
    def refused(data: Encoded) -> bool:
        return data is _REFUSED

    def _connect(self, channel: Channel, future: Future) -> Ref:
        if future._trace is not self:
            raise Mismatch(f"got {future._label}, a future of another run. Use that run's result.")
        guard = self.nodes[future._ref.node].guard
        if guard and guard not in self._guards:
            raise Mismatch(f"got {future._label}, which only exists in a branch of td.when. Return it from the lambda.")
        verdict = Verdict()
        channel.check(future._channel, future._label, verdict)
        self._problems += verdict.problems
        self.unsure |= verdict.unsure or (channel is not ANY and str(channel) != str(future._channel))
        self._wired[id(future._ref)] = future
        return future._ref

    def unwire(self, channel: Channel, data: Encoded, what: str, span: range = range(0)) -> Any:
        """A wired value as the declared type, with futures again where it has references."""
        self._reopening = what, span
        return self.io.decode(channel, data)

    def _reopen(self, channel: Channel, ref: Ref) -> Future:
        future, (what, span), verdict = self._wired[id(ref)], self._reopening, Verdict()
        channel.check(future._channel, future._label, verdict)
        if verdict.unsure or (str(channel), str(future._channel)) == ("float", "int"):
            ref = Ref(self.add(what, "conform", {"value": ref}))
            self.nodes[ref.node].conform = functools.partial(conform, channel)
            return Future(self, ref, channel, future._label, span or future._span)
        return Future(self, Ref(*ref), future._channel, future._label, span) if span else future

    def add(self, name: str, action: Kind | str, arguments: dict[str, Encoded]) -> int:
        if TRACE.get() is not self:
            self.refuse(f"{name} cannot be worked out here.")
        if len(self.nodes) >= MAX_STEPS:
            raise InvalidInput(f"A run can have {MAX_STEPS:,} steps. Give each step several items.")
        place = here()
        node = Node(name, action, arguments, self._sites.get(place) or self._sites.setdefault(place, str(place)))
        node.needs = tuple({leaf.node for leaf in leaves(arguments) if type(leaf) is Ref})
        node.guard = self._guards[-1] if self._guards else None
        self.nodes.append(node)
        return len(self.nodes) - 1

    def call(
        self, operator: Operator[Any, Any], positional: tuple[Any, ...], named: dict[str, Any], over: str | None = None
    ) -> Any:
        signature = operator.signature
        if operator.policy.env and signature.environments and operator.__module__.startswith("tanada."):
            named = {min(signature.environments): operator.policy.env, **named}  # it is for the program, not the step
            operator = operator.options(env=None)
        self.mistakes.update(dict.fromkeys(signature.problems, 0))
        given, problems = signature.bind(positional, named)
        for problem in problems:
            self.refuse(problem)
        arguments, given = {}, given | {name: signature.defaults[name] for name in signature.stored - given.keys()}
        for name, value in given.items():
            channel, what = signature.channels[name], f"{operator.__name__}({name}=...)"
            if name == over:
                channel, what = SequenceChannel(channel), f"{operator.__name__}.map(...)"
                value = (
                    value if isinstance(value, Future | str | dict) or not hasattr(value, "__iter__") else list(value)
                )
            elif name in signature.environments and value is not None and operator.__module__ != BUILDER:
                value = self._built(channel, value, what)
            arguments[name] = self.wire(channel, value, what)
        wired = {name: data for name, data in arguments.items() if data is not _REFUSED and name != over}
        call = Call(self, signature, given, wired)
        result = (operator.derive(call) or call.result) if operator.derive else call.with_passing_columns()
        policy = operator.policy
        if call.reads_more:
            policy = policy._replace(cache=False)
        if call.secrets:
            policy = policy._replace(secrets=(*policy.secrets, *call.secrets))
        if policy.env:
            from tanada.environments.runtime import check_python
            from tanada.flow.environment import for_operator

            self._note_recipe(policy.env)
            try:
                check_python(policy.env.recipe.python_version or "99.0", operator.__name__)
            except InvalidInput as error:
                self.refuse(str(error))
            arguments[ENVIRONMENT] = self.environment(for_operator(policy.env, signature))._ref
        name = self._unique(operator.name)
        number = self.add(name, self._kind(operator.original, policy), arguments)
        self.nodes[number].over = over
        return Future(self, Ref(number), SequenceChannel(result) if over else result, name)

    def environment(self, env: Env) -> Future:
        """The step that builds it, of which there is one unless it is used only in branches."""
        from tanada.flow.environment import environment

        for guard in (None, *self._guards):
            if (env, guard) in self._environments:
                return self._environments[env, guard]
        pinned = env.of(
            env.recipe, self._versions.get(env.recipe.key) or (env.built.versions if env.built else env.pinned)
        )
        built: Future = self.call(environment, (pinned,), {})
        self._environments[env, self._guards[-1] if self._guards else None] = built
        return built

    def _built(self, channel: Channel, value: Any, what: str) -> Any:
        """An operator receives an environment ready to use."""
        if isinstance(value, Future):
            return value
        self._note_recipe(value)
        data = self.wire(channel, value, what)
        return None if data is _REFUSED else self.environment(channel.decode(data, self.io))

    def _note_recipe(self, env: Any) -> None:
        if origin := getattr(env, "origin", None):
            self.recipes[origin[0]] = origin[1]._asdict()

    def order(self, future: Future, others: Any) -> None:
        earlier = self.wire(ANY, list(others), "after(...)")
        futures = [self._wired[id(leaf)] for leaf in leaves(earlier) if type(leaf) is Ref]
        if not futures and earlier is not _REFUSED and any(earlier):
            self.refuse("after(...) takes the futures that operators return.")
        spans = {other._span for other in futures}
        added = (*(other._ref.node for other in futures), *(number for span in spans for number in span))
        number = self.gates.get(future._ref.node, future._ref.node)
        if future._span:
            added = (self.join(added),)
        elif self.nodes[number].action not in ("truth", "refused") and not isinstance(self.nodes[number].action, Kind):
            future._refuse(f"{future._label} is not a step, so it cannot wait. Put after() on an operator's call.")
        for waiting in future._span or [number]:
            self.nodes[waiting].after += added
            if any(other >= waiting for other in added):
                self._reordered = self._reordered or here()

    def join(self, numbers: Iterable[int]) -> int:
        """A node that gives None once those have ended."""
        number = self.add("after", "join", {})
        self.nodes[number].after = tuple(numbers)
        return number

    def check_order(self) -> None:
        if self._reordered:
            try:
                graphlib.TopologicalSorter(dict(enumerate(node.waits_for for node in self.nodes))).prepare()
            except graphlib.CycleError as cycle:
                names = listed(dict.fromkeys(self.nodes[number].name for number in cycle.args[1]))
                self.refuse(f"after(...) makes {names} wait for each other. Remove one.", self._reordered)

    def _unique(self, name: str) -> str:
        unique = name
        while self._names[unique]:
            self._names[name] += 1
            unique = f"{name}_{self._names[name]}"
        self._names[unique] = 1
        return unique

    def _kind(self, operator: Operator[Any, Any], policy: Policy) -> Kind | str:
        key = id(operator), policy
        if key not in self.kinds:
            form = id(operator), bool(policy.env)
            if form not in self._packed:
                self._packed[form] = operator, self._pack(operator, foreign=form[1])
            if (packed := self._packed[form][1]) is None:
                return "refused"
            self.kinds[key] = self.fitter.kind(len(self.kinds), operator.__name__, policy, packed)
            self.places[self.kinds[key]] = here()
            for refusal in self.fitter.refusals(operator.__name__, policy):
                self.refuse(refusal)
        return self.kinds[key]

    def _pack(self, operator: Operator[Any, Any], *, foreign: bool) -> Any:
        try:
            packed, files = code.pack(operator, foreign=foreign)
        except Exception as error:
            self.refuse(
                f"{operator.__name__} uses something that cannot be sent to a worker ({error}). "
                "Create it inside the operator, or pass it in as an input.",
                operator.signature.place,
            )
            return None
        self.files |= files
        return packed
