"""What a training is told, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from tanada.arguments import require_positive, require_whole
from tanada.errors import InvalidInput, TanadaError, listed

Precision = Literal["auto", "mixed", "full"]


class Diverged(TanadaError):
    retryable = False


class Plan(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.01
    patience: int | None = 3
    seed: int = 0
    precision: Precision = "auto"
    graphs: bool = False  # the network and the loss never wait for the device, so CUDA may replay them
    name: str | None = None


class Goal(NamedTuple):
    """`scores` gets what `keep` leaves of the outputs of all held-out batches, and their targets, on the CPU."""

    loss: Callable[[Any, Any], Any]
    scores: Callable[[Any, Any], dict[str, float]] | None = None
    best_by: str | None = None  # a score, of which more is better; by default the loss
    keep: Callable[[Any], Any] | None = None


class History(NamedTuple):
    """`epochs` has each epoch's losses and scores. The network is left with the weights of epoch `best_epoch`."""

    epochs: list[dict[str, float]]
    best_epoch: int  # from 1
    device: str
    precision: str

    @property
    def best(self) -> dict[str, float]:
        return self.epochs[self.best_epoch - 1]


def require_plan(caller: str, plan: Plan, share: float) -> None:
    """`share` is of the examples, to hold out."""
    require_whole(caller, 1, epochs=plan.epochs, batch_size=plan.batch_size, patience=plan.patience)
    require_whole(caller, 0, seed=plan.seed)
    require_positive(caller, learning_rate=plan.learning_rate)
    require_positive(caller, weight_decay=plan.weight_decay, or_zero=True)
    if plan.precision not in get_args(Precision):
        raise InvalidInput(f"{caller}(precision={plan.precision!r}) needs one of {listed(get_args(Precision))}.")
    if not (isinstance(share, int | float) and 0 <= share < 1):
        raise InvalidInput(f"{caller}(validation={share!r}) needs a share from 0 to below 1, such as 0.1.")
