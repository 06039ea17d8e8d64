"""Batches of observations, as columns.

Records become numbers a few at a time, while they are still in the CPU's cache. Thousands of digests with some 80
objects each would take twice as long to decode, walk and free.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec.structs import astuple

from grpo_trace.ui.summary.columns import Floats, Groups, Ints, Mask, Numbering, Table, in_rows, ints
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.observations import ScorerTime, StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES, IDLE
from grpo_trace_model.signals import Extremes, RolloutSeen, UpdateSeen

MEANS = ("loss", "kl", "grad_norm", "entropy", "surprise", "advantage_size", "rollout_gap")
EXTREMES = ("kl_log_ratio", "kl_log_ratio_padded", "policy_log_ratio", "policy_log_ratio_padded")

_Seen = TypeVar("_Seen", bound=RankObservation)
_NONE = (0.0,)
"""Stands for the extremes of no values."""
_NO_EXTREMES = Extremes(None, None, None, None)
_means_of = attrgetter(*MEANS)


class _AlignedDigest(StepDigest, frozen=True, kw_only=True, tag=StepDigest.__struct_config__.tag):
    """A reader has put these in the job's terms, which can be past the limits of what is stored."""

    time: float
    start: float
    rank: int


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(_AlignedDigest).decode


class Batch(Generic[_Seen]):
    """Of one kind, node, role and attempt, in the order in which they were stored. It has its columns once closed."""

    def __init__(self, role: str, attempt: int) -> None:
        self.role, self.attempt = role, attempt
        self._ranks: list[int] = []

    def __len__(self) -> int:
        return len(self._ranks)

    def add(self, records: Sequence[_Seen]) -> None:
        self._ranks += [each.rank for each in records]

    def close(self) -> None:
        self.ranks = ints(self._ranks)

    @cached_property
    def by_rank(self) -> Groups:
        return Groups(self.ranks)


