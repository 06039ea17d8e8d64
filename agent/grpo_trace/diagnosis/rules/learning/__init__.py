"""Why a job learns nothing, and where its first NaN came from."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.logs.phrasing import has_run_all_steps
from grpo_trace.diagnosis.remedies import with_remedy
from grpo_trace.diagnosis.rules.learning import (
    data_pointers,
    engine_weights,
    first_nan,
    flat_rewards,
    gradient,
    missing_rewards,
    near_overflow,
    normal,
    outcome,
    resampling,
    reward_contract,
    sampling,
    scorer,
    swallowed_errors,
)
from grpo_trace.diagnosis.verdict import Verdict

_Rule = Callable[[LearningState], Verdict | None]

_NUMERICS: tuple[_Rule, ...] = (first_nan.judge, missing_rewards.non_finite, near_overflow.judge)
_LEARNING: tuple[_Rule, ...] = (
    engine_weights.judge,
    sampling.greedy,
    sampling.shared_seed,
    scorer.judge,
    swallowed_errors.failed_requests,
    reward_contract.judge,
    swallowed_errors.exceptions,
    reward_contract.ignores_the_text,
    missing_rewards.judge,
    missing_rewards.never_scores,
    outcome.judge,
    flat_rewards.judge,
    gradient.all_masked,
    gradient.judge,
    resampling.judge,
    outcome.at_the_limit,
)
"""In both lists a cause comes before its consequences. The first alarm is taken, or else the first note."""

_NOTES: tuple[_Rule, ...] = (normal.loss_near_zero, normal.one_flat_reward)


def judge(job: JobState) -> Iterator[Verdict]:
    state = job.learning
    state.settle(job.now, job.ended is not None)
    if state.has_finished != _has_finished(job):
        for run in (state, *state.last_runs):
            run.has_finished, run.outcome_at = _has_finished(job), None
    episode = state.updates.episode
    numerics = _first(_NUMERICS, state)
    is_ruined = (episode and episode.ruined_at) or any(curve.is_ruined for curve in job.learning.curves)
    learning = None if is_ruined else _first(_LEARNING, state)
    verdicts = [numerics, learning and _linked_to_settings(learning, job), near_overflow.prevented(state)]
    if not (learning or episode):
        verdicts += [note(state) for note in _NOTES]
    for verdict in filter(None, verdicts):
        verdict = with_remedy(verdict, job)
        yield data_pointers.with_pointers(swallowed_errors.with_leads(verdict, state), state)


def _has_finished(job: JobState) -> bool:
    if job.logs.read:
        return has_run_all_steps(job.logs.read)
    updates = job.learning.updates.recent
    return job.ended is not None and bool(updates) and updates[-1].step == job.total_steps


def _first(rules: tuple[_Rule, ...], state: LearningState) -> Verdict | None:
    note = None
    for found in filter(None, (rule(state) for rule in rules)):
        if found.severity != "info":
            return found
        note = note or found
    return note


def _linked_to_settings(verdict: Verdict, job: JobState) -> Verdict:
    """The check of the settings may have warned of the same cause before the first step."""
    for finding in job.open_findings:
        if finding.kind == "config" and finding.cause == verdict.cause:
            return replace(verdict, evidence={**verdict.evidence, "foretold_by": finding.id})
    return verdict


RULES = (judge,)
