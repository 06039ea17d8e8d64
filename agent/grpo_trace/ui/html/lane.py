"""One rank's row of the timeline. It holds a bounded amount, by summing up more steps at a time as the run grows."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grpo_trace.store.skimming import PackedTrace
from grpo_trace.ui.stacks import waits_for_others
from grpo_trace.ui.summary.batches import Digests
from grpo_trace.ui.summary.columns import Ints, Numbering, ints
from grpo_trace_model.observations import Heartbeat, StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES

Times = NDArray[np.float32]
Marked = Collection[tuple[int, int | None]]
"""Attempts and steps that are never merged with others, nor lose their spans."""

_CHANGES_KEPT = 200
_MARKED_STEPS = 40
_PHASES_NAMED = 100
_BYTES_BESIDE_SPANS = 200


class StepTrace(NamedTuple):
    trace: PackedTrace
    digest: StepDigest
    segment: Path
    """To be named if the spans turn out to be damaged."""


class PhaseNumbering(Numbering):
    """Each range has room for every phase, and a user's marks can have a new name at every step."""

    def __missing__(self, name: str) -> int:
        if len(self) < _PHASES_NAMED or name == BETWEEN_PHASES:
            return super().__missing__(name)
        return self[BETWEEN_PHASES]


@dataclass(slots=True)
class StepRange:
    """Consecutive steps, summed up. Start-up has the steps None."""

    attempt: int
    first: int | None
    last: int | None
    start: float
    end: float
    seconds: Times
    """For each phase by its number: own work, then waiting. It lacks the phases that were first seen later."""

    def merge(self, other: "StepRange") -> None:
        self.last, self.start, self.end = other.last, min(self.start, other.start), max(self.end, other.end)
        shorter, longer = self.seconds, other.seconds
        if len(shorter) != len(longer):
            shorter, longer = sorted((shorter, longer), key=len)
            shorter = np.pad(shorter, (0, len(longer) - len(shorter)))
        self.seconds = shorter + longer

    def apart_from(self, last_phase: int | None) -> list["StepRange"]:
        """That phase, which came last, as a range of its own."""
        if last_phase is None or self.last is None:
            return [self]
        cells = slice(2 * last_phase, 2 * last_phase + 2)
        if not self.seconds[cells].any():
            return [self]
        before, after = self.seconds.copy(), np.zeros_like(self.seconds)
        before[cells], after[cells] = 0.0, self.seconds[cells]
        if not before.sum() > 0 < after.sum():
            return [self]
        turn = self.start + float(before.sum() / self.seconds.sum()) * (self.end - self.start)
        return [
            StepRange(self.attempt, self.first, self.last, self.start, turn, before),
            StepRange(self.attempt, self.last, self.last, turn, self.end, after),
        ]


def times_of(batch: Digests, numbering: Numbering) -> Times:
    """For each digest, the `seconds` of a `StepRange`."""
    times = batch.phases
    numbers = ints([numbering[name] for name in times.names])
    shape = len(batch), len(numbering)
    cells = times.rows * shape[1] + numbers[times.phases]
    both = [np.bincount(cells, seconds, shape[0] * shape[1]) for seconds in (times.own, times.waited)]
    return np.stack(both, axis=1, dtype=np.float32).reshape(shape[0], 2 * shape[1])


