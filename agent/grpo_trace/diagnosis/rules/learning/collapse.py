"""The reward falls and stays down, or the policy breaks down before the reward shows it.

A harder stage of a curriculum also lowers the reward. But it leaves the policy as it was, and leaves something to
learn from. So a fall is an alarm only if the policy changed with it, or if nearly all of the reward is gone for good.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from statistics import fmean

from grpo_trace.diagnosis.learning import trend
from grpo_trace.diagnosis.learning.drifts import drifts, is_breakdown
from grpo_trace.diagnosis.learning.progress import Progress
from grpo_trace.diagnosis.learning.reward_names import is_auxiliary, is_task
from grpo_trace.diagnosis.learning.series import Series
from grpo_trace.diagnosis.learning.symptoms import POINTS_HELD, Symptom, first_symptoms, jumps_before, symptoms
from grpo_trace.diagnosis.rules.learning.changes import Cause, Changes, described, measured, of_function
from grpo_trace.diagnosis.verdict import Verdict, message

# Shares of the reward.
_VISIBLE, _NOTEWORTHY, _HALF, _MOSTLY_GONE, _GONE = 0.1, 0.25, 0.5, 0.8, 0.95
_STEPS_MOSTLY_GONE, _STEPS_GONE = 25, 10
_PART_OF_THE_FALL = 0.2
_FUNCTIONS_NAMED = 3
# A symptom may show only once the reward is well on its way down.
_STEPS_OF_LAG = 10

_EXPLOSIONS: dict[str, Cause] = {"kl_rose": "kl_explosion", "gradient_rose": "gradient_explosion"}
_DRIFT_OF = {"kl_rose": "kl_grew", "gradient_rose": "gradient_grew"}
_POINTS_EXPLODED = 10
# In nats per token. Healthy runs stay near 1 or below.
_EXPLODED_KL = 5
_EXPLODED_FACTOR = 30
# No gain in reward excuses such a KL. A loop that logs no lengths is not a trainer's, and may sum it over the tokens.
_RUNAWAY_KL, _RUNAWAY_SUMMED_KL = 100, 1000
_DIVERGING_GRADIENT_FACTOR = 4
_POINTS_COLLAPSED = 20
_COLLAPSED_ENTROPY = 0.05
_MOSTLY_FLAT = 0.8


def wrecked_at_once(changes: Changes) -> Verdict | None:
    """The first batch may be easy, and so short and well paid. But that does not move the entropy or the KL."""
    signs, track = list(first_symptoms(changes.series)), changes.series.reward
    names = {sign.name for sign in signs}
    # A policy that has merely settled on one answer is left to the rules on entropy.
    if names <= {"at_limit"} or names <= {"entropy_fell", "repetitive"} or changes.progress.verdict == "improving":
        return None
    began, values = min(sign.began for sign in signs), trend.values_of(track)
    later = sorted(values[len(values) // 2 :].tolist())
    before, after = float(values[: max(bisect_left(track.steps, began), 1)].mean()), fmean(later)
    leniency = changes.leniency("reward_collapse")
    usual_high = later[int(len(later) * 0.9 * leniency)]
    if before <= usual_high or before - after < _HALF * leniency * max(abs(before), abs(after)):
        return None
    summary = message("outcome.wrecked", before=before, after=after)
    changed = [*signs, Symptom("reward_fell", before, after, began)]
    return changes.verdict("reward_collapse", True, summary, changed, advice=message("outcome.wrecked_advice"))


def reward_fell(changes: Changes) -> Verdict | None:
    series, leniency = changes.series, changes.leniency("reward_collapse", "entropy_collapse")
    fall = trend.latest_fall(series.reward, _VISIBLE * leniency)
    if fall is None or fall.points_down < POINTS_HELD:
        return None
    change = fall.change
    # A reward that has both signs has no scale near 0, except its noise.
    if change.score > -trend.CLEAR or (change.after < 0 and -change.size < change.noise):
        return None
    fallen = _fallen_functions(series, change)
    # A format reward that stays at 1 hides how much of the real reward is lost.
    shares = [each.share for name, each in fallen.items() if each.before > 0 and not is_auxiliary(name)]
    share = max([change.share, *shares])
    if share < _NOTEWORTHY * leniency and not _diverges(series, change, leniency):
        return None
    last_cause = fall.halfway + max(_STEPS_OF_LAG, 2 * (fall.halfway - fall.began))
    signs = [each for each in symptoms(series, change.before_steps[0]).values() if each.began <= last_cause]
    crept = [each for each in drifts(series, fall.began).values() if each.began <= last_cause]
    if is_breakdown(crept):
        signs = _with_drifts(signs, crept)
    if len(signs) > 1:
        signs = [_once_unusual(series, sign) for sign in signs]
    jumps = list(jumps_before(series, fall.began))
    is_policy_changed = bool(signs) or any(jump.name == "rate_jumped" for jump in jumps)
    if change.score > -(trend.SURE - is_policy_changed) * leniency:
        return None
    is_recovering = fall.recovery is not None and fall.recovery.score >= trend.CLEAR / leniency
    is_sure = is_policy_changed or (
        not is_recovering and _is_gone(share, series.reward.last_step - fall.halfway + 1, leniency)
    )
    if is_recovering and not is_sure:
        return None
    culprit = next(iter(fallen)) if len(fallen) == 1 and len(series.functions) > 1 else None
    if is_recovering or changes.progress.verdict == "improving":
        summary = message("outcome.fell_and_rises", before=change.before, after=change.after)
    elif culprit:
        summary = message("outcome.fell_by", name=culprit, before=change.before, after=change.after)
    else:
        summary = message("outcome.fell", before=change.before, after=change.after)
    why = [measured(change)]
    if len(series.functions) > 1:
        why += [of_function(name, each) for name, each in fallen.items()]
    if not is_policy_changed:
        why.append(message("outcome.policy_unchanged" if is_sure else "outcome.may_be_harder"))
    changed = [*_without_repeats(jumps, signs), Symptom("reward_fell", change.before, change.after, fall.began)]
    cause: Cause = "reward_collapse" if is_sure else "reward_fell"
    if [sign.name for sign in signs] == ["entropy_fell"] and signs[0].began <= fall.halfway + 1 and not jumps:
        cause = "entropy_collapse"
    return changes.verdict(cause, is_sure, summary, changed, why, culprit)


def _diverges(series: Series, fall: trend.Change, leniency: float) -> bool:
    """Harder prompts may move the KL or the gradient. Both at once make even a small fall the policy's."""
    gradient = trend.between(series.grad_norm, fall.before_steps, fall.after_steps)
    if gradient is None or gradient.score < trend.CLEAR * leniency:
        return False
    has_grown = gradient.after >= _DIVERGING_GRADIENT_FACTOR * leniency * gradient.before
    return has_grown and "kl_rose" in symptoms(series, fall.before_steps[0])


