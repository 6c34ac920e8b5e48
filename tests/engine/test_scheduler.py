import functools
from collections import Counter
from types import SimpleNamespace
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from tanada.devices.device import Device
from tanada.engine.board import Entry
from tanada.engine.ledger import Ledger, offer
from tanada.engine.plan import Kind, Policy, Task
from tanada.engine.resources import Resources, Wish, whole
from tanada.engine.scheduler import QUEUE_LIMIT, Continue, Demand, Dispatch, Release, Scheduler, TimeOut

CARDS = tuple(Device(name, "nvidia", name) for name in "ab")
MACHINE = Resources(4000, 100, whole("ab"))


def kind(cpu=1, memory=0, gpu=0, **policy):
    made = Kind(0, "op", Policy(Resources(int(cpu * 1000), memory), gpu=int(gpu * 1000), **policy), None, CARDS)
    if gpu and made.policy.gpu_optional:
        made.on_cpu = Kind(0, "op", made.policy._replace(gpu=0), None)
        made.on_cpu.stands_in = True
    return made


def scheduler_with(*kinds, workers=32, allowance=MACHINE):
    scheduler = Scheduler(workers)
    scheduler.allowance = allowance
    for number, each in enumerate(kinds):
        scheduler.submit(Task(f"t{number}", each, {}, number))
    return scheduler


def names(commands):
    return [[task.name for task in command.tasks] for command in commands if isinstance(command, Dispatch)]


def test_a_booking_is_all_or_nothing():
    scheduler = scheduler_with(kind(cpu=1, memory=80), kind(cpu=1, memory=30), kind(cpu=3))
    assert names(scheduler.decide(0)) == [["t0"], ["t2"]]
    assert scheduler.using == Resources(4000, 80)
    scheduler.finished(1, 1, 1)
    assert names(scheduler.decide(1)) == [["t1"]]


def test_the_clock_starts_when_the_code_is_loaded():
    scheduler = scheduler_with(kind(timeout=5))
    scheduler.decide(0)
    assert scheduler.decide(30) == []
    scheduler.started(1, 30)
    assert scheduler.decide(34.9) == []
    assert scheduler.decide(35) == [TimeOut(1, 5)]


def test_a_retry_waits_and_counts_attempts():
    scheduler = scheduler_with(kind(retries=1))
    scheduler.decide(0)
    assert scheduler.failed(1, 1)
    assert scheduler.decide(1) == [Release(1)]
    [again] = scheduler.decide(2)
    assert again.tasks[0].attempt == 2
    assert not scheduler.failed(again.turn, 3)
    assert scheduler.idle


def test_a_waiting_parent_holds_no_cpu():
    scheduler = scheduler_with(kind(cpu=4), kind(cpu=4))
    scheduler.decide(0)
    scheduler.pause(1)
    assert names(scheduler.decide(0)) == [["t1"]]
    scheduler.wake(1)
    assert scheduler.decide(1) == []
    scheduler.finished(2, 2, 2)
    assert scheduler.decide(2) == [Release(2), Continue(1)]


def test_quick_tasks_share_a_turn_and_slow_ones_do_not():
    for seconds, most in [(0.00001, 99), (1, 1)]:
        scheduler = scheduler_with(*[kind()] * 100, workers=1)
        scheduler.decide(0)
        scheduler.finished(1, 0, seconds)
        assert len(names(scheduler.decide(0))[0]) == most


def test_a_full_queue_has_no_room():
    assert scheduler_with(*[kind()] * QUEUE_LIMIT).room == 0


def cards(commands):
    return [dict(command.cards) for command in commands if isinstance(command, Dispatch)]


def test_cards_are_booked_with_the_cpus_or_not_at_all():
    scheduler = scheduler_with(kind(cpu=3, gpu=0.5), kind(cpu=2, gpu=1), kind(gpu=2), kind(cpu=0.5, gpu=0.5))
    assert cards(scheduler.decide(0)) == [{"a": 500}, {"a": 500}]
    assert scheduler.using == Resources(3500, 0, whole("a"))


def test_a_worker_that_keeps_state_keeps_its_card_until_it_lets_go():
    score, other = kind(gpu=2, group="job"), kind(gpu=1)
    scheduler = scheduler_with(score, *[other] * QUEUE_LIMIT)
    scheduler.decide(0), scheduler.keeping(1, True), scheduler.finished(1, 1, 1)
    assert (cards(scheduler.decide(1)), scheduler.demand(MACHINE).use.cards) == ([], whole("ab"))
    assert scheduler.room  # or the step that ends the group could never come in
    scheduler.submit(Task("shutdown", kind(group="job"), {}))
    assert cards(scheduler.decide(1)) == [{"a": 1000, "b": 1000}]
    scheduler.keeping(2, False), scheduler.finished(2, 2, 1)
    assert cards(scheduler.decide(2)) == [{"a": 1000}, {"b": 1000}]


