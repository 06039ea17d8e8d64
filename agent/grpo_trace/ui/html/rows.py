"""The timeline as its script takes it. Times are seconds after the run's start, and names are numbered."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grpo_trace.store.layout import OnDamage
from grpo_trace.ui.html.lane import Lane, StepRange, StepTrace
from grpo_trace.ui.stacks import waits_for_others
from grpo_trace.ui.summary.columns import Numbering
from grpo_trace_model.base import Record
from grpo_trace_model.messages import UNREADABLE
from grpo_trace_model.observations import Heartbeat, StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES, IDLE, SHUTDOWN
from grpo_trace_model.traces import RankTrace, Span

_SHORTEST_TAIL_SECONDS = 1.0
_CALLS_SHOWN = 40
_WHOLE = 1000
_DEEPEST = 100


class Block(Record, frozen=True, array_like=True):
    start: float
    end: float
    first_step: int | None
    last_step: int | None
    shares: list[int]
    """In threes: a phase, and the thousandths of the time that were its own work and its waiting."""


class Call(Record, frozen=True, array_like=True, omit_defaults=False):
    """A reward function or a request."""

    start: float
    seconds: float
    name: int
    is_request: bool
    outcome: str
    has_failed: bool


class Closeup(Record, frozen=True, array_like=True, omit_defaults=False):
    start: float
    end: float
    step: int | None
    rank: int | None
    """None where it rests on heartbeats, and not on spans."""
    segments: list[float]
    """In threes: the end after `start`, the phase, and 1 for waiting."""
    calls: list[Call]


class Row(Record, frozen=True, omit_defaults=False):
    label: str
    note: str
    blame: str
    """`culprit`, `waiting`, `followed`, or empty."""
    blocks: list[Block]
    closeups: list[Closeup]
    is_node: bool = False
    is_mixed: bool = False
    """Each of its steps is of another rank."""


class Segment(NamedTuple):
    """What the main thread did between two moments."""

    start: float
    end: float
    """Seconds after the start of the trace."""
    phase: str
    is_waiting: bool


@dataclass
class RowEncoder:
    origin: float
    phases: Numbering
    calls: Numbering
    on_damage: OnDamage

    def blocks(self, ranges: Iterable[StepRange]) -> list[Block]:
        blocks = []
        for each in (part for steps in ranges for part in steps.apart_from(self.phases.get(SHUTDOWN))):
            seconds = each.seconds.tolist()
            scale = _WHOLE / (sum(seconds) or 1.0)
            shares: list[int] = []
            for phase, (own, waited) in enumerate(zip(seconds[::2], seconds[1::2], strict=True)):
                if (own + waited) * scale >= 0.5:
                    shares += (phase, round(own * scale), round(waited * scale))
            blocks.append(Block(self._time(each.start), self._time(each.end), each.first, each.last, shares))
        return blocks

    def closeups(self, wanted: Iterable[StepTrace], most_spans: int) -> list[Closeup]:
        """As many as there is room for, the first being the most wanted."""
        closeups = {}
        for packed, digest, segment in wanted:
            if packed.start in closeups:
                continue
            try:
                trace = packed.unpacked()
            except UNREADABLE:
                self.on_damage(segment)
                continue
            if len(trace.spans) >= most_spans:
                continue
            most_spans -= len(trace.spans) + 1
            spans = sorted((span for span in trace.spans if span.kind != "phase"), key=lambda span: -span.duration)
            calls = list(map(self._call, spans[:_CALLS_SHOWN]))
            segments = self._segments(flatten(trace, digest))
            start, end = self._time(trace.start), self._time(trace.time)
            closeups[trace.start] = Closeup(start, end, trace.step, trace.rank, segments, calls)
        return [closeups[start] for start in sorted(closeups)]

    def unfinished_step(self, lane: Lane) -> list[Closeup]:
        """The time after the last spans, as of a job that still runs, or whose agent was killed."""
        beat = lane.last_beat
        if beat is None:
            return []
        start = lane.ranges[-1].end if lane.ranges else lane.changes[0].time - lane.changes[0].silence
        if beat.time - start < _SHORTEST_TAIL_SECONDS:
            return []
        segments = self._segments(_from_heartbeats(lane.changes, start, beat.time))
        return [Closeup(self._time(start), self._time(beat.time), beat.step, None, segments, [])]

    def _call(self, span: Span) -> Call:
        start, seconds = round(span.start / 1e6, 4), round(span.duration / 1e6, 4)
        outcome = span.error or str(span.status or "")
        return Call(start, seconds, self.calls[span.name], span.kind == "request", outcome, bool(span.failure))

    def _segments(self, segments: Iterable[Segment]) -> list[float]:
        numbers: list[float] = []
        for each in segments:
            numbers += (round(each.end, 4), self.phases[each.phase], int(each.is_waiting))
        return numbers

    def _time(self, time: float) -> float:
        return round(time - self.origin, 4)


def flatten(trace: RankTrace, digest: StepDigest) -> list[Segment]:
    """A step's nested spans, as what the main thread did at each moment.

    Only the sum of a span's waits is recorded. They are placed last in it, where a gather or barrier usually is.
    """
    children: dict[int, list[Span]] = defaultdict(list)
    for span in trace.spans:
        if span.thread == 0 and span.kind != "request" and span.parent < span.id:
            children[span.parent].append(span)

    def fill(number: int, start: float, end: float, phase: str, waited: float, depth: int) -> Iterator[Segment]:
        gaps, reached = [], start
        nested = children.pop(number, []) if depth < _DEEPEST else []
        for child in sorted(nested, key=lambda child: child.start):
            begin, finish = max(child.start / 1e6, reached), min((child.start + child.duration) / 1e6, end)
            if finish > begin:
                gaps.append((reached, begin))
                name = child.name if child.kind == "phase" else phase
                yield from fill(child.id, begin, finish, name, child.waited / 1e6, depth + 1)
                reached = finish
        for begin, finish in reversed([*gaps, (reached, end)]):
            turn = max(finish - waited, begin)
            waited -= finish - turn
            yield from (Segment(begin, turn, phase, False), Segment(turn, finish, phase, True))

    between = sum(time.waited for time in digest.phases if not time.phase)
    if digest.by_device:  # The spans have the waits where the host was at the time.
        in_spans = sum(span.waited for spans in children.values() for span in spans) / 1e6
        between = max(sum(time.waited for time in digest.phases) - in_spans, 0.0)
    # A worker's calls have no spans, so the time outside its phases is named for what most of it was.
    is_idle = digest.idle > sum(time.own + time.waited for time in digest.phases if not time.phase)
    outside = IDLE if is_idle else BETWEEN_PHASES
    return _joined(sorted(fill(0, 0.0, trace.time - trace.start, outside, between, 0)))


def _from_heartbeats(changes: Sequence[Heartbeat], start: float, end: float) -> list[Segment]:
    """For the step under way. A change of phase is progress, so it came no later than the silence began."""
    segments = []
    for beat in reversed(changes):
        is_waiting = waits_for_others(beat)
        begin = start if beat is changes[0] else min(max(beat.time - beat.silence, start), end)
        phase = beat.phase or (IDLE if beat.at_rest else BETWEEN_PHASES)
        segments.append(Segment(begin - start, end - start, phase, is_waiting))
        end = begin
    return _joined(segments[::-1])


def _joined(segments: Sequence[Segment]) -> list[Segment]:
    joined: list[Segment] = []
    for segment in segments:
        if segment.end - segment.start < 1e-6:
            continue
        if joined and joined[-1][2:] == segment[2:]:
            joined[-1] = joined[-1]._replace(end=segment.end)
        else:
            joined.append(segment)
    return joined
