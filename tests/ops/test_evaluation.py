import math

import lightgbm
import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from tanada.errors import InvalidInput
from tanada.models.model import Model
from tanada.ops.evaluation import evaluate
from tanada.ops.metrics import METRICS
from tanada.ops.training import train_decision_tree, train_gbdt
from tanada.tables.dataset import Dataset

pytestmark = pytest.mark.filterwarnings("error")

FOR_CLASSES = [name for name, metric in METRICS.items() if "classification" in metric.tasks]


class Echo:
    def predict(self, rows):
        assert "y" not in rows
        return rows["x"]


def noisy(classes, seed=0):
    random = np.random.RandomState(seed)
    codes = random.randint(len(classes), size=300)
    return {"x": codes + random.normal(size=300), "y": np.array(classes)[codes]}


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [1, 2, 5], list("abcd")])
def test_classification_metrics_equal_scikit_learns(classes):
    model, rows = train_decision_tree(Dataset(noisy(classes)), "y"), noisy(classes, seed=1)
    actual, said, shares = rows["y"], model.predict(rows), model.predict_proba(rows)
    binary = len(classes) == 2
    mean = {"pos_label": classes[1]} if binary else {"average": "macro"}
    assert evaluate(model, Dataset(rows), FOR_CLASSES) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(actual, said),
            "logloss": reference.log_loss(actual, shares),
            "auc": reference.roc_auc_score(actual, shares[:, 1] if binary else shares, multi_class="ovr"),
            "f1": reference.f1_score(actual, said, **mean),
            "precision": reference.precision_score(actual, said, **mean),
            "recall": reference.recall_score(actual, said, **mean),
        },
        rel=1e-12,
    )


@pytest.mark.parametrize(("actual", "said"), [([1.5, 2, 7], [1, 2.5, 9]), ([2, 2], [2, 2]), ([2, 2], [1, 2])])
def test_regression_metrics_equal_scikit_learns(actual, said):
    assert evaluate(
        Model(Echo()), Dataset({"x": said, "y": actual}), ["mse", "rmse", "mae", "r2"], "y"
    ) == pytest.approx(
        {
            "mse": reference.mean_squared_error(actual, said),
            "rmse": reference.root_mean_squared_error(actual, said),
            "mae": reference.mean_absolute_error(actual, said),
            "r2": reference.r2_score(actual, said),
        }
    )


def test_losses_are_the_metrics_to_minimize():
    assert {name for name in METRICS if not METRICS[name].higher_is_better} == {"logloss", "mse", "rmse", "mae"}


@pytest.mark.parametrize("present", ["ab", "abz"])
def test_rows_may_lack_a_class_or_hold_a_new_one(present):
    model, rows = train_decision_tree(Dataset(noisy(list("abc"))), "y"), noisy(list(present), seed=1)
    shares = np.column_stack([model.predict_proba(rows), np.zeros(300)])
    areas = [reference.roc_auc_score(rows["y"] == name, shares[:, "abcz".index(name)]) for name in present]
    assert evaluate(model, Dataset(rows)) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(rows["y"], model.predict(rows)),
            "logloss": reference.log_loss(rows["y"], shares, labels=list("abcz")),
            "auc": np.mean(areas),
            "f1": reference.f1_score(rows["y"], model.predict(rows), average="macro"),
        }
    )


def test_an_undefined_metric_is_nan():
    one_row = Dataset({"x": [0.0], "y": [0]})
    assert math.isnan(evaluate(train_decision_tree(Dataset(noisy([0, 1])), "y"), one_row)["auc"])
    assert math.isnan(evaluate(Model(Echo()), one_row, ["r2"], "y")["r2"])
    assert evaluate(Model(Echo()), one_row, label="y") == {"accuracy": 1, "f1": 0}


def test_default_metrics_follow_the_task():
    rows = Dataset(noisy([0.5, 1.5, 2.5]))
    assert list(evaluate(train_gbdt(rows, "y"), rows)) == list(evaluate(Model(Echo()), rows, label="Y"))
    assert list(evaluate(Model(Echo()), rows, label="y")) == ["rmse", "mae", "r2"]


def test_wrapped_models_are_scored_on_their_classes():
    rows = noisy([0, 1])
    matrix = rows["x"][:, None]
    estimator = LogisticRegression().fit(matrix, rows["y"])
    booster = lightgbm.train({"objective": "binary", "verbosity": -1}, lightgbm.Dataset(matrix, rows["y"]), 10)
    for wrapped, shares in (estimator, estimator.predict_proba(matrix)[:, 1]), (booster, booster.predict(matrix)):
        assert evaluate(Model(wrapped), Dataset(rows), ["accuracy", "logloss"], "y") == pytest.approx(
            {"accuracy": ((shares > 0.5) == rows["y"]).mean(), "logloss": reference.log_loss(rows["y"], shares)}
        )


def test_text_classes_match_labels_that_were_read_as_numbers():
    model = train_decision_tree(Dataset(noisy(["10", "9"])), "y")
    assert evaluate(model, Dataset(noisy([10, 9]))) == evaluate(model, Dataset(noisy(["10", "9"])))
    with pytest.raises(InvalidInput, match=r'holds "0", "1", but the model predicts text'):
        evaluate(model, Dataset(noisy([0, 1])))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"label": None}, "does not know its label"),
        ({}, {"metrics": ["acuracy"]}, 'Did you mean "accuracy"'),
        ({}, {"metrics": "auc"}, "needs a list"),
        ({}, {"metrics": ["accuracy", "mse"]}, '"mse" is for regression'),
        ({}, {"metrics": ["auc"]}, "gives no probabilities"),
        ({"x": [0.2, 0.9]}, {}, "predicts fractions"),
        ({"x": [np.nan, 1]}, {}, "NaN or None for 1 rows"),
        ({"x": ["a", "b"]}, {"metrics": ["mse"]}, "needs numbers"),
        ({"y": ["a", "b"]}, {}, "predicts numbers"),
        ({"y": [None, 1]}, {}, "skip_unlabelled"),
        ({"x": [], "y": []}, {}, "no rows"),
    ],
)
def test_bad_input_is_explained(columns, options, message):
    with pytest.raises(InvalidInput, match=message):
        evaluate(Model(Echo()), Dataset({"x": [0, 1], "y": [0, 1]} | columns), **{"label": "y"} | options)
