"""Makes a `td.Model` of a network that was just trained."""

from __future__ import annotations

import sys
from typing import Any

from tanada.errors import InvalidInput
from tanada.models.formats.network import Network
from tanada.models.model import Model
from tanada.models.pipeline import Pipeline
from tanada.training.plan import History


def finished(network: Network, history: History, samples: Any, facts: dict[str, Any]) -> Model:
    """Its ONNX graph is checked on `samples`. A network that does not export is kept all the same."""
    facts = {name: value for name, value in facts.items() if value}
    facts |= {"epochs": len(history.epochs), "best_epoch": history.best_epoch, **history.best}
    facts |= {"device": history.device, "precision": history.precision}
    try:
        network, facts["onnx_difference"] = network.exported(samples, is_known=True)
    except InvalidInput as error:
        print(f"{error} The model will predict through PyTorch.", file=sys.stderr)
        network, facts["no_onnx"] = network.frozen(), str(error)
    return Model(Pipeline(network, facts))
