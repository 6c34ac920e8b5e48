"""A neural network on a table: scikit-learn's bundled handwritten digits, 64 numbers a row.

tanada run examples/digits.py:digits
"""

import tanada as td
from tanada import ops


@td.operator(cache=True)
def load() -> td.Dataset:
    from sklearn.datasets import load_digits

    return td.Dataset(load_digits(as_frame=True).frame)


@td.operator
def commonest_share(rows: td.Dataset) -> float:
    return float(rows.to_pandas()["target"].value_counts(normalize=True).max())


@td.workflow
def digits(epochs: int = 30) -> dict[str, float]:
    split = ops.split(load(), train=0.8, stratify="target")
    model = ops.train_neural_network(split.train, label="target", epochs=epochs)
    return {
        "accuracy": ops.evaluate(model, split.evaluation)["accuracy"],
        "baseline": commonest_share(split.evaluation),
    }
