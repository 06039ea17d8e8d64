"""Batches of digests and rollouts, as columns.

Each list is walked once for all of its columns, which takes half as long as a walk for each.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from grpo_trace.ui.summary.columns import Floats, Groups, Ints, Mask, Numbering, columns_of, floats, ints
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.observations import ScorerTime, StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES, IDLE
from grpo_trace_model.signals import RolloutSeen

_Seen = TypeVar("_Seen", bound=RankObservation)
_NONE = (0.0,)
"""Stands for the extremes of no values."""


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


class RewardRows(NamedTuple):
    """One function's `RewardSummary` of each digest that has it."""

    rows: Ints
    seconds: Floats
    counts: Floats
    missing: Floats
    means: Floats
    lows: Floats
    highs: Floats


class RequestRows(NamedTuple):
    """One endpoint's `RequestSummary` of each digest that has it."""

    rows: Ints
    succeeded: Floats
    failed: Floats
    seconds: Floats
    longest: Floats


class Digests(Batch[StepDigest]):
    def __init__(self, records: list[StepDigest]) -> None:
        super().__init__(records)
        self.scorers: list[tuple[int, str, ScorerTime]] = []
        """Each with its digest's row, and its endpoint."""
        phase_names, reward_names, endpoints = Numbering(), Numbering(), Numbering()
        steps, own, phases, rewards, requests = (list[Any]() for _ in range(5))
        for row, digest in enumerate(records):
            steps.append(digest.step or 0)
            own += digest.step is not None, digest.whole, digest.start, digest.time, digest.tokens
            for time in digest.outer_phases:
                phases += row, phase_names[time.phase or BETWEEN_PHASES], time.own, time.waited
            if digest.idle:
                phases += row, phase_names[IDLE], digest.idle, 0.0
            for reward in digest.rewards:
                rewards += row, reward_names[reward.name], reward.seconds, reward.count, reward.missing
                rewards += reward.mean, reward.low, reward.high
            for sent in digest.requests:
                requests += row, endpoints[sent.endpoint], sent.succeeded, sent.failed, sent.seconds, sent.longest
                if sent.scorer:
                    self.scorers.append((row, sent.endpoint, sent.scorer))
        self.steps = ints(steps)
        """0 outside the steps."""
        in_steps, are_whole, self.starts, self.ends, self.tokens = columns_of(own, 5)
        self.in_steps: Mask = in_steps > 0
        self.are_whole: Mask = are_whole > 0
        rows, numbers, worked, waited = columns_of(phases, 4)
        self.phases = PhaseRows(list(phase_names), rows.astype(np.int64), numbers.astype(np.int64), worked, waited)
        self.rewards = {name: RewardRows(*each) for name, each in _by_name(reward_names, columns_of(rewards, 8))}
        self.requests = {name: RequestRows(*each) for name, each in _by_name(endpoints, columns_of(requests, 6))}

    @cached_property
    def by_step(self) -> Groups:
        return Groups(self.steps)

    def are_in(self, steps: Iterable[tuple[int, int | None]]) -> Mask:
        """Each is an attempt and a step."""
        numbers = [step for attempt, step in steps if attempt == self.attempt and step is not None]
        return self.in_steps & np.isin(self.steps, numbers)


class Scores(NamedTuple):
    """One function's `RewardColumn` of each rollout that has it."""

    rows: Ints
    lengths: Floats
    """Of its values, with those that are None."""
    counts: Floats
    totals: Floats
    lows: Floats
    highs: Floats
    weights: Floats
    non_finite: Floats


class Rollouts(Batch[RolloutSeen]):
    def __init__(self, records: list[RolloutSeen]) -> None:
        super().__init__(records)
        names = Numbering()
        steps, own, lengths, scores = (list[Any]() for _ in range(4))
        for row, seen in enumerate(records):
            rollout = seen.rollout
            steps.append(rollout.step)
            lengths += rollout.lengths
            own += len(rollout.prompts), len(rollout.lengths), rollout.truncated.count(True), len(rollout.truncated)
            for column in rollout.rewards:
                values = [value for value in column.values if value is not None]
                scores += row, names[column.name], len(column.values), len(values), sum(values)
                scores += min(values or _NONE), max(values or _NONE), column.weight, column.non_finite
        self.steps = ints(steps)
        self.counts, with_length, truncated, with_flag = columns_of(own, 4)
        self.truncated = truncated / with_flag
        """The share, or NaN."""
        self.lengths = floats(lengths)
        self.rows_of_lengths = np.repeat(np.arange(len(records)), with_length.astype(np.int64))
        self.rewards = {name: Scores(*each) for name, each in _by_name(names, columns_of(scores, 9))}


def _by_name(names: Numbering, columns: Floats) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The first two columns are the record's row and the name's number. Each name gets all but the second."""
    rows, numbers = columns[:2].astype(np.int64)
    for name, places in zip(names, Groups(numbers).rows(), strict=True):
        yield name, (rows[places], *columns[2:, places])
