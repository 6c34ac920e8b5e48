"""Which steps of a plan can start, given the outputs so far. It does no I/O of its own."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tanada.engine.plan import MAX_STEPS, Kind, Node, Plan, Ref, Task
from tanada.errors import InvalidInput, TanadaError
from tanada.values.channel import ValueIO
from tanada.values.encoded import SCALARS, Encoded, members, plain, with_leaves


class FlowError(TanadaError):
    """A real value does not allow what the workflow does with it, such as a key that a dict lacks."""


class Dataflow:
    def __init__(self, plan: Plan, io: ValueIO) -> None:
        self._plan, self._io = plan, io
        self._outputs: dict[int, Encoded] = {}
        self._blockers = [len(node.waits_for) for node in plan.nodes]
        self._followers: list[list[int]] = [[] for _ in plan.nodes]
        for number, node in enumerate(plan.nodes):
            for earlier in node.waits_for:
                self._followers[earlier].append(number)
        self._unblocked = deque(number for number, count in enumerate(self._blockers) if not count)
        self._sources: deque[Iterator[Task]] = deque()
        self._items_left: dict[int, int] = {}
        self._skipped: set[int] = set()
        self._members: dict[int, Any] = {}  # of outputs, by their id
        self._new_work: set[int] = set()
        self._unsettled = len(plan.nodes)
        self.sizes: dict[str, int] = {}  # of the maps that have started
        self.total = sum(isinstance(node.action, Kind) for node in plan.nodes)

    @property
    def finished(self) -> bool:
        return not self._unsettled

    @property
    def has_more(self) -> bool:
        return bool(self._unblocked or self._sources)

    def take(self, limit: int) -> list[Task]:
        """Up to `limit` tasks that can start. A map makes its tasks only as they are taken."""
        while self._unblocked:
            self._open(self._unblocked.popleft())
        tasks: list[Task] = []
        while self._sources and len(tasks) < limit:
            tasks += islice(self._sources[0], limit - len(tasks))
            if len(tasks) < limit:
                self._sources.popleft()
        self._sources.rotate(-1)  # so that a long map does not hold back what became ready after it
        return tasks

    def complete(self, task: Task, output: Encoded, *, ran: bool = True) -> None:
        if ran:
            self._new_work.add(task.node)
        if task.index is None:
            self._outputs[task.node] = output
        else:
            self._outputs[task.node][task.index] = output
            self._items_left[task.node] -= 1
        if not self._items_left.get(task.node):
            self._settle(task.node)

    def result(self) -> Encoded:
        result = self._resolve(self._plan.result, "the workflow's result")
        return self._plan.conform_result(result, self._io) if self._plan.conform_result else result

    def _settle(self, number: int) -> None:
        self._unsettled -= 1
        for follower in self._followers[number]:
            self._blockers[follower] -= 1
            if not self._blockers[follower]:
                self._unblocked.append(follower)

    def _open(self, number: int) -> None:
        node = self._plan.nodes[number]
        if node.guard and self._outputs.get(node.guard[0]) is not node.guard[1]:
            self.total -= isinstance(node.action, Kind)
            self._skipped.add(number)
            self._settle(number)
            return
        if isinstance(node.action, str):
            self._outputs[number] = self._compute(node, node.action)
            if not self._new_work.isdisjoint(node.after):
                self._new_work.add(number)
            self._settle(number)
            return
        arguments = self._resolve(node.arguments, node.site) if node.needs else node.arguments
        items = None if node.over is None else self._open_map(number, node, arguments[node.over])
        self._sources.append(self._tasks(number, node.action, arguments, items, self._steps_behind(node)))

    def _steps_behind(self, node: Node) -> tuple[str, ...]:
        """Those that it waits for, directly or through small computations."""
        nodes, seen = self._plan.nodes, node.waits_for - self._skipped
        waiting = list(seen)
        while waiting:
            if isinstance((earlier := nodes[waiting.pop()]).action, str):
                waiting += (more := earlier.waits_for - seen - self._skipped)
                seen |= more
        return tuple(nodes[number].name for number in sorted(seen) if isinstance(nodes[number].action, Kind))

    def _open_map(self, number: int, node: Node, data: Encoded) -> list[Encoded]:
        items = data["items"] if isinstance(data, dict) and data["$"] in ("tuple", "set") else data
        if not isinstance(items, list):
            raise FlowError(f"{node.site}: {node.name}.map needs a list, but got {plain(data)!r:.80}.")
        self.total += len(items) - 1
        if self.total > MAX_STEPS:
            raise FlowError(f"{node.site}: a run can have {MAX_STEPS:,} steps. Give each step several items.")
        self._outputs[number] = [None] * len(items)
        self._items_left[number] = self.sizes[node.name] = len(items)
        if not items:
            self._settle(number)
        return items

    def _tasks(
        self, number: int, kind: Kind, arguments: dict[str, Any], items: list[Encoded] | None, behind: tuple[str, ...]
    ) -> Iterator[Task]:
        node = self._plan.nodes[number]
        follows_new_work = not self._new_work.isdisjoint(node.after)
        for index, item in enumerate([None] if items is None else items):
            if node.over is None:
                task = Task(node.name, kind, arguments, number)
            else:
                task = Task(f"{node.name}[{index}]", kind, {**arguments, node.over: item}, number, index)
            task.needs, task.follows_new_work = behind, follows_new_work
            yield task

    def _compute(self, node: Node, action: str) -> Encoded:
        if action == "choose":
            chosen = "then" if self._resolve(node.arguments["condition"], node.site) else "otherwise"
            return self._resolve(node.arguments[chosen], node.site)
        if action == "join":
            return None
        if node.conform:
            try:
                return node.conform(self._resolve(node.arguments["value"], node.site), self._io)
            except InvalidInput as mismatch:
                raise FlowError(f"{node.site}: {node.name} {mismatch}") from None
        operands = [_comparable(data) for data in self._resolve(list(node.arguments.values()), node.site)]
        try:
            result = getattr(operator, action)(*operands)
        except (TypeError, ArithmeticError) as error:
            raise FlowError(f"{node.site}: {node.name} failed: {error}.") from None
        if type(result) not in SCALARS:
            raise FlowError(f"{node.site}: {node.name} is a {type(result).__name__}. Compute it in an operator.")
        return result

    def _resolve(self, data: Encoded, site: str) -> Encoded:
        return with_leaves(data, Ref, lambda ref: self._follow(ref, site))

    def _follow(self, ref: Ref, site: str) -> Encoded:
        value = self._outputs[ref.node]
        for key in ref.path:
            if id(value) not in self._members:
                self._members[id(value)] = members(value)
            try:
                value = self._members[id(value)][key]
            except (LookupError, TypeError):
                name = self._plan.nodes[ref.node].name
                raise FlowError(f"{site}: {name} gave no {key!r}, only {plain(value)!r:.200}.") from None
        return value


def _comparable(data: Encoded) -> Any:
    from tanada.values.resolve import ANY

    spelled = isinstance(data, dict) and "value" in data and data["$"] != "enum"
    return ANY.decode(data, None) if spelled else plain(data)  # type: ignore[arg-type]