def _with_drifts(signs: list[Symptom], crept: list[Symptom]) -> list[Symptom]:
    """One for each figure. A symptom dates a sudden change better, and a drift a slow one."""
    by_figure = {_DRIFT_OF.get(sign.name, sign.name): sign for sign in signs}
    for drift in crept:
        if drift.name not in by_figure or drift.began < by_figure[drift.name].began - _STEPS_OF_LAG:
            by_figure[drift.name] = drift
    return list(by_figure.values())


def _once_unusual(series: Series, sign: Symptom) -> Symptom:
    """The entropy sinks from the start in healthy runs too, so a slow fall counts only from halfway down."""
    if sign.name != "entropy_fell":
        return sign
    halfway = series.entropy.steps[-sign.points]
    return replace(sign, began=halfway) if halfway > sign.began + _STEPS_OF_LAG else sign


def _fallen_functions(series: Series, total: trend.Change) -> dict[str, trend.Change]:
    """Those that account for the fall, the largest part first."""
    parts = []
    for name, track in series.functions.items():
        change = trend.between(track, total.before_steps, total.after_steps)
        if change and abs(change.score) >= trend.CLEAR:
            parts.append((series.function_weights.get(name, 1) * change.size / total.size, name, change))
    parts.sort(key=lambda part: -part[0])
    return {name: change for part, name, change in parts[:_FUNCTIONS_NAMED] if part >= _PART_OF_THE_FALL}


def _is_gone(share: float, steps: int, leniency: float) -> bool:
    if share >= _GONE * leniency:
        return steps >= _STEPS_GONE * leniency
    return share >= _MOSTLY_GONE * leniency and steps >= _STEPS_MOSTLY_GONE * leniency


def _without_repeats(jumps: list[Symptom], signs: list[Symptom]) -> list[Symptom]:
    """A spike that begins a lasting rise is part of it."""
    rises = {sign.name.replace("_rose", "_spiked"): sign.began for sign in signs}
    return [*(jump for jump in jumps if jump.name not in rises or jump.began < rises[jump.name] - 1), *signs]


def exploded(changes: Changes) -> Verdict | None:
    for name, cause in _EXPLOSIONS.items():
        sign, leniency = changes.symptoms.get(name), changes.leniency(cause)
        if sign is None or not _has_exploded(sign, leniency):
            continue
        since = trend.overall(changes.series.reward, sign.began)
        is_still_learning = since is not None and since.score >= trend.CLEAR
        is_sure = not is_still_learning and (sign.points >= _POINTS_EXPLODED or leniency < 1)
        changed = _without_repeats(list(jumps_before(changes.series, sign.began)), list(changes.symptoms.values()))
        recent = [each for each in changed if each.began >= sign.began - _STEPS_OF_LAG]
        why = [measured(changes.reward)] if changes.reward else []
        return changes.verdict(cause, is_sure, described(sign), recent, why)
    return None


