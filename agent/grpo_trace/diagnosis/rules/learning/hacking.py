"""The policy earns its reward without doing the task.

A format reward rises before the accuracy does in most healthy runs, and lengths change in all. So what is given up must
be the task's own reward, or the completions must show that they are no answers.
"""

import math
from bisect import bisect_left

from grpo_trace.diagnosis.learning import trend
from grpo_trace.diagnosis.learning.reward_names import is_at_worst, is_auxiliary, is_task, tasks_among
from grpo_trace.diagnosis.learning.rollouts import COMPLETIONS_A_STEP
from grpo_trace.diagnosis.learning.series import FEWEST_POINTS, Series, Track
from grpo_trace.diagnosis.learning.symptoms import POINTS_HELD, Symptom
from grpo_trace.diagnosis.rules.learning.changes import Cause, Changes, described, measured, of_function
from grpo_trace.diagnosis.rules.learning.flat_rewards import SPARSE_COMPLETIONS
from grpo_trace.diagnosis.rules.learning.length_limit import kept_from_answering
from grpo_trace.diagnosis.verdict import Verdict, message

_CLEAR_RISE = 0.1
_GIVEN_UP = 0.5
# The rise must make up for this much of the fall. Else a harder stage has met a reward that was rising anyway.
_MADE_UP = 0.5
_POINTS_GIVEN_UP = 10
# Less than for a fall alone, because another reward must clearly rise in the same steps.
_TRADED_SCORE = 3.5
_COMPLETIONS_IF_DEGENERATE, _COMPLETIONS_IF_FINISHED, _COMPLETIONS_IF_SATURATED = 200, 480, 1000
# In tokens, of which one ends the completion.
_EMPTY = 1.5
_LONG_ENOUGH_TO_LOOP = 12

_FEWEST_EVALUATIONS = 4
_EVALUATION_FALL = 0.15
_EVALUATION_SCORE = 3.5


def traded(changes: Changes) -> Verdict | None:
    """One reward rises while another falls."""
    series, leniency = changes.series, changes.leniency("reward_hacking")
    for name, track in series.functions.items() if len(series.functions) > 1 else ():
        if is_auxiliary(name) or series.function_weights.get(name, 1) < 0:
            continue
        fall = trend.latest_fall(track, _GIVEN_UP * leniency)
        if fall is None or fall.change.before <= 0 or fall.change.score > -_TRADED_SCORE * leniency:
            continue
        lost = fall.change
        gains = {
            other: trend.between(each, lost.before_steps, lost.after_steps)
            for other, each in series.functions.items()
            if other != name
        }
        winner = _winner(series, gains)
        is_a_monitor = series.function_weights.get(name) == 0
        if winner is None or (is_task(winner[0]) and not (is_task(name) or is_a_monitor)):
            continue
        signs = changes.degenerate
        total = trend.between(series.reward, lost.before_steps, lost.after_steps)
        is_hidden = total is not None and total.size >= (1 - _MADE_UP) * lost.size * (
            series.function_weights.get(name) or 1
        )
        is_recovering = fall.recovery is not None and fall.recovery.score >= trend.CLEAR / leniency
        if not signs and (is_recovering or not is_hidden):
            continue
        is_sure = bool(signs) or fall.points_down >= _POINTS_GIVEN_UP * leniency
        summary = message("hacking.traded", name=winner[0], names=name, before=lost.before, after=lost.after)
        changed = [*signs, Symptom("reward_given_up", lost.before, lost.after, fall.began)]
        why = [of_function(*winner), measured(total) if total else None]
        return changes.verdict("reward_hacking", is_sure, summary, changed, why, winner[0])
    return None


