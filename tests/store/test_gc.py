import pytest

from tanada.errors import NotFound
from tanada.store.gc import collect
from tanada.store.records import Changes, NewRun, Status, StepRecord, new_run_id
from tanada.store.store import open_store
from tanada.values.encoded import digest_of


def keys(store):
    return {file.key for file in store.artifacts.files()}


def done(output, **fields):
    return StepRecord("a", "op", Status.Completed, output=output, **fields)


def test_only_unused_blobs_of_ended_runs_are_freed(store, start, put):
    run_id = new_run_id()
    blobs = given, detail, output, logged, result, stray = [put(run_id) for _ in range(6)]
    lease = start(id=run_id, inputs={"a": [given]}, details={"b": (detail,)})
    lease.commit(Changes(steps=[done([output, "x" * 300_000], logged={"artifacts": {"a": [logged]}})]))
    assert collect(store, grace_period=0) == (0, 0)
    lease.commit(Changes(status=Status.Completed, result=[result]))
    assert collect(store, dry_run=True) == (1, 3)
    assert store.artifacts.exists(stray.key)
    assert collect(store) == (1, 3)
    assert keys(store) == {blob.key for blob in blobs[:-1]}
    assert len(store.runs.step(run_id, "a").output[1]) == 300_000
    store.runs.delete(run_id)
    assert collect(store, dry_run=True) == collect(store)
    assert keys(store) == set()
    assert collect(store) == (0, 0)


def test_the_output_that_a_resumed_step_replaced_is_freed(store, start, put):
    lease = start()
    lease.commit(Changes(steps=[done([put(lease.run_id)])], status=Status.Failed))
    new = put(lease.run_id)
    store.runs.take_over(lease.run_id).commit(Changes(steps=[done([new])], status=Status.Completed))
    collect(store)
    assert keys(store) == {new.key}


def test_files_of_a_run_not_recorded_yet_get_a_grace_period(store, put):
    put(new_run_id())
    assert collect(store) == (0, 0)
    assert collect(store, grace_period=-60) == (1, 3)


@pytest.mark.parametrize("how", ["look_up", "keep", "input", "register"])
def test_a_blob_outlives_its_run_while_something_uses_it(store, start, put, how):
    maker = start()
    model = {"$": "model", "blob": put(maker.run_id)}
    maker.commit(Changes(steps=[done(model, cache_key="k")], status=Status.Completed))
    {
        "look_up": lambda: start().look_up(["k"]),
        "keep": lambda: start().keep(model),
        "input": lambda: start(inputs={"model": model}),
        "register": lambda: store.models.register("m", model),
    }[how]()
    store.runs.delete(maker.run_id)
    collect(store, grace_period=-60)
    assert keys(store) == {model["blob"].key}


def test_a_blob_that_is_kept_after_gc_chose_it_survives(store, start, finished, put, monkeypatch):
    blob, user, write = put(finished()), start(), store.database.write

    def keep_first():
        monkeypatch.undo()
        user.keep([blob])
        return write()

    monkeypatch.setattr(store.database, "write", keep_first)
    assert collect(store) == (0, 0)
    assert keys(store) == {blob.key}


def test_a_document_goes_with_the_last_run_that_uses_it(store, finished):
    code, files = digest_of(b"code"), {"shared.py": b"shared"}
    first = finished(Changes(documents={code: b"code"}), snapshot={**files, "own.py": b"own"}, packages={"a": "1"})
    second = finished(Changes(steps=[done(1, basis={"code": code})]), snapshot=files, packages={"a": "1"})
    assert collect(store) == (0, 0)
    store.runs.delete(first)
    assert collect(store).files == 2  # own.py and the manifest that lists it
    assert (store.runs.snapshot(second), store.runs.packages(second), store.document(code)) == (
        files,
        {"a": "1"},
        b"code",
    )
    store.runs.delete(second)
    collect(store)
    with pytest.raises(NotFound):
        store.document(code)


def test_a_snapshot_that_is_used_again_after_gc_chose_it_survives(store, finished, monkeypatch):
    files, again = {"a.py": b"code"}, []
    store.runs.delete(finished(snapshot=files))

    def use_first():
        monkeypatch.undo()
        again.append(finished(snapshot=files))
        return store.database.write()

    monkeypatch.setattr(store.database, "write", use_first)
    assert collect(store) == (0, 0)
    assert store.runs.snapshot(again[0]) == files


def test_checkpoints_stay_while_their_run_can_resume(store, start, finished):
    kept = [start().run_id, finished(Changes(status=Status.Failed)), new_run_id(), "my-notes"]
    deleted = finished(Changes(status=Status.Canceled))
    for name in (*kept, deleted, finished()):
        (store.checkpoints / name / "step").mkdir(parents=True)
        (store.checkpoints / name / "step" / "weights").write_bytes(b"12345")
    store.runs.delete(deleted)
    assert collect(store, dry_run=True) == collect(store) == (2, 10)
    assert {path.name for path in store.checkpoints.iterdir()} == set(kept)


def test_files_that_are_not_ours_are_left_alone(store, finished, tmp_path):
    root, run_id = store.settings.home / "artifacts", finished()
    theirs = [root / "notes.txt", root / "photos/a.jpg", root / run_id / "deep/a", root / run_id / ".hidden"]
    theirs.append(tmp_path / "elsewhere/a")
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (root / finished()).symlink_to(tmp_path / "elsewhere")
    assert collect(store, grace_period=-60) == (0, 0)
    assert all(path.exists() for path in theirs)


def test_an_object_store_is_collected_too(settings, memory_url):
    store = open_store(settings._replace(artifacts_url=memory_url))
    lease = store.runs.create(NewRun(new_run_id(), "n", "w"))
    names = f"{lease.run_id}/used", f"{lease.run_id}/stray", f"{new_run_id()}/early"
    used, _, early = (store.artifacts.put(name, lambda sink: sink.write(b"abc")) for name in names)
    lease.commit(Changes(status=Status.Completed, result=[used]))
    assert collect(store) == (1, 3)
    assert keys(store) == {used.key, early.key}
