"""The rewards are flat: within each group every completion gets the same reward, so every advantage is 0.

The lines of a log are judged as rollouts are, though they show neither the completions nor the functions' spread.
"""

from collections.abc import Sequence
from statistics import fmean

from grpo_trace.diagnosis.learning.reward_names import is_at_worst
from grpo_trace.diagnosis.learning.rollouts import GENERATIONS, JobRollout, RewardFunction, RolloutHistory
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.learning.streaks import Streak
from grpo_trace.diagnosis.rules.learning.verdicts import (
    ALL_TRUNCATED_SHARE,
    graded,
    identical_groups,
    logged_verdict,
    names,
    sampling_ruled_out,
    streak_evidence,
    truncation_advice,
    verdict,
)
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Message, Severity, Wording

_ROLLOUTS, _STEPS, _LINES_IN_MID_RUN = 5, 3, 10
# A reward that is right once in 300 times gives nothing in so many completions once in 150,000 runs.
SPARSE_COMPLETIONS = 3600
# If 1 group in 25 has varying rewards, this many flat groups in a row are just as rare.
SPARSE_GROUPS = 300
# A healthy run may have most completions cut off and still score the rest. So all of this many must be cut off.
CUT_OFF_COMPLETIONS = 128
# A shorter run may only be a test of the set-up.
_COMPLETIONS_OF_A_RUN = 240
# A reward of right, wrong and a few grades in between has fewer distinct values than this.
MANY_VALUES = 6
# The trainer divides by the standard deviation plus 0.0001, which magnifies rounding errors.
_ROUNDING = 0.02
_NEARLY_ALL = 0.95
_NEGLIGIBLE_SPREAD = 0.01
_REWARDS_NAMED = 6
TRUNCATED_SHARE = 0.8
_COLLAPSED_SHARE = 0.2


def judge(state: LearningState, batch: tuple[int, int] | None = None) -> Verdict | None:
    """`batch` has the completions and groups of a rollout, where a log's settings give them."""
    rollouts = state.rollouts
    streak = rollouts.streaks.of("flat")
    if streak is None or _has_advantages(state, streak):
        return None
    if streak.length < _ROLLOUTS and not (streak.last.line and streak.is_from_the_start):  # A log cannot wait.
        return None
    flat = list(rollouts.recent)[-streak.length :]
    levels = _levels(flat)
    is_identical = sum(rollout.identical for rollout in flat) >= _NEARLY_ALL * sum(rollout.groups for rollout in flat)
    truncated = sum(rollout.truncated for rollout in flat) / sum(rollout.completions for rollout in flat)
    is_truncated = truncated >= TRUNCATED_SHARE
    is_cut_off = is_truncated and _comes_of_truncation(rollouts, levels)
    has_varied = not (streak.is_from_the_start or _has_hardly_varied(rollouts, streak, levels))
    if has_varied:  # It is compared with its own past.
        identical = rollouts.streaks.of("identical", _ROLLOUTS)
        is_sure = streak.is_beyond_chance or (identical is not None and identical.is_beyond_chance)
        if not (is_sure or streak.is_unusual):
            return None
        if _has_learned(rollouts, flat, is_identical):
            return _saturated(state, streak, levels)
    else:
        all_cut_off = is_cut_off and truncated >= ALL_TRUNCATED_SHARE
        is_sure = _rules_out_sparse(state, streak, levels, batch, is_identical, all_cut_off)
    if streak.last.line:
        return _of_lines(rollouts, streak, levels, is_sure, truncated, is_cut_off)
    if is_identical:
        return _identical(state, streak) if is_sure else None
    functions = _to_blame(rollouts, streak)
    cut_off = message("truncated.why", tokens=streak.last.sampling.max_tokens or 0)
    advice = truncation_advice(rollouts) if is_cut_off else ()
    if not is_sure:
        summary = message("sparse.summary", names=names(functions), count=len(functions), rollouts=streak.length)
        why = messages(message("sparse.why"), cut_off if is_truncated else None)
        cause = "truncated_completions" if is_cut_off else "constant_reward"
        return _verdict(streak, cause, summary, why, "info", blamed=functions, advice=advice)
    if is_cut_off:
        summary = message("truncated.summary", names=names(functions))
        why = cut_off, message("truncated.not_sure")
        return _verdict(streak, "truncated_completions", summary, why, blamed=functions, advice=advice)
    return _constant(streak, functions, levels, is_truncated)


