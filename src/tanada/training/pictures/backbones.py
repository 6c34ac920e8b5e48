"""Makes timm's networks, with pretrained weights or without."""

from __future__ import annotations

import logging
import os
from typing import Any

import torch

from tanada.errors import InvalidInput, did_you_mean
from tanada.models.pictures import Pictures
from tanada.training.hub import fetching


def backbone_for(name: str, pretrained: bool | os.PathLike[str], size: int, **options: Any) -> tuple[Any, Pictures]:
    """The network, and the preprocessing that its weights expect. `options` are timm's."""
    import timm

    name = name.removeprefix("timm/")
    if not timm.is_model(name):
        hint = did_you_mean(name.partition(".")[0], timm.list_models())
        raise InvalidInput(f'timm has no backbone "{name}".{hint} timm.list_models() names them all.')
    if not isinstance(pretrained, bool):
        options["pretrained_cfg_overlay"] = {"file": os.fspath(pretrained)}
    advice = "With no network, pass a td.File of its weights as pretrained=, or pretrained=False."
    with fetching(f'The backbone "{name}"', advice):
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size
        builder = logging.getLogger("timm.models._builder")
        # For features alone it warns of the classifier's weights, which are not wanted.
        was_off, builder.disabled = builder.disabled, builder.disabled or "features_only" in options
        try:
            network: Any = timm.create_model(name, pretrained=bool(pretrained), **options)
        finally:
            builder.disabled = was_off
    try:
        with torch.no_grad():
            outputs = network.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise InvalidInput(f'The backbone "{name}" cannot take size={size}: {error}. Try a multiple of 32.') from None
    if options.get("features_only"):
        strides, widths = network.feature_info.reduction(), network.feature_info.channels()
        if len(set(strides)) < len(strides) or [each.shape[1] for each in outputs] != widths:
            raise InvalidInput(
                f'"{name}" has no pyramid of features. Choose a convolutional backbone, such as "resnet18".'
            )
    settings = network.pretrained_cfg
    return network, Pictures(size, None, settings["mean"], settings["std"], quick=True)
