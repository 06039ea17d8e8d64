"""The learning signals of all ranks, step by step."""

from collections import Counter, defaultdict

from grpo_trace.diagnosis.learning.progress import Progress
from grpo_trace.diagnosis.learning.series import weighted_sum
from grpo_trace.ui.summary.curves import Curve
from grpo_trace.ui.summary.figures import Learning, Signal
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.reward_names import RewardNames
from grpo_trace_model.signals import EvaluationSeen, RolloutSeen, UpdateSeen

_MEANS = ("loss", "kl", "grad_norm", "entropy", "surprise", "advantage_size", "rollout_gap")
_LOG_RATIOS = {"kl_log_ratio": "kl_log_ratio_padded", "policy_log_ratio": "policy_log_ratio_padded"}
_EXTREMES = tuple(name for both in _LOG_RATIOS.items() for name in both)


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
        reader.on(UpdateSeen, self._add_update)
        reader.on(RolloutSeen, self._add_rollout)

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
            self.evaluation.add_many(evaluation.step, seen.attempt, seen.rank, mean * count, count, mean, mean)

    def _add_update(self, seen: UpdateSeen) -> None:
        update, curves = seen.update, self.curves
        step, attempt, rank = update.step, seen.attempt, seen.rank
        for name in _MEANS:
            if (value := getattr(update, name)) is not None:
                curves[name].add(step, attempt, rank, value)
        for name, padded in _LOG_RATIOS.items():
            if ratio := getattr(update, name):
                self._add_extremes(curves[name], seen, ratio.real_low, ratio.real_high)
                self._add_extremes(curves[padded], seen, ratio.padded_low, ratio.padded_high)
        for found in update.non_finite:
            self.non_finite[found.tensor].add(step)
        self.overflows_at = update.overflows_at or self.overflows_at

    @staticmethod
    def _add_extremes(curve: Curve, seen: UpdateSeen, low: float | None, high: float | None) -> None:
        """Either may be missing alone, where it was not finite."""
        known = [value for value in (low, high) if value is not None]
        if known:
            low, high = known[0], known[-1]
            curve.add_many(seen.update.step, seen.attempt, seen.rank, low + high, 2, low, high)

    def _add_rollout(self, seen: RolloutSeen) -> None:
        rollout = seen.rollout
        step, attempt, rank = rollout.step, seen.attempt, seen.rank
        if lengths := rollout.lengths:
            self.curves["length"].add_many(step, attempt, rank, sum(lengths), len(lengths), min(lengths), max(lengths))
            self.lengths.update(lengths)
        if rollout.truncated:
            self.curves["truncated"].add(step, attempt, rank, sum(rollout.truncated) / len(rollout.truncated))
        is_rewarded = bool(rollout.prompts) and any(column.values for column in rollout.rewards)
        if is_rewarded and self._rewarded_role in (None, seen.rank_role):
            self._rewarded_role = seen.rank_role
            total, count = weighted_sum(rollout.rewards), len(rollout.prompts)
            self.total.add_many(step, attempt, rank, total, count, total / count, total / count)
        for column in rollout.rewards:
            name = self._names.shown(seen.rank_role, column.name)
            values = [value for value in column.values if value is not None]
            if values:
                self.rewards[name].add_many(step, attempt, rank, sum(values), len(values), min(values), max(values))
            if len(values) < len(column.values):
                self.missing[name] += len(column.values) - len(values)
            if column.non_finite:
                self.non_finite["reward"].add(rollout.step)
