"""Keeps the figures of training up with a run directory. Unlike the ranks' state, they need the run's whole past."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from grpo_trace.diagnosis.learning.progress import Progress
from grpo_trace.store.run import StoredNode
from grpo_trace.store.segments import SegmentLines, reports_in
from grpo_trace.store.skimming import skimming
from grpo_trace.ui.summary.batcher import Batcher
from grpo_trace.ui.summary.training import RewardSeries, step_times
from grpo_trace_model.findings import Finding

_NODES_READ = 4
"""Their ranks are a fair sample of a larger job's."""


@dataclass(frozen=True)
class TrainingFigures:
    progress: Progress = field(default_factory=Progress)
    seconds_a_step: float | None = None
    nodes: int | None = None
    """How many nodes they are from, where that is not all."""


class TrainingFollower:
    def __init__(self) -> None:
        self._lines: dict[Path, SegmentLines] = {}
        """The segment that each node's folder has been read up to."""
        self._batcher = Batcher()
        self._rewards = RewardSeries()
        self._rewards.subscribe(self._batcher.on)
        self._steps = step_times(self._batcher.on)
        self._decode = skimming(self._batcher.pending)

    def read(self, nodes: Sequence[StoredNode], findings: Sequence[Finding]) -> TrainingFigures:
        self._steps.note(findings)
        for node in nodes:
            if node.folder in self._lines or len(self._lines) < _NODES_READ:
                with contextlib.suppress(OSError):  # the job may be clearing its output folder
                    self._read_node(node)
                self._batcher.flush()
        sampled = _NODES_READ if len(nodes) > _NODES_READ else None
        leader = self._steps.leader()
        seconds = None if leader is None else self._steps[leader].seconds_a_step()
        return TrainingFigures(self._rewards.progress(), seconds, sampled)

    def _read_node(self, node: StoredNode) -> None:
        for segment in node.segments:
            lines = self._lines.get(node.folder)
            if lines is None or segment > lines.segment:
                lines = self._lines[node.folder] = SegmentLines(segment)
            if segment != lines.segment:
                continue
            # The follower of the ranks tells of damage.
            for report in reports_in(lines.read(_ignore), _ignore, _ignore, self._decode):
                for observation in node.align(report).observations:
                    self._batcher.pending[type(observation)].append(observation)
                self._batcher.flush_if_full()


def _ignore(*_: object) -> None:
    pass
