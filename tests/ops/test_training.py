import datetime as dt
import decimal
import tracemalloc
import typing

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tanada.errors import InvalidInput
from tanada.models.model import Model
from tanada.ops.evaluation import evaluate
from tanada.ops.splitting import split
from tanada.ops.training import train_decision_tree, train_gbdt, train_logistic_regression
from tanada.tables.dataset import Dataset

pytestmark = pytest.mark.filterwarnings("error")

IRIS = load_iris(as_frame=True).frame
HALVES = ["low"] * 20 + ["high"] * 20
DAYS = [dt.date(2024, 1, 1) + dt.timedelta(day) for day in range(40)]


@pytest.fixture(params=[train_decision_tree, train_gbdt, train_logistic_regression])
def train(request, capfd):
    yield request.param
    assert capfd.readouterr() == ("", "")


def test_annotations_resolve(train):
    assert typing.get_type_hints(train)["return"] is Model


def test_a_tiny_table_gives_a_good_model(train):
    splits = [split(Dataset(IRIS), stratify="target", seed=seed) for seed in range(10)]
    scores = pd.DataFrame(evaluate(train(parts.train, "target"), parts.evaluation) for parts in splits).mean()
    assert scores["accuracy"] > 0.9
    assert scores["logloss"] < 0.3


@pytest.mark.parametrize(
    "values",
    [
        ["a"] * 20 + ["東京"] * 20,
        ["a"] * 20 + [None] * 20,
        pa.array([7] * 20 + [3] * 20).dictionary_encode(),
        pa.array(["a"] * 20 + [None] * 20).dictionary_encode(),
        pl.Series(["a"] * 20 + ["b"] * 20, dtype=pl.Categorical).to_arrow(),
        [True] * 20 + [False] * 20,
        [*range(20)] + [None] * 20,
        [-np.inf, 0.0] * 10 + [1.0, np.inf] * 10,
        [-1e308] * 20 + [1e308] * 20,
        [2**62] * 20 + [0] * 20,
        [1_700_000_000 + second for second in range(40)],
        [step * 1e-9 for step in range(40)],
        [decimal.Decimal(number) / 8 for number in range(40)],
        DAYS,
        [dt.datetime(2024, 1, 1, tzinfo=dt.UTC) + dt.timedelta(hours=hour) for hour in range(40)],
        [dt.timedelta(seconds=second) for second in range(40)],
        [dt.time(9, minute) for minute in range(40)],
    ],
    ids=lambda values: str(values[-1]),
)
def test_every_kind_of_column_is_learned_from(train, values):
    rows = Dataset(pa.table({"x": values, "y": HALVES}))
    assert (train(rows, "y").predict(rows) == HALVES).mean() >= 0.95


@pytest.mark.parametrize("classes", [["a", "b"], [False, True], [-5, 7], [0.0, 1.0]])
def test_predictions_have_the_labels_type(train, classes):
    model = train(Dataset({"x": list(range(40)), "y": [classes[0]] * 20 + [classes[1]] * 20}), "y")
    assert [(type(value), value) for value in model.predict([[0], [39]]).tolist()] == [(type(c), c) for c in classes]


def test_unseen_and_missing_values_predict(train):
    model = train(Dataset({"x": list(range(40)), "shop": ["a", "b"] * 20, "y": HALVES}), "y")
    assert model.predict([{"x": 0, "shop": "new"}, {"x": 39.5, "shop": None}]).tolist() == ["low", "high"]
    assert np.isfinite(model.predict_proba([{"x": None, "shop": None}])).all()


def test_values_may_be_spelled_differently_at_prediction(train):
    model = train(Dataset({"day": DAYS, "code": ["1", "2"] * 20, "ok": [True, False] * 20, "y": HALVES}), "y")
    expected = model.predict_proba([{"day": DAYS[25], "code": "2", "ok": False}])
    for day, code, ok in [("2024-01-26", 2, "false"), (pd.Timestamp("2024-01-26 09:00+09:00"), 2.0, 0)]:
        np.testing.assert_array_equal(model.predict_proba([{"day": day, "code": code, "ok": ok}]), expected)
    for wrong in "yesterday", 3:
        with pytest.raises(InvalidInput, match='needs dates in column "day"'):
            model.predict([{"day": wrong, "code": "1", "ok": True}])


def test_identifiers_and_empty_columns_are_left_out_and_recorded(train):
    rows = Dataset({"id": [f"u{row}" for row in range(40)], "blank": [None] * 40, "x": list(range(40)), "y": HALVES})
    model = train(rows, "y")
    assert (model.signature.input_names, model.summary["columns_left_out"]) == (["x"], ["id", "blank"])
    with pytest.raises(InvalidInput, match=r'"id" is different in nearly every row'):
        train(rows, "y", features=["id", "x"])


