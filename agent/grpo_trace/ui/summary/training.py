"""How fast a run trains and whether it learns. The report and `top` both feed this."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from grpo_trace.diagnosis.learning.progress import Progress, progress_of
from grpo_trace.diagnosis.learning.series import Series
from grpo_trace.ui.summary.batches import Digests, Records, Rollouts
from grpo_trace.ui.summary.columns import Groups, in_rows
from grpo_trace.ui.summary.step_times import StepTimesByRole
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.signals import EvaluationSeen, RolloutSeen

OnBatch = Callable[[type[RankObservation], Callable[[Any], None]], None]


def step_times(on_batch: OnBatch, findings: Iterable[Finding] = ()) -> StepTimesByRole:
    steps = StepTimesByRole(findings)
    on_batch(StepDigest, steps.note_workers)
    on_batch(StepDigest, lambda batch: steps[batch.role].add(batch))
    return steps


class RewardSeries:
    def __init__(self) -> None:
        self._series = Series()

    def subscribe(self, on_batch: OnBatch) -> None:
        on_batch(RolloutSeen, self._add_rollouts)
        on_batch(StepDigest, self._add_digests)
        on_batch(EvaluationSeen, self._add_evaluations)

    def progress(self) -> Progress:
        return progress_of(self._series)

    def _add_rollouts(self, batch: Rollouts) -> None:
        totals, counts = batch.total_rewards()
        rows = np.flatnonzero((counts > 0) & np.isfinite(totals))
        steps = Groups(batch.steps[rows])
        counts_by_step = steps.sum(counts[rows])
        means = steps.sum(totals[rows]) / counts_by_step
        for step, mean, count in in_rows(steps.keys, means, counts_by_step):
            self._series.add_reward(batch.attempt, step, mean, count)

    def _add_digests(self, batch: Digests) -> None:
        if not self._series.has_rollouts and batch.rewards:
            for digest in map(batch.digest, range(len(batch))):
                self._series.observe(digest)

    def _add_evaluations(self, batch: Records[EvaluationSeen]) -> None:
        for evaluation in batch.records:
            self._series.observe(evaluation)
