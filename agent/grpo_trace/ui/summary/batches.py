"""Observations of which there is one for each rank and step, as columns.

A large run has millions. Summing them up one by one would take minutes, so they are collected and summed by numpy.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, product
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from grpo_trace.ui.summary.columns import Floats, Groups, Ints, Lists, Mask, floats, ints, owners_of
from grpo_trace.ui.summary.figures import BETWEEN_PHASES, IDLE
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.observations import RequestSummary, RewardSummary, StepDigest
from grpo_trace_model.signals import RewardColumn, RolloutSeen

_BATCH_SIZE = 16_000
"""Observations of all kinds. More would not fit the processor's cache."""

_Seen = TypeVar("_Seen", bound=RankObservation)
_Part = TypeVar("_Part")


class Batch(Generic[_Seen]):
    """Of one kind, node, role and attempt, in the order in which they were stored. It is never empty."""

    def __init__(self, records: list[_Seen]) -> None:
        self.records = records
        self.role, self.attempt = records[0].rank_role, records[0].attempt

    @cached_property
    def ranks(self) -> Ints:
        return ints([each.rank for each in self.records])

    @cached_property
    def by_rank(self) -> Groups:
        return Groups(self.ranks)


@dataclass(frozen=True)
class Parts(Generic[_Part]):
    """What the records of a batch say about one name, such as one reward function."""

    items: list[_Part]
    rows: Ints
    """The record of each."""


class PhaseRows(NamedTuple):
    """A row for each phase of each digest, and for a worker's idle time."""

    names: list[str]
    rows: Ints
    """The digest."""
    phases: Ints
    """The place in `names`."""
    own: Floats
    waited: Floats

    def are(self, name: str) -> Mask:
        return np.equal(self.phases, self.names.index(name) if name in self.names else -1)

    def where(self, is_kept: Mask) -> "PhaseRows":
        return PhaseRows(self.names, self.rows[is_kept], self.phases[is_kept], self.own[is_kept], self.waited[is_kept])


class Digests(Batch[StepDigest]):
    @cached_property
    def steps(self) -> Ints:
        """0 outside the steps."""
        return ints([each.step or 0 for each in self.records])

    @cached_property
    def by_step(self) -> Groups:
        return Groups(self.steps)

    @cached_property
    def in_steps(self) -> Mask:
        return np.array([each.step is not None for each in self.records])

    def are_in(self, steps: Iterable[tuple[int, int | None]]) -> Mask:
        """Each is an attempt and a step."""
        numbers = [step for attempt, step in steps if attempt == self.attempt and step is not None]
        return self.in_steps & np.isin(self.steps, numbers)

    @cached_property
    def are_whole(self) -> Mask:
        return np.array([each.whole for each in self.records])

    @cached_property
    def starts(self) -> Floats:
        return floats([each.start for each in self.records])

    @cached_property
    def ends(self) -> Floats:
        return floats([each.time for each in self.records])

    @cached_property
    def phases(self) -> PhaseRows:
        lists = [each.outer_phases for each in self.records]
        times = list(chain.from_iterable(lists))
        idle = floats([each.idle for each in self.records])
        resting = np.flatnonzero(idle)
        names, numbers = _numbered([each.phase or BETWEEN_PHASES for each in times] + [IDLE] * len(resting))
        own = np.append(floats([each.own for each in times]), idle[resting])
        waited = np.append(floats([each.waited for each in times]), np.zeros(len(resting)))
        return PhaseRows(names, np.append(owners_of(lists), resting), numbers, own, waited)

    @cached_property
    def rewards(self) -> dict[str, Parts[RewardSummary]]:
        return _by_name([each.rewards for each in self.records], attrgetter("name"))

    @cached_property
    def requests(self) -> dict[str, Parts[RequestSummary]]:
        return _by_name([each.requests for each in self.records], attrgetter("endpoint"))


class Rollouts(Batch[RolloutSeen]):
    @cached_property
    def steps(self) -> Ints:
        return ints([each.rollout.step for each in self.records])

    @cached_property
    def counts(self) -> Ints:
        """Of their completions."""
        return ints([len(each.rollout.prompts) for each in self.records])

    @cached_property
    def rewards(self) -> dict[str, "Rewards"]:
        columns = _by_name([each.rollout.rewards for each in self.records], attrgetter("name"))
        return {name: Rewards(parts) for name, parts in columns.items()}


class Rewards:
    """One function's values in a batch of rollouts."""

    def __init__(self, parts: Parts[RewardColumn]) -> None:
        self.columns, self.rows = parts.items, parts.rows
        self.scores = Lists([each.values for each in self.columns])
        self.weighted = self.scores.totals * floats([each.weight for each in self.columns])


_BATCHES: dict[type[RankObservation], type[Batch[Any]]] = {StepDigest: Digests, RolloutSeen: Rollouts}


class Batcher:
    def __init__(self) -> None:
        self.pending: dict[type[Any], list[Any]] = {}
        """By kind. Append to these, and flush before the node changes."""
        self._handlers: dict[type[RankObservation], list[Callable[[Any], None]]] = defaultdict(list)

    def on(self, kind: type[RankObservation], handler: Callable[[Any], None]) -> None:
        """Kinds are handled in the order of their first handlers, and a kind's handlers in their own order."""
        self.pending.setdefault(kind, [])
        self._handlers[kind].append(handler)

    def flush_if_full(self) -> None:
        if sum(map(len, self.pending.values())) >= _BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        with np.errstate(all="ignore"):  # a sum may overflow, as Python's do without a word
            for kind, records in self.pending.items():
                batches = list(map(_BATCHES.get(kind, Batch), _by_role_and_attempt(records)))
                for handler, batch in product(self._handlers[kind], batches):
                    handler(batch)
                records.clear()


def _by_role_and_attempt(records: list[_Seen]) -> Iterator[list[_Seen]]:
    groups: dict[tuple[str, int], list[_Seen]] = defaultdict(list)
    for key, alike in groupby(records, attrgetter("rank_role", "attempt")):
        groups[key] += alike
    return iter(groups.values())


def _numbered(names: list[str]) -> tuple[list[str], Ints]:
    """The distinct names as they first appear, and the place of each among those."""
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    return list(places), ints(list(map(places.__getitem__, names)))


def _by_name(lists: Sequence[Sequence[_Part]], name_of: Callable[[_Part], str]) -> dict[str, Parts[_Part]]:
    items, owners = list(chain.from_iterable(lists)), owners_of(lists)
    names, numbers = _numbered(list(map(name_of, items)))
    parts = (Parts(list(map(items.__getitem__, places.tolist())), owners[places]) for places in Groups(numbers).rows())
    return dict(zip(names, parts, strict=True))
