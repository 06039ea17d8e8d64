"""The learning signals of all ranks, step by step."""

from collections import Counter, defaultdict
from operator import attrgetter

import numpy as np
from msgspec.structs import astuple

from grpo_trace.diagnosis.learning.progress import Progress
from grpo_trace.diagnosis.learning.series import weighted_sum
from grpo_trace.ui.summary.batches import Batch, Rollouts
from grpo_trace.ui.summary.columns import columns_of, in_rows, ints
from grpo_trace.ui.summary.curves import Curve, Spread
from grpo_trace.ui.summary.figures import Learning, Signal
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.reward_names import RewardNames
from grpo_trace_model.signals import EvaluationSeen, Extremes, RolloutSeen, UpdateSeen

_MEANS = ("loss", "kl", "grad_norm", "entropy", "surprise", "advantage_size", "rollout_gap")
_LOG_RATIOS = {"kl_log_ratio": "kl_log_ratio_padded", "policy_log_ratio": "policy_log_ratio_padded"}
_EXTREMES = tuple(name for both in _LOG_RATIOS.items() for name in both)
_NO_EXTREMES = Extremes(None, None, None, None)
_means_of = attrgetter(*_MEANS)


class LearningCurves:
    def __init__(self, reader: RunReader) -> None:
        self.curves = {name: Curve() for name in (*_MEANS, "length", "truncated", *_EXTREMES)}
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
                by_step = {step: spread.high if name in _EXTREMES else spread.mean for step, spread in spreads.items()}
                signals.append(Signal(name, low, high, by_step))
        non_finite = {tensor: sorted(steps) for tensor, steps in self.non_finite.items()}
        return Learning(**vars(progress), signals=signals, non_finite=non_finite)

    def _add_evaluation(self, seen: EvaluationSeen) -> None:
        evaluation = seen.evaluation
        if evaluation.rewards and evaluation.completions > 0:
            mean, count = weighted_sum(evaluation.rewards), evaluation.completions
            spread = Spread(seen.attempt, count, mean * count, mean, mean, seen.rank, seen.rank)
            self.evaluation.merge(evaluation.step, spread)

    def _add_updates(self, batch: Batch[UpdateSeen]) -> None:
        steps: list[int] = []
        figures: list[float | None] = []
        for seen in batch.records:
            update = seen.update
            steps.append(update.step)
            figures += _means_of(update)
            figures += astuple(update.kl_log_ratio or _NO_EXTREMES)
            figures += astuple(update.policy_log_ratio or _NO_EXTREMES)
            for found in update.non_finite:
                self.non_finite[found.tensor].add(update.step)
            self.overflows_at = update.overflows_at or self.overflows_at
        where = ints(steps), batch.attempt, batch.ranks
        columns = iter(columns_of(figures, len(_MEANS) + 2 * len(_EXTREMES)))
        for name in _MEANS:
            self.curves[name].add_all(*where, next(columns))
        for name in _EXTREMES:
            # Either may be missing alone, where it was not finite.
            both = next(columns), next(columns)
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
        totals, counts = np.zeros(len(batch.records)), np.zeros_like(batch.counts)
        for scores in batch.rewards.values():
            totals += np.bincount(scores.rows, scores.weights * scores.totals, len(totals))
            scored = scores.rows[scores.lengths > 0]
            counts[scored] = batch.counts[scored]
        if counts.any() and self._rewarded_role in (None, batch.role):
            self._rewarded_role, means = batch.role, totals / counts
            self.total.add_sums(batch.steps, batch.attempt, batch.ranks, totals, counts, means, means)