class Records(Batch[_Seen]):
    """For a kind of which there are few."""

    def __init__(self, role: str, attempt: int) -> None:
        super().__init__(role, attempt)
        self.records: list[_Seen] = []

    def add(self, records: Sequence[_Seen]) -> None:
        super().add(records)
        self.records += records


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
    def __init__(self, role: str, attempt: int) -> None:
        super().__init__(role, attempt)
        self.scorers: list[tuple[int, str, ScorerTime]] = []
        """Each with its digest's row, and its endpoint."""
        self.cuts: list[tuple[str, float]] = []
        """The findings that cut a step in two, each with the time."""
        self._packed: list[bytes] = []
        self._steps: list[int] = []
        self._names = Numbering(), Numbering(), Numbering()
        self._tables = Table(8), Table(4), Table(8), Table(6)

    @classmethod
    def of(cls, digests: Sequence[StepDigest]) -> "Digests":
        batch = cls(digests[0].rank_role, digests[0].attempt)
        batch.add(digests)
        batch.close()
        return batch

    def add(self, records: Sequence[StepDigest]) -> None:
        phase_names, reward_names, endpoints = self._names
        own, phases, rewards, requests = (table.cells for table in self._tables)
        for row, digest in enumerate(records, len(self)):
            self._steps.append(digest.step or 0)
            own += digest.step is not None, digest.whole, digest.start, digest.time, digest.tokens
            memory = digest.memory[-1] if digest.memory and digest.step is not None else None
            own += (memory.host, memory.gpu_allocated, memory.gpu_reserved) if memory else (None, None, None)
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
            if digest.finding:
                self.cuts.append((digest.finding, digest.time))
        self._packed += map(_pack, records)
        super().add(records)
        for table in self._tables:
            table.pack()

    def close(self) -> None:
        super().close()
        phase_names, reward_names, endpoints = self._names
        own, phases, rewards, requests = (table.columns() for table in self._tables)
        self.steps = ints(self._steps)
        """0 outside the steps."""
        in_steps, are_whole, self.starts, self.ends, self.tokens, *self.memory = own
        """`memory` has the host's, and torch's allocated and reserved, at the end of the step."""
        self.in_steps: Mask = in_steps > 0
        self.are_whole: Mask = are_whole > 0
        rows, numbers, worked, waited = phases
        self.phases = PhaseRows(list(phase_names), rows.astype(np.int64), numbers.astype(np.int64), worked, waited)
        self.rewards = {name: RewardRows(*each) for name, each in _by_name(reward_names, rewards)}
        self.requests = {name: RequestRows(*each) for name, each in _by_name(endpoints, requests)}

    def digest(self, row: int) -> StepDigest:
        """It is decoded anew, so prefer the columns."""
        return _unpack(self._packed[row])

    def steps_at(self, rows: Ints) -> list[int | None]:
        return [step if is_step else None for step, is_step in in_rows(self.steps[rows], self.in_steps[rows])]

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
    def __init__(self, role: str, attempt: int) -> None:
        super().__init__(role, attempt)
        self._steps: list[int] = []
        self._names = Numbering()
        self._tables = Table(4), Table(1), Table(9)

    def add(self, records: Sequence[RolloutSeen]) -> None:
        own, lengths, scores = (table.cells for table in self._tables)
        for row, seen in enumerate(records, len(self)):
            rollout = seen.rollout
            self._steps.append(rollout.step)
            lengths += rollout.lengths
            own += len(rollout.prompts), len(rollout.lengths), rollout.truncated.count(True), len(rollout.truncated)
            for column in rollout.rewards:
                values = [value for value in column.values if value is not None]
                scores += row, self._names[column.name], len(column.values), len(values), sum(values)
                scores += min(values or _NONE), max(values or _NONE), column.weight, column.non_finite
        super().add(records)
        for table in self._tables:
            table.pack()

    def close(self) -> None:
        super().close()
        own, (self.lengths,), scores = (table.columns() for table in self._tables)
        self.steps = ints(self._steps)
        self.counts, with_length, truncated, with_flag = own
        self.truncated = truncated / with_flag
        """The share, or NaN."""
        self.rows_of_lengths = np.repeat(np.arange(len(self)), with_length.astype(np.int64))
        self.rewards = {name: Scores(*each) for name, each in _by_name(self._names, scores)}

    def total_rewards(self) -> tuple[Floats, Floats]:
        """Each rollout's weighted sum over the functions that scored all of it, and its completions if any did."""
        totals, counts = np.zeros(len(self)), np.zeros(len(self))
        for scores in self.rewards.values():
            is_whole = scores.lengths == self.counts[scores.rows]
            rows = scores.rows[is_whole]
            totals += np.bincount(rows, (scores.weights * scores.totals)[is_whole], len(self))
            counts[rows] = self.counts[rows]
        return totals, counts


class Updates(Batch[UpdateSeen]):
    def __init__(self, role: str, attempt: int) -> None:
        super().__init__(role, attempt)
        self.non_finite: list[tuple[str, int]] = []
        """A tensor, and a step."""
        self.overflows_at: float | None = None
        self._steps: list[int] = []
        self._table = Table(len(MEANS) + 2 * len(EXTREMES))

    def add(self, records: Sequence[UpdateSeen]) -> None:
        figures = self._table.cells
        for seen in records:
            update = seen.update
            self._steps.append(update.step)
            figures += _means_of(update)
            figures += astuple(update.kl_log_ratio or _NO_EXTREMES)
            figures += astuple(update.policy_log_ratio or _NO_EXTREMES)
            for found in update.non_finite:
                self.non_finite.append((found.tensor, update.step))
            self.overflows_at = update.overflows_at or self.overflows_at
        super().add(records)
        self._table.pack()

    def close(self) -> None:
        super().close()
        self.steps = ints(self._steps)
        columns = iter(self._table.columns())
        self.means = {name: next(columns) for name in MEANS}
        self.extremes = {name: (next(columns), next(columns)) for name in EXTREMES}
        """The lowest and the highest. Either may be missing alone, where it was not finite."""


def _by_name(names: Numbering, columns: Floats) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The first two columns are the record's row and the name's number. Each name gets all but the second."""
    rows, numbers = columns[:2].astype(np.int64)
    for name, places in zip(names, Groups(numbers).rows(), strict=True):
        yield name, (rows[places], *columns[2:, places])