def test_falling_back_frees_the_card_and_leaves_other_calls_on_it():
    scheduler = scheduler_with(*[kind(gpu=2, gpu_optional=True)] * 2)
    scheduler.decide(0), scheduler.fall_back(1)
    commands = scheduler.decide(0)
    assert (names(commands), cards(commands)) == ([["t0"], ["t1"]], [{}, {"a": 1000, "b": 1000}])


kinds = st.builds(
    kind,
    st.sampled_from([0.5, 1, 2, 4]),
    st.sampled_from([0, 40, 100]),
    st.sampled_from([0, 0, 0.3, 0.5, 1, 2]),
    retries=st.integers(0, 2),
    gpu_optional=st.booleans(),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(kinds, st.integers(1, 30)), min_size=1, max_size=4), st.integers(1, 6), st.randoms())
def test_any_order_of_events_ends_each_task_once_within_the_limits(groups, workers, random):
    scheduler = scheduler_with(workers=workers)
    later = [Task(f"{group}.{n}", each, {}, group) for group, (each, count) in enumerate(groups) for n in range(count)]
    random.shuffle(later)
    everything, turns, endings, paused, now = list(later), {}, Counter(), set(), 0.0
    given_cards = {}
    while later or not scheduler.idle:
        now += 1
        assert now < 20_000
        for _ in range(min(len(later), random.randint(0, 9) + scheduler.idle)):
            scheduler.submit(later.pop())
        promised = scheduler.demand(MACHINE).use
        for command in scheduler.decide(now):
            if isinstance(command, Dispatch):
                turns[command.turn], given_cards[command.turn] = list(command.tasks), command.cards
                gpu = command.kind.policy.gpu
                assert [share for _, share in command.cards] == [min(gpu, 1000)] * -(-gpu // 1000)
            elif isinstance(command, Continue):
                paused.remove(command.turn)
        assert promised.within(MACHINE)
        assert len(turns) <= workers
        used = [tasks[0].kind.policy.resources for tasks in turns.values()]
        cpu = sum(tasks[0].kind.policy.resources.millicpu for turn, tasks in turns.items() if turn not in paused)
        shares = sum((Counter(dict(given_cards[turn])) for turn in turns), Counter())
        assert scheduler.using == Resources(cpu, sum(each.memory for each in used), tuple(sorted(shares.items())))
        assert scheduler.using.within(MACHINE)
        if not (active := sorted(turns.keys() - paused)):
            continue
        turn, action = random.choice(active), random.random()
        tasks = turns[turn]
        assert scheduler.current(turn) is tasks[0]
        if action < 0.15:
            if not scheduler.failed(turn, now):
                assert tasks[0].failures == tasks[0].kind.policy.retries + 1
                endings[tasks[0].name] += 1
            tasks.clear()
        elif action < 0.25:
            scheduler.returned(turn, len(tasks) - 1)
            del tasks[1:]
        elif action < 0.3:
            scheduler.pause(turn)
            scheduler.wake(turn)
            paused.add(turn)
        elif action < 0.35 and tasks[0].kind.on_cpu:
            scheduler.fall_back(turn)
            tasks.clear()
        else:
            endings[scheduler.finished(turn, now, random.choice([1e-5, 1])).name] += 1
            del tasks[0]
        if not tasks:
            del turns[turn]
    assert endings == {task.name: 1 for task in everything}
    assert scheduler.using == Resources()


ONE, NOTHING = Resources(1000), Resources()


def test_a_run_gets_only_what_others_do_not_hold():
    assert offer(MACHINE, Entry(NOTHING, ONE, 0), [Entry(Resources(3000, 70, whole("a")), None, 0)], 9) == Resources(
        1000, 30, whole("b")
    )


def test_a_holder_gives_way_to_a_run_that_has_nothing_but_not_at_once():
    waiting = [Entry(NOTHING, Resources(2000), 5)]
    assert offer(MACHINE, Entry(Resources(4000), ONE, 8.5), waiting, 9).millicpu == 4000
    assert offer(MACHINE, Entry(Resources(4000), ONE, 0), waiting, 9).millicpu == 2000


def test_waiting_runs_go_in_order():
    early, late = Entry(NOTHING, Resources(4000), 1), Entry(NOTHING, ONE, 2)
    assert offer(MACHINE, early, [late], 9).millicpu == 4000
    assert offer(MACHINE, late, [early], 9).millicpu == 0


def test_busy_runs_settle_on_equal_shares():
    def holding(cpus):
        return Entry(Resources(1000 * cpus), ONE, 0)

    assert offer(MACHINE, holding(3), [holding(1)], 9).millicpu == 2000
    assert offer(MACHINE, holding(2), [holding(2)], 9).millicpu == 2000


def wishing(gpu=1000, cpu=1000, among="ab", since=1):
    return Entry(NOTHING, None, since, Wish(Resources(cpu), gpu, tuple(among)), since)


def holding(cards, since=0):
    return Entry(Resources(1000, 0, whole(cards)), None, since, None, since)


def test_waiting_for_a_busy_card_keeps_no_cpu_idle_but_waiting_for_cpus_does():
    late, waiting = Entry(NOTHING, ONE, 2), wishing(cpu=4000, among="a")
    assert offer(MACHINE, late, [waiting, holding("a")], 99).millicpu == 3000
    assert offer(MACHINE, holding("a"), [waiting], 99).millicpu == 4000
    assert offer(MACHINE, late, [waiting, holding("b")], 99).millicpu == 0


def test_cards_go_to_the_earliest_even_if_it_needs_two():
    assert offer(MACHINE, wishing(since=2), [wishing(2000), holding("a")], 99).cards == ()
    assert offer(MACHINE, wishing(), [wishing(2000, since=2), holding("a")], 99).cards == whole("b")


def test_each_holder_gives_its_card_to_a_run_that_has_none_but_not_at_once():
    for mine, theirs in ("ab", "ba"):
        assert offer(MACHINE, holding(mine, 90), [wishing(), holding(theirs)], 99).cards == whole(mine)
        assert offer(MACHINE, holding(mine), [wishing(), holding(theirs)], 99).cards == ()


def test_of_two_runs_that_reach_for_one_card_at_the_same_moment_one_gets_it():
    first, second = (Ledger(name, name, MACHINE._replace(cards=whole("a"))) for name in "12")
    ours, theirs, allowed = scheduler_with(kind(gpu=1)), scheduler_with(kind(gpu=1)), []

    def overtaken(offered):
        allowed[:] = allowed or [second.book(theirs.demand)]
        return ours.demand(offered)

    assert (first.book(overtaken).cards, allowed[0].cards) == ((), whole("a"))


def test_a_run_that_is_limited_to_a_part_of_the_machine_uses_what_others_leave():
    Ledger("large", "name", MACHINE).book(scheduler_with(kind(cpu=3)).demand)
    assert Ledger("small", "name", Resources(2000, 100)).book(scheduler_with(kind(), kind()).demand) == ONE


def test_a_card_stays_booked_while_a_process_is_on_it():
    ledger = Ledger("run", "name", MACHINE)
    ledger.book(lambda offered: Demand(NOTHING, None, None, NOTHING), whole("a"))
    assert Ledger("other", "name", MACHINE).book(scheduler_with(kind(gpu=2)).demand) == NOTHING


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.tuples(kinds, st.integers(1, 4)), min_size=1, max_size=3), max_size=4), st.randoms())
def test_runs_that_book_in_any_order_never_overbook_and_all_end(runs, random):
    now, notices = 1000.0, {}

    class Board:
        def post(self, notice):
            notices[self] = notice

        def others(self):
            return [notice._replace(seen=now) for board, notice in notices.items() if board is not self]

        def withdraw(self):
            notices.pop(self, None)

    with mock.patch.multiple("tanada.engine.ledger", Board=Board, time=SimpleNamespace(time=lambda: now)):
        going = {}
        for groups in runs:
            now += 1
            tasks = [each for each, count in groups for _ in range(count)]
            going[scheduler_with(*tasks, allowance=NOTHING)] = Ledger("run", "name", MACHINE)
        for _ in range(500):
            for scheduler in random.sample(list(going), len(going)):
                now += random.choice([0.05, 20])
                if (turns := list(scheduler.running())) and random.random() < 0.7:
                    scheduler.finished(random.choice(turns), now, 1)
                if scheduler.idle:
                    going.pop(scheduler).close()
                    continue
                scheduler.allowance = going[scheduler].book(scheduler.demand)
                scheduler.decide(now)
                assert functools.reduce(Resources.plus, [each.using for each in going]).within(MACHINE)
    assert not going
