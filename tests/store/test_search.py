import dataclasses
import importlib.util
import math
import operator
import random
import re
from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event

from tanada.errors import InvalidInput
from tanada.settings import Settings
from tanada.store.gc import collect
from tanada.store.records import Changes, NewRun, Status, new_run_id
from tanada.store.search import query
from tanada.store.search.parser import MAX_CONDITIONS, MAX_DEPTH
from tanada.store.store import Store

ROOT = Path(__file__).parents[2]
quick = settings(max_examples=250, derandomize=True, deadline=None, database=None)


def names(store, where=None, order_by=None):
    return [run.name for run in store.runs.search(where, order_by).runs]


def test_numbers_sort_as_numbers_before_texts_and_missing_values(store, finished):
    for depth in (2, "auto", 10, None, 9, math.nan):
        finished(name=str(depth), params={"depth": depth})
    assert names(store, order_by="params.depth") == ["2", "9", "10", "auto", "None", "nan"]
    assert names(store, order_by="-params.depth") == ["10", "9", "2", "auto", "nan", "None"]
    assert names(store, "params.depth = 2 or params.depth > 9") == ["10", "2"]


def test_nan_is_neither_above_nor_below(store, finished):
    for loss in (math.nan, math.inf, 1):
        finished(Changes(metrics={"loss": loss}), name=str(loss))
    assert names(store, "metrics.loss < 5 or metrics.loss > 5") == ["1", "inf"]
    assert names(store, "metrics.loss = nan") == ["nan"]
    assert names(store, "metrics.loss is null or metrics.loss < nan") == []


def test_large_integers_are_equal_only_to_themselves(store, finished):
    for seed in (2**63, 2**63 + 1, 10**400):
        finished(name=str(seed % 10), params={"seed": seed})
    assert names(store, f"params.seed in ({2**63 + 1}, {10**400})") == ["0", "9"]
    assert names(store, f"params.seed < {10**400}") == ["9", "8"]


def test_free_text_follows_every_edit(store, start, finished):
    lease = start(name="解約予測モデル", workflow="Churn", tags={"owner": "Émile"}, params={"data": "ｓａｌｅｓ.csv"})
    finished(name="other")
    lease.commit(Changes(params={"optimizer": "adamw"}, status=Status.Failed, error="KeyError: 'age'"))
    store.runs.set_notes(lease.run_id, 'a "100%" sure_thing')
    texts = ["予測", "予測モデ", "CHURN", "émile", "owner", "sales", "adamw", "keyerror", "%", "_", "'\"100%\" sure'"]
    assert [names(store, text) for text in texts] == [["解約予測モデル"]] * len(texts)
    assert names(store, "not churn") == ["other"]
    store.runs.rename(lease.run_id, "renamed")
    store.runs.tag(lease.run_id, remove=["owner"])
    assert (names(store, "予測モデ or émile"), names(store, "renamed")) == ([], ["renamed"])
    store.runs.delete(lease.run_id)
    assert store.runs.count("renamed") == 0


@pytest.mark.parametrize("text", ["x' OR '1'='1", "a NEAR b*", "{text}: ^a", "%(a)s :b ?", "a\\b", "-- ;"])
def test_text_stays_text(store, finished, text):
    finished(name="plain", tags={"a": "b"})
    finished(name=text, tags={text: text})
    quoted = '"' + text.replace("\\", "\\\\") + '"'
    for where in (quoted, f"name = {quoted}", f"tags.{quoted} contains {quoted}"):
        assert names(store, where, f"tags.{quoted}") == [text]


def test_columns_and_dates(store, start, finished):
    parent = finished(name="parent", kind="study")
    start(name="child_1", parent_id=parent)
    day = date.fromtimestamp(store.runs.get(parent).created)
    expected = {
        f"id = {parent}": ["parent"],
        f"parent = {parent}": ["child_1"],
        "parent is null and kind != workflow": ["parent"],
        "status in (running, queued)": ["child_1"],
        "name like 'CH%\\_1'": ["child_1"],
        "name not contains '_'": ["parent"],
        "duration < 1d": ["parent"],
        "not duration < 1d": ["child_1"],
        f"finished is not null created = {day} created <= {day} created >= {day}": ["parent"],
        f"kind = study and (created > {day} or created < {day} or created = {day + timedelta(1)})": [],
    }
    assert {where: names(store, where) for where in expected} == expected


