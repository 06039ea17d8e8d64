"""Training's figures by step, in bounded memory. A live run, a stored run and a log fill the same series.

Each rank's share is added by itself, in any order, so nothing waits for a rank and nodes can be read one by one.
"""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Mapping

from grpo_trace_model.logs import LoggedStep
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.signals import Evaluation, EvaluationSeen, RewardColumn, Rollout, RolloutSeen, Update, UpdateSeen

KINDS = (RolloutSeen, UpdateSeen, EvaluationSeen, StepDigest)
"""The observations that a traced run's series is made of."""
FEWEST_POINTS = 8
"""Fewer tell nothing of the noise."""

_MOST_POINTS = 1024
_MOST_FUNCTIONS = 32
# Its square is still finite.
_LARGEST = 1e100


class Track:
    """One figure. Each point is the mean of `width` steps, and the width doubles when there are too many points."""

    def __init__(self) -> None:
        self.width = 1
        self.steps = array("q")
        """The first step of each point."""
        self.totals, self.weights = array("d"), array("d")
        self.last_step = 0

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, step: int, value: float | None, weight: float = 1.0) -> None:
        if value is None or not math.isfinite(value):
            return
        total = max(min(value, _LARGEST), -_LARGEST) * weight
        start = step - step % self.width
        place = bisect_left(self.steps, start)
        if place < len(self.steps) and self.steps[place] < start + self.width:
            self.totals[place] += total
            self.weights[place] += weight
        else:
            self.steps.insert(place, step)
            self.totals.insert(place, total)
            self.weights.insert(place, weight)
        self.last_step = max(self.last_step, step)
        while len(self.steps) > _MOST_POINTS:
            self._widen()

    def means(self) -> list[float]:
        return [total / weight for total, weight in zip(self.totals, self.weights, strict=True)]

    def drop_from(self, step: int) -> None:
        place = bisect_left(self.steps, step)
        del self.steps[place:], self.totals[place:], self.weights[place:]
        self.last_step = min(self.last_step, self.steps[-1] + self.width - 1) if self.steps else 0

    def _widen(self) -> None:
        points = zip(self.steps, self.totals, self.weights, strict=True)
        self.width *= 2
        self.steps, self.totals, self.weights = array("q"), array("d"), array("d")
        for step, total, weight in points:
            self.add(step, total / weight, weight)


