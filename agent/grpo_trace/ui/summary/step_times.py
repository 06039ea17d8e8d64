"""Where the time of each role's steps goes. Every view takes its step times and phase times from here."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np
from msgspec.structs import replace

from grpo_trace.ui.summary.batches import Digests
from grpo_trace.ui.summary.columns import Groups, Ints, Mask, in_rows
from grpo_trace.ui.summary.curves import Curve
from grpo_trace.ui.summary.figures import LeftOut, PhaseCost, RoleTimes, Seconds
from grpo_trace.ui.summary.step_spreads import Step, add_phases
from grpo_trace.ui.verdict import is_slow
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import DEFAULT_ROLE
from grpo_trace_model.observations import PhaseTime, RequestSummary, StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES, IDLE, SHUTDOWN, is_after_its_step

StepKey = tuple[int, int]
"""An attempt and a step."""
PhaseSums = dict[str, Seconds]

_WARM_UP_FACTOR, _FEWEST_LATER_STEPS = 2, 3
_LONG_STEPS = 0.9
"""A quantile."""
_SHORTEST_SECONDS = 1e-4


class _RankSums(dict[int, PhaseSums]):
    def __missing__(self, rank: int) -> PhaseSums:
        sums = self[rank] = defaultdict(Seconds)
        return sums


@dataclass
class _Interruptions:
    """The steps that a stall or crash broke into."""

    roles: dict[tuple[int, int | None], set[str | None]] = field(default_factory=dict)
    """By attempt and step, whose they were. None stands for the whole job."""
    unfinished: set[tuple[int, int | None]] = field(default_factory=set)
    """Without those whose fault came after their update, as in an evaluation or a save."""
    are_shared: bool = False
    """The job has workers, so its roles take part in the same steps, and one role's stall holds up the others."""


