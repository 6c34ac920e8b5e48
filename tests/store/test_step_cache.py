import pytest

from tanada.errors import NotFound
from tanada.store.records import Changes, Status, StepRecord


def cached(key, status=Status.Completed, name="a", **fields):
    return Changes(steps=[StepRecord(name, "op", status, cache_key=key, **fields)])


def test_a_key_is_claimed_then_busy_then_a_hit(start):
    first, second = start(), start()
    assert first.look_up(["k"]) == first.look_up(["k", "k"]) == {"k": "claimed"}
    first.commit(cached("k", Status.Running))
    assert second.look_up(["k", "other"]) == {"k": "busy", "other": "claimed"}
    first.commit(cached("k", output=7))
    hit = second.look_up(["k"])["k"]
    assert (hit.run_id, hit.step.name, hit.step.output) == (first.run_id, "a", 7)


@pytest.mark.parametrize(
    "give_up",
    [
        lambda lease: lease.release(["k"]),
        lambda lease: lease.commit(cached("k", Status.Failed)),
        lambda lease: lease.commit(Changes(status=Status.Canceled)),
    ],
)
def test_a_claim_is_freed_only_by_its_holder(start, give_up):
    holder, waiter = start(), start()
    holder.look_up(["k"])
    give_up(start())
    assert waiter.look_up(["k"]) == {"k": "busy"}
    give_up(holder)
    assert waiter.look_up(["k"]) == {"k": "claimed"}


def test_many_keys_are_looked_up_at_once(start):
    keys = [f"k{index}" for index in range(1200)]
    start().commit(
        Changes(steps=[StepRecord(key, "op", Status.Completed, output=key, cache_key=key) for key in keys[::2]])
    )
    found = start().look_up(keys)
    assert [found[key].step.output for key in keys[::2]] == keys[::2]
    assert {found[key] for key in keys[1::2]} == {"claimed"}


def test_a_result_whose_blob_is_gone_is_no_hit(store, start, put):
    old, new = start(), start()
    old_blob, new_blob = put(old.run_id), put(new.run_id)
    old.commit(cached("k", finished=1, output=[old_blob]))
    new.commit(cached("k", finished=2, logged={"artifacts": {"plot": {"$": "file", "blob": new_blob}}}))
    assert start().look_up(["k"])["k"].run_id == new.run_id
    store.artifacts.delete([new_blob.key])
    assert start().look_up(["k"])["k"].run_id == old.run_id
    store.artifacts.delete([old_blob.key])
    assert start().look_up(["k"]) == {"k": "claimed"}
    with pytest.raises(NotFound, match="is gone"):
        start().keep([old_blob])
    with pytest.raises(NotFound, match="is gone"):
        start(inputs={"rows": [old_blob]})


def test_the_last_basis_prefers_the_same_step(start):
    lease = start()
    assert lease.last_basis("op", "a") is None
    lease.commit(cached("1", name="a", finished=1, basis={"n": 1}))
    lease.commit(cached("2", name="b", finished=2, basis={"n": 2}))
    lease.commit(cached("3", Status.Failed, name="c", finished=3, basis={"n": 3}))
    lease.commit(cached(None, name="d", finished=4, basis={"n": 4}))
    assert [lease.last_basis("op", name) for name in "acd"] == [{"n": 1}, {"n": 2}, {"n": 2}]
    assert lease.last_basis("other", "a") is None
