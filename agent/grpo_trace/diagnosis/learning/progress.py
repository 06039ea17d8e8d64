"""The verdict on training: whether the total weighted reward is improving, flat or getting worse."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from grpo_trace.diagnosis.learning.series import FEWEST_POINTS, Series, Track

if TYPE_CHECKING:
    from grpo_trace.diagnosis.learning.trend import Change

Trend = Literal["improving", "flat", "worse", "too_early"]

_STEPS_FOR_FLAT = _STEPS_FOR_RECOVERY = 30
_SMALLEST_CHANGE, _SMALLEST_FALL = 0.02, 0.1
# The best stretch was chosen by looking, but only once.
_FALL_SCORE = 3.5
# A reward's noise is lopsided, and a long run has many chances of a few bad batches in a row.
_POINTS_OF_A_LASTING_FALL, _SHARE_OF_A_LASTING_FALL = 10, 0.05
_FLOAT_ERROR = 1e-9


@dataclass(frozen=True)
class Stretch:
    first_step: int
    last_step: int
    mean: float


@dataclass(frozen=True)
class Progress:
    verdict: Trend = "too_early"
    reward: Stretch | None = None
    """The latest steps. None if no reward was recorded."""
    baseline: Stretch | None = None
    """The run's start; or its best steps, if it has fallen since; or its low, if it is recovering."""
    change: float | None = None
    uncertainty: float | None = None
    """Half of the change's 99% confidence interval."""
    fell_at: int | None = None
    level_since: int | None = None
    """An improving run has shown no clear change since this step."""
    evaluations: tuple[Stretch, ...] = ()
    """The first, the best and the latest."""


def progress_of(series: Series) -> Progress:
    reward = series.reward
    progress = _of_reward(reward) if len(reward) >= FEWEST_POINTS else Progress(reward=_whole(reward))
    return replace(progress, evaluations=_evaluations(series.evaluation))


def _of_reward(reward: Track) -> Progress:
    from grpo_trace.diagnosis.learning import trend

    def direction(change: "Change | None") -> Trend:
        if change is None or abs(change.score) < trend.CLEAR or change.share < _SMALLEST_CHANGE:
            return "flat"
        return "improving" if change.size > 0 else "worse"

    fall = trend.latest_fall(reward, _SMALLEST_FALL)
    lasting = min(_POINTS_OF_A_LASTING_FALL, _SHARE_OF_A_LASTING_FALL * len(reward))
    is_brief = fall is not None and fall.points_down < lasting
    if fall and fall.change.score <= -(trend.SURE if is_brief else _FALL_SCORE):
        # A few points of a steep fall won back are no recovery yet.
        recovery = fall.recovery if reward.last_step - fall.halfway >= _STEPS_FOR_RECOVERY else None
        if recovery and direction(recovery) == "improving" and recovery.size > -fall.change.size / 4:
            return replace(_described("improving", recovery), fell_at=fall.began)
        return replace(_described("worse", fall.change), fell_at=fall.began)
    change = trend.overall(reward)
    assert change
    if direction(change) == "flat":
        # A reward that is learned in the first few steps bends the first quarter, and that passes for noise.
        early = trend.between(reward, (reward.steps[0], reward.steps[3]), change.after_steps)
        if early and early.score >= trend.SURE:
            change = early
    verdict = direction(change)
    if verdict == "flat" and reward.last_step - reward.steps[0] + 1 < _STEPS_FOR_FLAT:
        return _described("too_early", change)
    middle = reward.steps[len(reward) // 2]
    if verdict == "improving" and reward.last_step - middle >= _STEPS_FOR_FLAT:
        lately = trend.overall(reward, middle)
        if lately and direction(lately) == "flat" and lately.size < change.size / 10:
            return replace(_described(verdict, change), level_since=middle)
    return _described(verdict, change)


def _described(verdict: Trend, change: "Change") -> Progress:
    latest, baseline = Stretch(*change.after_steps, change.after), Stretch(*change.before_steps, change.before)
    is_exact = change.noise <= _FLOAT_ERROR * abs(change.after)
    return Progress(verdict, latest, baseline, change.size, 0.0 if is_exact else change.margin)


def _whole(track: Track) -> Stretch | None:
    return Stretch(track.steps[0], track.last_step, sum(track.totals) / sum(track.weights)) if track else None


def _evaluations(track: Track) -> tuple[Stretch, ...]:
    points = zip(track.steps, track.totals, track.weights, strict=True)
    each = [Stretch(step, step, total / weight) for step, total, weight in points]
    return (each[0], max(each, key=lambda one: one.mean), each[-1]) if each else ()
