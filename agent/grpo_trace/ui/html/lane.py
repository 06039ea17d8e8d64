"""One rank's row of the timeline. It holds a bounded amount, by summing up more steps at a time as the run grows."""

from array import array
from collections import deque
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from grpo_trace.store.skimming import PackedTrace
from grpo_trace.ui.stacks import waits_for_others
from grpo_trace.ui.summary.figures import BETWEEN_PHASES, IDLE
from grpo_trace_model.observations import Heartbeat, StepDigest

Marked = Container[tuple[int, int | None]]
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


class Numbering(dict[str, int]):
    """Gives each name the next number when it is first asked for."""

    def __missing__(self, name: str) -> int:
        number = self[name] = len(self)
        return number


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
    seconds: "array[float]" = field(default_factory=lambda: array("f"))
    """For each phase by its number: own work, then waiting."""

    def add(self, digest: StepDigest, phases: Numbering) -> None:
        self.last, self.end = digest.step, digest.time
        seconds = self.seconds
        for time in digest.phases:
            place = 2 * phases[time.phase or BETWEEN_PHASES]
            if place >= len(seconds):
                self._grow(2 * len(phases))
            seconds[place] += time.own
            if time.waited:
                seconds[place + 1] += time.waited
        if digest.idle:
            place = 2 * phases[IDLE]
            self._grow(2 * len(phases))
            seconds[place] += digest.idle

    def merge(self, other: "StepRange") -> None:
        self.last, self.start, self.end = other.last, min(self.start, other.start), max(self.end, other.end)
        self._grow(len(other.seconds))
        for place, seconds in enumerate(other.seconds):
            if seconds:
                self.seconds[place] += seconds

    def apart_from(self, last_phase: int | None) -> list["StepRange"]:
        """That phase, which came last, as a range of its own."""
        if last_phase is None or self.last is None:
            return [self]
        cells = slice(2 * last_phase, 2 * last_phase + 2)
        share = sum(self.seconds[cells]) / (sum(self.seconds) or 1.0)
        if not 0 < share < 1:
            return [self]
        turn = self.end - share * (self.end - self.start)
        before = StepRange(self.attempt, self.first, self.last, self.start, turn, self.seconds[:])
        after = StepRange(self.attempt, self.last, self.last, turn, self.end)
        after._grow(len(self.seconds))
        before.seconds[cells], after.seconds[cells] = after.seconds[cells], before.seconds[cells]
        return [before, after]

    def _grow(self, length: int) -> None:
        self.seconds.extend([0.0] * (length - len(self.seconds)))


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
        self.trace: PackedTrace | None = None
        """One whose digest has not been read yet."""
        self._marked, self._bytes = marked, 0

    def add_digest(self, digest: StepDigest, phases: Numbering, most: int) -> None:
        if not (self.ranges and self._belongs_to(self.ranges[-1], digest.attempt, digest.step)):
            self.ranges.append(StepRange(digest.attempt, digest.step, digest.step, digest.start, digest.time))
        self.ranges[-1].add(digest, phases)
        while len(self.changes) > 1 and self.changes[1].time <= digest.time:
            self.changes.popleft()
        if len(self.ranges) > most:
            self.shrink(most)

    def keep(self, step: StepTrace, most_bytes: int) -> None:
        trace = step.trace
        if trace.step is None or (trace.attempt, trace.step) in self._marked:
            self.marked.append(step)
            return
        self.recent.append(step)
        self._bytes += len(trace.spans) + _BYTES_BESIDE_SPANS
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
            blank = StepRange(each.attempt, each.first, each.last, each.start, each.end)
            sums.setdefault((each.attempt, each.first), blank).merge(each)
    return sorted(sums.values(), key=lambda steps: steps.start)
