"""The weights do not move, though the gradient is not 0."""

import math
from collections.abc import Iterator
from dataclasses import replace

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.learning.effects import Effect, EffectHistory
from grpo_trace.diagnosis.learning.streaks import Streak
from grpo_trace.diagnosis.remedies import with_remedy
from grpo_trace.diagnosis.rules.learning.verdicts import graded, verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace.frameworks.settings import Settings
from grpo_trace_model.findings import Message, Wording

# A warm-up begins with a rate of 0 for one step, or under DeepSpeed for two.
_STEPS = 3
_STEPS_WITHOUT_A_PLAN = 10
_END_OF_A_SCHEDULE = 0.1
# Logs round the rate to 8 decimals, which makes both ends of a schedule 0.
_ROUNDED_ENDS = 0.2


def judge(job: JobState) -> Iterator[Verdict]:
    effects = job.effects
    effects.settle(math.inf if job.ended else job.now)
    live = effects.live
    found = [_not_optimized(live), _zero_rate(job, live), _unchanged(live), _rounded_away(job, live)]
    found += [_zero_rate(job, history) for history in effects.logged.values()]
    if first := min(filter(None, found), key=lambda each: each.severity == "info", default=None):
        yield with_remedy(first, job)


def _not_optimized(history: EffectHistory) -> Verdict | None:
    streak = history.streaks.of("not_optimized", _STEPS)
    if streak is None or (weights := streak.last.weights) is None:
        return None
    if not weights.trainable:
        why, advice = message("optimizer.all_frozen"), message("optimizer.unfreeze")
    elif weights.foreign:
        why = message("optimizer.foreign", trainable=weights.trainable, foreign=weights.foreign)
        advice = message("advice.optimizer_without_weights")
    else:
        why = message("optimizer.only_frozen", trainable=weights.trainable)
        advice = message("advice.optimizer_without_weights")
    ruled_out = _rate_ruled_out(streak.last)
    wording = Wording(message("optimizer.summary"), (why, *_sampled(streak)), ruled_out, (advice,))
    return _verdict("optimizer_without_weights", history, streak, wording)


def _zero_rate(job: JobState, history: EffectHistory) -> Verdict | None:
    streak = history.streaks.of("zero_rate", _STEPS)
    if streak is None or history.first is None:
        return None
    is_live = history is job.effects.live
    is_sure = _is_sure_live(job, history, streak) if is_live else _is_sure_in_a_log(job, history, streak)
    remedy = ""
    if history.highest_rate:
        if not is_sure:
            return None
        origin, advice = message("zero_rate.ran_out"), message("zero_rate.lengthen")
    elif history.first.step > 1 and (is_live or _was_resumed(job)):
        origin, advice = message("zero_rate.resumed", step=history.first.step), message("advice.zero_learning_rate")
        remedy = "zero_learning_rate"
    else:
        origin, advice = message("zero_rate.never"), message("zero_rate.check")
    why = messages(
        message("zero_rate.why", last=streak.last.step),
        origin,
        *_sampled(streak),
        None if is_sure else message("zero_rate.may_be_planned" if is_live else "zero_rate.may_be_rounded"),
    )
    wording = Wording(message("zero_rate.summary"), why, (message("weights.not_gradient"),), (advice,))
    return replace(_verdict("zero_learning_rate", history, streak, wording, is_sure), remedy=remedy)


def _is_sure_live(job: JobState, history: EffectHistory, streak: Streak[Effect]) -> bool:
    total, is_long = job.total_steps, streak.length >= _STEPS_WITHOUT_A_PLAN
    if history.highest_rate:
        return total - streak.first.step + 1 > _END_OF_A_SCHEDULE * total if total else is_long
    is_resumed = history.first is not None and history.first.step > 1
    return is_resumed or is_long or streak.last.peak_learning_rate == 0 or streak.last.step == total


def _is_sure_in_a_log(job: JobState, history: EffectHistory, streak: Streak[Effect]) -> bool:
    if _was_resumed(job) and not history.highest_rate:
        return True
    first, last = streak.first.step, streak.last.step
    total = job.logs.read.total_steps if job.logs.read else None
    if not total:
        return streak.length >= 2 * _STEPS_WITHOUT_A_PLAN and last - first > _ROUNDED_ENDS * last
    return last > _ROUNDED_ENDS * total and first < (1 - _ROUNDED_ENDS) * total


def _was_resumed(job: JobState) -> bool:
    return bool(job.logs.read and Settings(dict(job.logs.read.settings)).text("resume_from_checkpoint"))


def _rounded_away(job: JobState, history: EffectHistory) -> Verdict | None:
    few = history.streaks.of("few_changed", _STEPS)
    streak = few or history.streaks.of("some_changed", _STEPS)
    if streak is None or (weights := streak.last.weights) is None:
        return None
    share = weights.changed_ever / weights.values
    if share and job.learning.has_improved():  # The weights near 0 do move, and were enough to learn.
        return None
    why = (
        message("rounded.why", share=share, values=weights.values, last=streak.last.step),
        message("rounded.mechanism", dtype=weights.dtype, rate=history.highest_rate),
    )
    is_widest = weights.dtype == "float32"
    advice = (message("rounded.raise_rate" if is_widest else "advice.updates_rounded_away"),)
    wording = Wording(message("rounded.summary", dtype=weights.dtype), why, (message("weights.not_gradient"),), advice)
    found = _verdict("updates_rounded_away", history, streak, wording, is_sure=few is not None)
    return replace(found, remedy="") if is_widest else found


def _unchanged(history: EffectHistory) -> Verdict | None:
    streak = history.streaks.of("unchanged", _STEPS)
    if streak is None or (weights := streak.last.weights) is None:
        return None
    ruled_out = messages(*_rate_ruled_out(streak.last), message("weights.not_optimizer") if weights.optimized else None)
    why = (*_sampled(streak), message("unchanged.unknown"))
    wording = Wording(message("unchanged.summary"), why, ruled_out, (message("advice.weights_unchanged"),))
    return _verdict("weights_unchanged", history, streak, wording)


def _sampled(streak: Streak[Effect]) -> tuple[Message, ...]:
    weights = streak.last.weights
    if weights is None or weights.changed:
        return ()
    return (message("weights.still", values=weights.values, step=streak.last.step),)


def _rate_ruled_out(effect: Effect) -> tuple[Message, ...]:
    return (message("weights.not_rate", rate=effect.learning_rate),) if effect.learning_rate else ()


def _verdict(
    cause: str, history: EffectHistory, streak: Streak[Effect], wording: Wording, is_sure: bool = True
) -> Verdict:
    last, step = streak.last, streak.first.step
    # The first step gives only the reading that later ones are compared with.
    if history.first and last.weights and not last.weights.changed_ever and step == history.first.step + 1:
        step = history.first.step
    evidence: dict[str, object] = {
        "steps": streak.length,
        "learning_rate": last.learning_rate,
        "grad_norm": last.grad_norm,
        "weights": last.weights,
    }
    found = verdict(cause, step, "optimizer", last.ranks, wording, evidence, severity=graded(is_sure))
    return replace(found, topic="weights")
