"""How long a segment waited for each scorer, and how much of that came from the way its requests were sent or served.

Only the sidecar sees every request. It works out each saving by replaying their times with one thing changed.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import median

from grpo_trace.sources.sidecar.step_segments import CallNode, CallPart
from grpo_trace_model.observations import LATE_FACTOR, ScorerTime
from grpo_trace_model.phases import SHUTDOWN

_SCORING_PHASES = ("reward", "tool")
_LATENCIES_KEPT, _ENDPOINTS_KEPT = 256, 64
_FEWEST_LATENCIES = 5
_SMALLEST_BATCH = 2

_Interval = tuple[float, float]


def scoring_batches(node: CallNode, main_tid: int) -> Iterator[list[CallPart]]:
    """The answered requests of each reward call or tool turn in training. A loop without marks has one batch a step."""
    if node.phase in ("evaluate", SHUTDOWN):
        return
    is_scoring = node.phase in _SCORING_PHASES or (node.part is not None and node.part.call.kind == "reward")
    batch = []
    for child in node.children:
        part = child.part
        if part is None or part.call.kind != "request":
            yield from scoring_batches(child, main_tid)
        elif not part.is_open and (is_scoring or (not node.phase and part.call.tid == main_tid)):
            batch.append(part)
    if batch:
        yield batch


class ScorerTimer:
    def __init__(self) -> None:
        self._latencies: dict[str, deque[float]] = {}
        """A step with one request cannot tell by itself what is usual."""

    def time(self, endpoint: str, batches: list[list[CallPart]]) -> ScorerTime | None:
        parts = [part for batch in batches for part in batch]
        if not parts:
            return None
        usual = self._usual(endpoint, [part.end - part.call.start for part in parts])
        busy = _covered((part.start, part.end) for part in parts)
        late = {part.call.id for part in parts if usual and part.end - part.start > LATE_FACTOR * usual}
        on_time = _covered((part.start, part.start + usual if part.call.id in late else part.end) for part in parts)
        together = _covered(interval for batch in batches for interval in _sent_together(batch))
        seconds = (round(max(each, 0.0), 4) for each in (busy, busy - together, busy - on_time, usual))
        return ScorerTime(len(parts), len(late), *seconds)

    def _usual(self, endpoint: str, latencies: list[float]) -> float:
        if endpoint not in self._latencies and len(self._latencies) >= _ENDPOINTS_KEPT:
            del self._latencies[next(iter(self._latencies))]
        recent = self._latencies.setdefault(endpoint, deque(maxlen=_LATENCIES_KEPT))
        known = [*recent, *latencies]
        recent.extend(latencies)
        return median(known) if len(known) >= _FEWEST_LATENCIES else 0.0


def _sent_together(batch: list[CallPart]) -> list[_Interval]:
    """A batch stays as it is if any two of its requests overlap, or if one failed and so may have been retried."""
    intervals = [(part.start, part.end) for part in batch]
    is_serial = all(before[1] <= after[0] for before, after in pairwise(intervals))
    if len(batch) < _SMALLEST_BATCH or not is_serial or any(part.has_failed for part in batch):
        return intervals
    return [(batch[0].start, batch[0].start + end - start) for start, end in intervals]


def _covered(intervals: Iterable[_Interval]) -> float:
    seconds, reached = 0.0, float("-inf")
    for start, end in sorted(intervals):
        seconds += max(end - max(start, reached), 0.0)
        reached = max(reached, end)
    return seconds
