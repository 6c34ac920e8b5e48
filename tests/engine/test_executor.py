"""The contract of an executor."""

import os
import time

import pytest

import tanada as td
from tanada.devices.device import Assignment
from tanada.engine import access, code
from tanada.engine.local import LocalExecutor
from tanada.engine.messages import Answer, Ask, Begin, Failed, Finished, Logged, Printed, Started
from tanada.engine.plan import Kind, Policy, Task


@pytest.fixture(params=[LocalExecutor])
def executor(request, tmp_path):
    executor = request.param(Begin("run", str(tmp_path), str(tmp_path)), "packages", {}, str(tmp_path))
    yield executor
    executor.close()


def dispatch(executor, function, *values):
    kind = Kind(0, "op", Policy(), code.pack(td.operator(function), foreign=False)[0])
    executor.dispatch(7, kind, [Task(f"op[{value}]", kind, {"x": value}) for value in values], Assignment())


def events_until(executor, *kinds):
    events, deadline = [], time.monotonic() + 60
    while not any(isinstance(event, kinds) for event in events):
        assert time.monotonic() < deadline
        for turn, event in executor.poll(0.1):
            assert turn == 7
            events.append(event)
    return events


def test_what_a_task_says_comes_before_its_end(executor):
    def double(x: int) -> int:
        print("hello")
        td.log_metric("seen", x)
        return 2 * x

    dispatch(executor, double, 4)
    events = events_until(executor, Finished)
    assert {type(event) for event in events[:-1]} == {Started, Printed, Logged}
    assert events[-1].output == 8


def test_a_failure_ends_the_turn(executor):
    def invert(x: int) -> float:
        return 1 / x

    dispatch(executor, invert, 0, 1)
    assert "ZeroDivisionError" in events_until(executor, Failed, Finished)[-1].error
    assert executor.poll(0.2) == []


def test_a_task_asks_its_coordinator(executor):
    def curious(x: int) -> str:
        return access.host.ask("question", x)

    dispatch(executor, curious, 1)
    assert events_until(executor, Ask)[-1] == Ask("question", (1,))
    executor.answer(7, Answer("answer"))
    assert events_until(executor, Finished)[-1].output == "answer"


def test_a_killed_turn_fails_with_the_reason(executor, ends):
    def hang(x: int) -> None:
        print(os.getpid())
        time.sleep(600)

    dispatch(executor, hang, 1)
    pid = events_until(executor, Printed)[-1].text
    executor.kill(7, "enough")
    assert events_until(executor, Failed) == [Failed("enough")]
    assert ends(pid)