class Series:
    def __init__(self) -> None:
        self.reward = Track()
        """The weighted sum of the functions, in which a missing value counts as 0."""
        self.functions: dict[str, Track] = {}
        self.function_weights: dict[str, float] = {}
        """A log does not give them."""
        self.evaluation = Track()
        self.kl, self.grad_norm, self.entropy = Track(), Track(), Track()
        self.length, self.truncated, self.repetition = Track(), Track(), Track()
        self.clipped, self.learning_rate = Track(), Track()
        self.flat = Track()
        """The share of groups without spread, at least: where only a whole step's spread is known, it is 0 or 1."""
        self.is_counted = False
        """The log has no step numbers, so its lines are counted instead."""
        self._first_steps: dict[int, int] = {}
        """By attempt."""
        self._attempt = 0
        self.has_rollouts = False

    def observe(self, observation: Observation) -> None:
        match observation:
            case RolloutSeen(rollout=rollout) if self._stands(observation.attempt, rollout.step):
                self._add_rollout(rollout)
            case UpdateSeen(update=update) if self._stands(observation.attempt, update.step):
                self._add_update(update)
            case EvaluationSeen(evaluation=evaluation) if not self._is_replaced(observation.attempt, evaluation.step):
                self._add_evaluation(evaluation)
            case StepDigest(step=int(step)) if observation.rewards and not self.has_rollouts:
                if self._stands(observation.attempt, step):
                    self._add_digest(step, observation)

    def add_reward(self, attempt: int, step: int, mean: float, count: float) -> None:
        """Of several rollouts at once, for a reader that wants no other figure of them."""
        if self._stands(attempt, step):
            self._prefer_rollouts()
            self.reward.add(step, mean, count)

    def add_logged(self, line: LoggedStep) -> None:
        step, rewards = line.step, line.rewards
        self.is_counted = line.is_counted
        self.reward.add(step, logged_total(line))
        self._add_functions(step, rewards, 1)
        self.kl.add(step, line.kl)
        if line.spread != 0:
            self.grad_norm.add(step, line.grad_norm or None)
        if line.spread is not None:
            self.flat.add(step, 1.0 if line.spread == 0 else line.flat_share or 0.0)
        self.entropy.add(step, line.entropy)
        self.length.add(step, line.length)
        self.truncated.add(step, line.truncated)
        self.clipped.add(step, line.clipped)
        self.learning_rate.add(step, line.learning_rate)

    def add_logged_evaluation(self, line: LoggedStep) -> None:
        if line.step < self.evaluation.last_step:  # the job has resumed
            self.evaluation.drop_from(line.step)
        self.evaluation.add(line.step, logged_total(line))

    def constant_functions(self) -> dict[str, float]:
        """Those whose mean has never changed, with that mean."""
        levels = {name: set(track.means()) for name, track in self.functions.items() if len(track) >= FEWEST_POINTS}
        return {name: values.pop() for name, values in levels.items() if len(values) == 1}

    def resume_at(self, step: int) -> None:
        """Steps that are run again replace their first try."""
        for track in self._tracks():
            track.drop_from(step)

    def _tracks(self) -> Iterable[Track]:
        yield from (value for value in vars(self).values() if isinstance(value, Track))
        yield from self.functions.values()

    def _stands(self, attempt: int, step: int) -> bool:
        """Notes a resume, and tells whether this is the step's latest try."""
        if attempt > self._attempt:
            self._attempt, self._first_steps[attempt] = attempt, step
            self.resume_at(step)
        return not self._is_replaced(attempt, step)

    def _is_replaced(self, attempt: int, step: int) -> bool:
        if attempt >= self._attempt:
            return False
        return any(later > attempt and first <= step for later, first in self._first_steps.items())

    def _add_rollout(self, rollout: Rollout) -> None:
        step, count = rollout.step, len(rollout.prompts)
        if not count:
            return
        means = {}
        for column in rollout.rewards:
            if len(column.values) == count:
                means[column.name] = sum(filter(None, column.values)) / count
        if means:
            self._prefer_rollouts()
            self.function_weights = {column.name: column.weight for column in rollout.rewards}
            self.reward.add(step, sum(self.function_weights[name] * mean for name, mean in means.items()), count)
            self._add_functions(step, means, count)
        if rollout.lengths:
            self.length.add(step, sum(rollout.lengths) / len(rollout.lengths), count)
        if rollout.truncated:
            self.truncated.add(step, sum(rollout.truncated) / len(rollout.truncated), count)
        self.repetition.add(step, rollout.repetition)

    def _prefer_rollouts(self) -> None:
        if not self.has_rollouts:
            self.has_rollouts, self.reward, self.functions = True, Track(), {}

    def _add_digest(self, step: int, digest: StepDigest) -> None:
        """A loop of the user's own has no rollouts, but may have marked its reward functions."""
        scored = [reward for reward in digest.rewards if reward.count > 0]
        if scored:
            count = max(reward.count for reward in scored)
            self.reward.add(step, sum(reward.mean for reward in scored), count)
            self._add_functions(step, {reward.name: reward.mean for reward in scored}, count)

    def _add_update(self, update: Update) -> None:
        step = update.step
        self.kl.add(step, update.kl)
        if update.advantage_size != 0:  # a step of flat groups has no gradient, or only the KL term's
            self.grad_norm.add(step, update.grad_norm or None)
        self.entropy.add(step, update.surprise if update.entropy is None else update.entropy)
        self.clipped.add(step, update.clipped)
        self.learning_rate.add(step, update.learning_rate)

    def _add_evaluation(self, evaluation: Evaluation) -> None:
        if evaluation.rewards and evaluation.completions > 0:
            self.evaluation.add(evaluation.step, weighted_sum(evaluation.rewards), evaluation.completions)

    def _add_functions(self, step: int, means: Mapping[str, float], count: int) -> None:
        for name, mean in means.items():
            if name not in self.functions and len(self.functions) < _MOST_FUNCTIONS:
                self.functions[name] = Track()
            if name in self.functions:
                self.functions[name].add(step, mean, count)


def weighted_sum(columns: Iterable[RewardColumn]) -> float:
    return sum(column.weight * sum(filter(None, column.values)) for column in columns)


def logged_total(line: LoggedStep) -> float | None:
    if line.reward is None and line.rewards:
        return sum(line.rewards.values())
    return line.reward
