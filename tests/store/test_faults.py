"""Races between real processes, sudden deaths and a full disk."""

import os
import sys
import time
from pathlib import Path

import pytest

from tanada.errors import LeaseLost, StoreError
from tanada.store import lease as lease_module
from tanada.store import processes as process_facts
from tanada.store import schema
from tanada.store.gc import collect
from tanada.store.ownership import STALE_HEARTBEAT
from tanada.store.records import Changes, LogChunk, Status, StepRecord, new_run_id
from tanada.store.store import open_store

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

OWNER = """
    lease = open_store().runs.create(NewRun(new_run_id(), "n", "w"))
    lease.look_up(["k"])
    lease.commit(Changes(steps=[StepRecord("a", "op", Status.Completed), StepRecord("b", "op", Status.Running)]))
    print(lease.run_id, flush=True)
    sys.stdin.read()
"""


def edit_leases(store, **values):
    with store.database.write() as connection:
        connection.execute(schema.leases.update().values(values))


def test_eight_processes_create_one_store_at_once(settings, processes):
    code = """
        together()
        for _ in range(10):
            lease = open_store().runs.create(NewRun(new_run_id(), "n", "w", snapshot={"a.py": b"same"}))
            lease.commit(Changes(steps=[StepRecord("a", "op", Status.Completed)], status=Status.Completed))
        print("done", flush=True)
    """
    assert processes.results(processes.race(8, code)) == ["done"] * 8
    assert open_store(settings).runs.count("status = Completed") == 80


def test_one_process_wins_each_contest(store, finished, processes, put):
    run_id = finished(Changes(status=Status.Failed))
    store.models.register("m", {"$": "model", "blob": put(run_id)})
    code = """
        store, (run_id, index) = open_store(), sys.argv[1:]
        own = store.runs.create(NewRun(new_run_id(), "n", "w"))
        model = {"$": "model", "blob": store.artifacts.put(f"{own.run_id}/m", lambda sink: sink.write(index.encode()))}
        together()
        try:
            resumed = bool(store.runs.take_over(run_id))
        except InvalidInput:
            resumed = False
        claim, version = own.look_up(["k"])["k"], store.models.register("m", model).version
        print(resumed, claim, version, store.models.set_alias("m", "live", version, expected=None), flush=True)
        sys.stdin.read()
    """
    lines = processes.results(processes.race(4, code, run_id))
    resumed, claims, versions, promoted = map(sorted, zip(*map(str.split, lines), strict=True))
    assert resumed == promoted == ["False", "False", "False", "True"]
    assert claims == ["busy", "busy", "busy", "claimed"]
    assert versions == ["2", "3", "4", "5"]


@pytest.mark.parametrize(
    "notice",
    [
        lambda store, run_id, start: store.runs.get(run_id).status == Status.Failed,
        lambda store, run_id, start: [run.id for run in store.runs.search("status = Failed").runs] == [run_id],
        lambda store, run_id, start: start().look_up(["k"]) == {"k": "claimed"},
    ],
    ids=["get", "search", "claim"],
)
def test_a_killed_owner_leaves_a_failed_run_that_resumes(store, start, processes, notice):
    owner = processes.spawn(OWNER)
    run_id = owner.stdout.readline().strip()
    assert not notice(store, run_id, start)
    owner.kill()
    if hasattr(os, "waitid"):
        os.waitid(os.P_PID, owner.pid, os.WEXITED | os.WNOWAIT)  # leaves a zombie
    else:
        owner.wait()
    assert notice(store, run_id, start)
    assert f"`tanada resume {run_id}`" in store.runs.get(run_id).error
    assert [step.status for step in store.runs.steps(run_id)] == [Status.Completed, Status.Failed]
    store.runs.take_over(run_id).commit(Changes(status=Status.Completed))
    assert store.runs.get(run_id).status == Status.Completed


def test_a_reused_pid_does_not_look_alive(store, start):
    lease = start()
    edit_leases(store, birth="1")
    assert store.runs.get(lease.run_id).status == Status.Failed


def test_psutil_tells_the_living_from_the_dead_where_there_is_no_proc(processes, monkeypatch):
    monkeypatch.setattr(process_facts, "_linux_host", lambda: None)
    child = processes.spawn("sys.stdin.read()")
    assert process_facts.birth_of(child.pid) == process_facts.birth_of(child.pid) != process_facts.GONE
    processes.output(child)
    assert process_facts.birth_of(child.pid) == process_facts.GONE


def test_only_an_owner_elsewhere_is_judged_by_its_heartbeat(store, start, monkeypatch):
    lease, long_ago = start(), time.time() - 2 * STALE_HEARTBEAT
    edit_leases(store, heartbeat=long_ago)
    assert store.runs.get(lease.run_id).status == Status.Running
    edit_leases(store, host="elsewhere", birth="1")
    monkeypatch.setattr(lease_module, "HEARTBEAT_INTERVAL", 0)
    lease.heartbeat()
    assert store.runs.get(lease.run_id).status == Status.Running
    edit_leases(store, heartbeat=long_ago)
    store.runs.take_over(lease.run_id)
    with pytest.raises(LeaseLost):
        lease.commit(Changes(status=Status.Completed))


