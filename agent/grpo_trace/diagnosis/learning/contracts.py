"""What the rollouts have shown of each reward function's contract: one real score for each completion, in order."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from grpo_trace.diagnosis.learning.positions import Positions
from grpo_trace.diagnosis.learning.twins import Twins
from grpo_trace_model.reward_calls import Caught, Misordered, MissingColumn, Returned
from grpo_trace_model.signals import Failures, RewardColumn, Rollout
from grpo_trace_model.stacks import Site

_Evidence = TypeVar("_Evidence")
Value = float | None
Kind = tuple[str, Site | None]
"""The type and line of an exception."""

_ROLLOUTS_REMEMBERED = 64
_REQUEST_WINDOW, _TRACE_WINDOW, _VALUE_WINDOW = 20, 6, 8
_NEARLY_ALL = 0.9


@dataclass
class Breach(Generic[_Evidence]):
    """One that single calls prove."""

    step: int
    evidence: _Evidence
    ranks: set[int] = field(default_factory=set)
    calls: int = 0
    quiet_rollouts: int = 0


@dataclass
class Losses(Generic[_Evidence]):
    """The scores that errors have cost, in one rollout or in several."""

    step: int
    lost: int = 0
    total: int = 0
    errors: int = 0
    calls: int = 0
    flat_calls: int = 0
    """Both count only calls that lost a score."""
    sent_calls: int = 0
    """Of those, the calls that had sent every completion to a scorer, and got no error status."""
    rollouts: int = 0
    ranks: set[int] = field(default_factory=set)
    fits: Counter[Value] = field(default_factory=Counter)
    """By value, the calls that gave it at least as often as they lost a score."""
    evidence: _Evidence | None = None

    def add(self, rank: int, values: Sequence[Value], errors: int, lost: int, evidence: _Evidence) -> None:
        counts = Counter(values)
        self.lost += lost
        self.errors += errors
        self.calls += 1
        self.flat_calls += len(counts) == 1
        self.rollouts = 1
        self.ranks.add(rank)
        self.fits.update(value for value, count in counts.items() if count >= min(lost, len(values)))
        self.evidence = evidence

    @property
    def share(self) -> float:
        return self.lost / max(self.total, 1)

    @property
    def defaults(self) -> list[Value]:
        """The value that stands in for the lost scores, if there is one. Of several that could, the lowest."""
        fitting = [value for value, calls in self.fits.items() if calls >= _NEARLY_ALL * self.calls]
        return sorted(fitting, key=lambda value: (-self.fits[value], -math.inf if value is None else value))[:1]


def _summed(window: Iterable[Losses[_Evidence]]) -> Losses[_Evidence] | None:
    """From the first rollout that lost a score."""
    total: Losses[_Evidence] | None = None
    for each in window:
        if total is None and each.lost:
            total = Losses(each.step)
        if total is not None:
            total.lost += each.lost
            total.total += each.total
            total.errors += each.errors
            total.calls += each.calls
            total.flat_calls += each.flat_calls
            total.sent_calls += each.sent_calls
            total.rollouts += each.rollouts
            total.ranks |= each.ranks
            total.fits += each.fits
            total.evidence = each.evidence or total.evidence
    return total


class Contract:
    def __init__(self, name: str, site: Site | None) -> None:
        self.name, self.site = name, site
        self.returned: Breach[Returned] | None = None
        self.misordered: Breach[Misordered] | None = None
        self.missing: Breach[tuple[MissingColumn, ...]] | None = None
        self.positions = Positions()
        self.twins = Twins()
        self.asks_a_scorer = False
        self.lost_requests: Losses[Failures] | None = None
        self.swallowed: list[Losses[Caught]] = []
        """For each type and line of exception."""
        self._requests: deque[Losses[Failures]] = deque(maxlen=_REQUEST_WINDOW)
        self._answers: set[int] = set()
        """How many requests the calls without a failure have made. Two counts are enough to know that it varies."""
        self._traced: deque[tuple[int, dict[Kind, Losses[Caught]]]] = deque(maxlen=_TRACE_WINDOW)
        self._values: deque[list[Value]] = deque(maxlen=_VALUE_WINDOW)

    def add(self, step: int, calls: Mapping[int, tuple[Rollout, RewardColumn]]) -> None:
        columns = {rank: column for rank, (_, column) in calls.items()}
        found = {rank: column.breaches for rank, column in columns.items() if column.breaches}
        self.returned = _followed(self.returned, step, {r: b.returned for r, b in found.items() if b.returned})
        self.misordered = _followed(self.misordered, step, {r: b.misordered for r, b in found.items() if b.misordered})
        missing = {rank: breaches.missing for rank, breaches in found.items() if breaches.missing}
        self.missing = _followed(self.missing, step, missing) if missing else None
        self.positions.add(step, calls)
        self.twins.add(calls)
        self.asks_a_scorer = self.asks_a_scorer or any(column.requests for column in columns.values())
        self._add_requests(step, columns)
        self._add_exceptions(step, columns)

    def _add_requests(self, step: int, columns: Mapping[int, RewardColumn]) -> None:
        losses: Losses[Failures] = Losses(step)
        for column in columns.values():
            if column.requests and not column.failures and len(self._answers) < 2:
                self._answers.add(column.requests)
        for rank, column in columns.items():
            answered = column.requests - (column.failures.count if column.failures else 0)
            lost = self._lost_requests(column, column.failures, answered) if column.failures else 0
            losses.total += answered + lost
            if lost and column.failures and column.values:
                losses.add(rank, column.values, column.failures.count, lost, column.failures)
        self._requests.append(losses)
        before, self.lost_requests = self.lost_requests, _summed(self._requests)
        if before and self.lost_requests:
            self.lost_requests.step = before.step

    def _lost_requests(self, column: RewardColumn, failures: Failures, answered: int) -> int:
        """The failed requests that no retry has made good."""
        usual = next(iter(self._answers)) if len(self._answers) == 1 else None
        lacking = max((usual or len(column.values)) - answered, 0)
        if not failures.are_alike:
            return min(failures.unanswered, lacking)
        # Only their number tells a retry from the next request.
        return min(failures.count, lacking) if usual or column.requests == len(column.values) else 0

    def _add_exceptions(self, step: int, columns: Mapping[int, RewardColumn]) -> None:
        kinds: dict[Kind, Losses[Caught]] = {}
        total = 0
        for rank, column in columns.items():
            # A failed request has a rule of its own, which knows whether it was retried.
            if column.breaches is None or column.breaches.caught is None or column.failures or not column.values:
                continue
            total += len(column.values)
            for caught in column.breaches.caught:
                lost = len(column.values) if len(set(column.values)) == 1 else min(caught.count, len(column.values))
                losses = kinds.setdefault((caught.type, caught.site), Losses(step))
                losses.add(rank, column.values, caught.count, lost, caught)
                is_one_batch = column.requests == caught.count == 1 and lost == len(column.values)
                losses.sent_calls += is_one_batch or column.requests >= len(column.values)
        if total:
            self._traced.append((total, kinds))
            self._values.clear()
            self.swallowed = list(self._sum_exceptions())
        elif self.swallowed:
            self._values.append([value for column in columns.values() for value in column.values])
            if len(self._values) == _VALUE_WINDOW and not any(map(self._goes_on, self.swallowed)):
                self._traced.clear()
                self.swallowed = []

    def _sum_exceptions(self) -> Iterable[Losses[Caught]]:
        began = {(each.evidence.type, each.evidence.site): each.step for each in self.swallowed if each.evidence}
        for kind in dict.fromkeys(kind for _, kinds in self._traced for kind in kinds):
            window = []
            for total, kinds in self._traced:
                window.append(kinds.get(kind) or Losses(0))
                window[-1].total = total
            if summed := _summed(window):
                summed.step = began.get(kind, summed.step)
                yield summed

    def _goes_on(self, losses: Losses[Caught]) -> bool:
        """Between two traces, the values show whether it does."""
        values = [value for rollout in self._values for value in rollout]
        return any(2 * values.count(default) >= losses.share * len(values) for default in losses.defaults)


def _followed(breach: Breach[_Evidence] | None, step: int, found: Mapping[int, _Evidence]) -> Breach[_Evidence] | None:
    if found:
        breach = breach or Breach(step, next(iter(found.values())))
        breach.ranks.update(found)
        breach.calls += len(found)
        breach.quiet_rollouts = 0
    elif breach:
        breach.quiet_rollouts += 1
    return breach if breach and breach.quiet_rollouts < _ROLLOUTS_REMEMBERED else None


class Contracts(dict[str, Contract]):
    """By the function's name."""

    def add(self, shares: Mapping[int, Rollout]) -> None:
        first = next(iter(shares.values()))
        if first.is_gathered:  # A log has only the values.
            return
        for index, column in enumerate(first.rewards):
            calls = {rank: (share, share.rewards[index]) for rank, share in shares.items() if share.rewards[index:]}
            if column.name not in self:
                self[column.name] = Contract(column.name, column.site)
            self[column.name].add(first.step, calls)