def test_a_page_is_not_shifted_by_new_or_deleted_runs(store, finished):
    ids = [finished(name=str(index)) for index in range(4)]
    first = store.runs.search(limit=2)
    finished()
    store.runs.delete(ids[2])
    second = store.runs.search(limit=2, after=first.next)
    assert ([run.name for run in second.runs], second.next) == (["1", "0"], None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"limit": 0}, "limit must be"),
        ({"limit": "5"}, "limit must be"),
        ({"where": 5}, "must be a text"),
        ({"after": "not a cursor"}, "earlier page"),
        ({"after": "W1tdLCBbImEiXV0"}, "earlier page"),
        ({"order_by": "auc"}, "metrics.auc"),
        ({"order_by": "metrics.auc desc"}, 'with "-" before it'),
        ({"order_by": 5}, "order_by must be"),
        ({"order_by": ["name"] * 6}, "limit is 5"),
    ],
)
def test_bad_arguments_are_refused(store, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        store.runs.search(**arguments)


def test_a_cursor_belongs_to_its_order(store, finished):
    finished(), finished()
    with pytest.raises(InvalidInput, match="same order_by"):
        store.runs.search(order_by="-name", after=store.runs.search(order_by="name", limit=1).next)


def test_the_largest_allowed_searches_run(store, finished):
    finished(params={"a": 1})
    deepest = "params.a not in (2, 'x', nan, null)"
    for level in range(MAX_DEPTH):
        deepest = f"params.a = 2 or params.a = 1 and ({deepest})" if level else f"({deepest})"
    widest = [f"params.a != {index + 2}" for index in range(MAX_CONDITIONS)]
    longest = f"params.a in ({','.join('1' * 1900)})"
    for where in (deepest, " or ".join(widest), " and ".join(widest), longest):
        assert len(names(store, where, ["params.a"] * 5)) == store.runs.count(where) == 1


def test_the_manual_has_only_valid_examples(store):
    blocks = re.findall(r"```text\n(.*?)```", (ROOT / "docs/search.md").read_text(encoding="utf-8"), re.DOTALL)
    examples = [line for block in blocks if "tanada " not in block and "^" not in block for line in block.splitlines()]
    assert len(examples) > 5
    assert [store.runs.count(example) for example in examples] == [0] * len(examples)


# A naive reference: each generated search comes with a plain function that says which runs it should find.

NUMBERS = [-math.inf, -1, 0, 0.5, 2, 9, 10, math.inf, math.nan]
TEXTS = ["", "a", "ab", "B", "9", "模型です"]
FIELDS = {
    "metrics.m": NUMBERS,
    "metrics.n": NUMBERS,
    "params.p": [*NUMBERS, *TEXTS, True],
    "params.q": [1, 2, "a"],
    "tags.t": TEXTS,
    "name": TEXTS,
}
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def new_store(folder):
    return Store(Settings(folder, None, str(folder / "artifacts")))


@pytest.fixture(scope="module", params=["sqlite"])
def varied(tmp_path_factory):
    store, chance = new_store(tmp_path_factory.mktemp("varied")), random.Random(0)
    ids = [new_run_id() for _ in range(70)]
    for run_id in ids:
        values = {"params": {"p": None}, "metrics": {}, "tags": {}}
        for field, options in FIELDS.items():
            if "." in field and chance.random() < 0.8:
                values[field.split(".")[0]][field[-1]] = chance.choice(options)
        run = NewRun(run_id, chance.choice(TEXTS), "w", params=values["params"], tags=values["tags"])
        store.runs.create(run).commit(Changes(metrics=values["metrics"], status=Status.Completed))
    for run_id in ids[::7]:
        store.runs.delete(run_id)
    return store, [store.runs.get(run_id) for run_id in ids if run_id not in ids[::7]]


def value_of(run, field):
    group, _, name = field.partition(".")
    return getattr(run, group).get(name) if name else run.name


def spelled(value):
    return f'"{value}"' if isinstance(value, str) else str(value)


def same(a, b):
    return a == b or (a != a and b != b)


@st.composite
def conditions(draw):
    field = draw(st.sampled_from(list(FIELDS)))
    a, b = (draw(st.sampled_from(FIELDS[field])) for _ in "ab")
    symbol, text = draw(st.sampled_from(list(ORDERINGS))), draw(st.sampled_from([*TEXTS[1:], "型です"]))
    choices = {
        f"{symbol} {spelled(a)}": lambda v: isinstance(v, str) == isinstance(a, str) and ORDERINGS[symbol](v, a),
        f"= {spelled(a)}": lambda v: same(v, a),
        f"!= {spelled(a)}": lambda v: not same(v, a),
        f"in ({spelled(a)}, {spelled(b)})": lambda v: same(v, a) or same(v, b),
        "is not null": lambda v: True,
    }
    if not field.startswith("metrics"):
        choices[f"contains {text}"] = lambda v: isinstance(v, str) and text.lower() in v.lower()
    rest = draw(st.sampled_from([*choices, "is null", "words"]))
    if rest == "words":
        return text, lambda run: text.lower() in str([run.name, run.tags.get("t", ""), *texts_of(run)]).lower()
    if rest == "is null":
        return f"{field} is null", lambda run: value_of(run, field) is None
    return f"{field} {rest}", lambda run: value_of(run, field) is not None and choices[rest](value_of(run, field))


def texts_of(run):
    return [value for value in run.params.values() if isinstance(value, str)]


def joined(word, combine):
    def join(parts):
        return f"({f' {word} '.join(text for text, _ in parts)})", lambda run: combine(test(run) for _, test in parts)

    return join


searches = st.recursive(
    conditions(),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=3).map(joined("and", all))
        | st.lists(inner, min_size=2, max_size=3).map(joined("or", any))
        | inner.map(lambda part: (f"not {part[0]}", lambda run: not part[1](run)))
    ),
    max_leaves=5,
)
orders = st.lists(st.sampled_from([sign + field for field in FIELDS for sign in ("", "-")]), max_size=3)


