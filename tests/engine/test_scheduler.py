from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tanada.engine.board import Entry
from tanada.engine.ledger import offer
from tanada.engine.plan import Kind, Policy, Task
from tanada.engine.resources import Resources
from tanada.engine.scheduler import QUEUE_LIMIT, Continue, Dispatch, Release, Scheduler, TimeOut

MACHINE = Resources(4000, 100)


def kind(cpu=1, memory=0, **policy):
    return Kind(0, "op", Policy(Resources(int(cpu * 1000), memory), **policy), None)


def scheduler_with(*kinds, workers=32, allowance=MACHINE):
    scheduler = Scheduler(workers)
    scheduler.allowance = allowance
    for number, each in enumerate(kinds):
        scheduler.submit(Task(f"t{number}", each, {}))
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


kinds = st.builds(kind, st.sampled_from([0.5, 1, 2, 4]), st.sampled_from([0, 40, 100]), retries=st.integers(0, 2))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(kinds, st.integers(1, 30)), min_size=1, max_size=4), st.integers(1, 6), st.randoms())
def test_any_order_of_events_ends_each_task_once_within_the_limits(groups, workers, random):
    scheduler = scheduler_with(workers=workers)
    later = [Task(f"{group}.{n}", each, {}) for group, (each, count) in enumerate(groups) for n in range(count)]
    random.shuffle(later)
    everything, turns, endings, paused, now = list(later), {}, Counter(), set(), 0.0
    while later or not scheduler.idle:
        now += 1
        assert now < 20_000
        for _ in range(min(len(later), random.randint(0, 9) + scheduler.idle)):
            scheduler.submit(later.pop())
        promised = scheduler.demand(MACHINE).use
        for command in scheduler.decide(now):
            if isinstance(command, Dispatch):
                turns[command.turn] = list(command.tasks)
            elif isinstance(command, Continue):
                paused.remove(command.turn)
        assert promised.within(MACHINE)
        assert len(turns) <= workers
        used = [tasks[0].kind.policy.resources for tasks in turns.values()]
        cpu = sum(tasks[0].kind.policy.resources.millicpu for turn, tasks in turns.items() if turn not in paused)
        assert scheduler.using == Resources(cpu, sum(each.memory for each in used))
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
        else:
            endings[scheduler.finished(turn, now, random.choice([1e-5, 1])).name] += 1
            del tasks[0]
        if not tasks:
            del turns[turn]
    assert endings == {task.name: 1 for task in everything}
    assert scheduler.using == Resources()


ONE, NOTHING = Resources(1000), Resources()


def test_a_run_gets_only_what_others_do_not_hold():
    assert offer(MACHINE, Entry(NOTHING, ONE, 0), [Entry(Resources(3000, 70), None, 0)], 9) == Resources(1000, 30)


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
