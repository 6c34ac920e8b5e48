"""Puts models in the registry and moves their aliases."""

from __future__ import annotations

import math
from typing import Any

from tanada.engine.access import current_store
from tanada.engine.logbook import log_metric
from tanada.errors import InvalidInput, NotFound
from tanada.models.model import Model, as_model
from tanada.models.registry import model_of, reference_of, register_model, registered_as
from tanada.ops.evaluation import evaluate
from tanada.ops.metrics import METRICS
from tanada.store.names import name_and_alias
from tanada.tables.dataset import Dataset
from tanada.values.paths import Folder


def register(model: Model, name: str, description: str = "") -> str:
    """Adds the model as the next version of `name`, and gives its reference, such as "churn:3"."""
    return reference_of(register_model(as_model(model), name, description))


def promote(model: Model, alias: str, rows: Dataset[Any] | Folder, metric: str, label: str | None = None) -> bool:
    """Moves an alias such as "churn@production" to the model if it is unset or the model scores better on `rows`.

    Says whether the alias points at the model afterwards. A model that wins is registered if it is not yet.
    """
    model, (name, short) = as_model(model), name_and_alias(alias)
    label = label or model.signature.label
    score = evaluate(model, rows, [metric], label)[metric]
    if math.isnan(score):
        raise InvalidInput(f"promote: {metric} is undefined on these rows. Give more rows, of every class.")
    log_metric(f"{metric}_of_candidate", score)
    sign, models = 1 if METRICS[metric].higher_is_better else -1, current_store().models
    while True:  # another run may move the alias while the two are compared
        try:
            holder = models.resolve(alias)
        except NotFound:
            holder = None
        if holder:
            rival = model_of(holder)
            if rival.to_bytes() == model.to_bytes():
                return True
            rival_score = evaluate(rival, rows, [metric], label)[metric]
            log_metric(f"{metric}_of_{short}", rival_score)
            if sign * score <= sign * rival_score:
                return False
        if models.set_alias(name, short, registered_as(model, name).version, holder and holder.version):
            return True
