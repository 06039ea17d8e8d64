"""Nearly every completion is cut off at the length limit, and the reward does not improve.

That alone is a note: a model may give its answer and then write on, and a base model often does.
"""

from statistics import fmean

from grpo_trace.diagnosis.learning.progress import progress_of
from grpo_trace.diagnosis.learning.reward_names import is_at_worst, is_task
from grpo_trace.diagnosis.learning.series import FEWEST_POINTS, Series, Track
from grpo_trace.diagnosis.rules.learning.flat_rewards import TRUNCATED_SHARE
from grpo_trace.diagnosis.rules.learning.verdicts import ALL_TRUNCATED_SHARE, graded, verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Message, Wording

_NEARLY_ALL_FLAT, _STEPS_WITHOUT_SPREAD = 0.95, 100
# A healthy run at the limit may take 150 steps to show a gain, and not earn one of its rewards until then.
_STEPS_UNEARNED = 200
_EARNED = 0.05


def judge(series: Series, has_finished: bool) -> Verdict | None:
    cut, flat = series.truncated.means(), series.flat.means()
    # Where no group has ever varied, the rules on flat rewards say more.
    if not _is_always_cut_off(series) or min(flat, default=0) == 1:
        return None
    if progress_of(series).verdict != "flat" or _had_risen(series.reward):
        return None
    steps = series.truncated.last_step - series.truncated.steps[0] + 1
    flat_share = fmean(flat) if flat else 0.0
    has_no_spread = flat_share >= _NEARLY_ALL_FLAT
    unearned = _never_earned(series)
    has_lasted = (has_no_spread and steps >= _STEPS_WITHOUT_SPREAD) or (bool(unearned) and steps >= _STEPS_UNEARNED)
    if has_finished:  # No slow rise is still to come.
        has_lasted = has_no_spread or bool(unearned) or steps >= _STEPS_WITHOUT_SPREAD
    is_sure = has_lasted and not _is_task_earned(series)
    return _verdict(series, message("at_limit.summary", percent=round(100 * fmean(cut)), steps=steps), is_sure)


def kept_from_answering(series: Series, task: str, is_sure: bool) -> Verdict | None:
    """A task that is never earned is no sign of hacking if no completion could ever reach its answer."""
    if task not in _never_earned(series) or not _is_always_cut_off(series):
        return None
    percent = round(100 * fmean(series.truncated.means()))
    return _verdict(series, message("outcome.cut_off", percent=percent, name=task), is_sure)


def _is_always_cut_off(series: Series) -> bool:
    cut = series.truncated.means()
    # A log that lacks the share has a point only for the steps at which every completion was cut off.
    if len(cut) < max(FEWEST_POINTS, len(series.reward) / 2):
        return False
    return fmean(cut[: len(cut) // 4]) >= TRUNCATED_SHARE and fmean(cut[len(cut) // 2 :]) >= ALL_TRUNCATED_SHARE


def _verdict(series: Series, summary: Message, is_sure: bool) -> Verdict:
    cut, flat_share, unearned = series.truncated.means(), fmean(series.flat.means() or [0]), _never_earned(series)
    wording = Wording(
        summary,
        messages(
            message("at_limit.no_spread", percent=int(100 * flat_share)) if flat_share >= _NEARLY_ALL_FLAT else None,
            message("at_limit.unearned", names=", ".join(unearned)) if unearned else None,
            message("at_limit.not_sure" if is_sure else "at_limit.may_be_healthy"),
        ),
        advice=messages(
            message("advice.truncated_completions"),
            message("truncated.end_token") if cut[0] >= ALL_TRUNCATED_SHARE else None,
        ),
    )
    evidence: dict[str, object] = {"truncated_share": fmean(cut), "flat_share": flat_share, "rewards": unearned}
    first = series.truncated.steps[0]
    return verdict("truncated_completions", first, None, (), wording, evidence, severity=graded(is_sure))


def _had_risen(reward: Track) -> bool:
    """A reward that rose and then fell may end where it began."""
    from grpo_trace.diagnosis.learning import trend

    steps, quarter = reward.steps, len(reward) // 4
    change = trend.between(reward, (steps[0], steps[quarter - 1]), (steps[2 * quarter], steps[3 * quarter - 1]))
    return change is not None and change.score >= trend.CLEAR


def _never_earned(series: Series) -> list[str]:
    constant = series.constant_functions().items()
    return [name for name, value in constant if is_at_worst(name, value) and series.function_weights.get(name, 1) > 0]


def _is_task_earned(series: Series) -> bool:
    """Then the answers come before the limit."""
    tasks = (track.means() for name, track in series.functions.items() if is_task(name))
    return any(means and fmean(means) > _EARNED for means in tasks)
