import dataclasses
import math
import threading
from array import array

import pytest
from sqlalchemy import func, select

from tanada.errors import InvalidInput, LeaseLost, NotFound, StoreError
from tanada.store import schema
from tanada.store.records import RUN_ID, Changes, CurveChunk, Link, LogChunk, Status, StepRecord, new_run_id
from tanada.values.encoded import Blob, digest_of, dumps


def curve(step, attempt, points, name="loss"):
    return CurveChunk(step, attempt, name, array("q", points), array("d", points.values()))


def points(store, run_id, step, name="loss"):
    return dict(zip(*store.runs.curves(run_id)[step, name], strict=True))


def test_ids_are_distinct_and_of_the_shape_that_gc_knows():
    ids = {new_run_id() for _ in range(5000)}
    assert len(ids) == 5000
    assert all(map(RUN_ID.fullmatch, ids))


def test_a_run_is_read_back(store, start):
    files, packages = {"a.py": b"x = 1", "b/é.py": b"x = 1"}, {"numpy": "2.0"}
    lease = start(
        name="初回", inputs={"n": [1]}, tags={"team": "ads"}, details={"git": None}, snapshot=files, packages=packages
    )
    run = store.runs.get(lease.run_id)
    assert (run.name, run.kind, run.status, run.tags, run.finished) == (
        "初回",
        "workflow",
        "Running",
        {"team": "ads"},
        None,
    )
    assert (store.runs.inputs(run.id), store.runs.details(run.id)) == ({"n": [1]}, {"git": None})
    assert (store.runs.snapshot(run.id), store.runs.packages(run.id)) == (files, packages)
    lease.commit(Changes(result="early"))
    assert store.runs.result(run.id) is None
    lease.commit(Changes(status=Status.Completed, result=[0.5]))
    run = store.runs.get(run.id)
    assert (run.status, store.runs.result(run.id)) == (Status.Completed, [0.5])
    assert run.created == run.started <= run.finished


def test_a_queued_run_starts_when_it_runs(store, start):
    lease = start(status=Status.Queued)
    lease.commit(Changes(status=Status.Preparing))
    assert store.runs.get(lease.run_id).started is None
    lease.commit(Changes(status=Status.Running))
    assert store.runs.get(lease.run_id).started is not None


def test_params_and_metrics_keep_their_types_and_values(store, finished):
    values = [None, True, False, 0, 1, 1.0, -0.0, 2**63 + 1, 10**400, 5e-324, math.nan, -math.inf, "", "007", "null"]
    params = {f"p{index}": value for index, value in enumerate([*values, "NaN", "0x10", "a\0\udcff'\"%"])}
    metrics = {"nan": math.nan, "inf": math.inf, "rows": 3, "a.b": 0.1 + 0.2}
    run = store.runs.get(finished(Changes(metrics=metrics), params={**params, "vast": -(10**5000)}))
    assert run.params.pop("vast") == -(10**5000)
    assert {name: repr(value) for name, value in run.params.items()} == {n: repr(v) for n, v in params.items()}
    assert {name: repr(value) for name, value in run.metrics.items()} == {n: repr(v) for n, v in metrics.items()}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"params": {"a": [1]}}, 'param "a" must be'),
        ({"tags": {"a": 1}}, 'tag "a" must be a text'),
        ({"tags": {"": "x"}}, "name of a tag"),
        ({"name": None}, "name must be a text"),
        ({"status": Status.Completed}, "cannot be Completed"),
    ],
)
def test_a_bad_run_is_refused_whole(store, start, fields, message):
    with pytest.raises(InvalidInput, match=message):
        start(**fields)
    assert store.runs.count() == 0