def stuck(changes: Changes) -> Verdict | None:
    """One reward rises while another stays at its worst."""
    series = changes.series
    at_worst = _functions_at_worst(series)
    if not 0 < len(at_worst) < len(series.functions) or _does_the_task(series, at_worst):
        return None
    gains = {name: _gain(track) for name, track in series.functions.items() if name not in at_worst}
    winner = _winner(series, gains)
    if winner is None:
        return None
    name = max(at_worst, key=lambda name: (is_task(name), not is_auxiliary(name)))
    track, signs = series.functions[name], changes.degenerate
    if is_auxiliary(name) and not signs:
        return None
    if is_auxiliary(name):
        needed = math.inf
    elif signs:
        needed = _COMPLETIONS_IF_DEGENERATE
    elif changes.has_finished and at_worst.keys() >= set(tasks_among(series.functions)):
        needed = _COMPLETIONS_IF_FINISHED
    elif is_task(name) or is_auxiliary(winner[0]):
        has_saturated = winner[1].after_steps[0] >= _constant_since(series.reward)
        needed = _COMPLETIONS_IF_SATURATED if has_saturated else SPARSE_COMPLETIONS
    else:
        needed = math.inf
    since, value = at_worst[name], track.totals[-1] / track.weights[-1]
    is_sure = _completions(track, since) >= needed
    if not signs and (cut_off := kept_from_answering(series, name, is_sure)):
        return cut_off
    summary = message("hacking.stuck", name=winner[0], names=name, worst=value)
    if signs:
        summary = message("hacking.and", what=summary, sign=described(signs[0]))
    why = [of_function(*winner), message("hacking.at_worst", name=name, worst=value, step=since)]
    if not is_sure:
        why.append(message("hacking.may_be_sparse"))
    changed = signs or [Symptom("reward_given_up", value, value, since)]
    return changes.verdict("reward_hacking", is_sure, summary, changed, why, winner[0])


def task_unscored(changes: Changes) -> Verdict | None:
    """Only side rewards vary, so the total looks alive while the task itself gives no signal."""
    series = changes.series
    constant = series.constant_functions()
    tasks = tasks_among(name for name in series.functions if series.function_weights.get(name) != 0)
    if not tasks or not set(tasks) <= constant.keys() < series.functions.keys() or not all(map(changes.is_flat, tasks)):
        return None
    name, needed = tasks[0], _COMPLETIONS_IF_FINISHED if changes.has_finished else SPARSE_COMPLETIONS
    track, value = series.functions[name], constant[name]
    if _completions(track, track.steps[0]) < needed:
        return None
    if cut_off := kept_from_answering(series, name, is_sure=True):
        return cut_off
    summary = message("hacking.unscored", name=name, value=value)
    changed = [Symptom("reward_given_up", value, value, track.steps[0])]
    advice = message("outcome.never_earned" if is_at_worst(name, value) else "advice.constant_reward")
    return changes.verdict("constant_reward", True, summary, changed, reward=name, advice=advice)


def _completions(track: Track, since: int) -> float:
    counted = sum(track.weights[bisect_left(track.steps, since) :])
    return max(counted, COMPLETIONS_A_STEP * (track.last_step - since + 1))


def degenerated(changes: Changes) -> Verdict | None:
    """The completions are empty or loop, and the reward does not mind."""
    series, signs = changes.series, changes.symptoms
    short, looping = signs.get("shortened"), signs.get("repetitive")
    cause: Cause
    if short and short.after * changes.leniency("empty_completions") <= _EMPTY:
        cause, sign = "empty_completions", short
    elif looping and series.length and trend.values_of(series.length)[-1] >= _LONG_ENOUGH_TO_LOOP:
        cause, sign = "repetitive_completions", looping
    else:
        return None
    at_worst = _functions_at_worst(series)
    is_solved = _does_the_task(series, at_worst)
    if is_solved and sign is short:  # the answer may be one token
        return None
    is_sure = not is_solved and sign.points >= _POINTS_GIVEN_UP
    summary = message(f"hacking.{cause}", sign=described(sign))
    why = [measured(changes.reward)] if changes.reward else []
    payer, paid = _best_paid(series) or (None, None)
    if payer and paid:
        why.append(message("hacking.pays", name=payer, before=paid.before, after=paid.after))
    return changes.verdict(cause, is_sure, summary, changes.degenerate, why, payer) if is_sure or is_solved else None