class Lane:
    def __init__(self, marked: Marked) -> None:
        self.ranges: list[StepRange] = []
        self.width = 1
        """Steps to a range."""
        self.recent: deque[StepTrace] = deque()
        self.marked: deque[StepTrace] = deque(maxlen=_MARKED_STEPS)
        self.changes: deque[Heartbeat] = deque(maxlen=_CHANGES_KEPT)
        """The heartbeats at which the phase changed. They are all that is known of a step under way."""
        self.last_beat: Heartbeat | None = None
        self._marked, self._bytes = marked, 0

    def add_digests(self, batch: Digests, rows: Ints, times: Times, most: int) -> None:
        """Those rows of the batch. Neighbours that are sure to share a range are summed up first."""
        steps = batch.steps[rows]
        is_apart = (~batch.in_steps | batch.are_in(self._marked))[rows]
        is_border = is_apart[1:] | is_apart[:-1] | (steps[1:] // self.width != steps[:-1] // self.width)
        firsts = np.flatnonzero(np.append(True, is_border))
        lasts = np.append(firsts[1:], len(rows)) - 1
        sums = np.add.reduceat(times[rows], firsts)
        bounds = batch.steps_at(rows[firsts]), batch.steps_at(rows[lasts])
        starts, ends = batch.starts[rows[firsts]].tolist(), batch.ends[rows[lasts]].tolist()
        for step_range in map(StepRange, repeat(batch.attempt), *bounds, starts, ends, sums):
            self._append(step_range)
        while len(self.changes) > 1 and self.changes[1].time <= batch.ends[rows[-1]]:
            self.changes.popleft()
        self.shrink(most)

    def is_marked(self, trace: PackedTrace) -> bool:
        return trace.step is None or (trace.attempt, trace.step) in self._marked

    def worth_keeping(self, traces: Sequence[PackedTrace], most_bytes: int) -> list[PackedTrace]:
        """The marked ones, and the last as far as there is room."""
        place = len(traces)
        while place and most_bytes >= 0:
            place -= 1
            if not self.is_marked(traces[place]):
                most_bytes -= len(traces[place].spans) + _BYTES_BESIDE_SPANS
        steps = {None, *(step for _, step in self._marked)}
        return [*(each for each in traces[:place] if each.step in steps and self.is_marked(each)), *traces[place:]]

    def keep(self, step: StepTrace, most_bytes: int) -> None:
        if self.is_marked(step.trace):
            self.marked.append(step)
            return
        self.recent.append(step)
        self._bytes += len(step.trace.spans) + _BYTES_BESIDE_SPANS
        while self._bytes > most_bytes and len(self.recent) > 1:
            self._bytes -= len(self.recent.popleft().trace.spans) + _BYTES_BESIDE_SPANS

    def add_heartbeat(self, beat: Heartbeat) -> None:
        if self.last_beat and beat.time < self.last_beat.time:  # from a node on which it ran before a restart
            return
        self.last_beat = beat
        last = self.changes[-1] if self.changes else None
        if last is None or _activity(last) != _activity(beat):
            self.changes.append(beat)

    def shrink(self, most: int) -> None:
        while len(self.ranges) > most and self.width <= (self.ranges[-1].last or 0):
            self.widen(self.width * 2)

    def widen(self, width: int) -> None:
        if width > self.width:
            narrow = self.ranges
            self.width, self.ranges = width, []
            for steps in narrow:
                self._append(steps)

    def _append(self, steps: StepRange) -> None:
        if self.ranges and self._belongs_to(self.ranges[-1], steps.attempt, steps.first):
            self.ranges[-1].merge(steps)
        else:
            self.ranges.append(steps)

    def _belongs_to(self, steps: StepRange, attempt: int, step: int | None) -> bool:
        if steps.attempt != attempt:
            return False
        if steps.last == step:
            return True
        if step is None or steps.last is None or step // self.width != steps.last // self.width:
            return False
        return (attempt, step) not in self._marked and (attempt, steps.last) not in self._marked


def _activity(beat: Heartbeat) -> tuple[str | None, bool, bool]:
    return beat.phase, waits_for_others(beat), beat.at_rest


def summed(lanes: Iterable[Lane]) -> list[StepRange]:
    """The ranks of a node as one. Their lanes must have the same width."""
    sums: dict[tuple[int, int | None], StepRange] = {}
    for lane in lanes:
        for each in lane.ranges:
            total = sums.get((each.attempt, each.first))
            if total:
                total.merge(each)
            else:
                sums[each.attempt, each.first] = replace(each)
    return sorted(sums.values(), key=lambda steps: steps.start)
