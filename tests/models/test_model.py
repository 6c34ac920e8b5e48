import json
import pickle
import subprocess
import sys
import threading
import zipfile

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from tanada.errors import InvalidInput
from tanada.models.model import Model, Signature
from tanada.tables.dataset import Dataset

pytestmark = pytest.mark.filterwarnings("error")

ROWS = pd.DataFrame({"a": np.arange(60.0), "b": np.arange(60.0) % 7})
AMOUNTS = 2 * ROWS.a - ROWS.b


class Doubler:
    classes_ = None

    def predict(self, rows):
        rows["a"] *= 2
        return rows["a"]


def test_any_object_with_predict_gets_a_frame_of_its_own():
    model, rows = Model(Doubler()), ROWS.copy()
    assert model.predict(rows).tolist() == model.predict(Dataset(rows)).tolist() == (2 * ROWS.a).tolist()
    assert rows.equals(ROWS)
    assert model.signature == Signature(None, None, None, None)
    with pytest.raises(InvalidInput, match="gives no probabilities"):
        model.predict_proba(rows)


def test_the_users_modules_travel_with_the_model(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "rates.py").write_text("def taxed(x):\n    return x * 1.5\n")
    (project / "pricing.py").write_text(
        "import rates\nclass Pricer:\n    def predict(self, rows):\n        return [rates.taxed(x) for x in rows]\n"
        "def first(rows):\n    return [row[0] for row in rows]\n"
    )
    start = "from tanada.models.model import Model; "
    save = "import pricing; Model(pricing.Pricer(), preprocess=pricing.first).save('../saved')"
    subprocess.run([sys.executable, "-c", start + save], cwd=project, check=True)
    load = "print(Model('saved').predict([[2], [4]]).tolist())"
    assert json.loads(subprocess.check_output([sys.executable, "-c", start + load], cwd=tmp_path)) == [3, 6]


@pytest.mark.parametrize("compress", [None, 0, 3, ("gzip", 1), ("xz", 1)])
def test_a_pickle_or_joblib_file_opens(tmp_path, compress):
    estimator, path = LinearRegression().fit(ROWS, AMOUNTS), tmp_path / "model.bin"
    path.write_bytes(pickle.dumps(estimator)) if compress is None else joblib.dump(estimator, path, compress)
    model = Model(str(path))
    path.unlink()
    assert model.signature.task == "regression"
    np.testing.assert_array_equal(model.predict(ROWS), estimator.predict(ROWS))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_lightgbm_file_predicts_what_lightgbm_does(tmp_path, newline):
    rows = pd.DataFrame({"unit price": ROWS.a, "shop": list("xyz") * 20, "floor": [30, 10] * 30})
    frame = rows.astype({"shop": "category", "floor": "category"})
    settings = {"objective": "binary", "verbosity": -1, "min_data_in_leaf": 2, "min_data_per_group": 2}
    booster = lightgbm.train(settings, lightgbm.Dataset(frame, (rows.shop == "y") & (rows.floor == 10)), 20)
    (tmp_path / "model.txt").write_text(booster.model_to_string(), newline=newline)
    model, expected = Model(tmp_path / "model.txt"), booster.predict(frame)
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(model.predict(Dataset(rows.iloc[::-1, ::-1].reset_index(drop=True))), expected[::-1])
    np.testing.assert_array_equal(model.predict(rows[1:2].to_numpy().tolist()), expected[1:2])
    np.testing.assert_array_equal(model.predict([[1.0, 1, 0]]), booster.predict(np.array([[1.0, 1, 0]])))
    np.testing.assert_array_equal(model.predict_proba(rows)[:, 1], expected)


def test_lightgbms_estimator_takes_text_for_its_categories():
    rows = pd.DataFrame({"a b": ROWS.a, "shop": list("xyz") * 20})
    labels = np.where(rows.shop == "y", "yes", "no")
    estimator = lightgbm.LGBMClassifier(verbosity=-1, min_child_samples=2).fit(
        rows.astype({"shop": "category"}), labels
    )
    model = pickle.loads(pickle.dumps(Model(estimator)))
    assert model.predict(Dataset(rows)).tolist() == labels.tolist()
    assert "lightgbm" in model.description["packages"]


def test_a_model_without_column_names_takes_exactly_its_columns():
    model = Model(LinearRegression().fit(ROWS.to_numpy(), AMOUNTS))
    np.testing.assert_allclose(model.predict(ROWS), AMOUNTS, atol=1e-9)
    with pytest.raises(InvalidInput, match=r'without column names.*exactly its 2 columns.*"c"'):
        model.predict(ROWS.assign(c=1))


def test_what_is_no_table_reaches_the_model_as_it_is():
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["good day", "bad day"], ["up", "down"])
    assert Model(pipeline).predict(["so bad", "so good"]).tolist() == ["down", "up"]
    assert Model(pipeline, preprocess=lambda rows: rows["text"]).predict([{"text": "good"}]).tolist() == ["up"]


def test_a_stored_model_cannot_be_changed_through_unwrap():
    estimator = LinearRegression().fit(ROWS, AMOUNTS)
    assert Model(estimator).unwrap() is estimator
    stored = pickle.loads(pickle.dumps(Model(estimator)))
    stored.unwrap().coef_[:] = 0
    np.testing.assert_array_equal(stored.predict(ROWS), estimator.predict(ROWS))


def test_the_version_is_shown_and_kept():
    model = Model(LinearRegression().fit(ROWS, AMOUNTS))
    model.version = "churn:3"
    assert repr(pickle.loads(pickle.dumps(model))) == "<Model churn:3: LinearRegression, regression, 2 features>"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (3, "predict method.*got int"),
        (Doubler, "the class Doubler"),
        (LinearRegression(), "not trained"),
        (make_pipeline(LinearRegression()), "not trained"),
        (lightgbm.LGBMRegressor(), "not trained"),
        ("churn@production", "td.load_model"),
    ],
)
def test_what_is_no_model_is_refused(source, message):
    with pytest.raises(InvalidInput, match=message):
        Model(source)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a model file"),
        (b"x,y\n1,2\n", "not a model file"),
        (b"tree\nversion=v4\n", "cut short"),
        (b"PK\x03\x04 cut", "damaged"),
        (pickle.dumps([1] * 9)[:9], "Cannot read"),
        (b"\x80\x02cno_such_module\nThing\n.", "no_such_module"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        Model(tmp_path / "model")


@pytest.mark.parametrize("header", [{"container": 2}, {"description": {"format": "later", "signature": {}}}])
def test_a_file_from_a_newer_release_is_refused(tmp_path, header):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("model.json", json.dumps({"container": 1, "facts": {}} | header))
    with pytest.raises(InvalidInput, match="newer Tanada"):
        Model(tmp_path / "model").predict(ROWS)


def test_faults_in_the_users_code_are_explained():
    locked, short = Doubler(), Doubler()
    locked.lock, short.predict = threading.Lock(), lambda rows: [1]
    with pytest.raises(InvalidInput, match="Doubler cannot be stored"):
        Model(locked).to_bytes()
    with pytest.raises(InvalidInput, match="1 results for 60 rows"):
        Model(short).predict(ROWS)
    with pytest.raises(InvalidInput, match="preprocess function returned None"):
        Model(Doubler(), preprocess=lambda rows: None).predict(ROWS)