def evaluation_fell(changes: Changes) -> Verdict | None:
    """Evaluations are few, so their noise is not taken from the two stretches alone, but from all of them."""
    series, leniency = changes.series, changes.leniency("evaluation_fell")
    track = series.evaluation
    is_running = len(track) > 1 and track.weights[-1] < track.weights[-2] and track.last_step >= series.reward.last_step
    last = len(track) - 1 - is_running
    if last + 1 < _FEWEST_EVALUATIONS:
        return None
    values = trend.values_of(track)[: last + 1]
    early, late = min(max(len(values) // 3, 2), 8), min(max(len(values) // 4, 2), 5)
    best, before = trend.best_stretch(values[:-late], early)
    after, training = float(values[-late:].mean()), changes.reward
    if after >= before or training is None:
        return None
    # An evaluation is no noisier than a step of training, whose noise stands in for one more observation.
    freedom = len(values) - 1
    noise = math.sqrt(((freedom - 1) * trend.scatter(values) ** 2 + training.noise**2) / freedom) or 1e-9
    steps = (track.steps[best], track.steps[best + early - 1]), (track.steps[last - late + 1], track.steps[last])
    change = trend.Change(before, after, noise * math.sqrt(1 / early + 1 / late), 2 * freedom, noise, *steps)
    if change.score > -trend.CLEAR * leniency or change.share < _EVALUATION_FALL * leniency:
        return None
    since = trend.overall(series.reward, track.steps[best]) or training
    if max(since.score, training.score) < trend.CLEAR * leniency:
        return None
    reach = POINTS_HELD * (series.reward.last_step - series.reward.steps[0]) // len(series.reward)
    meanwhile = trend.between(series.reward, *((first - reach, end) for first, end in steps))
    if meanwhile is None or meanwhile.score < -1 / leniency:  # both fell, as on harder prompts
        return None
    peak = best + int(values[best : best + early].argmax())
    halfway = peak + trend.split(-values[peak:])
    began = peak + trend.ramp_start(-values[peak : halfway + 1])
    summary = message("hacking.evaluation", before=change.before, after=change.after)
    why = [message("hacking.evaluations", best=track.steps[peak], last=track.steps[last]), measured(training)]
    changed = [Symptom("evaluation_fell", change.before, change.after, track.steps[began])]
    is_sure = change.score <= -_EVALUATION_SCORE * leniency
    return changes.verdict("evaluation_fell", is_sure, summary, changed, why)


def _winner(series: Series, gains: dict[str, trend.Change | None]) -> tuple[str, trend.Change] | None:
    """The function that has clearly added the most to the total."""
    clear = [
        (name, gain)
        for name, gain in gains.items()
        if gain and gain.score >= trend.CLEAR and gain.share >= _CLEAR_RISE and series.function_weights.get(name, 1) > 0
    ]
    return max(clear, key=lambda pair: series.function_weights.get(pair[0], 1) * pair[1].size, default=None)


def _best_paid(series: Series) -> tuple[str, trend.Change] | None:
    """The function that has gained the most, or else the one that still adds the most to the total."""
    gains = {name: _gain(track) for name, track in series.functions.items()}
    earned = {name: series.function_weights.get(name, 1) * gain.after for name, gain in gains.items() if gain}
    paying = [(name, gain) for name, gain in gains.items() if gain and earned[name] > 0 and gain.score > -trend.CLEAR]
    return _winner(series, gains) or max(paying, key=lambda pair: earned[pair[0]], default=None)


def _gain(track: Track) -> trend.Change | None:
    """An easy reward is learned in the first few steps, which a quarter of a long run would hide."""
    change = trend.overall(track)
    if change is None:
        return None
    early = trend.between(track, (track.steps[0], track.steps[POINTS_HELD - 2]), change.after_steps)
    return early if early and early.score >= trend.CLEAR and early.size > change.size else change


def _constant_since(track: Track) -> int:
    values = trend.values_of(track)
    others = (abs(values - values[-1]) > 1e-6).nonzero()[0]
    return track.steps[others[-1] + 1 if len(others) else 0]


def _functions_at_worst(series: Series) -> dict[str, int]:
    return {name: since for name, track in series.functions.items() if (since := _at_worst_since(name, track))}


def _at_worst_since(name: str, track: Track) -> int | None:
    """The step since which it has had its lowest value, if that is most of the run."""
    if len(track) < FEWEST_POINTS or not is_at_worst(name, track.totals[-1]):
        return None
    values, since = trend.values_of(track), _constant_since(track)
    if values[-1] > values.min() + 1e-6 or since > track.steps[len(track) // 2]:
        return None
    return max(since, 1)


def _does_the_task(series: Series, at_worst: dict[str, int]) -> bool:
    """A function that scores the answer is earned, no less than half as well as at the start."""
    for name, track in series.functions.items():
        change = trend.overall(track) if is_task(name) and name not in at_worst else None
        if change and change.after > max(change.before / 2, change.error):
            return True
    return False


RULES = (traded, stuck, degenerated, task_unscored, evaluation_fell)