def test_many_categories_take_little_memory(train):
    random = np.random.RandomState(0)
    codes = random.randint(3000, size=30_000)
    rows = Dataset({"town": codes.astype(str), "y": random.rand(3000)[codes] > 0.5})
    train(Dataset(IRIS), "target")  # so that imports are not counted
    tracemalloc.start()
    try:
        predicted = train(rows, "y").predict(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30e6  # a dense indicator per town would take 720 MB
    assert (predicted == rows.to_pandas().y).mean() > 0.9


def test_constant_features_give_the_commonest_class(train):
    model = train(Dataset({"x": [1] * 5, "c": ["k"] * 5, "y": list("aabbb")}), "y")
    assert model.predict([[1, "k"]]).tolist() == ["b"]


def test_unlabelled_rows_are_skipped_only_when_asked(train):
    rows = Dataset({"x": list(range(41)), "y": [*HALVES, None]})
    with pytest.raises(InvalidInput, match=r"missing in 1 of 41 rows, first in row 41.*skip_unlabelled"):
        train(rows, "y")
    assert train(rows, "y", skip_unlabelled=True).summary.items() >= {"rows": 40, "unlabelled_rows_skipped": 1}.items()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": [], "y": []}, {}, "no rows"),
        ({"y": ["a"] * 40}, {}, "'a' in every row"),
        ({"y": [np.nan] * 40}, {}, "missing in every row"),
        ({"y": [np.inf, 1.0] * 20}, {}, "infinite in 20 of 40"),
        ({"y": [f"u{row}" for row in range(40)]}, {}, "too many for classes"),
        ({"y": DAYS}, {}, "holds date32"),
        ({"x": [None] * 40}, {}, "no column to learn from"),
        ({"tags": [[1]] * 40}, {}, 'cannot learn from column "tags"'),
        ({"species": HALVES}, {"label": "speces"}, 'needs column "speces", but the table has "species"'),
        ({}, {"features": ["x", "Y"]}, "gives the answer away"),
        ({}, {"features": "x"}, "needs a list"),
        ({}, {"features": []}, "needs a list"),
        ({}, {"task": "clasification"}, 'Did you mean "classification"'),
        ({}, {"seed": -1}, "seed=-1"),
    ],
)
def test_bad_input_is_explained(train, columns, options, message):
    with pytest.raises(InvalidInput, match=message):
        train(Dataset({"x": list(range(40)), "y": HALVES} | columns), **{"label": "y"} | options)


@pytest.mark.parametrize("setting", [{"max_depth": 0}, {"trees": 1.5}, {"learning_rate": 0}, {"l2": np.nan}])
def test_bad_settings_are_named(setting):
    with pytest.raises(InvalidInput, match=rf"train_gbdt\({next(iter(setting))}="):
        train_gbdt(Dataset(IRIS), "target", **setting)


@pytest.mark.parametrize(
    ("labels", "task"),
    [([1, 2, 3, 4] * 10, "classification"), ([0.5, 1.5] * 20, "regression"), (list(range(40)), "regression")],
)
def test_the_task_follows_the_label_unless_it_is_given(labels, task):
    rows = Dataset({"x": list(range(40)), "y": labels})
    assert train_decision_tree(rows, "Y").signature[1:3] == ("y", task)
    assert train_decision_tree(rows, "y", task="regression").classes is None


@pytest.mark.parametrize("train", [train_decision_tree, train_gbdt])
@pytest.mark.parametrize(("origin", "unit"), [(1e9, 1), (0, 1e-9)])
def test_the_scale_of_the_label_does_not_matter(train, origin, unit):
    rows = Dataset({"x": list(range(40)), "y": origin + unit * np.arange(40)})
    assert evaluate(train(rows, "y"), rows)["r2"] > 0.98


def test_logistic_regression_refuses_amounts():
    with pytest.raises(InvalidInput, match="looks like amounts"):
        train_logistic_regression(Dataset(load_diabetes(as_frame=True).frame), "target")


@pytest.mark.parametrize("learner", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_the_tree_predicts_exactly_as_scikit_learn_does(learner):
    random = np.random.RandomState(0)
    matrix = random.normal(size=(1000, 4))
    target = matrix[:500, 0] * matrix[:500, 1]
    target = np.digitize(target, [-0.2, 0.2]) if learner is DecisionTreeClassifier else target
    matrix[random.rand(1000, 4) < 0.1] = np.nan
    rows = Dataset(pd.DataFrame(matrix[:500], columns=list("abcd")).assign(y=target))
    model = train_decision_tree(rows, "y", max_depth=None, min_leaf_rows=2)
    direct = learner(min_samples_leaf=2, random_state=0).fit(matrix[:500], target)
    thresholds = direct.tree_.threshold[np.isfinite(direct.tree_.threshold)]
    probes = np.vstack([matrix, np.repeat(thresholds[:, None], 4, axis=1)])
    np.testing.assert_array_equal(model.predict(probes), direct.predict(probes))
    np.testing.assert_array_equal(model.unwrap().predict(probes), direct.predict(probes))
    np.testing.assert_array_equal(model.unwrap().feature_importances_, direct.feature_importances_)


@pytest.mark.parametrize(("classes", "towns"), [(2, 2), (3, 30)])
def test_logistic_regression_matches_scikit_learn(classes, towns):
    rows = IRIS[IRIS.target < classes].assign(town=lambda frame: (frame.index % towns).astype(str))
    design = np.hstack([scale(rows.iloc[:, :4]), pd.get_dummies(rows.town)])
    expected = LogisticRegression(max_iter=1000).fit(design, rows.target).predict_proba(design)
    model = train_logistic_regression(Dataset(rows), "target")
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-6)
    assert model.summary["converged"]
    assert not train_logistic_regression(Dataset(rows), "target", max_iterations=1).summary["converged"]


def test_boosting_matches_lightgbm():
    matrix = np.random.RandomState(0).normal(size=(1000, 3))
    target = matrix[:, 0] * matrix[:, 1]
    model = train_gbdt(
        Dataset(pd.DataFrame(matrix, columns=['a "b"', "c,d", "値"]).assign(y=target)), "y", trees=20, l2=0
    )
    direct = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(matrix, target), 20)
    np.testing.assert_allclose(model.predict(matrix), direct.predict(matrix))
