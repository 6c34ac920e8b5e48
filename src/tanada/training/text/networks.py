"""The networks for text. Stored models name these classes and their attributes, so those never change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

_WORD_WIDTH, _STATE_WIDTH, _DROPOUT = 128, 256, 0.2


class BiLSTM(nn.Module):
    """Reads each text both ways and pools the states. Token 0 is padding, which changes nothing.

    The backward direction reads each text reversed in place. Packed sequences would do too, but on a CPU they go step
    by step, without oneDNN's fused kernel.
    """

    def __init__(self, tokens: int, texts: int, classes: int) -> None:
        super().__init__()
        self.words = nn.Embedding(tokens, _WORD_WIDTH)
        nn.init.normal_(self.words.weight, std=0.3)
        self.onward, self.backward = (nn.LSTM(_WORD_WIDTH, _STATE_WIDTH) for _ in range(2))
        width = 2 * _STATE_WIDTH * (4 if texts == 2 else 1)
        self.decide = nn.Sequential(
            nn.Dropout(_DROPOUT), nn.Linear(width, _STATE_WIDTH), nn.ReLU(), nn.Linear(_STATE_WIDTH, classes)
        )

    def forward(self, *texts: torch.Tensor) -> torch.Tensor:
        ids = torch.cat(texts).t()
        is_token = ids != 0
        places = torch.arange(ids.shape[0], device=ids.device)[:, None]
        reversed_ids = ids.gather(0, torch.where(is_token, is_token.sum(0) - 1 - places, places))
        states = self.onward(self.words(ids))[0], self.backward(self.words(reversed_ids))[0]
        gaps = (is_token[:, :, None].to(states[0].dtype) - 1) * 2  # a state is never below -1
        pooled = torch.cat([_highest(each + gaps) for each in states], dim=1)
        if len(texts) == 2:
            first, second = pooled.chunk(2)
            pooled = torch.cat([first, second, (first - second).abs(), first * second], dim=1)
        scores: torch.Tensor = self.decide(pooled)
        return scores


def _highest(states: torch.Tensor) -> torch.Tensor:
    """Over the first axis. As a pooling of channels it is vectorized, which `max` is not."""
    channels = states.flatten(1)[None, :, None].permute(0, 3, 1, 2)
    is_quick = states.is_cpu and states.requires_grad
    return nn.functional.adaptive_max_pool2d(channels, 1).reshape(states.shape[1:]) if is_quick else states.amax(0)


class Encoder(nn.Module):
    """A model of transformers, taking its inputs in order and giving its scores alone."""

    def __init__(self, model: Any, inputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.inputs = model, list(inputs)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.model(**dict(zip(self.inputs, inputs, strict=True))).logits
        return scores
