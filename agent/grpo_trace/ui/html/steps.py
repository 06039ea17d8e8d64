"""Each step's time over the ranks of one role: how long it took, how much of it was work, and who had the most."""

from collections import defaultdict
from collections.abc import Iterable

from grpo_trace.i18n.finding_text import TERMINATED
from grpo_trace.ui.summary.curves import Curve
from grpo_trace.ui.summary.figures import BETWEEN_PHASES, IDLE, Seconds
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.verdict import is_slow
from grpo_trace_model.findings import Finding
from grpo_trace_model.observations import StepDigest

SHUTDOWN = "shutdown"


class StepTimes:
    def __init__(self, findings: Iterable[Finding]) -> None:
        self.work, self.waited = Curve(), Curve()
        """Of ordinary steps."""
        self.waits: dict[str, Curve] = defaultdict(Curve)
        """By phase, of the ranks that waited in it at all."""
        self.cut_at: dict[str, float] = {}
        """When each stall or crash cut the traces."""
        self.interrupted: dict[str, Seconds] = defaultdict(Seconds)
        """All ranks' time in the steps that a stall or crash broke into, which say nothing of an ordinary step."""
        self.passes = 0
        """The ordinary steps of all ranks, added up."""
        self._ends: dict[tuple[int, int | None], float] = {}
        self._interrupted_steps = {(finding.attempt, finding.step) for finding in findings if _interrupts(finding)}
        self._unfinished: dict[int, tuple[int, int, float, float]] = {}
        """By rank: the attempt, the step, and its seconds of work and of waiting so far."""

    @property
    def lost_seconds(self) -> float:
        return sum(each.own + each.waited for phase, each in self.interrupted.items() if phase != SHUTDOWN)

    def middle(self, attempt: int, step: int) -> float | None:
        end = self._ends.get((attempt, step))
        if end is None:
            return None
        start = self._ends.get((attempt, step - 1 or None), end)
        return (start + end) / 2

    def is_interrupted(self, attempt: int, step: int | None) -> bool:
        return (attempt, step) in self._interrupted_steps

    def add(self, digest: StepDigest) -> None:
        step, attempt, rank = digest.step, digest.attempt, digest.rank
        if digest.time > self._ends.get((attempt, step), 0.0):
            self._ends[attempt, step] = digest.time
        if digest.finding:
            self.cut_at[digest.finding] = min(digest.time, self.cut_at.get(digest.finding, digest.time))
        if step is None:
            return
        if self.is_interrupted(attempt, step):
            for time in digest.phases:
                self.interrupted[time.phase or BETWEEN_PHASES].add(time.own, time.waited)
            self.interrupted[IDLE].add(digest.idle, 0.0)
            return
        own = waited = 0.0
        for time in digest.phases:
            if time.phase != SHUTDOWN:
                own += time.own
                waited += time.waited
            if time.waited and digest.whole:
                self.waits[time.phase or BETWEEN_PHASES].add(step, attempt, rank, time.waited)
        earlier = self._unfinished.pop(rank, None)
        if earlier and earlier[:2] == (attempt, step):
            own, waited = own + earlier[2], waited + earlier[3]
        if not digest.whole:
            self._unfinished[rank] = attempt, step, own, waited
            return
        self.passes += 1
        self.work.add(step, attempt, rank, own)
        self.waited.add(step, attempt, rank, waited)


class StepTimesByRole(dict[str, StepTimes]):
    def __init__(self, reader: RunReader) -> None:
        self._findings = reader.findings
        reader.on(StepDigest, lambda digest: self[digest.rank_role].add(digest))

    def __missing__(self, role: str) -> StepTimes:
        times = self[role] = StepTimes(finding for finding in self._findings if finding.concerns(role))
        return times


def _interrupts(finding: Finding) -> bool:
    return finding.kind in ("stall", "crash") and (finding.is_alarm or is_slow(finding) or finding.cause == TERMINATED)