def ordered(runs, keys):
    runs = runs[::-1] if not keys or keys[0].startswith("-") else runs
    for key in reversed(keys):
        pairs = [(value_of(run, key.lstrip("-")), run) for run in runs]
        numbers = [pair for pair in pairs if isinstance(pair[0], int | float) and not math.isnan(pair[0])]
        texts = [pair for pair in pairs if isinstance(pair[0], str)]
        runs = [run for part in (numbers, texts) for _, run in sorted(part, key=lambda p: p[0], reverse=key[0] == "-")]
        runs += [run for value, run in pairs if value is None or value != value]
    return runs


@quick
@given(
    searches | st.just(("", lambda run: True)), orders, st.sampled_from([None, 7, 25]), st.sampled_from([1, 4, 1000])
)
def test_every_plan_agrees_with_the_reference(varied, search, keys, limit, budget):
    (store, runs), (where, matches) = varied, search
    expected = [run.id for run in ordered([run for run in runs if matches(run)], keys)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(query, "FIRST_BUDGET", budget)  # small budgets bring out every plan in a small store
        pages = [store.runs.search(where, keys, limit)]
        while pages[-1].next and len(pages) < len(runs):
            pages.append(store.runs.search(where, keys, limit, pages[-1].next))
    assert [run.id for page in pages for run in page.runs] == expected
    assert all(len(page.runs) == limit for page in pages[:-1])
    assert store.runs.count(where) == len(expected)


PIECES = "metrics.m params.p tags. name status created duration ( ) , ' \" = != < in is not null and or like nan 1 "
PIECES += "9999-12-31 0001-01-01 1e999 \\ % \0 \udcff 模 ſ Metrics.ſ tagſ.a"


@quick
@given(st.lists(st.sampled_from(PIECES.split()) | st.text(max_size=3), max_size=6).map(" ".join))
def test_any_text_is_either_searched_or_refused(varied, text):
    store, runs = varied
    for arguments in ({"where": text}, {"order_by": text}, {"after": text}):
        try:
            assert len(store.runs.search(**arguments, limit=None).runs) <= len(runs)
        except InvalidInput as refusal:
            assert str(refusal)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    spec = importlib.util.spec_from_file_location("fill_store", ROOT / "benchmarks/fill_store.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    store = new_store(tmp_path_factory.mktemp("filled"))
    module.fill(store, 4000, seed=1)
    return store


@pytest.mark.parametrize(
    ("where", "order_by"),
    [
        ("metrics.auc > 0.6 and params.depth >= 3", "metrics.logloss"),
        ("metrics.auc > 0.95 and params.optimizer = adam", "-metrics.logloss"),
        ("metrics.auc < 0.85 and params.depth >= 3", "metrics.logloss"),
        ("検索品質 and status = Failed", "-created"),
    ],
)
def test_common_searches_never_scan_a_table(filled, where, order_by):
    statements = []

    def note(connection, cursor, statement, parameters, *_):
        statements.append((statement, parameters))

    event.listen(filled.database.engine, "before_cursor_execute", note)
    filled.runs.search(where, order_by)
    event.remove(filled.database.engine, "before_cursor_execute", note)
    with filled.database.read() as connection:
        plans = [
            row[3]
            for text, values in statements
            for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", values)
        ]
    assert any("USING COVERING INDEX" in plan for plan in plans)
    assert [plan for plan in plans if re.match(r"SCAN (TABLE )?\w*(facts|runs|run_texts)", plan)] == []


def test_filled_runs_are_like_real_ones(filled):
    fake = filled.runs.search("status = Completed", limit=1).runs[0]
    contents = {part: getattr(filled.runs, part)(fake.id) for part in ("inputs", "snapshot", "packages")}
    real = NewRun(new_run_id(), fake.name, fake.workflow, params=fake.params, tags=fake.tags, **contents)
    changes = Changes(filled.runs.steps(fake.id), metrics=fake.metrics, result=filled.runs.result(fake.id))
    filled.runs.create(real).commit(dataclasses.replace(changes, status=Status.Completed))
    copy, original = filled.runs.search(f'"{fake.name}"').runs
    assert (
        dataclasses.replace(copy, id=fake.id, created=fake.created, started=fake.started, finished=fake.finished)
        == original
    )
    assert collect(filled) == (0, 0)
