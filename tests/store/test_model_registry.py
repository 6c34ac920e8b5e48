import pytest

from tanada.errors import InvalidInput, NotFound
from tanada.store.records import new_run_id


@pytest.fixture
def model(put):
    return lambda content: {"$": "model", "blob": put(new_run_id(), content), "description": {}, "summary": {"a": 1}}


def test_versions_are_numbered_and_resolved(store, model, finished):
    run_id, first = finished(), model(b"1")
    store.models.register("解約", first, run_id, "register", "the first")
    store.models.register("解約", model(b"2"))
    store.models.register("other", first)
    found = store.models.resolve("解約:1")
    assert (found.run_id, found.step, found.description, found.aliases) == (run_id, "register", "the first", ())
    assert (found.model["blob"].key, found.model["summary"]) == (first["blob"].key, {"a": 1})
    assert store.models.resolve("解約").version == 2
    assert [version.version for version in store.models.versions("解約")] == [1, 2]
    assert store.models.names() == ["other", "解約"]
    assert store.models.find("解約", model(b"1")).version == 1
    assert store.models.find("解約", model(b"3")) is None


def test_a_repeated_step_gets_the_same_version(store, model, finished):
    first, second = finished(), finished()
    calls = [(b"1", first, "a"), (b"1", first, "a"), (b"2", first, "a"), (b"1", first, "b"), (b"1", second, "a")]
    assert [store.models.register("m", model(content), *origin).version for content, *origin in calls] == [
        1,
        1,
        2,
        3,
        4,
    ]


def test_an_alias_moves_only_from_where_it_is_expected(store, model):
    for content in (b"1", b"2"):
        store.models.register("m", model(content))
    assert not store.models.set_alias("m", "live", 1, expected=2)
    assert store.models.set_alias("m", "live", 1, expected=None)
    assert not store.models.set_alias("m", "live", 2, expected=None)
    assert store.models.resolve("m@live").version == 1
    assert store.models.set_alias("m", "live", 2, expected=1)
    assert store.models.set_alias("m", "live", 2)
    assert [version.aliases for version in store.models.versions("m")] == [(), ("live",)]
    store.models.remove_alias("m", "live")
    assert [move.version for move in store.models.alias_history("m")] == [1, 2, None]
    with pytest.raises(NotFound, match="no alias"):
        store.models.remove_alias("m", "live")
    with pytest.raises(NotFound, match="no version 3"):
        store.models.set_alias("m", "live", 3)


@pytest.mark.parametrize(
    ("reference", "error", "message"),
    [
        ("chrun", NotFound, 'Did you mean "churn"'),
        ("chrun@production", NotFound, 'Did you mean "churn"'),
        ("churn@prodution", NotFound, 'Did you mean "production"'),
        ("churn:0", NotFound, 'newest is "churn:1"'),
        ("churn:latest", InvalidInput, "churn@production"),
        ("churn:" + "9" * 30, InvalidInput, "does not name a model"),
        ("", InvalidInput, "does not name a model"),
    ],
)
def test_a_wrong_reference_gets_advice(store, model, reference, error, message):
    store.models.register("churn", model(b"1"))
    store.models.set_alias("churn", "production", 1)
    with pytest.raises(error, match=message):
        store.models.resolve(reference)


@pytest.mark.parametrize("name", ["", "a b", "a:1", "a@b", "../a", "-a", "a\n", "a" * 129, None])
def test_bad_names_are_refused(store, model, name):
    with pytest.raises(InvalidInput, match="not a valid model name"):
        store.models.register(name, model(b"1"))
    with pytest.raises(InvalidInput, match="not a valid alias"):
        store.models.set_alias("m", name, 1)


@pytest.mark.parametrize("name", ["churn-v2.1_b", "モデル", "मॉडल"])
def test_names_in_any_script_are_accepted(store, model, name):
    assert store.models.register(name, model(b"1")).name == store.models.resolve(name).name == name


def test_only_a_stored_model_of_a_known_run_is_registered(store, model):
    with pytest.raises(InvalidInput, match=r"td\.Model"):
        store.models.register("m", 3)
    with pytest.raises(NotFound, match="no run"):
        store.models.register("m", model(b"1"), "unknown")
    lost = model(b"1")
    store.artifacts.delete([lost["blob"].key])
    with pytest.raises(NotFound, match="is gone"):
        store.models.register("m", lost)
    assert store.models.names() == []


def test_the_run_behind_a_version_cannot_be_deleted(store, model, finished):
    parent = finished()
    store.models.register("m", model(b"1"), finished(parent_id=parent))
    with pytest.raises(InvalidInput, match='"m:1"'):
        store.runs.delete(parent)
    assert store.runs.count() == 2
