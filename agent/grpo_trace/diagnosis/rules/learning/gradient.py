"""The weights get no gradient: it is 0 though the advantages vary, or every token is masked out of the loss."""

from grpo_trace.diagnosis.learning.gradients import Gradients
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.learning.streaks import BEYOND_CHANCE, UNUSUAL
from grpo_trace.diagnosis.rules.learning.verdicts import graded, logged_verdict, truncation_advice, verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Message, Wording
from grpo_trace_model.logs import LoggedStep

_STEPS = 3
_MASKED_ROLLOUTS = 5
_MOSTLY_CUT_OFF = 0.9


def judge(state: LearningState) -> Verdict | None:
    gradients, zeros = state.gradients, state.gradients.zeros
    # A pasted line or two may be all there is.
    if zeros is None or zeros.count < (min(_STEPS, gradients.count) if zeros.line else _STEPS):
        return None
    masked = _masking(gradients, zeros.line) if zeros.line else None
    is_sure = masked is not None or zeros.chance < BEYOND_CHANCE
    if not is_sure and gradients.earlier_zeros and zeros.chance >= UNUSUAL:
        return None
    if zeros.line:
        why = messages(
            message("logs.no_gradient_why", last=zeros.last_step, spread=zeros.line.spread or 0.0),
            masked or message("logs.no_gradient_unknown"),
            None if is_sure else message("logs.no_gradient_by_chance"),
        )
        wording = Wording(message("logs.no_gradient"), why, (), (message("logs.no_gradient_advice"),))
        return logged_verdict("no_gradient", zeros.first_step, wording, zeros.line, graded(is_sure))
    last = next((each for each in reversed(state.updates.recent) if each.advantage_size), None)
    weights = last.sample.weights if last else None
    if last is None or (weights and weights.optimized == 0 and not weights.changed):  # The optimizer's says more.
        return None
    size = last.advantage_size or 0.0
    wording = Wording(
        message("no_gradient.summary"),
        (message("no_gradient.why", size=size, tokens=last.tokens, steps=zeros.count),),
        (message("learning.not_flat"),),
        (message("advice.no_gradient"),),
    )
    evidence: dict[str, object] = {"steps": zeros.count, "advantage_size": size, "grad_norm": last.sample.grad_norm}
    return verdict("no_gradient", zeros.first_step, "backward", last.ranks, wording, evidence)


def _masking(gradients: Gradients, line: LoggedStep) -> Message | None:
    """A log does not count the tokens in the loss, but may show that the gradient left with the last whole answer."""
    if gradients.has_one_when_cut_off:
        return None
    if line.truncated == 1:
        return message("logs.all_masked")
    were_whole = gradients.last_line is not None and (gradients.last_line.truncated or 0) < _MOSTLY_CUT_OFF / 2
    return message("logs.newly_cut_off") if were_whole and (line.truncated or 0) >= _MOSTLY_CUT_OFF else None


def all_masked(state: LearningState) -> Verdict | None:
    streak = state.updates.streaks.of("all_masked")
    if streak is None:
        return None
    rollouts = [rollout for rollout in state.rollouts.recent if rollout.step >= streak.first.step]
    if len(rollouts) < _MASKED_ROLLOUTS:
        return None
    # A run that has recovered from such steps before is compared with its own past.
    is_sure = not streak.before.hits or streak.is_beyond_chance
    if not (is_sure or streak.is_unusual):
        return None
    wording = Wording(
        message("masked.summary"),
        (
            message("truncated.why", tokens=rollouts[-1].sampling.max_tokens or 0),
            message("masked.why", steps=streak.length),
        ),
        (message("learning.not_reward"),),
        truncation_advice(state.rollouts),
    )
    evidence: dict[str, object] = {"steps": streak.length, "tokens_in_loss": 0, "sampling": rollouts[-1].sampling}
    step, ranks = streak.first.step, streak.last.ranks
    return verdict(
        "truncated_completions",
        step,
        "rollout",
        ranks,
        wording,
        evidence,
        severity=graded(is_sure),
        remedy="all_masked",
    )