class StepTimes:
    """Of one role. A normal step is one that finished, that no stall or crash broke into, and that is no warm-up."""

    def __init__(self, role: str, interruptions: _Interruptions) -> None:
        self.work, self.waited = Curve(), Curve()
        """Of the steps that were not interrupted."""
        self.cut_at: dict[str, float] = {}
        """When each stall or crash cut the traces."""
        self.request_seconds: dict[str, float] = defaultdict(float)
        """By endpoint, in the same steps."""
        self.startup = _RankSums()
        self.follows = False
        self._role, self._interruptions = role, interruptions
        self._steps: dict[StepKey, Step] = defaultdict(Step)
        self._ends: dict[tuple[int, int | None], float] = {}
        self._finished, self._broken, self._unfinished = _RankSums(), _RankSums(), _RankSums()
        self._apart: dict[StepKey, _RankSums] = defaultdict(_RankSums)
        """Steps that may turn out not to be normal: an attempt's first, and those that another role's fault hit."""
        self._first: set[StepKey] = set()
        self._closed: set[StepKey] = set()
        """Interrupted steps whose last digest has come, whether they finished or the rank died."""
        self._attempts: dict[int, int] = {}
        self._segments: dict[int, list[StepDigest]] = {}
        """By rank, those of the step that it has not finished."""

    def end(self, attempt: int, step: int | None) -> float | None:
        return self._ends.get((attempt, step))

    def middle(self, attempt: int, step: int) -> float | None:
        end = self.end(attempt, step)
        if end is None:
            return None
        start = self._ends.get((attempt, step - 1 or None), end)
        return (start + end) / 2

    def is_interrupted(self, attempt: int, step: int | None) -> bool:
        roles = self._interruptions.roles.get((attempt, step))
        return roles is not None and (self._interruptions.are_shared or not roles.isdisjoint((None, self._role)))

    def add(self, batch: Digests) -> None:
        self._note_times(batch)
        # Nearly every step is in one digest, and is counted as it stands.
        is_plain, joined = batch.are_whole & batch.in_steps & ~batch.are_in(self._interruptions.roles), []
        for row, (rank, seems_plain) in enumerate(in_rows(batch.ranks, is_plain)):
            if not seems_plain or rank in self._segments:
                is_plain[row] = False
                joined += self._add_segment(batch.digest(row))
        self._note_first_steps(batch, is_plain, joined)
        self._add_finished(batch, is_plain)
        if joined:
            self._add_finished(Digests.of(joined), np.ones(len(joined), bool))

    def _note_times(self, batch: Digests) -> None:
        rows = np.flatnonzero(batch.in_steps)
        steps = Groups(batch.steps[rows])
        ends: list[tuple[int | None, float]] = list(in_rows(steps.keys, steps.max(batch.ends[rows])))
        ends += [(None, end) for end in batch.ends[~batch.in_steps].tolist()]
        for step, end in ends:
            if end > self._ends.get((batch.attempt, step), 0.0):
                self._ends[batch.attempt, step] = end
        for finding, time in batch.cuts:
            self.cut_at[finding] = min(time, self.cut_at.get(finding, time))

    def _add_segment(self, digest: StepDigest) -> list[StepDigest]:
        """Gives the step as one digest, if this finishes it."""
        step, attempt, rank = digest.step, digest.attempt, digest.rank
        if step is None:
            _add_up(self.startup[rank], [digest])
        elif self.is_interrupted(attempt, step):
            _add_up(self._broken[rank], [digest])
            if digest.whole:
                self._closed.add((attempt, step))
        else:
            segments = self._segments.pop(rank, [])
            if segments and (segments[0].attempt, segments[0].step) != (attempt, step):
                _add_up(self._unfinished[rank], segments)
                segments = []
            segments.append(digest)
            if digest.whole:
                return [_joined(segments)]
            self._segments[rank] = segments
        return []

    def _note_first_steps(self, batch: Digests, is_plain: Mask, joined: list[StepDigest]) -> None:
        rows = np.flatnonzero(is_plain)
        earliest = [batch.digest(row) for row in rows[Groups(batch.ranks[rows]).first_rows]]
        for digest in sorted([*earliest, *joined], key=lambda digest: digest.time):
            if self._attempts.get(digest.rank) != batch.attempt:
                self._attempts[digest.rank] = batch.attempt
                self._first.add((batch.attempt, digest.step or 0))

    def _add_finished(self, batch: Digests, is_finished: Mask) -> None:
        rows = np.flatnonzero(is_finished)
        if not len(rows):
            return
        self._add_to_ranks(batch, is_finished)
        times = batch.phases.where(is_finished[batch.phases.rows] & ~batch.phases.are(SHUTDOWN))
        own, waited, idle = (
            np.bincount(times.rows, seconds, len(is_finished))[rows].astype(float)
            for seconds in (times.own, times.waited, times.own * times.are(IDLE))
        )
        where = batch.steps[rows], batch.attempt, batch.ranks[rows]
        self.work.add_all(*where, own - idle)
        self.waited.add_all(*where, waited)
        by_step = Groups(batch.steps[rows])
        steps = [self._steps[batch.attempt, number] for number in by_step.keys.tolist()]
        for step, ranks, total in zip(steps, by_step.sizes.tolist(), by_step.sum(own + waited).tolist(), strict=True):
            step.ranks += ranks
            step.total += total
        places = np.full(len(is_finished), -1)
        places[rows] = by_step.numbers()
        add_phases(steps, places[times.rows], batch.ranks[times.rows], times)
        self._add_requests(batch, steps, places)
        self.follows = batch.digest(rows[-1]).follows

    def _add_to_ranks(self, batch: Digests, is_finished: Mask) -> None:
        is_apart = batch.are_in((*self._first, *self._interruptions.roles))
        for row in np.flatnonzero(is_finished & is_apart).tolist():
            digest = batch.digest(row)
            _add_up(self._apart[batch.attempt, digest.step or 0][digest.rank], [digest])
        times = batch.phases.where((is_finished & ~is_apart)[batch.phases.rows])
        groups = Groups(batch.ranks[times.rows] * len(times.names) + times.phases)
        columns = *np.divmod(groups.keys, len(times.names) or 1), groups.sum(times.own), groups.sum(times.waited)
        for rank, phase, own, waited in in_rows(*columns):
            self._finished[rank][times.names[phase]].add(own, waited)

    def _add_requests(self, batch: Digests, steps: list[Step], places: Ints) -> None:
        """`places` has each digest's place in `steps`, or -1."""
        for endpoint, requests in batch.requests.items():
            seconds = requests.seconds[places[requests.rows] >= 0]
            if len(seconds):
                self.request_seconds[endpoint] += float(seconds.sum())
        for row, endpoint, time in batch.scorers:
            if places[row] >= 0:
                steps[places[row]].scorers[endpoint].add(time)

    def finished_steps(self, has_failed: bool) -> int:
        """One that ran twice counts once."""
        return len({step for _, step in {*self._steps, *self._closed} - self.failed_steps(has_failed)})

    def failed_steps(self, has_failed: bool) -> set[StepKey]:
        """Those in which an attempt ended badly. A rank's last digest is whole even then."""
        last_attempt = max((attempt for attempt, _ in self._ends), default=0)
        failed = set()
        for attempt, step in (*self._steps, *self._closed):
            went_on = (attempt, step + 1) in self._ends or (attempt == last_attempt and not has_failed)
            is_unfinished = (attempt, step) in self._interruptions.unfinished
            if is_unfinished and self.is_interrupted(attempt, step) and not went_on:
                failed.add((attempt, step))
        return failed

    def normal_steps(self) -> dict[StepKey, Step]:
        warm_ups = self._warm_ups()
        steps = sorted(self._steps.items())
        return {key: step for key, step in steps if not (key in warm_ups or self.is_interrupted(*key))}

    def _warm_ups(self) -> set[StepKey]:
        """A first step may compile kernels for minutes. A plain script's has only what follows its first backward."""
        keys = self._steps.keys() - self._first
        later = sorted(self._steps[key].seconds for key in keys if not self.is_interrupted(*key))
        if len(later) < _FEWEST_LATER_STEPS:
            return set()
        # Not the median: where only some steps generate, the first is one of those.
        low, high = later[0] / _WARM_UP_FACTOR, later[int(_LONG_STEPS * len(later))] * _WARM_UP_FACTOR
        return {
            key for key in self._first if not (low <= self._steps[key].seconds <= high or self.is_interrupted(*key))
        }

    def seconds_a_step(self) -> float | None:
        """Rounded here, or one view would round once and another twice."""
        steps = self.normal_steps().values()
        return round(sum(step.total for step in steps) / sum(step.ranks for step in steps), 4) if steps else None

    def busy_share(self) -> float:
        total = sum(step.total for step in self._steps.values())
        idle = sum(step.phases[IDLE].own for step in self._steps.values() if IDLE in step.phases)
        return 1 - idle / total if total else 0.0

    def of_ranks(self) -> tuple[dict[int, PhaseSums], dict[int, PhaseSums]]:
        """Each rank's seconds in normal steps, and from its first step on."""
        steps = self.normal_steps()
        normal = _merged([self._finished, *(sums for key, sums in self._apart.items() if key in steps)])
        for phases in normal.values():
            phases.pop(SHUTDOWN, None)
        whole = _merged([self._finished, *self._apart.values(), self._broken, self._unfinished])
        for rank, segments in self._segments.items():
            _add_up(whole[rank], segments)
        return dict(normal), dict(whole)

    def _interrupted_seconds(self) -> float:
        groups = [self._broken, *(sums for key, sums in self._apart.items() if self.is_interrupted(*key))]
        sums = _over_ranks(phases for group in groups for phases in group.values())
        return sum(seconds.total for name, seconds in sums.items() if name != SHUTDOWN)

    def summary(self, role: str | None, off_the_gpu: Container[str], still_open: Sequence[float]) -> RoleTimes:
        """`still_open` has the seconds of each rank in an interrupted step that no digest has told of yet."""
        steps, whole = self.normal_steps(), self.of_ranks()[1].values()
        passes = sum(step.ranks for step in steps.values())
        sums: PhaseSums = defaultdict(Seconds)
        by_step: dict[str, dict[int, float]] = defaultdict(dict)
        for (_, number), step in steps.items():
            for name, spread in step.phases.items():
                sums[name].add(spread.own, spread.waited)
                by_step[name][number] = round((spread.own + spread.waited) / step.ranks, 4)
        ranks = max(len(whole), len(self.startup), 1)
        left_out = LeftOut(
            warm_up=round(sum(self._steps[key].seconds for key in self._warm_ups()), 4),
            interrupted=round((self._interrupted_seconds() + sum(still_open)) / ranks, 4),
            shutdown=round(sum(phases[SHUTDOWN].total for phases in whole if SHUTDOWN in phases) / ranks, 4),
        )
        return RoleTimes(
            role=role,
            ranks=ranks,
            steps=len(steps),
            seconds=self.seconds_a_step(),
            median=round(median(step.seconds for step in steps.values()), 4) if steps else None,
            phases=_costs(sums, passes, off_the_gpu, by_step),
            by_step={number: round(step.seconds, 4) for (_, number), step in steps.items()},
            startup=_costs(_over_ranks(self.startup.values()), len(self.startup), (), {}),
            left_out=left_out,
        )


