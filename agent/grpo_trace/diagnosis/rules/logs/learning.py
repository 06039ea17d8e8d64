"""Gives the runs in a log to the rules on learning, and adds notes on figures that only seem wrong."""

from collections.abc import Iterator
from statistics import fmean

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.learning.reward_names import is_at_worst
from grpo_trace.diagnosis.learning.state import LoggedRun
from grpo_trace.diagnosis.rules.learning import flat_rewards, gradient, outcome
from grpo_trace.diagnosis.rules.learning.verdicts import graded, logged_verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace.frameworks.settings import Settings
from grpo_trace_model.findings import Wording

_LARGEST_BATCH = 1 << 24
_FEWEST_UNMOVED = 3
_NEARLY_ALL_FLAT, _STEPS_NEARLY_FLAT = 0.95, 100


def judge(job: JobState, settings: Settings) -> Iterator[Verdict]:
    """Collapse and hacking have been judged on the longest series, and flat rewards follow from them."""
    if frozen := _nothing_trainable(job):
        yield frozen
        if frozen.severity != "info":
            return
    heading = outcome.judge(job.learning)
    if heading and heading.severity != "info":
        return
    found = filter(None, (fault_of(run, settings) or _normal(run) for run in job.learning.last_runs))
    yield from sorted(found, key=lambda verdict: (verdict.severity == "info", verdict.step or 0))[:1]


def fault_of(run: LoggedRun, settings: Settings) -> Verdict | None:
    """Weights that are NaN give flat rewards and no gradient, and the finding on them is the one to read."""
    broken, flat = run.curve.broken, flat_rewards.judge(run, _batch(settings))
    if broken:
        return flat if flat and (flat.step or 0) < broken.first.step else None
    return flat or gradient.judge(run)


def _nothing_trainable(job: JobState) -> Verdict | None:
    """A count of 0 may also be that of a reference model or of sharded weights, so the figures must bear it out."""
    if not (job.logs.read and job.logs.read.is_nothing_trainable) or job.learning.has_improved():
        return None
    series = job.learning.series
    last = next((run.curve.last for run in job.learning.last_runs if run.curve.last), None)
    if last is None or any(series.grad_norm.means()):
        return None
    unmoved = (track for track in (series.grad_norm, series.kl) if not any(track.means()))
    is_sure = any(len(track) >= _FEWEST_UNMOVED for track in unmoved)
    why = messages(message("logs.frozen_why" if is_sure else "logs.frozen_unproven"))
    wording = Wording(message("logs.frozen"), why, (), (message("optimizer.unfreeze"),))
    return logged_verdict("optimizer_without_weights", None, wording, last, graded(is_sure))


def _batch(settings: Settings) -> tuple[int, int] | None:
    completions, generations = (settings.number(name) or 0 for name in ("generation_batch_size", "num_generations"))
    return (
        (int(completions), int(completions / generations)) if 1 <= generations <= completions < _LARGEST_BATCH else None
    )


def _normal(run: LoggedRun) -> Verdict | None:
    curve, last, varied = run.curve, run.curve.last, run.rollouts.last_with_spread
    if last is None or varied is None or not varied.spread > 0:
        return None
    flat = run.series.flat
    if flat and flat.last_step - flat.steps[0] >= _STEPS_NEARLY_FLAT and fmean(flat.means()) >= _NEARLY_ALL_FLAT:
        summary = message("logs.nearly_flat", percent=int(100 * fmean(flat.means())))
        wording = Wording(summary, (message("logs.nearly_flat_why"),), (), (message("logs.flat_advice"),))
        return logged_verdict("no_reward_spread", None, wording, last, "info")
    if curve.is_loss_near_zero and (last.grad_norm or 0) > 0 and not curve.broken:
        why = message("logs.loss_zero_why", norm=last.grad_norm or 0.0, spread=varied.spread)
        wording = Wording(message("logs.loss_zero"), (why,), (), (message("logs.loss_zero_advice"),))
        return logged_verdict("loss_near_zero", None, wording, last, "info")
    if constant := run.series.constant_functions():
        is_stuck = any(is_at_worst(*pair) for pair in constant.items())
        advice = message("outcome.never_earned" if is_stuck else "logs.one_flat_advice")
        wording = Wording(message("logs.one_flat", rewards=flat_rewards.listed(constant)), (), (), (advice,))
        return logged_verdict("flat_reward", None, wording, last, "info")
    return None