def exploded_slowly(changes: Changes) -> Verdict | None:
    """An alarm once the reward is getting worse or the KL has run away, and until then a note."""
    progress, series = changes.progress, changes.series
    is_worse = progress.verdict == "worse"
    has_fallen = is_worse or (changes.leniency(*_EXPLOSIONS.values()) < 1 and progress.fell_at is not None)
    since = (progress.fell_at or 0) if has_fallen else series.reward.last_step
    crept = drifts(series, since)
    for name, cause in _EXPLOSIONS.items():
        drift = crept.get(_DRIFT_OF[name])
        if drift and _has_exploded(drift, changes.leniency(cause)):
            changed = [each for each in crept.values() if each.name != "shortened"]
            if has_fallen and (fall := _fall_in(progress)):
                changed.append(fall)
            runaway = (_RUNAWAY_KL if series.length else _RUNAWAY_SUMMED_KL) * changes.leniency(cause)
            is_sure = has_fallen or (cause == "kl_explosion" and drift.after >= runaway)
            return changes.verdict(cause, is_sure, described(drift), changed)
    return None


def _has_exploded(sign: Symptom, leniency: float) -> bool:
    if sign.name in ("kl_rose", "kl_grew") and sign.after < _EXPLODED_KL * leniency:
        return False
    return sign.after >= _EXPLODED_FACTOR * leniency * sign.before


def got_worse(changes: Changes) -> Verdict | None:
    """The note behind a verdict of "worse" that no other rule explains."""
    fall = _fall_in(changes.progress)
    if fall is None:
        return None
    summary = message("outcome.fell", before=fall.before, after=fall.after)
    return changes.verdict("reward_fell", False, summary, [fall], [message("outcome.too_small")])


def _fall_in(progress: Progress) -> Symptom | None:
    before, after = progress.baseline, progress.reward
    if progress.verdict != "worse" or before is None or after is None:
        return None
    return Symptom("reward_fell", before.mean, after.mean, progress.fell_at or before.last_step + 1)


def entropy_collapsed(changes: Changes) -> Verdict | None:
    """The entropy falls in every run that learns. It is a fault if it bought no reward."""
    sign, reward, leniency = changes.symptoms.get("entropy_fell"), changes.reward, changes.leniency("entropy_collapse")
    if sign is None or reward is None or sign.points < _POINTS_COLLAPSED or sign.after * leniency > sign.before / 10:
        return None
    flat = fmean(changes.series.flat.means()[-_POINTS_COLLAPSED:] or [0])
    if sign.after * leniency > _COLLAPSED_ENTROPY and flat < _MOSTLY_FLAT:
        return None
    before_it = changes.series.reward.steps[0], max(sign.began, changes.series.reward.steps[3])
    gain = trend.between(changes.series.reward, before_it, reward.after_steps)
    if any(each and each.score * leniency > 1 for each in (reward, gain)):
        return _converged_early(changes, _once_unusual(changes.series, sign), reward, flat)
    if changes.are_completions_identical:  # the rule on flat rewards has the groups themselves to show
        return None
    why = [message("collapse.why", then=sign.before, now=sign.after), measured(reward)]
    return changes.verdict("entropy_collapse", True, message("collapse.summary"), [sign], why)


def _converged_early(changes: Changes, sign: Symptom, reward: trend.Change, flat: float) -> Verdict | None:
    """The entropy bought some reward, but whole batches have scored far more. An alarm if few groups still vary."""
    lately = trend.overall(changes.series.reward, reward.after_steps[0])
    best = float(trend.values_of(changes.series.reward).max())
    if lately is None or lately.score >= trend.CLEAR or best - reward.after < _NOTEWORTHY * abs(best):
        return None
    is_sure = flat >= _MOSTLY_FLAT * math.sqrt(changes.leniency("entropy_collapse"))
    summary = message("collapse.early", sign=described(sign), reward=reward.after, best=best)
    why = [message("at_limit.no_spread", percent=int(100 * flat)) if is_sure else None, measured(reward)]
    return changes.verdict("entropy_collapse", is_sure, summary, [sign], why)


def ran_to_the_limit(changes: Changes) -> Verdict | None:
    """A note, since the reward has not fallen with it."""
    sign, reward = changes.symptoms.get("at_limit"), changes.reward
    if sign is None or reward is None or sign.points < _POINTS_EXPLODED:
        return None
    if reward.score < trend.CLEAR:
        return changes.verdict("truncated_completions", False, described(sign), [sign], [measured(reward)])
    if any(map(is_task, changes.series.functions)):
        return None
    why, advice = [message("at_limit.paid"), measured(reward)], message("saturated.read")
    return changes.verdict("truncated_completions", False, described(sign), [sign], why, advice=advice)


OF_REWARD = (wrecked_at_once, reward_fell)
OF_POLICY = (exploded, exploded_slowly, entropy_collapsed, ran_to_the_limit)