class StepTimesByRole(dict[str, StepTimes]):
    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._interruptions = _Interruptions()
        self.note(findings)

    def __missing__(self, role: str) -> StepTimes:
        times = self[role] = StepTimes(role, self._interruptions)
        return times

    def note(self, findings: Iterable[Finding]) -> None:
        roles = self._interruptions.roles = {}
        unfinished = self._interruptions.unfinished = set()
        for finding in filter(_interrupts, findings):
            roles.setdefault((finding.attempt, finding.step), set()).add(finding.role)
            if not is_after_its_step(finding.phase, finding.evidence.get("within")):
                unfinished.add((finding.attempt, finding.step))

    def note_workers(self, batch: Digests) -> None:
        if IDLE in batch.phases.names or batch.digest(-1).follows:
            self._interruptions.are_shared = True

    def leader(self) -> str | None:
        """The role whose step is the job's: it counts the steps itself, and rests least. A controller never rests."""

        def leads(role: str) -> tuple[bool, bool, float, bool]:
            busy = self[role].busy_share()
            return busy > 0, not self[role].follows, round(busy, 1), role == DEFAULT_ROLE

        return max(sorted(self), key=leads, default=None)


def _interrupts(finding: Finding) -> bool:
    """A fault in the shutdown comes after the last step, though it has that step's number."""
    has_stalled = finding.kind == "stall" and (finding.is_alarm or is_slow(finding))
    return (has_stalled or finding.kind == "crash") and finding.phase != SHUTDOWN