def test_facts_are_dropped_before_they_are_set(store, start):
    lease = start(params={"a": 1, "b": 2}, tags={"t": "x"})
    lease.commit(Changes(metrics={"m": 1, "n": 2}))
    lease.commit(Changes(dropped_params=["a", "b"], params={"b": 3}, dropped_metrics=["m"]))
    run = store.runs.get(lease.run_id)
    assert (run.params, run.metrics) == ({"b": 3}, {"n": 2})
    lease.commit(Changes(reset_facts=True, metrics={"z": 0}))
    run = store.runs.get(lease.run_id)
    assert (run.params, run.metrics, run.tags) == ({}, {"z": 0}, {"t": "x"})


def test_a_run_is_found_by_a_unique_prefix(store, start):
    for run_id in ("abc", "abcd", "abx"):
        start(id=run_id)
    assert [store.runs.get(prefix).id for prefix in ("abc", "abcd", "abx")] == ["abc", "abcd", "abx"]
    assert store.runs.get(start().run_id[:4]).status == "Running"
    with pytest.raises(InvalidInput, match='Several run ids start with "ab"'):
        store.runs.get("ab")
    with pytest.raises(NotFound, match='Did you mean "abcd"'):
        store.runs.get("xbcd")
    with pytest.raises(NotFound):
        store.runs.get("a%")
    with pytest.raises(InvalidInput, match="not empty"):
        store.runs.delete("")
    with pytest.raises(InvalidInput, match="exists already"):
        start(id="abc")


def test_every_field_of_a_step_is_read_back(store, start, put):
    lease = start()
    logged = {
        "params": {"a": 1},
        "metrics": {"m": math.nan},
        "artifacts": {"f": {"$": "file", "blob": put(lease.run_id)}},
    }
    step = StepRecord(
        "fit[3]", "m.fit", Status.Failed, 2, 1.5, 2.5, [1, "x"], "boom", ("a", "b"), "miss", "why", "ck", "rk",
        {"code": "c", "inputs": {"a": "1"}}, ("run", "other"), logged, 2**40,
    )  # fmt: skip
    lease.commit(Changes(steps=[step]))
    stored = store.runs.step(lease.run_id, "fit[3]")
    assert dumps(stored.logged) == dumps(logged)
    assert dataclasses.replace(stored, logged=logged) == step
    with pytest.raises(NotFound, match=r'Did you mean "fit\[3\]"'):
        store.runs.step(lease.run_id, "fit[4]")


def test_steps_keep_the_order_of_their_first_record(store, start):
    lease = start()
    lease.commit(Changes(steps=[StepRecord(name, "op", Status.Queued) for name in "cab"]))
    lease.commit(Changes(steps=[StepRecord("d", "op", Status.Running), StepRecord("c", "op", Status.Completed)]))
    assert [step.name for step in store.runs.steps(lease.run_id)] == list("cabd")
    assert [step.name for step in store.runs.steps(lease.run_id, limit=2, offset=1)] == list("ab")
    assert store.runs.step_counts(lease.run_id) == {Status.Queued: 2, Status.Running: 1, Status.Completed: 1}
    lease.commit(Changes(status=Status.Canceled))
    assert store.runs.step_counts(lease.run_id) == {Status.Canceled: 3, Status.Completed: 1}


def test_a_large_value_is_stored_once_outside_the_rows(store, finished):
    large = list(range(100_000))
    step = StepRecord("a", "op", Status.Completed, output=large)
    run_id = finished(Changes(steps=[step], result=large), inputs={"large": large})
    assert (
        store.runs.steps(run_id)[0].output == store.runs.result(run_id) == store.runs.inputs(run_id)["large"] == large
    )
    with store.database.read() as connection:
        assert connection.scalar(select(func.length(schema.steps.c.output))) < 100


def test_documents_are_read_by_digest(store, finished):
    finished(Changes(documents={digest_of(b"code"): b"code"}))
    assert store.document(digest_of(b"code")) == b"code"
    with pytest.raises(NotFound):
        store.document(digest_of(b"other"))


