"""The built-in learners. They take tables as they come: text, booleans, dates and gaps need no preparation."""

from __future__ import annotations

import warnings
from typing import Any, Literal

from tanada.arguments import require_positive, require_whole
from tanada.errors import InvalidInput
from tanada.models.encoding import numeric_terms
from tanada.models.formats.gbdt import Gbdt
from tanada.models.formats.linear import Linear
from tanada.models.formats.tree import FLOAT32_LIMIT, NODE_FIELDS, Tree, tree_inputs
from tanada.models.model import Model
from tanada.models.signature import Array
from tanada.ops.examples import Examples, examples_from, standardization
from tanada.tables.dataset import Dataset

_CATEGORY_PRIOR_ROWS = 10


def train_decision_tree(
    rows: Dataset[Any],
    label: str,
    features: list[str] | None = None,
    max_depth: int | None = 8,
    min_leaf_rows: int | None = None,
    task: Literal["auto", "classification", "regression"] = "auto",
    seed: int = 0,
    skip_unlabelled: bool = False,
) -> Model:
    """Trains one decision tree to predict `label` from `features`, by default the other columns."""
    operator = "train_decision_tree"
    require_whole(operator, 1, max_depth=max_depth, min_leaf_rows=min_leaf_rows)
    require_whole(operator, 0, seed=seed)
    examples = examples_from(rows, label, features, task, skip_unlabelled, operator)

    import numpy as np
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    arrays = {f"ranks_{place}": _ranks(examples, place, levels) for place, levels in examples.encoder.levels.items()}
    arrays["scales"] = np.array([_origin_and_unit(column) for column in examples.matrix.T])
    origin, unit = _origin_and_unit(examples.target)
    learner = DecisionTreeClassifier if examples.signature.classes else DecisionTreeRegressor
    estimator = learner(max_depth=max_depth, min_samples_leaf=min_leaf_rows or _leaf_rows(examples), random_state=seed)
    tree = estimator.fit(tree_inputs(examples.matrix, arrays), (examples.target - origin) / unit).tree_
    nodes = tree.__getstate__()["nodes"]
    arrays |= {ours: nodes[theirs].copy() for ours, theirs in NODE_FIELDS.items()}
    arrays |= {"value": tree.value[:, 0, :] * unit + origin, "depth": np.array([tree.max_depth])}
    return examples.model(Tree, arrays, depth=int(tree.max_depth), leaves=int(tree.n_leaves))


def train_gbdt(
    rows: Dataset[Any],
    label: str,
    features: list[str] | None = None,
    max_depth: int | None = None,
    min_leaf_rows: int | None = None,
    trees: int = 100,
    learning_rate: float = 0.1,
    max_leaves: int = 31,
    l2: float = 5.0,
    task: Literal["auto", "classification", "regression"] = "auto",
    seed: int = 0,
    skip_unlabelled: bool = False,
) -> Model:
    """Trains gradient-boosted trees to predict `label` from `features`, by default the other columns."""
    operator = "train_gbdt"
    require_whole(operator, 1, max_depth=max_depth, min_leaf_rows=min_leaf_rows, trees=trees)
    require_whole(operator, 2, 131_072, max_leaves=max_leaves)
    require_whole(operator, 0, seed=seed)
    require_positive(operator, learning_rate=learning_rate)
    require_positive(operator, l2=l2, or_zero=True)
    examples = examples_from(rows, label, features, task, skip_unlabelled, operator)

    import lightgbm
    import numpy as np

    classes, leaf_rows = len(examples.signature.classes or ()), min_leaf_rows or _leaf_rows(examples)
    parameters = {
        "objective": {0: "regression", 2: "binary"}.get(classes, "multiclass"),
        "num_class": classes if classes > 2 else 1,
        "learning_rate": learning_rate,
        "num_leaves": max_leaves,
        "max_depth": max_depth or -1,
        "lambda_l2": l2,
        # LightGBM's own minimums would forbid every split in a small table.
        "min_data_in_leaf": leaf_rows,
        "min_data_in_bin": min(3, leaf_rows),
        "min_data_per_group": min(100, 5 * _leaf_rows(examples)),
        "cat_smooth": min(10, _leaf_rows(examples)),
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,  # or LightGBM would choose a layout by timing both
        "verbosity": -1,
    }
    origin, _ = _origin_and_unit(examples.target)
    data = lightgbm.Dataset(
        examples.matrix, examples.target - origin, categorical_feature=list(examples.encoder.levels)
    )
    booster = lightgbm.train(parameters, data, num_boost_round=trees, keep_training_booster=True)
    if origin:  # the first tree's leaves take it back, so that the Booster is right by itself
        for leaf in range(booster.dump_model(num_iteration=1)["tree_info"][0]["num_leaves"]):
            booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + origin)
    text = np.frombuffer(booster.model_to_string().encode(), np.uint8)
    return examples.model(Gbdt, {"booster": text}, trees=booster.num_trees())