def _to_blame(rollouts: RolloutHistory, streak: Streak[JobRollout]) -> tuple[RewardFunction, ...]:
    """Those that were the last to vary. The others had been flat before, and did not change."""
    before = rollouts.last_with_spread
    varied = {function.name for function in before.functions if function.levels is None} if before else set()
    return tuple(function for function in streak.last.functions if function.name in varied) or streak.last.functions


def _saturated(state: LearningState, streak: Streak[JobRollout], levels: dict[str, set[float]]) -> Verdict:
    # These import numpy, which a job without rewards is spared.
    from grpo_trace.diagnosis.rules.learning.changes import Changes, described

    mean = streak.last.mean
    stuck = [each for each in streak.last.functions if is_at_worst(each.name, max(levels[each.name], default=1))]
    if 0 < len(stuck) < len(streak.last.functions):
        summary = message("saturated.beside_worst", mean=mean, names=names(stuck))
        return _verdict(streak, "constant_reward", summary, (message("outcome.never_earned"),), "info", blamed=stuck)
    # Full marks for completions that have shrunk, loop or never end are no sign of mastery.
    if signs := Changes(state).degenerate:
        doubt = message("saturated.degenerate", mean=mean, sign=described(signs[0]))
        return _verdict(streak, "saturated_reward", doubt, (), "info", advice=(message("saturated.read"),))
    return _verdict(streak, "saturated_reward", message("saturated.summary", mean=mean), (), "info")


def _has_advantages(state: LearningState, streak: Streak[JobRollout]) -> bool:
    """Advantages can also come from a teacher. Those that come from the KL term teach nothing."""
    if not state.updates.recent or streak.last.sampling.kl_in_reward:
        return False
    latest = state.updates.recent[-1]
    return latest.step > streak.first.step and (latest.advantage_size or 0.0) > _ROUNDING


def _levels(flat: list[JobRollout]) -> dict[str, set[float]]:
    """The values of each function. Empty for one that varies, but is cancelled by another or by a weight of 0."""
    levels: dict[str, set[float]] = {}
    for rollout in flat:
        for function in rollout.functions:
            levels.setdefault(function.name, set()).update(function.levels or ())
    return levels


def _has_hardly_varied(rollouts: RolloutHistory, streak: Streak[JobRollout], levels: dict[str, set[float]]) -> bool:
    """One value for most of the run, and before that too, but for a stray completion."""
    if streak.length < max(_LINES_IN_MID_RUN, rollouts.count / 2) or any(len(each) > 1 for each in levels.values()):
        return False
    return rollouts.widest_spread < _NEGLIGIBLE_SPREAD * abs(streak.last.mean)


