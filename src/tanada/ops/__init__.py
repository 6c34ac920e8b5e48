"""The built-in operators. Those that read only their inputs are cached."""

from tanada.flow.operator import operator
from tanada.ops import checks, evaluation, prediction, registry, splitting, sql, training
from tanada.ops.scoring import batch
from tanada.ops.splitting import Split
from tanada.programs.command import command

read_sql = operator(sql.read_sql, derive=checks.read_sql)
split = operator(splitting.split, cache=True, derive=checks.split)
train_decision_tree = operator(training.train_decision_tree, cache=True, derive=checks.train)
train_gbdt = operator(training.train_gbdt, cache=True, derive=checks.train)
train_logistic_regression = operator(training.train_logistic_regression, cache=True, derive=checks.train)
evaluate = operator(evaluation.evaluate, cache=True, derive=checks.evaluate)
predict = operator(prediction.predict, cache=True, derive=checks.predict)
register = operator(registry.register, derive=checks.register)
promote = operator(registry.promote, derive=checks.promote)

__all__ = [
    "Split",
    "batch",
    "command",
    "evaluate",
    "predict",
    "promote",
    "read_sql",
    "register",
    "split",
    "train_decision_tree",
    "train_gbdt",
    "train_logistic_regression",
]
