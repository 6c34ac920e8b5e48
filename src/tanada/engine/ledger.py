"""Shares one machine between concurrent runs, of any user.

Each run posts what it holds and what its next steps need. A run leaves room for any that holds nothing and has waited
longer, and for any that would still hold less than itself. One that waits for a busy card keeps no CPU idle meanwhile.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Collection, Iterator

from tanada.engine.board import Board, Entry, Notice
from tanada.engine.family import MARKER
from tanada.engine.resources import Cards, Resources, Wish, cards_of, whole
from tanada.engine.scheduler import Demand

# Seconds. Without them, runs would hand the machine back and forth, and start a framework anew each time.
SHORTEST_STAY = 1.0
SHORTEST_CARD_STAY = 30.0
_POST_SECONDS = 1
_SUSPENDED_SECONDS = 5
_SILENT_SECONDS = 600


def offer(total: Resources, mine: Entry, others: list[Entry], now: float, loan: Cards = ()) -> Resources:
    """The most that a run may use now. `loan` is what the steps that wait for it hold."""
    wished = Resources(cards=whole(card for other in others if other.wish for card in other.wish.among))
    room = total.each(max, wished)
    for other in others:
        room = room.plus(other.held, -1)
    needs = {id(other): other.next for other in others}
    for other, claim, is_free in _claims(room, mine, others):
        assert other.wish is not None
        if _gives_way(mine.held.gpu, mine.cards_since, other.held.gpu, other.wish.gpu, other.cards_since):
            room = room.plus(claim.each(min, room.beyond(Resources())), -1)
        if is_free:
            needs[id(other)] = other.wish.resources.each(max, other.next or Resources())
    for other in others:
        need = needs[id(other)]
        if need and _gives_way(mine.held.millicpu, mine.since, other.held.millicpu, need.millicpu, other.since):
            room = room.plus(need, -1)
    floor = Resources(
        mine.held.millicpu if now - mine.since < SHORTEST_STAY else 0,
        mine.held.memory,
        mine.held.cards if now - mine.cards_since < SHORTEST_CARD_STAY else (),
    )
    return room.plus(Resources(cards=loan)).each(max, floor)


def _gives_way(held: int, since: float, other_held: int, other_needs: int, other_since: float) -> bool:
    return other_held + other_needs < held if other_held else bool(held) or other_since < since


def _claims(room: Resources, mine: Entry, others: list[Entry]) -> Iterator[tuple[Entry, Resources, bool]]:
    """The cards that each waiting run will get, and whether they are free for it now."""
    free = room.plus(Resources(cards=mine.held.cards), -1)
    for entry in sorted([*others, mine], key=lambda entry: (bool(entry.held.cards), entry.cards_since)):
        if entry.wish:
            placed = entry.wish.place(free)
            claim = Resources(cards=placed or _soonest(entry.wish, free, room))
            free = free.plus(claim, -1)
            if entry is not mine:
                yield entry, claim, bool(placed)


def _soonest(wish: Wish, free: Resources, room: Resources) -> Cards:
    """The emptiest cards. Each holder takes its own for the next to come free, so that none keeps one for ever."""
    empty, ours = dict(free.cards), dict(room.cards)
    cards = sorted(wish.among, key=lambda card: (empty.get(card, 0) < wish.share, -ours.get(card, 0)))
    return cards_of(dict.fromkeys(cards[: wish.cards], wish.share))


class Ledger:
    def __init__(self, run_id: str, name: str, total: Resources, ancestors: Collection[str] = ()) -> None:
        self.total = total
        self.entry = Entry(Resources(), None, time.time())
        self.rivals = 0
        processors = tuple(sorted(os.sched_getaffinity(0))) if sys.platform == "linux" else ()
        self._notice, self._ancestors = Notice(run_id, name[:200], self.entry, processors, total), ancestors
        # A run that a step starts as a command lives within that step's booking.
        self._board = None if MARKER in os.environ else Board()

    def book(self, demand: Callable[[Resources], Demand], occupied: Cards = ()) -> Resources:
        """Books what the run can use of its fair share, and gives the limit for starting new steps.

        `occupied` are the cards on which its processes still are. A run that takes more posts that first and then
        looks again, so of two that take the same thing at least one sees the other and steps back.
        """
        now, before = time.time(), self.entry
        if not (before.held.cards or before.wish):
            before = before._replace(cards_since=now)
        others, loan, machine = self._others(now)
        while True:
            offered = offer(machine, before, others, now, loan).each(min, self.total)
            wanted = demand(offered)
            self.entry, self.rivals = self._entry(before, wanted, occupied, now), len(others)
            self._post(now)
            if self.entry.held.within(before.held):
                break
            seen, (others, loan, machine) = others, self._others(now)
            if [other.held for other in others] == [other.held for other in seen]:
                break
        return wanted.use.each(min, offered)

    def close(self) -> None:
        if self._board:
            self._board.withdraw()

    def _entry(self, before: Entry, demand: Demand, occupied: Cards, now: float) -> Entry:
        use, following, wish, lent = demand
        held = use.plus(Resources(0, lent.memory), -1).each(max, Resources(cards=occupied))
        # A step that waits for the memory of this run's own child runs must not make them give way.
        spare = self.total.memory - lent.memory
        following = following if following and following.memory <= spare else None
        wish = wish if wish and wish.resources.memory <= spare else None
        was_waiting = before.held.millicpu or before.next or before.wish
        since = before.since if was_waiting and bool(use.millicpu) == bool(before.held.millicpu) else now
        cards_since = before.cards_since if bool(held.cards) == bool(before.held.cards) else now
        return Entry(held, following, since, wish, cards_since if held.cards or wish else 0, lent.cards)

    def _post(self, now: float) -> None:
        if self._board and (self.entry != self._notice.entry or now - self._notice.seen > _POST_SECONDS):
            self._notice = self._notice._replace(entry=self.entry, seen=now)
            self._board.post(self._notice)

    def _others(self, now: float) -> tuple[list[Entry], Cards, Resources]:
        """With the loan, and the largest total: a run that is limited to a part does not wait for the whole."""
        others, loan, machine, ours = [], Resources(), self.total, set(self._notice.processors)
        for notice in self._board.others() if self._board else ():
            entry, silence = notice.entry, now - notice.seen
            if silence > _SUSPENDED_SECONDS:
                entry = entry._replace(next=None, wish=None)
            # A cluster's own scheduler may have given each run processors of its own.
            if silence > _SILENT_SECONDS or (ours and notice.processors and ours.isdisjoint(notice.processors)):
                wish = entry.wish and entry.wish._replace(resources=Resources())
                entry = entry._replace(held=Resources(cards=entry.held.cards), next=None, wish=wish)
            else:
                machine = machine.each(max, notice.total._replace(cards=()))
            if notice.run_id in self._ancestors:
                loan = loan.plus(Resources(cards=entry.lent))
            others.append(entry)
        return others, loan.cards, machine