def test_a_commit_is_all_or_nothing(store, start):
    lease, step = start(), StepRecord("a", "op", Status.Completed)
    with pytest.raises(InvalidInput, match='metric "m" must be a number'):
        lease.commit(Changes(steps=[step], logs=[LogChunk("a", 1, "x")], metrics={"m": "high"}))
    assert store.runs.steps(lease.run_id) == list(store.runs.logs(lease.run_id)) == []


def test_a_blob_that_was_never_written_is_not_published(store, start):
    lease = start()
    output = {"$": "file", "blob": Blob(f"{lease.run_id}/none", 1, None)}
    with pytest.raises(StoreError, match="missing"):
        lease.commit(Changes(steps=[StepRecord("a", "op", Status.Completed, output=output)]))
    assert store.runs.steps(lease.run_id) == []


def test_a_later_attempt_replaces_a_curve_from_its_first_point(store, start):
    lease = start()
    lease.commit(
        Changes(curves=[curve("a", 1, {0: 9, 1: 8}), curve("b", 1, {0: math.inf}), curve("a", 1, {2: 7, 3: 6})])
    )
    lease.commit(Changes(curves=[curve("a", 2, {}), curve("a", 2, {2: 5})], status=Status.Failed))
    assert points(store, lease.run_id, "a") == {0: 9, 1: 8, 2: 5}
    store.runs.take_over(lease.run_id).commit(Changes(curves=[curve("a", 2, {1: 4})]))
    assert store.runs.curves(lease.run_id)["a", "loss"] == (array("q", [0, 1]), array("d", [9, 4]))
    assert points(store, lease.run_id, "b") == {0: math.inf}


def test_logs_are_followed_with_a_cursor(store, start):
    lease = start()
    chunks = [LogChunk("ab"[index % 2], 1, f"行{index}\0\udcff\n") for index in range(450)]
    lease.commit(Changes(logs=chunks))
    read = list(store.runs.logs(lease.run_id))
    assert [chunk for _, chunk in read] == chunks
    assert [chunk for _, chunk in store.runs.logs(lease.run_id, step="b")] == chunks[1::2]
    lease.commit(Changes(logs=[LogChunk("a", 2, "more")]))
    assert [chunk.text for _, chunk in store.runs.logs(lease.run_id, after=read[-1][0])] == ["more"]


def test_links_are_recorded_once(store, finished):
    links = [Link("", "input", "file", "/b.csv"), Link("register", "output", "model", "churn:3")]
    assert store.runs.links(finished(Changes(links=links * 2))) == links


def test_a_reused_step_gets_its_curves_and_logs_once(store, start, finished):
    first = finished(
        Changes(curves=[curve("a", 1, {0: 1, 1: 2}), curve("a", 2, {1: 3})], logs=[LogChunk("a", 1, "hi")])
    )
    lease, hit = start(), StepRecord("b", "op", Status.Completed, reused_from=(first, "a"))
    twin = StepRecord("c", "op", Status.Completed, reused_from=(lease.run_id, "b"))
    lease.commit(Changes(steps=[hit, twin]))
    lease.commit(Changes(steps=[hit], status=Status.Failed))
    store.runs.delete(first)
    store.runs.take_over(lease.run_id).commit(Changes(steps=[hit, twin]))
    assert points(store, lease.run_id, "b") == points(store, lease.run_id, "c") == {0: 1, 1: 3}
    assert [chunk for _, chunk in store.runs.logs(lease.run_id)] == [("b", 1, "hi"), ("c", 1, "hi")]


