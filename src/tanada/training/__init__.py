"""The PyTorch trainer, and the data and networks of the deep-learning operators."""

from typing import TYPE_CHECKING, Any

from tanada.models.pictures import Pictures

if TYPE_CHECKING:
    from tanada.training.own import fit
    from tanada.training.plan import History

__all__ = ["History", "Pictures", "fit"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """`fit` imports PyTorch, which scoring pictures does without."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tanada.models.neural.process import require

        require("Training a network", "torch")
        from tanada.training import own

        return getattr(own, name)
