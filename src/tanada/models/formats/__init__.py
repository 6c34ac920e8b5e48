"""The model formats. A new one subclasses `Predictor`, is listed here, and joins the contract suite."""

from __future__ import annotations

from typing import Any

from tanada.errors import InvalidInput
from tanada.models.formats.booster import Booster
from tanada.models.formats.foreign import is_booster
from tanada.models.formats.gbdt import Gbdt
from tanada.models.formats.linear import Linear
from tanada.models.formats.network import Network
from tanada.models.formats.pickled import Pickled
from tanada.models.formats.predictor import Predictor
from tanada.models.formats.tree import Tree

FORMATS: dict[str, type[Predictor]] = {kind.format: kind for kind in (Tree, Linear, Gbdt, Booster, Pickled, Network)}


def format_named(name: str) -> type[Predictor]:
    if name not in FORMATS:
        raise InvalidInput(f'The model has the format "{name}", from a newer Tanada. Upgrade Tanada to open it.')
    return FORMATS[name]


def predictor_for(model: Any) -> Predictor:
    if isinstance(model, Predictor):
        return model
    return Booster(model) if is_booster(model) else Pickled(model)