def test_a_run_handed_to_a_process_lives_and_dies_with_it(store, start, processes):
    adopted, dropped = start(status=Status.Queued), start(status=Status.Queued)
    code = "together(); open_store().runs.adopt(*sys.argv[1:3]).commit(Changes(status=Status.Completed))"
    child = processes.spawn(code, adopted.run_id, adopted.token)
    for lease in (adopted, dropped):
        lease.hand_to(child.pid)
    assert store.runs.count("status = Queued") == 2
    processes.output(child)
    adopted.hand_to(child.pid)
    assert [store.runs.get(lease.run_id).status for lease in (adopted, dropped)] == [Status.Completed, Status.Failed]


@pytest.mark.parametrize("commits", [1, 7, 40])
def test_every_acknowledged_commit_survives_a_kill(store, processes, commits):
    code = """
        store = open_store()
        lease = store.runs.create(NewRun(sys.argv[1], "n", "w"))
        for index in range(10**6):
            blob = store.artifacts.put(f"{lease.run_id}/{index}", lambda sink: sink.write(b"%d" % index * 1000))
            steps = [StepRecord(f"{index}.{part}", "op", Status.Completed, output=[blob]) for part in range(50)]
            lease.commit(Changes(steps=steps, metrics={"commits": index + 1}))
            print(index, flush=True)
    """
    run_id = new_run_id()
    writer = processes.spawn(code, run_id)
    for _ in range(commits):
        writer.stdout.readline()
    writer.kill()
    writer.wait()
    acknowledged = commits + len(writer.stdout.readlines())
    collect(store)
    steps, recorded = store.runs.steps(run_id), store.runs.get(run_id).metrics["commits"]
    assert len(steps) == 50 * recorded >= 50 * acknowledged
    contents = [Path(store.artifacts.local_path(step.output[0].key)).read_bytes() for step in steps[::50]]
    assert contents == [b"%d" % index * 1000 for index in range(recorded)]
    assert len(list(store.artifacts.files())) == recorded


def test_gc_beside_runs_that_pass_blobs_on_never_takes_one_in_use(store, processes):
    code = """
        store = open_store()
        together()
        if sys.argv[1] == "0":
            while store.runs.count("name = last") < 2:
                collect(store)
        else:
            for _ in range(60):
                maker, user = (store.runs.create(NewRun(new_run_id(), "n", "w")) for _ in "ab")
                blob = store.artifacts.put(f"{maker.run_id}/a", lambda sink: sink.write(b"abc"))
                maker.commit(Changes(result=[blob], status=Status.Completed))
                store.runs.delete(maker.run_id)
                try:
                    user.keep([blob])
                    user.commit(Changes(result=[blob], status=Status.Completed))
                except NotFound:
                    user.commit(Changes(status=Status.Canceled))
            store.runs.rename(user.run_id, "last")
    """
    first, *others = processes.race(3, code)
    processes.results([*others, first])
    collect(store)
    kept = {store.runs.result(run.id)[0].key for run in store.runs.search("status = Completed", limit=None).runs}
    assert kept
    assert {file.key for file in store.artifacts.files()} == kept


def test_a_full_database_says_so_and_loses_nothing(store, start):
    lease, log = start(), Changes(logs=[LogChunk("a", 1, "x" * 2_000_000)])
    lease.commit(Changes(steps=[StepRecord("a", "op", Status.Completed)]))
    with store.database.read() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 200")
    with pytest.raises(StoreError, match="disk is full"):
        lease.commit(log)
    assert (len(store.runs.steps(lease.run_id)), list(store.runs.logs(lease.run_id))) == (1, [])
    store.close()  # a new connection has no such limit
    lease.commit(log)
    assert len(list(store.runs.logs(lease.run_id))) == 1


@posix_only
def test_files_that_cannot_grow_give_clear_errors_and_lose_nothing(store, processes):
    code = """
        import resource, numpy
        store = open_store()
        lease = store.runs.create(NewRun(sys.argv[1], "n", "w"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        try:
            store.artifacts.put(f"{lease.run_id}/a", lambda sink: numpy.save(sink, numpy.zeros(10**6)))
        except StoreError as error:
            print(error)
        try:
            for index in range(10**4):
                lease.commit(Changes(steps=[StepRecord(str(index), "op", Status.Completed, output="x" * 50_000)]))
        except StoreError as error:
            print(error)
            print(index)
    """
    run_id = new_run_id()
    artifact_error, database_error, committed = processes.run(code, run_id).splitlines()
    assert "disk is full" in artifact_error
    assert "disk is full" in database_error
    assert len(store.runs.steps(run_id)) == int(committed) > 0
    assert list(store.artifacts.files()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_opens_the_store_anew(store, processes):
    code = """
        parent = open_store()
        if os.fork() == 0:
            open_store().runs.create(NewRun("child", "n", "w"))
            os._exit(open_store() is parent)
        print(os.wait()[1], parent.runs.get("child").status)
    """
    assert processes.run(code) == "0 Failed"
