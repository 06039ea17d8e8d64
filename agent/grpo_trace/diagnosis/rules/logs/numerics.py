"""The first step at which the logged loss or gradient was not finite."""

import math
from collections.abc import Iterator

from grpo_trace.diagnosis.error_texts import sampled_from_nan
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.logs.curve import Curve, Streak, bad_groups, is_non_finite
from grpo_trace.diagnosis.logs.phrasing import figures, step_caveat
from grpo_trace.diagnosis.phrases import placed
from grpo_trace.diagnosis.rules.logs.overflows import SCALING_STEPS, recurring_from
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace.frameworks.settings import Settings
from grpo_trace_model.findings import Message, Severity, Wording
from grpo_trace_model.logs import LoggedStep

_ROUNDED_REPEATS = 3
_STUCK_REPEATS = 8
_NAN_REWARDS = 3
_NAN_KLS = 3
_NAN_KLS_BESIDE_A_GRADIENT = 20


def judge(job: JobState, settings: Settings) -> Iterator[Verdict]:
    found = [verdict for curve in job.learning.curves if (verdict := judge_curve(job, settings, curve))]
    yield from sorted(found, key=lambda v: (v.severity == "info", v.severity == "warning", v.step))[:1]


def judge_curve(job: JobState, settings: Settings, curve: Curve) -> Verdict | None:
    if curve.nan_reward and curve.nan_reward.length >= _NAN_REWARDS:
        first = curve.nan_reward.first
        why = message("logs.nan_reward_why", last=curve.nan_reward.last.step)
        if curve.broken is None or curve.broken.first.step >= first.step:
            advice = (message("logs.nan_reward_advice"),)
            return _verdict(first, "warning", message("logs.nan_reward"), (why,), advice, "non_finite_reward")
    if verdict := _recurring(job, curve):
        return verdict
    if curve.broken and (verdict := _broken(job, settings, curve, curve.broken)):
        return verdict
    stuck = curve.same_norm
    if stuck and stuck.length >= _STUCK_REPEATS and stuck.first.grad_norm and not stuck.first.is_rounded:
        is_clipped = stuck.first.grad_norm == (settings.number("max_grad_norm") or 1.0)
        if not is_clipped:
            why = message("logs.stuck_why", norm=stuck.first.grad_norm, last=stuck.last.step)
            return _verdict(stuck.first, "warning", message("logs.stuck"), (why,), (message("logs.trace_numerics"),))
    if curve.recovered:
        first = curve.recovered[0]
        is_routine = _has_loss_scaling(settings) is not False
        steps = tuple(step.step for step in curve.recovered)
        return _verdict(
            first,
            "info" if is_routine else "warning",
            message("logs.recovered", steps=steps),
            messages(message("logs.dropped"), message("logs.scaling") if is_routine else _origin(settings, first)),
            (message("logs.watch"),) if is_routine else (message("logs.guards"),),
        )
    if verdict := _lasting_nan_kl(curve):
        return verdict
    step = curve.first_nan_kl
    if step and not curve.broken:
        why, advice = message("logs.nan_kl_why"), (message("logs.watch"),)
        return _verdict(step, "info", message("logs.nan_kl"), (why,), advice, "non_finite_loss")
    return None


def _recurring(job: JobState, curve: Curve) -> Verdict | None:
    """Steps that are not finite, with finite ones between them. One that ruins the weights is a graver fault."""
    last = curve.broken
    if last and (last.length > _ROUNDED_REPEATS or bad_groups(last.first) or _died_sampling(job, curve)):
        return None
    bad = [*curve.recovered, *([last.first] if last else [])]
    steps_a_line = last.first.step - last.before.step if last and last.before else 1
    index = recurring_from([step.step for step in bad], steps_a_line)
    if index is None:
        return None
    steps = tuple(step.step for step in bad[index:])
    why = (message("logs.recurring_why", steps=steps), message("logs.origin_unknown"))
    return _verdict(bad[index], "warning", message("logs.recurring"), why, (message("logs.trace_numerics"),))


def _lasting_nan_kl(curve: Curve) -> Verdict | None:
    """A batch that is all masked gives one too, but not step after step."""
    streak = curve.nan_kl
    if streak is None or curve.broken or streak.last.truncated == 1:
        return None
    is_all_there_is = streak.last.grad_norm is None and streak.length == curve.lines
    if streak.length < (_NAN_KLS if is_all_there_is else _NAN_KLS_BESIDE_A_GRADIENT):
        return None
    why = messages(
        message("logs.stays", last=streak.last.step), message("logs.lasting_nan_kl_why"), step_caveat(streak)
    )
    advice = (message("logs.trace_numerics"),)
    return _verdict(streak.first, "warning", message("logs.lasting_nan_kl"), why, advice, "non_finite_loss")


