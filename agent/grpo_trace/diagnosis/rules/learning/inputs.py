"""Inputs and settings that spoil training: long prompts, a reference that is not the policy, and clipping."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.learning.effects import MANY_CLIPPED, EffectHistory
from grpo_trace.diagnosis.remedies import with_remedy
from grpo_trace.diagnosis.rules.learning.data_pointers import with_pointers
from grpo_trace.diagnosis.rules.learning.verdicts import graded, verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace.frameworks.settings import Settings
from grpo_trace_model.findings import Wording
from grpo_trace_model.signals import Reference

_ROLLOUTS = 3
# Dropping is the user's choice, and spoils no prompt that is trained on.
_MANY_CUT, _MANY_DROPPED, _MOST = 0.1, 0.25, 0.75
# In nats per token. Two precisions of one model differ by about 0.001. A new adapter changes nothing at all.
_LARGE_KL, _KL_OF_AN_ADAPTER = 0.02, 0.002
_CLIPPING_STEPS = 4
# Clipping takes only the ratios that moved with their advantage, so pure noise reaches a half.
_MOST_CLIPPED = 0.4
_MOST_SEQUENCES_CLIPPED = 0.5


def judge(job: JobState) -> Iterator[Verdict]:
    effects = job.effects
    effects.settle(math.inf if job.ended else job.now)
    histories = (effects.live, *effects.logged.values())
    found = [_long_prompts(job)]
    for rule in (_reference, _clipped):
        verdicts = filter(None, (rule(job, history) for history in histories))
        found.append(min(verdicts, key=lambda each: each.severity == "info", default=None))
    # Each is a fault of its own, whatever else is wrong.
    for each in filter(None, found):
        yield with_pointers(with_remedy(replace(each, topic=each.cause), job), job.learning)


def _long_prompts(job: JobState) -> Verdict | None:
    tally = job.effects.prompts
    if tally.last is None or tally.rollouts < _ROLLOUTS:
        return None
    fate, limit = tally.last.fate, tally.last.limit
    count, drawn = max(round(tally.too_long), 1), max(round(tally.drawn), 1)
    if fate == "dropped":
        cause, many = "prompts_dropped", _MANY_DROPPED
        summary = message("long_prompts.dropped", count=count, drawn=drawn, limit=limit)
    else:
        cause, many = "prompts_truncated", _MANY_CUT
        summary = message(f"long_prompts.{fate}", count=count, drawn=drawn, limit=limit)
    why = messages(
        message(f"long_prompts.{fate}.why"),
        message("long_prompts.longest", tokens=tally.longest) if tally.longest else None,
    )
    is_sure = tally.lowest_share > many
    ruled_out = messages(message("long_prompts.not_outliers", share=tally.lowest_share) if is_sure else None)
    is_most = count > _MOST * drawn  # Little would be left without the long rows, so only a higher limit helps.
    wording = Wording(
        summary, why, ruled_out, (message("advice.most_prompts_too_long" if is_most else f"advice.{cause}"),)
    )
    evidence: dict[str, object] = {
        "prompts": drawn,
        "too_long": count,
        "limit": limit,
        "fate": fate,
        "longest": tally.longest or None,
    }
    step, ranks, remedy = tally.first_step, tuple(job.ranks), "prompts_dropped" if is_most else cause
    return verdict(cause, step, "rollout", ranks, wording, evidence, severity=graded(is_sure), remedy=remedy)


def _reference(job: JobState, history: EffectHistory) -> Verdict | None:
    first = history.first
    if first is None or first.step != 1 or first.kl is None:
        return None
    reference = first.reference or _reference_in_settings(job)
    if reference and (reference.is_resumed or reference.is_chosen or reference.kind == "adapter"):
        return None
    is_adapter_alone = reference is not None and reference.kind == "base" and not reference.dropout
    if first.kl < (_KL_OF_AN_ADAPTER if is_adapter_alone else _LARGE_KL):
        return None
    if reference is None:
        origin = "unknown"
    elif reference.dropout:
        origin = "dropout"
    else:
        origin = reference.kind
    why = (
        message("reference.why", kl=first.kl),
        message(f"reference.{origin}", rate=reference.dropout if reference else 0.0),
    )
    advice = (message(f"reference.{origin}.advice"),)
    ruled_out = messages(message("reference.not_chosen") if reference else None)
    wording = Wording(message("reference.summary"), why, ruled_out, advice)
    evidence: dict[str, object] = {"kl": first.kl, "reference": reference}
    severity, remedy = graded(reference is not None), f"reference_{origin}"
    return verdict("reference_differs", 1, "logprobs", first.ranks, wording, evidence, severity=severity, remedy=remedy)


def _reference_in_settings(job: JobState) -> Reference | None:
    """None where a log's settings leave it open whether the user chose the reference."""
    settings = Settings(dict(job.logs.read.settings) if job.logs.read else {})
    if settings.text("resume_from_checkpoint"):
        return Reference("model", is_resumed=True)
    if settings.text("ref_adapters"):
        return Reference("adapter")
    if settings.text("ref_model") not in ("", settings.text("model")):
        return Reference("model", is_chosen=True)
    return Reference("base") if settings.text("adapters") and not settings.text("ref_model") else None


def _clipped(job: JobState, history: EffectHistory) -> Verdict | None:
    """The first step on a rollout clips nothing, so the others are judged by themselves."""
    clipping = [effect for effect in history.clipping if effect.clipped]
    if len(clipping) < _CLIPPING_STEPS:
        return None
    share = fmean(effect.clipped or 0.0 for effect in clipping)
    overall = share * len(clipping) / len(history.clipping)
    last = clipping[-1]
    # Methods that clip whole completions do so to many by design. A log may not say which it uses.
    if last.clips_sequences or history is not job.effects.live:
        if overall < _MOST_CLIPPED:
            return None
        is_sure = overall > _MOST_SEQUENCES_CLIPPED
    elif share < MANY_CLIPPED:
        return None
    else:
        is_sure = share > _MOST_CLIPPED
    why = messages(
        message("clipped.why", steps=len(clipping), among=len(history.clipping), share=share),
        message("clipped.on_policy") if len(clipping) == len(history.clipping) and last.ranks else None,
    )
    advice = (message("advice.tokens_clipped"),)
    ruled_out = (message("clipped.not_one_batch", steps=len(clipping)),)
    wording = Wording(message("clipped.summary", share=share), why, ruled_out, advice)
    evidence: dict[str, object] = {"clipped": share, "steps": len(clipping), "clips_sequences": last.clips_sequences}
    step = history.clipping_since or clipping[0].step
    return verdict("tokens_clipped", step, "forward", last.ranks, wording, evidence, severity=graded(is_sure))
