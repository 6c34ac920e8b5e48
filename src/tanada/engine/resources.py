"""Amounts of a machine, and the choice of cards for a step."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tanada.devices.device import WHOLE

Cards = tuple[tuple[str, int], ...]  # thousandths of each card, in the order of their ids


class Resources(NamedTuple):
    millicpu: int = 0
    memory: int = 0
    cards: Cards = ()

    @property
    def gpu(self) -> int:
        return sum(share for _, share in self.cards)

    def plus(self, other: Resources, times: int = 1) -> Resources:
        cards = self._cards(other, lambda ours, theirs: ours + theirs * times) if other.cards else self.cards
        return Resources(self.millicpu + other.millicpu * times, self.memory + other.memory * times, cards)

    def within(self, limit: Resources) -> bool:
        fits = self.millicpu <= limit.millicpu and self.memory <= limit.memory
        return fits and (not self.cards or all(share <= dict(limit.cards).get(card, 0) for card, share in self.cards))

    def each(self, pick: Callable[[int, int], int], other: Resources) -> Resources:
        """Such as the `min` of each amount."""
        return Resources(pick(self.millicpu, other.millicpu), pick(self.memory, other.memory), self._cards(other, pick))

    def beyond(self, other: Resources) -> Resources:
        return self.each(operator.sub, other).each(max, Resources())

    def _cards(self, other: Resources, pick: Callable[[int, int], int]) -> Cards:
        ours, theirs = dict(self.cards), dict(other.cards)
        return cards_of({card: pick(ours.get(card, 0), theirs.get(card, 0)) for card in ours | theirs})


def cards_of(shares: Mapping[str, int]) -> Cards:
    return tuple(sorted((card, share) for card, share in shares.items() if share))


def whole(cards: Iterable[str]) -> Cards:
    return cards_of(dict.fromkeys(cards, WHOLE))


class Wish(NamedTuple):
    """What a step with a GPU needs, before it has particular cards."""

    resources: Resources
    gpu: int  # a share of one card, or several whole ones
    among: tuple[str, ...]  # the best first

    @property
    def share(self) -> int:
        return min(self.gpu, WHOLE)

    @property
    def cards(self) -> int:
        return self.gpu // self.share

    def place(self, room: Resources) -> Cards | None:
        """A fraction joins the fullest card that it fits, so that whole ones stay whole."""
        free = dict(room.cards)
        fitting = sorted((card for card in self.among if free.get(card, 0) >= self.share), key=free.__getitem__)
        return cards_of(dict.fromkeys(fitting[: self.cards], self.share)) if len(fitting) >= self.cards else None