def _has_loss_scaling(settings: Settings) -> bool | None:
    if settings.text("fp16"):
        return settings.is_on("fp16")
    dtype = settings.text("torch_dtype").removeprefix("torch.")
    return dtype == "float16" if dtype else None


def _broken(job: JobState, settings: Settings, curve: Curve, streak: Streak) -> Verdict | None:
    first, groups = streak.first, bad_groups(streak.first)
    nan_kl = curve.nan_kl if curve.nan_kl and curve.nan_kl.last.step > first.step else None
    is_ruined = bool(nan_kl) or _died_sampling(job, curve) or (streak.length > 1 and is_non_finite(streak.last.loss))
    is_plain = is_ruined or is_non_finite(first.loss) or is_non_finite(streak.last.grad_norm)
    # A healthy norm can be 1 or 2, and can round to 1.414.
    may_be_chance = first.is_rounded and streak.length < _ROUNDED_REPEATS
    if groups and not is_plain and (math.isqrt(groups) ** 2 == groups or may_be_chance):
        return None
    scaling = _has_loss_scaling(settings)
    # A log may show only every so many steps.
    steps = streak.last.step - first.step + 1 if streak.length > _ROUNDED_REPEATS else streak.length
    may_be_scaling = not groups and not is_ruined and scaling is not False and steps < SCALING_STEPS
    if may_be_scaling and (scaling or _is_warm_up(curve, streak)):
        why = (message("logs.scaling"),)
        return _verdict(first, "info", message("logs.nan_gradient"), why, (message("logs.watch"),))
    kl_step = max(nan_kl.first.step, first.step + 1) if nan_kl else 0
    summary = "logs.applied" if groups else "logs.nan_gradient"
    if is_non_finite(first.loss):
        summary = "logs.nan_loss"
    return _verdict(
        first,
        "critical" if is_ruined or groups or (streak.length > 1 and not may_be_scaling) else "warning",
        message(summary),
        messages(
            message("logs.root", norm=first.grad_norm or 0.0, groups=groups) if groups else None,
            message("logs.stays", last=streak.last.step) if not groups and streak.length > 1 else None,
            message("logs.not_the_first", steps=tuple(each.step for each in curve.recovered))
            if curve.recovered
            else None,
            message("logs.kl_follows", step=kl_step) if nan_kl else None,
            message("logs.crash_follows") if _died_sampling(job, curve) else None,
            message("logs.scaling") if may_be_scaling and not is_non_finite(first.loss) else None,
            _origin(settings, first),
            step_caveat(streak),
        ),
        messages(
            message("logs.resume", step=first.step) if groups or is_ruined else None,
            message("logs.guards"),
        ),
    )


def _died_sampling(job: JobState, curve: Curve) -> bool:
    if not any(curve is last for last in job.learning.curves):
        return False
    return any(process.fatal and sampled_from_nan(process.fatal.raised.message) for process in job.processes.values())


def _is_warm_up(curve: Curve, streak: Streak) -> bool:
    """A run in fp16 begins so, while its loss scale comes down."""
    is_from_the_start = not streak.first.is_counted and (streak.before is None or bool(curve.recovered))
    return is_from_the_start and streak.last.step <= SCALING_STEPS and not is_non_finite(streak.first.loss)


def _origin(settings: Settings, first: LoggedStep) -> Message:
    """At padding, the KL term or an off-policy ratio overflows unseen: the step's own figures stay finite."""
    is_off_policy = any((settings.number(name) or 1) > 1 for name in ("steps_per_generation", "num_iterations"))
    is_unseen = not is_non_finite(first.loss) and not is_non_finite(first.reward) and first.step > 1
    return message("logs.padding" if is_unseen and (first.kl is not None or is_off_policy) else "logs.origin_unknown")


def _verdict(
    step: LoggedStep,
    severity: Severity,
    summary: Message,
    why: tuple[Message, ...],
    advice: tuple[Message, ...],
    cause: str = "",
) -> Verdict:
    cause = cause or ("non_finite_loss" if is_non_finite(step.loss) else "non_finite_gradient")
    wording = Wording(placed(summary, step.step, None), why, (), advice)
    return Verdict("numerics", cause, severity, wording, step=step.step, evidence=figures(step), topic="logged")
