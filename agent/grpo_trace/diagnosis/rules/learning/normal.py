"""Notes on what looks like a fault in the training log, but is normal."""

from statistics import median

from grpo_trace.diagnosis.learning.reward_names import is_at_worst
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.rules.learning.verdicts import names, streak_evidence, verdict
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Wording

_STEPS = 3
_NEAR_ZERO = 0.02
_ROLLOUTS = 5


def loss_near_zero(state: LearningState) -> Verdict | None:
    with_gradient = (each for each in state.updates.recent if each.advantage_size and each.sample.grad_norm)
    working = [each for each in with_gradient if each.loss is not None]
    if len(working) < _STEPS:
        return None
    loss = median(abs(job_update.loss or 0.0) for job_update in working)
    if loss > _NEAR_ZERO:
        return None
    norm = median(job_update.sample.grad_norm or 0.0 for job_update in working)
    size = median(job_update.advantage_size or 0.0 for job_update in working)
    wording = Wording(
        message("zero_loss.summary"),
        (message("zero_loss.why"), message("zero_loss.figures", loss=loss, norm=norm, size=size)),
        advice=(message("zero_loss.advice"),),
    )
    evidence: dict[str, object] = {"loss": loss, "grad_norm": norm, "advantage_size": size}
    return verdict("loss_near_zero", None, None, (), wording, evidence, severity="info")


def without_false_comfort(verdicts: list[Verdict]) -> list[Verdict]:
    """Beside an alarm on learning, the note that the loss is normal would read as an all-clear."""
    if any(each.kind == "learning" and each.severity != "info" for each in verdicts):
        return [each for each in verdicts if each.cause != "loss_near_zero"]
    return verdicts


def one_flat_reward(state: LearningState) -> Verdict | None:
    rollouts = state.rollouts
    functions = rollouts.recent[-1].functions if rollouts.recent else ()
    flat, streaks, why = [], {}, []
    for function in functions:
        streak = rollouts.streaks.of(f"flat {function.name}", _ROLLOUTS)
        if streak is None or not (streak.is_from_the_start or streak.is_unusual):
            continue
        flat.append(function)
        streaks[function.name] = streak
        if function.is_silent:
            why.append(message("one_flat.silent", name=function.name))
        else:
            value = max(function.levels or (0.0,))
            why.append(message("one_flat.why", name=function.name, value=value, rollouts=streak.length))
    if not 0 < len(streaks) < len(functions):
        return None
    first = streaks[flat[0].name]
    summary = message("one_flat.summary_of", names=names(flat), count=len(flat))
    is_stuck = any(is_at_worst(each.name, max(each.levels or (0.0,))) and not each.is_silent for each in flat)
    advice = [message("outcome.never_earned")] if is_stuck else []
    if any(each.is_silent for each in flat):
        advice += message("unrewarded.advice"), message("never_scores.other_task")
    wording = Wording(summary, tuple(why), advice=tuple(advice or [message("advice.flat_reward")]))
    evidence = {**streak_evidence(first), "rewards": list(streaks)}
    return verdict("flat_reward", first.first.step, "reward", (), wording, evidence, site=flat[0].site, severity="info")