def _add_up(sums: PhaseSums, digests: Iterable[StepDigest]) -> None:
    for digest in digests:
        for time in digest.outer_phases:
            sums[time.phase or BETWEEN_PHASES].add(time.own, time.waited)
        if digest.idle:
            sums[IDLE].own += digest.idle


def _joined(segments: list[StepDigest]) -> StepDigest:
    """As far as the times of phases and requests go."""
    phases: PhaseSums = defaultdict(Seconds)
    _add_up(phases, segments)
    requests: dict[str, RequestSummary] = {}
    for later in (each for segment in segments for each in segment.requests):
        before = requests.get(later.endpoint)
        if before:
            scorer = before.scorer or later.scorer
            if before.scorer and later.scorer:
                scorer = before.scorer.followed_by(later.scorer)
            later = replace(later, seconds=before.seconds + later.seconds, scorer=scorer)
        requests[later.endpoint] = later
    times = tuple(PhaseTime(name, each.own, each.waited, 0.0) for name, each in phases.items())
    return replace(segments[0], phases=times, folded=(), idle=0.0, requests=tuple(requests.values()))


def _over_ranks(by_rank: Iterable[PhaseSums]) -> PhaseSums:
    sums: PhaseSums = defaultdict(Seconds)
    for phases in by_rank:
        for name, seconds in phases.items():
            sums[name].add(seconds.own, seconds.waited)
    return sums


def _merged(groups: Sequence[_RankSums]) -> _RankSums:
    merged = _RankSums()
    for rank in {rank for group in groups for rank in group}:
        merged[rank] = _over_ranks(group[rank] for group in groups if rank in group)
    return merged


def _costs(
    sums: PhaseSums, passes: int, off_the_gpu: Container[str], by_step: Mapping[str, dict[int, float]]
) -> list[PhaseCost]:
    total = sum(seconds.total for seconds in sums.values())
    costs = []
    for name, seconds in sorted(sums.items(), key=lambda pair: (-pair[1].total, pair[0])):
        if seconds.total / passes >= _SHORTEST_SECONDS:
            idle = seconds.total if name in off_the_gpu else seconds.waited
            own, waited, idle = (round(each / passes, 5) for each in (seconds.own, seconds.waited, idle))
            costs.append(PhaseCost(name, round(seconds.total / total, 5), own, waited, idle, by_step.get(name, {})))
    return costs
