"""Keeps a job's state up with its run directory, from the nodes' segments and the hub's overview of the others."""

import contextlib
import re
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from grpo_trace.diagnosis.job_state import LOST_SECONDS, JobState
from grpo_trace.diagnosis.scale_limits import overview_period
from grpo_trace.store.bundle import origin
from grpo_trace.store.layout import OnDamage
from grpo_trace.store.overview import read_overview
from grpo_trace.store.run import open_run
from grpo_trace.store.segments import SegmentLines, reports_in
from grpo_trace.store.skimming import skimming
from grpo_trace.ui.summary.reader import implied_identity
from grpo_trace.ui.top.snapshot import Snapshot, take_snapshot
from grpo_trace.ui.top.training import TrainingFollower
from grpo_trace.ui.verdict import by_importance
from grpo_trace_model import observations as seen
from grpo_trace_model.evidence import Evidence
from grpo_trace_model.messages import Report
from grpo_trace_model.restarts import JobRestarted, RestartPrepared

_REOPEN_SECONDS = 5
_NODES_FOLLOWED = 16
"""Each costs 8 MB, and reading its past. Of more nodes than this, the hub's overview serves while it is fresh."""
_RECENT_REPORTS = 120
"""Enough to have each rank's last stack and evidence, and each GPU's last reading."""
_FIRST_REPORTS = 1000

# An event is reported once, so it is read however old it is. Of the periodic kinds only the latest matter.
_EVENTS = (
    *(seen.NodeStarted, seen.JobEnded, JobRestarted, RestartPrepared),
    *(seen.ProcessSeen, seen.ProcessEnded, seen.ExceptionSeen, seen.ExitSnapshot),
)
_PERIODIC = (seen.Heartbeat, seen.StepDigest, seen.StackSample, seen.GpuSample, Evidence)
_EVENT_TAGS = "|".join(str(kind.__struct_config__.tag) for kind in _EVENTS)
_HAS_EVENT = re.compile(f'"type":"(?:{_EVENT_TAGS})"'.encode())


class Follower:
    def __init__(self, run_dir: Path) -> None:
        self.inspected: str | None = None
        """A node whose own files are wanted, since only they have a rank's chain of waits."""
        self._run_dir = run_dir
        self._run = open_run([run_dir])
        self._opened = time.monotonic()
        self._newest: float | None = None
        self._clock_ahead = 0.0
        self._reset()

    @property
    def nodes(self) -> int:
        return len(self._run.nodes)

    def refresh(self, advance: Callable[[float], None] = lambda _: None) -> Snapshot:
        """Reads what is new. `advance` is called with 1 after each node."""
        if not self._run.nodes or time.monotonic() - self._opened >= _REOPEN_SECONDS:
            self._reopen()
        damaged = list(self._run.damaged)
        overview = self._read_overview(damaged.append)
        prefers_overview = self.nodes > _NODES_FOLLOWED and self._is_current(overview.values())
        for node in self._run.nodes:
            if not prefers_overview or node.name not in overview or node.name == self.inspected:
                overview.pop(node.name, None)
                tail = self._tails.setdefault((node.folder, node.own_job), Tail())
                for report in tail.read(node.segments, self._damaged.add):
                    self._observe(node.align(report))
            advance(1)
        for report in overview.values():
            self._observe(report)
        self._set_clock()
        findings = [each for each in self._run.findings(damaged.append) if not self._run.is_earlier(each)]
        names = sorted(str(origin(path)) for path in self._damaged.union(damaged))
        training = self._training.read(self._run.nodes, findings)
        return take_snapshot(self._job, by_importance(findings), names, self._now(), training)

    def _reset(self) -> None:
        self._job = JobState(keeps_history=False)
        self._tails: dict[tuple[Path, str], Tail] = {}
        self._training = TrainingFollower()
        self._damaged: set[Path] = set()

    def _observe(self, report: Report) -> None:
        job, node = self._job, report.node
        job.hear(node, report.time)
        for observation in report.observations:
            job.observe(node, observation)
            if isinstance(observation, seen.StepDigest) and (identity := implied_identity(job, node, observation)):
                job.observe(node, identity)

    def _reopen(self) -> None:
        """Nodes join late, are renamed and aligned by the hub, and the directory can be used by a new job."""
        before = self._run
        self._run, self._opened = open_run([self._run_dir]), time.monotonic()
        self._run.replays.update(before.replays)
        known = {(node.folder, node.own_job, node.name, node.alignments[:1]) for node in before.nodes}
        present = {(node.folder, node.own_job, node.name, node.alignments[:1]) for node in self._run.nodes}
        if present and not known <= present:
            self._reset()

    def _read_overview(self, on_damage: OnDamage) -> dict[str, Report]:
        reports = read_overview(self._run_dir, on_damage)
        if reports and self._run.nodes and max(each.time for each in reports) < self._run.nodes[0].began:
            return {}  # an earlier job has left it
        return {report.node: report for report in reports}

    def _is_current(self, overview: Collection[Report]) -> bool:
        """It is fresh, or it is the last one of a job that has ended."""
        ranks = ended_nodes = 0
        for report in overview:
            kinds = list(map(type, report.observations))
            ranks += kinds.count(seen.ProcessSeen)
            ended_nodes += seen.JobEnded in kinds
        max_age = max(LOST_SECONDS, 2 * overview_period(ranks))
        return ended_nodes == len(overview) or any(self._now() - report.time < max_age for report in overview)

    def _set_clock(self) -> None:
        """This machine's clock may be far from the job's. A report that has just arrived tells by how much."""
        newest = max((node.heard for node in self._job.nodes.values()), default=0.0)
        if self._newest is not None and newest > self._newest:
            self._clock_ahead = time.time() - newest
        self._newest = newest

    def _now(self) -> float:
        return time.time() - self._clock_ahead


class Tail:
    """Reads the reports that one node has stored since the last call."""

    def __init__(self) -> None:
        self._lines: SegmentLines | None = None

    def read(self, segments: list[Path], on_damage: OnDamage = lambda _: None) -> Iterator[Report]:
        """Of a long run's segments only the last two are read, and the start of the first."""
        decode = skimming((*_EVENTS, *_PERIODIC))
        for segment in sorted({*segments[:1], *segments[-2:]}):
            if self._lines is None or segment > self._lines.segment:
                self._lines = SegmentLines(segment)
            if segment == self._lines.segment:
                lines = self._lines.read(on_damage)
                if segment not in segments[-2:]:
                    lines = islice(lines, _FIRST_REPORTS)
                yield from reports_in(_worth_decoding(lines), partial(on_damage, segment), lambda _: None, decode)


def _worth_decoding(lines: Iterator[bytes]) -> Iterator[bytes]:
    recent: deque[bytes] = deque()
    with contextlib.suppress(OSError):  # the job may be clearing its output folder; the agent then puts the file back
        for line in lines:
            recent.append(line)
            if len(recent) > _RECENT_REPORTS:
                old = recent.popleft()
                if _HAS_EVENT.search(old):
                    yield old
    yield from recent
