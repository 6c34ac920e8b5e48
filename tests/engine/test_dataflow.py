from hypothesis import given, settings
from hypothesis import strategies as st

from tanada.engine.dataflow import Dataflow
from tanada.engine.facts import Facts
from tanada.engine.plan import Kind, Node, Plan, Policy, Ref

KIND = Kind(0, "op", Policy(), None)


def total(data):
    return sum(map(total, data)) if isinstance(data, list) else data


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.randoms(), st.integers(1, 25))
def test_any_order_of_completion_gives_what_running_in_sequence_gives(random, size):
    nodes, expected = [], []
    for number in range(size):
        earlier = random.sample(range(number), min(number, random.randint(0, 3)))
        node = Node(f"n{number}", KIND, {"x": [number, *map(Ref, earlier)]}, "f.py:1")
        node.needs, node.over = tuple(earlier), random.choice([None, "x"])
        values = [number, *(expected[n] for n in earlier)]
        expected.append([total(item) + 1 for item in values] if node.over else total(values) + 1)
        nodes.append(node)
    flow, running, count = Dataflow(Plan(nodes, [KIND], list(map(Ref, range(size))), None), None), [], 0
    while not flow.finished:
        running += flow.take(random.randint(1, 4))
        task = running.pop(random.randrange(len(running)))
        flow.complete(task, total(task.arguments["x"]) + 1)
        count += 1
    assert (flow.result(), running, count) == (expected, [], flow.total)


def test_a_map_makes_tasks_only_as_they_are_taken():
    node = Node("wide", KIND, {"x": list(range(1_000_000))}, "f.py:1")
    node.over = "x"
    assert [task.name for task in Dataflow(Plan([node], [KIND], None, None), None).take(2)] == ["wide[0]", "wide[1]"]


def test_a_name_that_a_second_step_logs_is_qualified_for_both():
    facts = Facts(reserved=["depth"])
    facts.log("a", {"loss": 1, "depth": 7})
    assert facts.take() == ({"loss": 1, "a.depth": 7}, [])
    facts.log("b", {"loss": 2})
    assert facts.take() == ({"a.loss": 1, "b.loss": 2}, ["loss"])