def train_logistic_regression(
    rows: Dataset[Any],
    label: str,
    features: list[str] | None = None,
    l2: float = 1.0,
    max_iterations: int = 1000,
    task: Literal["auto", "classification"] = "auto",
    seed: int = 0,
    skip_unlabelled: bool = False,
) -> Model:
    """Trains a linear classifier to predict `label` from `features`, by default the other columns."""
    operator = "train_logistic_regression"
    require_whole(operator, 1, max_iterations=max_iterations)
    require_whole(operator, 0, seed=seed)
    require_positive(operator, l2=l2, or_zero=True)
    examples = examples_from(rows, label, features, task, skip_unlabelled, operator)
    if examples.signature.task == "regression":
        raise InvalidInput(
            f'{operator} predicts classes, but the label "{label}" looks like amounts. Use train_gbdt or '
            'train_decision_tree, or pass task="classification" if each value is a class.'
        )

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    arrays = standardization(examples)
    estimator = LogisticRegression(C=1 / l2 if l2 else float("inf"), max_iter=max_iterations, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # recorded in the model's summary instead
        estimator.fit(_design(examples, arrays), examples.target)
    arrays |= {"weights": estimator.coef_.T, "intercept": estimator.intercept_}
    return examples.model(Linear, arrays, converged=bool(estimator.n_iter_.max() < max_iterations))


def _leaf_rows(examples: Examples) -> int:
    return min(20, max(1, len(examples.target) // 20))


def _origin_and_unit(values: Array) -> tuple[float, float]:
    """0 and 1, unless the values are too far from zero for float32, or too close together for scikit-learn."""
    if values.dtype.kind != "f" or not len(usable := values[abs(values) < FLOAT32_LIMIT]):
        return 0, 1
    mean, spread = float(usable.mean()), float(usable.std())
    return mean if abs(mean) > 1000 * spread else 0, spread if 0 < spread < 1e-3 else 1


def _ranks(examples: Examples, place: int, levels: int) -> Array:
    """Orders categories by their labels, so that one threshold can part them well, with no column per category."""
    import numpy as np

    codes, target = examples.matrix[:, place].astype(np.intp), examples.target
    sizes = np.bincount(codes, minlength=levels)[:, None]
    if classes := len(examples.signature.classes or ()):
        totals = np.bincount(codes * classes + target, minlength=levels * classes).reshape(levels, classes)
    else:
        totals = np.bincount(codes, target, minlength=levels)[:, None]
    # A rare or unseen category stays near the average.
    leanings = (totals - sizes * totals.sum(axis=0) / len(target)) / (sizes + _CATEGORY_PRIOR_ROWS)
    direction = np.linalg.svd(leanings * np.sqrt(sizes), full_matrices=False).Vh[0]
    ranks: Array = (leanings @ direction).argsort(kind="stable").argsort()
    return ranks


def _design(examples: Examples, arrays: dict[str, Array]) -> Any:
    """The numeric terms, then an indicator per category. Sparse where that is smaller, so that memory stays linear."""
    import numpy as np
    from scipy import sparse

    matrix, levels = examples.matrix, examples.encoder.levels
    numeric = len(arrays["numeric"]) + len(arrays["flagged"])
    filled, width = numeric + len(levels), numeric + sum(levels.values())
    is_dense = width <= 2 * filled
    values = np.zeros((len(matrix), width)) if is_dense else np.ones((len(matrix), filled))
    for place, term in enumerate(numeric_terms(matrix, arrays)):
        values[:, place] = term
    starts = numeric + np.cumsum([0, *levels.values()])[:-1]
    indicators = matrix[:, list(levels)].astype(np.int32) + starts.astype(np.int32)
    if is_dense:
        np.put_along_axis(values, indicators, 1, axis=1)
        return values
    places = np.hstack([np.broadcast_to(np.arange(numeric, dtype=np.int32), (len(matrix), numeric)), indicators])
    return sparse.csr_matrix(
        (values.ravel(), places.ravel(), np.arange(0, values.size + 1, filled)), (len(matrix), width)
    )
