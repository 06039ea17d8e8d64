"""Holds each rank's share of a moment, such as a rollout or an update, until the others have come."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_Moment = TypeVar("_Moment", bound=Hashable)
_Share = TypeVar("_Share")

# For so long the missing ranks are waited for.
PATIENCE_SECONDS, _PATIENCE_IN_ORDER_SECONDS = 10, 15
_MOST_MOMENTS, _MOST_LATE_MOMENTS, _FEWEST_MOMENTS = 256, 64, 3
_MOST_SHARES = 50_000


@dataclass
class Shares(Generic[_Share]):
    expected: int
    since: float | None = None
    by_rank: dict[int, _Share] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return len(self.by_rank) >= self.expected


class _Moments(dict[_Moment, Shares[_Share]]):
    """The oldest first. None is ever whole on a node that has only some of the ranks, or at a hub that misses one."""

    def is_crowded(self, most: int = _MOST_MOMENTS) -> bool:
        if len(self) <= _FEWEST_MOMENTS or len(self) > most:
            return len(self) > most
        return sum([len(shares.by_rank) for shares in self.values()]) > _MOST_SHARES


class InOrder(Generic[_Share]):
    """For a history: each moment is given once, after those before it."""

    def __init__(self) -> None:
        self._pending: _Moments[int, _Share] = _Moments()
        self._released = -1

    def add(self, number: int, expected: int, rank: int, share: _Share, time: float) -> bool:
        """Whether there is now something to release. A sidecar that has been started again sends some shares twice."""
        if number <= self._released:
            return False
        if is_new := number not in self._pending:
            self._pending[number] = Shares(expected, time)
        self._pending[number].by_rank[rank] = share
        return self._pending[number].is_whole or (is_new and self._pending.is_crowded())

    def release(self, now: float) -> Iterator[tuple[dict[int, _Share], float]]:
        """With the time of the first share. What a moment before a whole one lacks would have come by now."""
        last_whole = max((number for number, shares in self._pending.items() if shares.is_whole), default=-1)
        for number in sorted(self._pending):
            since = self._pending[number].since or 0.0
            if not (number <= last_whole or now - since > _PATIENCE_IN_ORDER_SECONDS or self._pending.is_crowded()):
                return
            self._released = number
            yield self._pending.pop(number).by_rank, since


class InAnyOrder(Generic[_Share]):
    """For a comparison: a moment is given when it is overdue, and again if a late rank makes it whole."""

    def __init__(self) -> None:
        self._open: _Moments[Hashable, _Share] = _Moments()
        self._late: _Moments[Hashable, _Share] = _Moments()

    def add(self, moment: Hashable, expected: int, rank: int, share: _Share) -> list[Shares[_Share]]:
        """Gives those that are overdue for want of room, and then the moment that this makes whole."""
        moments, due = self._late if moment in self._late else self._open, []
        if moment not in moments:
            while moments.is_crowded():
                due.append(self._give_up_on(next(iter(moments))))
            moments[moment] = Shares(expected)
        moments[moment].by_rank[rank] = share
        return [*due, moments.pop(moment)] if moments[moment].is_whole else due

    def overdue(self, now: float, is_over: bool) -> list[dict[int, _Share]]:
        """Gives once each that still lacks ranks. Ages are the judge's own, since clocks need not agree."""
        late = []
        for moment, shares in list(self._open.items()):
            shares.since = now if shares.since is None else shares.since
            if is_over or now - shares.since >= PATIENCE_SECONDS:
                late.append(self._give_up_on(moment).by_rank)
        return late

    def _give_up_on(self, moment: Hashable) -> Shares[_Share]:
        shares = self._late[moment] = self._open.pop(moment)
        while self._late.is_crowded(_MOST_LATE_MOMENTS):
            del self._late[next(iter(self._late))]
        return shares
