"""What the optimizer's steps did: their learning rate, how many weights they changed and how many tokens were clipped.

A live run and a log feed the same history, each with the figures that it has.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from grpo_trace.diagnosis.gathering import InOrder
from grpo_trace.diagnosis.learning.gradients import NO_GRADIENT
from grpo_trace.diagnosis.learning.long_prompts import PromptTally
from grpo_trace.diagnosis.learning.streaks import Streaks
from grpo_trace.diagnosis.logs.curve import begins_again
from grpo_trace.diagnosis.scale_limits import shared
from grpo_trace_model.logs import LoggedStep, StepsLogged
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import ProcessSeen
from grpo_trace_model.signals import Reference, RolloutSeen, Update, UpdateSeen, WeightSample

_CLIPPED_KEPT = 24
MANY_CLIPPED = 0.2
# Further below the schedule's peak, in a warm-up or at its end, small updates are intended.
_NEAR_THE_PEAK = 0.25
_FEW_CHANGED, _SOME_CHANGED = 0.05, 0.25
# Above these rates, an update of Adam is wider than the type's gaps at the usual size of a weight.
_ROUNDS_BELOW = {"bfloat16": 1e-4, "float16": 1e-5, "float32": 1e-9}


@dataclass(frozen=True)
class Effect:
    """Of one step of the job."""

    step: int
    has_gradient: bool
    ranks: tuple[int, ...] = ()
    grad_norm: float | None = None
    learning_rate: float | None = None
    peak_learning_rate: float | None = None
    weights: WeightSample | None = None
    clipped: float | None = None
    clips_sequences: bool = False
    kl: float | None = None
    reference: Reference | None = None


def _of_updates(shares: Mapping[int, Update]) -> Effect:
    updates = list(shares.values())
    first = updates[0]
    is_sound = not any(update.bad_gradient or update.outcome not in ("applied", "skipped") for update in updates)
    if first.grad_norm is None:
        has_gradient = any(update.advantage_size for update in updates)
    else:
        has_gradient = first.grad_norm > NO_GRADIENT
    kls = [(update.kl, update.tokens) for update in updates if update.kl is not None and update.tokens]
    rates = [update.learning_rate for update in updates if update.learning_rate is not None]
    return Effect(
        first.step,
        is_sound and has_gradient,
        shared(tuple(sorted(shares))),
        first.grad_norm,
        max(rates, default=None),
        first.peak_learning_rate,
        _added([update.weights for update in updates if update.weights]),
        next((update.clipped for update in updates if update.clipped is not None), None),
        any(update.clips_sequences for update in updates),
        sum(kl * tokens for kl, tokens in kls) / sum(tokens for _, tokens in kls) if kls else None,
        next((update.reference for update in updates if update.reference), None),
    )


def _added(samples: list[WeightSample]) -> WeightSample | None:
    """Each rank may hold another shard."""
    values = sum(sample.values for sample in samples)
    if values <= 0:
        return None
    changed, changed_ever = sum(each.changed for each in samples), sum(each.changed_ever for each in samples)
    return replace(samples[0], values=values, changed=changed, changed_ever=changed_ever)


def _of_line(line: LoggedStep) -> Effect:
    norm = _finite(line.grad_norm)
    return Effect(
        line.step,
        has_gradient=(norm or 0) > NO_GRADIENT,
        grad_norm=norm,
        learning_rate=_finite(line.learning_rate),
        clipped=_finite(line.clipped),
        kl=_finite(line.kl),
    )


def _finite(figure: float | None) -> float | None:
    return figure if figure is not None and math.isfinite(figure) else None


class EffectHistory:
    def __init__(self) -> None:
        self.first: Effect | None = None
        self.last: Effect | None = None
        self.streaks: Streaks[Effect] = Streaks()
        self.clipping: deque[Effect] = deque(maxlen=_CLIPPED_KEPT)
        self.clipping_since: int | None = None
        self.highest_rate = 0.0

    def add(self, effect: Effect) -> None:
        rate = effect.learning_rate
        is_rising = rate is not None and rate > self.highest_rate
        self.first, self.last = self.first or effect, effect
        self.highest_rate = max(self.highest_rate, rate or 0.0)
        if effect.clipped is not None:
            self.clipping.append(effect)
            if effect.clipped >= MANY_CLIPPED:
                self.clipping_since = self.clipping_since or effect.step
            elif self.clipping_since and all((each.clipped or 0) < MANY_CLIPPED for each in self.clipping):
                self.clipping_since = None
        traits: dict[str, object] = {}
        if rate or (rate == 0 and effect.has_gradient):
            traits["zero_rate"] = not rate
        if weights := effect.weights:
            traits["not_optimized"] = weights.optimized == 0 and not weights.changed
            if weights.changed:
                traits["unchanged"] = False
            if effect.has_gradient and rate != 0 and not weights.keeps_remainder:
                traits |= self._traits_of_weights(effect, weights, is_rising)
        self.streaks.advance(effect, traits)

    def _traits_of_weights(self, effect: Effect, weights: WeightSample, is_rising: bool) -> dict[str, object]:
        if effect.learning_rate is None:
            return {"unchanged": not weights.changed} if weights.dtype == "float32" else {}
        peak = effect.peak_learning_rate or 0.0
        if is_rising and effect.learning_rate > peak:  # Nothing says how far the warm-up will go.
            return {}
        peak = max(peak, self.highest_rate)
        if self.highest_rate < _NEAR_THE_PEAK * peak:
            return {}
        # The share that rounding lets through grows in proportion to the rate.
        share = weights.changed_ever / weights.values * peak / self.highest_rate
        limit = _ROUNDS_BELOW.get(weights.dtype, 0.0)
        may_round = peak < (limit if weights.changed_ever else limit / 100)
        traits: dict[str, object] = {
            "few_changed": may_round and share < _FEW_CHANGED,
            "some_changed": may_round and share < _SOME_CHANGED,
        }
        if effect.learning_rate >= _NEAR_THE_PEAK * peak and not may_round:
            traits["unchanged"] = not weights.changed
        return traits


class Effects:
    """Of the present attempt, with the prompts that it trained on."""

    def __init__(self) -> None:
        self.logged: dict[tuple[str, bool], EffectHistory] = {}
        """By file, and apart for its history: a console and its `logging.jsonl` cover the same steps."""
        self._begin_attempt(0)

    def observe(self, observation: Observation) -> None:
        if isinstance(observation, (ProcessSeen, RolloutSeen, UpdateSeen)) and observation.attempt > self._attempt:
            self._begin_attempt(observation.attempt)
        match observation:
            case RolloutSeen() if observation.attempt == self._attempt:
                self.prompts.add(observation.rank, observation.rollout)
            case UpdateSeen(update=update) if observation.attempt == self._attempt:
                number = update.number or update.step
                if self._updates.add(number, update.ranks, observation.rank, update, observation.time):
                    self.settle(observation.time)
            case StepsLogged():
                self._add_lines(observation)

    def settle(self, now: float) -> None:
        """Takes the steps that all ranks have reported, or whose missing ranks are overdue."""
        for shares, _ in self._updates.release(now):
            if any(update.begins_training for update in shares.values()):
                self.live = EffectHistory()
            self.live.add(_of_updates(shares))

    def _begin_attempt(self, attempt: int) -> None:
        self._attempt = attempt
        self._updates: InOrder[Update] = InOrder()
        self.live, self.prompts = EffectHistory(), PromptTally()

    def _add_lines(self, logged: StepsLogged) -> None:
        for line in logged.steps:
            key = logged.source, line.is_history
            history = self.logged.get(key)
            if history is None or (history.last and begins_again(history.last.step, line.step)):
                history = self.logged[key] = EffectHistory()
            if history.last is None or line.step > history.last.step:
                # A line that is only counted may be from the middle of a run.
                history.add(_of_line(replace(line, kl=None) if line.is_counted else line))
