"""Decides which tasks run when. Events come in as method calls and commands go out; it has no I/O and no clock.

A *turn* is one booking of a worker for a few tasks of one kind, which it runs in order. Quick tasks get long turns,
so that their cost is not that of the messages. A worker that keeps state for its group keeps its cards between turns.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, deque
from typing import NamedTuple

from tanada.engine.plan import Kind, Task
from tanada.engine.resources import Cards, Resources, Wish

QUEUE_LIMIT = 2048
TURN_SECONDS = 0.02
TURN_TASKS = 256
START_UP_SECONDS = 120  # imports do not count against a time-out, but they cannot take forever either


class Dispatch(NamedTuple):
    turn: int
    kind: Kind
    tasks: list[Task]
    cards: Cards = ()


class Release(NamedTuple):
    turn: int


class TimeOut(NamedTuple):
    turn: int
    seconds: float


class Continue(NamedTuple):
    """A parent that waited has its booking back."""

    turn: int


Command = Dispatch | Release | TimeOut | Continue


class Demand(NamedTuple):
    use: Resources  # of what was offered, the running turns included
    next: Resources | None  # what one more turn without new cards would need
    wish: Wish | None  # and one with
    lent: Resources  # the memory and the cards in `use` that waiting parents leave to their child runs


class _Turn:
    def __init__(self, kind: Kind, tasks: list[Task], cards: Cards, keeps: bool) -> None:
        self.kind, self.tasks, self.keeps = kind, deque(tasks), keeps
        self.booked = kind.policy.resources._replace(cards=cards)
        self.deadline = math.inf
        self.paused = False

    def start_clock(self, now: float) -> None:
        self.deadline = now + (self.kind.policy.timeout or math.inf)


class Scheduler:
    def __init__(self, workers: int) -> None:
        self.allowance = Resources()
        self.using = Resources()
        self.queued = 0
        self._free_workers = self._workers = workers
        self._queues: dict[Kind, deque[Task]] = {}
        self._turns: dict[int, _Turn] = {}
        self._active: Counter[Kind] = Counter()
        self._kept: dict[str | None, list[Cards]] = {}  # by the idle workers of each group
        self._on_cpu: set[int] = set()  # the nodes that the GPU has let down
        self._waking: list[int] = []
        self._retries: list[tuple[float, str, Task]] = []
        self._seconds: dict[Kind, float] = {}
        self._commands: list[Command] = []
        self._turn_count = 0
        self._stopped = False

    @property
    def room(self) -> int:
        """A group that keeps cards must be able to go on, even if the queue is full of tasks that wait for them."""
        is_starved = self._kept and not self._turns and not any(map(self._spare, self._queues))
        return max(TURN_TASKS if is_starved else 0, QUEUE_LIMIT - self.queued)

    @property
    def idle(self) -> bool:
        return not (self.queued or self._turns or self._retries)

    def running(self) -> dict[int, Task]:
        return {number: turn.tasks[0] for number, turn in self._turns.items()}

    def current(self, turn: int) -> Task | None:
        return self._turns[turn].tasks[0] if turn in self._turns else None

    def submit(self, task: Task) -> None:
        if not self._stopped:
            if task.node in self._on_cpu:
                task.kind = task.kind.on_cpu or task.kind
            self._queues.setdefault(task.kind, deque()).append(task)
            self.queued += 1

    def started(self, turn: int, now: float) -> None:
        self._turns[turn].start_clock(now)

    def finished(self, turn: int, now: float, seconds: float) -> Task:
        state = self._turns[turn]
        task = state.tasks.popleft()
        self._seconds[state.kind] = 0.7 * self._seconds.get(state.kind, seconds) + 0.3 * seconds
        if state.tasks:
            state.start_clock(now)
        else:
            self._close(turn)
        return task

    def failed(self, turn: int, now: float, retryable: bool = True) -> bool:
        """The turn ends with its current task. True if that task will be tried again."""
        task = self._give_up(turn)
        task.failures += 1
        if self._stopped or not retryable or task.failures > task.kind.policy.retries:
            return False
        heapq.heappush(self._retries, (now + min(0.1 * 2 ** min(task.failures, 10), 30), task.name, task))
        return True

    def fall_back(self, turn: int) -> None:
        """The turn's task starts again on the CPU, which costs it no retry. The rest of its map goes there too."""
        task = self._give_up(turn)
        task.attempt += 1
        self._on_cpu.add(task.node)
        waiting = self._queues.pop(task.kind, deque())
        self.queued -= len(waiting)
        for each in (task, *waiting):
            self.submit(each)

    def keeping(self, turn: int, anything: bool) -> None:
        self._turns[turn].keeps = anything

    def returned(self, turn: int, count: int | None = None) -> None:
        """The last `count` tasks of the turn, or all of them, were not started."""
        state = self._turns[turn]
        for _ in range(len(state.tasks) if count is None else count):
            task = state.tasks.pop()
            if not self._stopped:
                self._queues.setdefault(task.kind, deque()).appendleft(task)
                self.queued += 1
        self._seconds.pop(state.kind, None)
        if not state.tasks:
            state.keeps = False
            self._close(turn)

    def pause(self, turn: int) -> None:
        """Its task waits for a child run. It holds no CPU, and its memory counts within this run alone."""
        self._turns[turn].paused = True
        self.using = self.using.plus(self._cpu_of(turn), -1)

    def wake(self, turn: int) -> None:
        self._waking.append(turn)

    def stop(self) -> list[Task]:
        """Starts nothing more. Gives the tasks that were waiting for another attempt."""
        waiting = [task for *_, task in self._retries]
        waiting += [
            task
            for queue in self._queues.values()
            for task in queue
            if task.failures or (task.attempt > 1 and task.kind.stands_in)
        ]
        self._stopped, self._queues, self._retries, self.queued = True, {}, [], 0
        return waiting

    def demand(self, offered: Resources) -> Demand:
        use, workers, blocked, wish, lent = self.using, self._free_workers, None, None, Resources()
        for paused in [turn for turn in self._turns.values() if turn.paused]:
            lent = lent.plus(paused.booked._replace(millicpu=0))
        for turn in self._waking:
            if (more := use.plus(self._cpu_of(turn))).millicpu > offered.millicpu:
                return Demand(use, self._cpu_of(turn), None, lent)
            use = more
        for kind, queue in self._queues.items():
            wanted = min(len(queue), workers, self._places(kind))
            fitting = min(wanted, _how_many(kind.policy.resources, offered.plus(use, -1)))
            cardless = len(self._spare(kind)) if kind.wish else wanted  # those that need no new cards
            for placed in range(cardless, fitting):
                if not (kind.wish and (cards := kind.wish.place(offered.plus(use, -1)))):
                    fitting = placed
                    break
                use = use.plus(Resources(cards=cards))
            use, workers = use.plus(kind.policy.resources, fitting), workers - fitting
            if fitting < min(wanted, cardless):
                blocked = blocked or kind.policy.resources
            elif fitting < wanted:
                wish = wish or kind.wish
        return Demand(use, blocked, wish, lent)

    def decide(self, now: float) -> list[Command]:
        while self._retries and self._retries[0][0] <= now:
            task = heapq.heappop(self._retries)[2]
            task.attempt += 1
            self.submit(task)
        for number, turn in self._turns.items():
            if turn.deadline <= now:
                turn.deadline = math.inf
                self._commands.append(TimeOut(number, turn.kind.policy.timeout or 0))
        while self._waking and self.using.plus(self._cpu_of(self._waking[0])).millicpu <= self.allowance.millicpu:
            number = self._waking.pop(0)
            self.using, self._turns[number].paused = self.using.plus(self._cpu_of(number)), False
            self._commands.append(Continue(number))
        if not self._waking:
            for kind in list(self._queues):
                self._fill(kind, now)
        commands, self._commands = self._commands, []
        return commands

    def _fill(self, kind: Kind, now: float) -> None:
        queue, resources = self._queues[kind], kind.policy.resources
        while queue and self._free_workers and self._places(kind):
            room, keeps = self.allowance.plus(self.using, -1), bool(self._spare(kind))
            if not resources.within(room) or (cards := self._take_cards(kind, room)) is None:
                break
            side_by_side = min(self._workers, _how_many(resources, self.allowance))
            by_time = TURN_SECONDS / max(self._seconds.get(kind, TURN_SECONDS), 1e-6)
            size = 1 if kind.policy.group else max(1, min(TURN_TASKS, int(by_time), len(queue) // side_by_side))
            tasks = [queue.popleft() for _ in range(size)]
            self._turn_count += 1
            self._turns[self._turn_count] = turn = _Turn(kind, tasks, cards, keeps)
            turn.start_clock(now + START_UP_SECONDS)
            self.using = self.using.plus(resources if keeps else turn.booked)
            self.queued -= size
            self._free_workers -= 1
            self._active[kind.on_cpu or kind] += 1
            self._commands.append(Dispatch(self._turn_count, kind, tasks, cards))
        if not queue:
            del self._queues[kind]

    def _spare(self, kind: Kind) -> list[Cards]:
        """The cards of the idle workers that its tasks go to, even if they ask for none."""
        return [] if kind.stands_in else self._kept.get(kind.policy.group, [])

    def _take_cards(self, kind: Kind, room: Resources) -> Cards | None:
        if not (spare := self._spare(kind)):
            return kind.wish.place(room) if kind.wish else ()
        if len(spare) == 1:
            del self._kept[kind.policy.group]
        return spare.pop()

    def _places(self, kind: Kind) -> int:
        return (kind.policy.workers or self._workers) - self._active[kind.on_cpu or kind]

    def _cpu_of(self, turn: int) -> Resources:
        return Resources(self._turns[turn].kind.policy.resources.millicpu)

    def _give_up(self, number: int) -> Task:
        turn = self._turns[number]
        self.returned(number, len(turn.tasks) - 1)
        turn.keeps = False  # a worker that fails on a card is ended
        self._close(number)
        return turn.tasks[0]

    def _close(self, number: int) -> None:
        if self._turns[number].paused:
            self.using = self.using.plus(self._cpu_of(number))
            self._waking = [other for other in self._waking if other != number]
        turn = self._turns.pop(number)
        self._active[turn.kind.on_cpu or turn.kind] -= 1
        keeps_cards = turn.keeps and turn.booked.cards and turn.kind.policy.group
        if keeps_cards:
            self._kept.setdefault(turn.kind.policy.group, []).append(turn.booked.cards)
        self.using = self.using.plus(turn.kind.policy.resources if keeps_cards else turn.booked, -1)
        self._free_workers += 1
        self._commands.append(Release(number))


def _how_many(each: Resources, room: Resources) -> int:
    """By CPUs and memory."""
    if not each.within(room):
        return 0
    return min(have // need for need, have in zip(each[:2], room[:2], strict=True) if need)
