"""The learning signals of all ranks, step by step."""

from collections import Counter, defaultdict
from operator import attrgetter

import numpy as np

from grpo_trace.diagnosis.learning.progress import Progress
from grpo_trace.diagnosis.learning.series import weighted_sum
from grpo_trace.ui.summary.batches import Batch, Rollouts
from grpo_trace.ui.summary.columns import Lists, floats, ints
from grpo_trace.ui.summary.curves import Curve, Spread
from grpo_trace.ui.summary.figures import Learning, Signal
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.reward_names import RewardNames
from grpo_trace_model.signals import EvaluationSeen, Extremes, RolloutSeen, UpdateSeen

_MEANS = ("loss", "kl", "grad_norm", "entropy", "surprise", "advantage_size", "rollout_gap")
_LOG_RATIOS = {"kl_log_ratio": "kl_log_ratio_padded", "policy_log_ratio": "policy_log_ratio_padded"}
_EXTREMES = tuple(name for both in _LOG_RATIOS.items() for name in both)
_NO_EXTREMES = Extremes(None, None, None, None)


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
        reader.on_batch(UpdateSeen, self._add_updates)
        reader.on_batch(RolloutSeen, self._add_rollouts)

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
        updates = [each.update for each in batch.records]
        where = ints([each.step for each in updates]), batch.attempt, batch.ranks
        for name in _MEANS:
            self.curves[name].add_all(*where, floats(list(map(attrgetter(name), updates))))
        for name, padded in _LOG_RATIOS.items():
            ratios = [ratio or _NO_EXTREMES for ratio in map(attrgetter(name), updates)]
            ends = {
                name: ([each.real_low for each in ratios], [each.real_high for each in ratios]),
                padded: ([each.padded_low for each in ratios], [each.padded_high for each in ratios]),
            }
            for curve, both in ends.items():
                # Either may be missing alone, where it was not finite.
                low, high = map(floats, both)
                low, high = np.fmin(low, high), np.fmax(low, high)
                self.curves[curve].add_sums(*where, low + high, 2 * ~np.isnan(low), low, high)
        for update in updates:
            for found in update.non_finite:
                self.non_finite[found.tensor].add(update.step)
        limits = (each.overflows_at for each in reversed(updates) if each.overflows_at)
        self.overflows_at = next(limits, self.overflows_at)

    def _add_rollouts(self, batch: Rollouts) -> None:
        steps, attempt, ranks = batch.steps, batch.attempt, batch.ranks
        lengths = Lists([each.rollout.lengths for each in batch.records])
        self.curves["length"].add_all(steps[lengths.owners], attempt, ranks[lengths.owners], lengths.values)
        distinct, counts = np.unique(lengths.values, return_counts=True)
        self.lengths.update(dict(zip(map(int, distinct.tolist()), counts.tolist(), strict=True)))
        flags = [each.rollout.truncated for each in batch.records]
        shares = floats(list(map(sum, flags))) / floats(list(map(len, flags)))
        self.curves["truncated"].add_all(steps, attempt, ranks, shares)
        self._add_total_reward(batch)
        for own_name, rewards in batch.rewards.items():
            name, scores = self._names.shown(batch.role, own_name), rewards.scores
            if len(scores.values):
                rows = rewards.rows[scores.owners]
                self.rewards[name].add_all(steps[rows], attempt, ranks[rows], scores.values)
            if scores.missing:
                self.missing[name] += scores.missing
            broken = rewards.rows[np.array([column.non_finite > 0 for column in rewards.columns])]
            if len(broken):
                self.non_finite["reward"].update(steps[broken].tolist())

    def _add_total_reward(self, batch: Rollouts) -> None:
        totals, counts = np.zeros(len(batch.records)), np.zeros_like(batch.counts)
        for rewards in batch.rewards.values():
            totals += np.bincount(rewards.rows, rewards.weighted, len(totals))
            scored = rewards.rows[rewards.scores.lengths > 0]
            counts[scored] = batch.counts[scored]
        if counts.any() and self._rewarded_role in (None, batch.role):
            self._rewarded_role, means = batch.role, totals / counts
            self.total.add_sums(batch.steps, batch.attempt, batch.ranks, totals, counts, means, means)
