"""Rewards that are None or not finite. The trainer counts either as 0."""

from grpo_trace.diagnosis.learning.reward_names import is_auxiliary, is_task
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.rules.learning.verdicts import graded, names, sampling_ruled_out, streak_evidence, verdict
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Wording

_ROLLOUTS = 4
# A few prompts in a row may well have gold answers that do not parse.
_GROUPS = 10
# A task with 1 row in 200 is missing from so many shuffled prompts once in 150 runs.
_SILENT_GROUPS = 1000
_GROUPS_IF_NEEDED = 50


def judge(state: LearningState) -> Verdict | None:
    """A function returns None to skip a sample. That is a fault only when all functions skip most samples."""
    streak = state.rollouts.streaks.of("unrewarded", _ROLLOUTS)
    if streak is None or state.rollouts.non_finite:
        return None
    last, flat = streak.last, state.rollouts.streaks.of("flat")
    if streak.is_from_the_start:
        is_sure = streak.length * last.groups >= _GROUPS
    else:
        is_sure = streak.is_beyond_chance or (flat is not None and flat.is_beyond_chance)
        if not (is_sure or streak.is_unusual):
            return None
    wording = Wording(
        message("unrewarded.summary", names=names(last.functions)),
        (message("unrewarded.why", count=last.unrewarded, completions=last.completions, rollouts=streak.length),),
        (*sampling_ruled_out(last), message("unrewarded.not_nan")),
        (message("unrewarded.advice"),),
    )
    evidence = {**streak_evidence(streak), "rewards": [function.name for function in last.functions]}
    site = last.functions[0].site
    step, severity = streak.first.step, graded(is_sure)
    return verdict("missing_rewards", step, "reward", last.ranks, wording, evidence, site=site, severity=severity)


def never_scores(state: LearningState) -> Verdict | None:
    """One function skips every prompt, or most. That is sound only if it serves one task among several."""
    recent = state.rollouts.recent
    functions = recent[-1].functions if recent and not state.rollouts.non_finite else ()
    for function in functions:
        name = function.name
        if state.series.function_weights.get(name) == 0:
            continue
        is_alone = all(is_auxiliary(other.name) for other in functions if other is not function)
        is_needed = is_alone and (is_task(name) or (state.has_finished and not is_auxiliary(name)))
        streak = state.rollouts.streaks.of(f"silent {name}", _ROLLOUTS)
        if streak and streak.is_from_the_start:
            first, prompts = streak.first, streak.length * streak.last.groups
            enough = _GROUPS_IF_NEEDED if is_needed or state.has_finished else _SILENT_GROUPS
            if prompts < min(enough, state.batches.dataset_rows or enough):
                continue
            summary = message("never_scores.summary", name=name)
            why = message("never_scores.why", prompts=prompts, rollouts=streak.length)
        elif is_needed:
            first, prompts = recent[0], sum(rollout.groups for rollout in recent)
            skipped = sum(each.skipped for rollout in recent for each in rollout.functions if each.name == name)
            if prompts < _GROUPS_IF_NEEDED or 2 * skipped < prompts:
                continue
            summary = message("never_scores.mostly", name=name, share=skipped / prompts)
            why = message("never_scores.only_others", prompts=prompts)
        else:
            continue
        advice = message("unrewarded.advice"), message("never_scores.other_task")
        wording = Wording(summary, (why,), (message("unrewarded.not_nan"),), advice)
        evidence: dict[str, object] = {"prompts": prompts, "rewards": [name], "reward": name}
        return verdict("missing_rewards", first.step, "reward", first.ranks, wording, evidence, site=function.site)
    return None


def non_finite(state: LearningState) -> Verdict | None:
    if state.rollouts.non_finite is None:
        return None
    rollout = state.rollouts.non_finite[0]
    function = next(function for function in rollout.functions if function.non_finite)
    ranks = tuple(function.non_finite) if rollout.ranks else ()
    count = sum(function.non_finite.values())
    wording = Wording(
        message("nan.reward", name=function.name, ranks=ranks),
        (message("nan.reward_count", count=count, completions=rollout.completions), message("nan.reward_hidden")),
        (message("nan.not_model"),),
        (message("nan.mend_reward"),),
    )
    evidence: dict[str, object] = {"tensor": "reward", "reward": function.name, "count": count}
    return verdict(
        "non_finite_reward", rollout.step, "reward", ranks, wording, evidence, site=function.site, kind="numerics"
    )
