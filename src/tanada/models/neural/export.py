"""Turns a network into an ONNX graph, which counts only if it answers as the network does."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from tanada.errors import InvalidInput
from tanada.models.neural.process import require
from tanada.models.neural.readers import Feed
from tanada.models.neural.runtimes import Onnx, Torch, evaluating, input_names, outputs_of
from tanada.models.signature import Array

TOLERANCE = 1e-3  # of the largest output
_MOST_ROWS = 4


def checked_graph(network: Any, feeds: Sequence[Feed], *, is_known: bool = False) -> tuple[bytes, float]:
    """The graph of a network on the CPU, and how far its outputs were from the network's.

    Tracing is quick, but keeps only the branches that it took. So it serves only where it warns of none, or where the
    network `is_known` to branch on nothing but what is fixed. torch.export is next.
    """
    require("Exporting to ONNX", "onnx", "onnxruntime", "onnxscript")
    trials = [_first(feeds[0], _MOST_ROWS), _first(feeds[-1], 1), _first(feeds[len(feeds) // 2], _MOST_ROWS - 1)]
    expected, reason = [Torch(network)(feed) for feed in trials], ""
    ways: list[Callable[..., bytes]] = [_traced, _exported]
    for way in ways:
        try:
            with evaluating(network), warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
                warnings.simplefilter("ignore")
                graph = way(_positional(network, trials[0]), _example(network, trials[0]), trials[0], is_known)
            run = Onnx(graph)
            gap = max(map(_gap, expected, map(run, trials)))
        except Exception as error:
            reason = f"{type(error).__name__}: {_summary(error)}"
            continue
        if gap <= TOLERANCE:
            return graph, gap
        reason = f"its outputs differ from PyTorch's by {gap:.2g} of the largest, and {TOLERANCE:g} is allowed"
    raise InvalidInput(f"The network cannot be exported to ONNX: {reason}.")


def _summary(error: BaseException) -> str:
    return next(iter(str(error.__cause__ or error).strip().splitlines()), "").rstrip(".")[:300]


def _first(feed: Feed, count: int) -> Feed:
    return feed._replace(arrays=tuple(array[:count] for array in feed.arrays))


def _example(network: Any, feed: Feed) -> tuple[Any, ...]:
    """Of two rows or more, since a size of 1 would be fixed."""
    import torch

    return tuple(torch.cat([each, each]) if len(each) == 1 else each for each in Torch(network).inputs(feed))


def _gap(expected: list[Array], found: list[Array]) -> float:
    import numpy as np

    gaps = [0.0]
    for ours, theirs in zip(expected, found, strict=True):
        if ours.shape != theirs.shape or not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
            return float("inf")
        gaps.append(float(abs(ours.astype(float) - theirs).max() / (abs(ours.astype(float)).max() or 1)))
    return max(gaps)


def _positional(network: Any, feed: Feed) -> Any:
    import torch

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return tuple(outputs_of(self.network, inputs, feed.names))

    return Positional().eval()


def _free_axes(tensor: Any) -> dict[int, str]:
    """Whole numbers in two dimensions are taken for tokens, of which a row may have any number."""
    return {0: "rows", 1: "length"} if tensor.ndim == 2 and not tensor.is_floating_point() else {0: "rows"}


def _traced(network: Any, example: tuple[Any, ...], feed: Feed, is_known: bool) -> bytes:
    import torch

    if not is_known:
        warnings.simplefilter("error", torch.jit.TracerWarning)  # type: ignore[attr-defined]
    names, file = input_names(feed), io.BytesIO()
    outputs = [f"output_{place}" for place in range(len(network(*example)))]
    axes = dict(zip(names, map(_free_axes, example), strict=True)) | {name: {0: "rows"} for name in outputs}
    options: Any = {"input_names": names, "output_names": outputs, "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(network, example, file, opset_version=18, **options)  # type: ignore[arg-type]
    return file.getvalue()


def _exported(network: Any, example: tuple[Any, ...], feed: Feed, is_known: bool) -> bytes:
    import logging

    import torch

    shapes = (tuple(dict.fromkeys(_free_axes(tensor), torch.export.Dim.AUTO) for tensor in example),)
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        program = torch.onnx.export(
            network, example, input_names=input_names(feed), dynamic_shapes=shapes, dynamo=True, verbose=False
        )
    finally:
        logging.disable(before)
    assert program is not None
    graph: bytes = program.model_proto.SerializeToString()
    return graph