def _rules_out_sparse(
    state: LearningState,
    streak: Streak[JobRollout],
    levels: dict[str, set[float]],
    batch: tuple[int, int] | None,
    is_identical: bool,
    all_cut_off: bool,
) -> bool:
    """A reward that has never varied is compared with the sparsest healthy one."""
    first, last = state.rollouts.opening[0], streak.last
    steps = last.step - streak.first.step + 1
    if last.line and steps < _STEPS:
        return False
    batch = batch or (last.completions, last.completions // GENERATIONS if last.line else last.groups)
    completions, groups = (streak.length * count for count in batch)
    # A log's start may be cut off, and a run may log only every so many steps.
    stride = (steps - 1) / max(streak.length - 1, 1)
    has_the_start = first.line is None or (not first.line.is_counted and first.step <= stride + 1)
    most_values = max(map(len, levels.values()), default=0)
    if all_cut_off and completions >= CUT_OFF_COMPLETIONS:
        return True
    if state.has_finished and has_the_start and completions >= _COMPLETIONS_OF_A_RUN:  # It had no gradient at all.
        return True
    if is_identical or most_values >= MANY_VALUES:
        return has_the_start or streak.length >= _LINES_IN_MID_RUN
    if most_values > 1:  # Each prompt may be always solved or always failed.
        return groups >= SPARSE_GROUPS
    if all(levels.values()) and last.mean == 0:
        return groups >= SPARSE_GROUPS and completions >= SPARSE_COMPLETIONS
    return has_the_start or groups >= SPARSE_GROUPS


def _has_learned(rollouts: RolloutHistory, flat: list[JobRollout], is_identical: bool) -> bool:
    """The policy gets the best reward ever seen, or has settled on answers that are better than its first."""
    mean, opening = fmean(rollout.mean for rollout in flat), fmean(rollout.mean for rollout in rollouts.opening)
    if mean >= rollouts.best:
        return True
    return mean > opening + (0 if is_identical else 0.5) * (rollouts.best - opening)


def _comes_of_truncation(rollouts: RolloutHistory, levels: dict[str, set[float]]) -> bool:
    """A reward that cannot find the answer gives its lowest value. Full marks for a cut-off text are another fault."""
    before = rollouts.last_with_spread
    if before is not None:
        return before.truncated < before.completions
    return all(len(values) == 1 and max(values) <= 0 for values in levels.values())


def _identical(state: LearningState, streak: Streak[JobRollout]) -> Verdict:
    copies = identical_groups(streak)
    then = now = None
    if state.updates.first:
        then, now = state.updates.first.surprise, state.updates.recent[-1].surprise
    if state.rollouts.last_with_spread and then and now is not None and now < _COLLAPSED_SHARE * then:
        fall = message("collapse.why", then=then, now=now)
        return _verdict(streak, "entropy_collapse", message("collapse.summary"), (fall, copies), phase="rollout")
    why = messages(copies, message("identical.surprise", surprise=now) if now is not None else None)
    return _verdict(streak, "identical_completions", message("identical.summary"), why, phase="rollout")


def _constant(
    streak: Streak[JobRollout], functions: Sequence[RewardFunction], levels: dict[str, set[float]], is_truncated: bool
) -> Verdict:
    why = []
    for function in functions:
        name, values = function.name, levels[function.name]
        if len(values) == 1:
            why.append(message("constant.value", name=name, value=next(iter(values))))
        else:
            why.append(message("constant.by_prompt" if values else "constant.cancelled", name=name))
    if is_truncated:
        why.append(message("truncated.why", tokens=streak.last.sampling.max_tokens or 0))
    summary = message("constant.summary", names=names(functions), count=len(functions))
    return _verdict(streak, "constant_reward", summary, tuple(why), blamed=functions)


def _of_lines(
    rollouts: RolloutHistory,
    streak: Streak[JobRollout],
    levels: dict[str, set[float]],
    is_sure: bool,
    truncated: float,
    is_cut_off: bool,
) -> Verdict:
    is_fixed = streak.length > 1 and all(len(values) == 1 for values in levels.values())
    why = messages(
        message("logs.flat_fixed", rewards=listed({name: max(levels[name]) for name in levels})) if is_fixed else None,
        message("logs.flat_truncated") if truncated >= ALL_TRUNCATED_SHARE else None,
        message("logs.flat_unknown" if is_sure else "logs.flat_few"),
    )
    if is_cut_off:
        summary = message("logs.flat_cut_off", percent=round(100 * truncated))
        advice = truncation_advice(rollouts)
        return _verdict(streak, "truncated_completions", summary, why, graded(is_sure), advice=advice)
    summary = message("logs.flat" if is_sure else "logs.flat_so_far")
    return _verdict(streak, "no_reward_spread", summary, why, graded(is_sure), advice=(message("logs.flat_advice"),))


def listed(rewards: dict[str, float]) -> str:
    return ", ".join(f"{name} = {mean:g}" for name, mean in list(rewards.items())[:_REWARDS_NAMED])


def _verdict(
    streak: Streak[JobRollout],
    cause: str,
    summary: Message,
    why: tuple[Message, ...],
    severity: Severity = "warning",
    phase: str = "reward",
    blamed: Sequence[RewardFunction] = (),
    advice: tuple[Message, ...] = (),
) -> Verdict:
    first, last = streak.first, streak.last
    advice = advice or (message(f"advice.{cause}"),)
    if first.line:
        span = message("logs.flat_why", count=streak.length, last=last.step)
        counted = message("logs.counted") if first.line.is_counted else None
        wording = Wording(summary, messages(span, *why, counted), (), advice)
        return logged_verdict(cause, first.step, wording, first.line, severity)
    blamed = blamed or last.functions
    span = message("learning.all_flat", groups=streak.length * last.groups, rollouts=streak.length)
    ruled_out = sampling_ruled_out(last) or (message("learning.not_reward"),)
    wording = Wording(summary, (*why, span), ruled_out, advice)
    evidence = {**streak_evidence(streak), "rewards": [function.name for function in blamed]}
    site = blamed[0].site if phase == "reward" else None
    return verdict(cause, first.step, phase, last.ranks, wording, evidence, site=site, severity=severity)
