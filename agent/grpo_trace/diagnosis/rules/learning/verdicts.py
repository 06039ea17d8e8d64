"""Builds the verdicts of the learning rules, and the sentences and evidence that several of them give."""

from collections.abc import Iterable
from dataclasses import replace

import msgspec

from grpo_trace.diagnosis.learning.rollouts import JobRollout, RewardFunction, RolloutHistory
from grpo_trace.diagnosis.learning.streaks import Streak
from grpo_trace.diagnosis.logs.phrasing import figures
from grpo_trace.diagnosis.phrases import placed
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Kind, Message, Severity, Wording
from grpo_trace_model.logs import LoggedStep
from grpo_trace_model.signals import Sampling, Site
from grpo_trace_model.stacks import Frame

ALL_TRUNCATED_SHARE = 0.95


def verdict(
    cause: str,
    step: int | None,
    phase: str | None,
    ranks: tuple[int, ...],
    wording: Wording,
    evidence: dict[str, object],
    *,
    site: Site | None = None,
    severity: Severity = "warning",
    kind: Kind = "learning",
    remedy: str | None = None,
) -> Verdict:
    """Alarms of one kind are one fault, whose cause may become clearer. Each note stands by itself."""
    return Verdict(
        kind,
        cause,
        severity,
        msgspec.structs.replace(wording, summary=placed(wording.summary, step, phase)),
        ranks,
        phase=phase,
        step=step,
        frame=Frame(site.file, site.line, site.function) if site else None,
        source=site.source if site else "",
        evidence=evidence,
        topic=cause if severity == "info" else "signals",
        remedy=remedy,
    )


def logged_verdict(cause: str, step: int | None, wording: Wording, line: LoggedStep, severity: Severity) -> Verdict:
    return replace(verdict(cause, step, None, (), wording, figures(line), severity=severity), topic="logged")


def graded(is_sure: bool) -> Severity:
    """What chance could explain is a note."""
    return "warning" if is_sure else "info"


def streak_evidence(streak: Streak[JobRollout]) -> dict[str, object]:
    last = streak.last
    return {
        "rollouts": streak.length,
        "last_rollout": {
            "step": last.step,
            "completions": last.completions,
            "truncated": last.truncated,
            "groups": last.groups,
            "flat_groups": last.flat,
            "identical_groups": last.identical,
        },
        "sampling": last.sampling,
    }


def settings(sampling: Sampling) -> str:
    knobs = {"temperature": sampling.temperature, "top_k": sampling.top_k, "top_p": sampling.top_p}
    return ", ".join(f"{name}={value:g}" for name, value in knobs.items() if value is not None)


def names(functions: Iterable[RewardFunction]) -> str:
    return ", ".join(function.name for function in functions)


def sampling_ruled_out(rollout: JobRollout) -> tuple[Message, ...]:
    """The faults of sampling that the completions and the settings rule out."""
    if rollout.identical < rollout.groups:
        return (message("learning.not_sampling"),)
    ruled_out = []
    if settings(rollout.sampling) and not rollout.is_greedy:
        ruled_out.append(message("learning.not_greedy", settings=settings(rollout.sampling)))
    if rollout.rng_differs:
        ruled_out.append(message("learning.not_seed"))
    return tuple(ruled_out)


def identical_groups(streak: Streak[JobRollout]) -> Message:
    last = streak.last
    return message("learning.identical", identical=last.identical, groups=last.groups, rollouts=streak.length)


def truncation_advice(rollouts: RolloutHistory) -> tuple[Message, ...]:
    """A limit that is only too low lets some completions end."""
    never_ended = all(each.truncated >= ALL_TRUNCATED_SHARE * each.completions for each in rollouts.opening)
    raise_limit = message("advice.truncated_completions")
    return (message("truncated.end_token"), raise_limit) if never_ended else (raise_limit,)