def test_resuming_replaces_what_changed(store, finished):
    steps = [StepRecord("kept", "op", Status.Completed), StepRecord("gone", "op", Status.Running)]
    emitted = {
        "curves": [curve("gone", 1, {0: 1})],
        "logs": [LogChunk("gone", 1, "x")],
        "links": [Link("gone", *"abc")],
    }
    run_id = finished(Changes(steps, **emitted, status=Status.Failed, error="boom"), snapshot={"a.py": b"1"})
    lease = store.runs.take_over(run_id)
    run = store.runs.get(run_id)
    assert (run.status, run.error, run.finished, store.runs.count("boom")) == (Status.Running, None, None, 0)
    assert [step.status for step in store.runs.steps(run_id)] == [Status.Completed, Status.Failed]
    lease.commit(Changes(dropped_steps=["gone"], inputs={"n": 2}, details={}, snapshot={}, packages={"p": "2"}))
    assert [step.name for step in store.runs.steps(run_id)] == ["kept"]
    assert (store.runs.curves(run_id), list(store.runs.logs(run_id)), store.runs.links(run_id)) == ({}, [], [])
    assert (store.runs.inputs(run_id), store.runs.snapshot(run_id)) == ({"n": 2}, {})
    assert store.runs.packages(run_id) == {"p": "2"}


def test_only_a_stopped_run_is_taken_over(store, start, finished):
    with pytest.raises(InvalidInput, match="still Running"):
        store.runs.take_over(start().run_id)
    with pytest.raises(InvalidInput, match="tanada rerun"):
        store.runs.take_over(finished())


def test_cancel_reaches_the_owner_but_not_the_next_one(store, start):
    lease = start()
    assert not lease.heartbeat()
    assert store.runs.request_cancel(lease.run_id)
    assert lease.heartbeat()
    lease.commit(Changes(status=Status.Canceled))
    assert not store.runs.request_cancel(lease.run_id)
    assert not lease.heartbeat()
    assert not store.runs.take_over(lease.run_id).heartbeat()


def test_a_lease_is_adopted_once_and_fences_its_last_holder(store, start):
    old = start(status=Status.Queued)
    new = store.runs.adopt(old.run_id, old.token)
    with pytest.raises(LeaseLost):
        store.runs.adopt(old.run_id, old.token)
    for write in (lambda: old.commit(Changes(metrics={"m": 1})), old.heartbeat, lambda: old.look_up(["k"])):
        with pytest.raises(LeaseLost):
            write()
    new.commit(Changes(status=Status.Completed))
    assert store.runs.get(old.run_id).metrics == {}
    with pytest.raises(LeaseLost):
        new.commit(Changes(status=Status.Failed))


def test_an_abandoned_run_reads_failed(store, start):
    lease = start()
    lease.abandon()
    assert store.runs.get(lease.run_id).status == Status.Failed


def test_tags_notes_and_name_are_edited(store, finished):
    run_id = finished(tags={"old": "1", "kept": "2"})
    store.runs.tag(run_id, {"kept": "3", "new": ""}, remove=["old", "never"])
    store.runs.set_notes(run_id, "見てください")
    store.runs.rename(run_id, "best")
    run = store.runs.get(run_id)
    assert (run.tags, run.notes, run.name) == ({"kept": "3", "new": ""}, "見てください", "best")


def test_deleting_takes_the_children_and_every_row(store, start, finished, put):
    other = finished()
    with store.database.read() as connection:
        before = {table: connection.execute(table.select()).all() for table in schema.metadata.sorted_tables}
    step = StepRecord("a", "op", Status.Completed, output=[put(other)])
    parent = finished(
        Changes([step], [curve("a", 1, {0: 1})], [LogChunk("a", 1, "x")], [Link(*"abcd")]), params={"a": 1}
    )
    child = finished(parent_id=parent)
    grandchild = start(parent_id=child)
    with pytest.raises(InvalidInput, match=f"child run {grandchild.run_id} is Running.*tanada cancel"):
        store.runs.delete(parent)
    grandchild.commit(Changes(status=Status.Canceled))
    assert store.runs.delete(parent) == [parent, child, grandchild.run_id]
    with store.database.read() as connection:
        changed = [table.name for table, rows in before.items() if connection.execute(table.select()).all() != rows]
    assert changed == ["deleted_runs"]


def test_threads_share_a_store(store, finished):
    def record(index):
        for _ in range(5):
            store.runs.get(finished(params={"thread": index}))

    threads = [threading.Thread(target=record, args=[index]) for index in range(20)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert store.runs.count("status = Completed") == 100
