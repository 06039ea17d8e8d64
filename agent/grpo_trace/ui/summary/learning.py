"""The learning signals of all ranks, step by step."""

from collections import Counter, defaultdict

import numpy as np

from grpo_trace.diagnosis.learning.progress import Progress
from grpo_trace.diagnosis.learning.series import weighted_sum
from grpo_trace.ui.summary.batches import EXTREMES, MEANS, Rollouts, Updates
from grpo_trace.ui.summary.columns import in_rows
from grpo_trace.ui.summary.curves import Curve, Spread
from grpo_trace.ui.summary.figures import Learning, Signal
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.reward_names import RewardNames
from grpo_trace_model.signals import EvaluationSeen, RolloutSeen, UpdateSeen


class LearningCurves:
    def __init__(self, reader: RunReader) -> None:
        self.curves = {name: Curve() for name in (*MEANS, "length", "truncated", *EXTREMES)}
        self.rewards: dict[str, Curve] = defaultdict(Curve)
        """Of training rollouts alone, without evaluation."""
        self.non_finite: dict[str, set[int]] = defaultdict(set)
        self.overflows_at: float | None = None
        self.total, self.evaluation = Curve(), Curve()
        """The weighted sum of the rewards, in training and in evaluation."""
        self.lengths: Counter[int] = Counter()
        self.missing: Counter[str] = Counter()
        """By reward."""
        self._names = RewardNames()
        self._rewarded_role: str | None = None
        reader.on(EvaluationSeen, self._add_evaluation)
        reader.on_batch(RolloutSeen, self._add_rollouts)
        reader.on_batch(UpdateSeen, self._add_updates)

    def summary(self, progress: Progress) -> Learning:
        signals = []
        for name, curve in self.curves.items():
            spreads = dict(curve.in_order())
            if spreads:
                low = min(spread.low for spread in spreads.values())
                high = max(spread.high for spread in spreads.values())
                by_step = {step: spread.high if name in EXTREMES else spread.mean for step, spread in spreads.items()}
                signals.append(Signal(name, low, high, by_step))
        non_finite = {tensor: sorted(steps) for tensor, steps in self.non_finite.items()}
        return Learning(**vars(progress), signals=signals, non_finite=non_finite)

    def _add_evaluation(self, seen: EvaluationSeen) -> None:
        evaluation = seen.evaluation
        if evaluation.rewards and evaluation.completions > 0:
            mean, count = weighted_sum(evaluation.rewards), evaluation.completions
            spread = Spread(seen.attempt, count, mean * count, mean, mean, seen.rank, seen.rank)
            self.evaluation.merge(evaluation.step, spread)

    def _add_updates(self, batch: Updates) -> None:
        for tensor, step in batch.non_finite:
            self.non_finite[tensor].add(step)
        self.overflows_at = batch.overflows_at or self.overflows_at
        where = batch.steps, batch.attempt, batch.ranks
        for name, values in batch.means.items():
            self.curves[name].add_all(*where, values)
        for name, both in batch.extremes.items():
            low, high = np.fmin(*both), np.fmax(*both)
            self.curves[name].add_sums(*where, low + high, 2 * ~np.isnan(low), low, high)

    def _add_rollouts(self, batch: Rollouts) -> None:
        steps, attempt, ranks = batch.steps, batch.attempt, batch.ranks
        rows = batch.rows_of_lengths
        self.curves["length"].add_all(steps[rows], attempt, ranks[rows], batch.lengths)
        distinct, counts = np.unique(batch.lengths, return_counts=True)
        self.lengths.update({int(length): count for length, count in in_rows(distinct, counts)})
        self.curves["truncated"].add_all(steps, attempt, ranks, batch.truncated)
        self._add_total_reward(batch)
        for own_name, scores in batch.rewards.items():
            name, rows = self._names.shown(batch.role, own_name), scores.rows
            if scores.counts.any():
                sums = scores.totals, scores.counts, scores.lows, scores.highs
                self.rewards[name].add_sums(steps[rows], attempt, ranks[rows], *sums)
            self.missing[name] += int((scores.lengths - scores.counts).sum())
            if scores.non_finite.any():
                self.non_finite["reward"].update(steps[rows[scores.non_finite != 0]].tolist())

    def _add_total_reward(self, batch: Rollouts) -> None:
        totals, counts = batch.total_rewards()
        if counts.any() and self._rewarded_role in (None, batch.role):
            self._rewarded_role, means = batch.role, totals / counts
            self.total.add_sums(batch.steps, batch.attempt, batch.ranks, totals, counts, means, means)
