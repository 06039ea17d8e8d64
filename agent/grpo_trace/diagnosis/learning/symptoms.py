"""What else has changed for the worse in a run: its KL, gradient, entropy, lengths, repetition or clipping."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from grpo_trace.diagnosis.learning import trend
from grpo_trace.diagnosis.learning.series import Series, Track

Name = Literal[
    "reward_fell",
    "reward_given_up",
    "evaluation_fell",
    "kl_rose",
    "kl_spiked",
    "gradient_rose",
    "gradient_spiked",
    "rate_jumped",
    "clipped_rose",
    "entropy_fell",
    "entropy_rose",
    "at_limit",
    "shortened",
    "repetitive",
    "kl_grew",
    "gradient_grew",
]

POINTS_HELD = 5
"""A symptom is the median of so many points, so that a spike is none."""

_OPENING_POINTS = 10
_POINTS_BEFORE_A_JUMP, _POINTS_AFTER_A_JUMP = 20, 6
_OF_THE_UPDATE = ("gradient_rose", "gradient_grew", "gradient_spiked", "rate_jumped", "clipped_rose")


@dataclass(frozen=True)
class Symptom:
    name: Name
    before: float
    after: float
    began: int
    points: int = 1
    """For so many it has been past halfway."""

    @property
    def first_bad_update(self) -> int:
        """What a step samples or measures comes from the update of the step before."""
        return self.began if self.name in _OF_THE_UPDATE else self.began - 1


@dataclass(frozen=True)
class _Sign:
    name: Name
    track: Callable[[Series], Track]
    is_rise: bool
    holds: Callable[[float, float], bool]
    """Of the level before and the level now."""


_SIGNS = (
    _Sign("kl_rose", lambda series: series.kl, True, lambda then, now: now >= max(3 * then, then + 0.5)),
    _Sign("gradient_rose", lambda series: series.grad_norm, True, lambda then, now: now >= 10 * then),
    _Sign("clipped_rose", lambda series: series.clipped, True, lambda then, now: now >= then + 0.25),
    _Sign("entropy_fell", lambda series: series.entropy, False, lambda then, now: now < then / 5),
    _Sign("entropy_rose", lambda series: series.entropy, True, lambda then, now: now >= max(3 * then, then + 0.1)),
    _Sign("at_limit", lambda series: series.truncated, True, lambda then, now: now >= max(0.75, then + 0.4)),
    _Sign("shortened", lambda series: series.length, False, lambda then, now: now < max(then / 10, min(then / 3, 3))),
    _Sign("repetitive", lambda series: series.repetition, True, lambda then, now: now >= max(0.6, then + 0.35)),
)


def symptoms(series: Series, since: int = 0) -> dict[str, Symptom]:
    """Those that have set in since that step, and still last."""
    found = (_symptom(sign, sign.track(series), since) for sign in _SIGNS)
    return {symptom.name: symptom for symptom in found if symptom}


def _symptom(sign: _Sign, track: Track, since: int) -> Symptom | None:
    start = bisect_left(track.steps, since)
    if len(track) - start < POINTS_HELD + 3:
        return None
    values = trend.values_of(track)[start:]
    opening = values[: min(max(len(values) // 10, 3), _OPENING_POINTS)]
    levels = trend.median(opening), trend.median(values[:-POINTS_HELD])
    before, after = min(levels) if sign.is_rise else max(levels), trend.median(values[-POINTS_HELD:])
    if sign.name == "gradient_rose":  # with a sparse reward, most steps have hardly any
        first_half = sorted(values[: len(values) // 2].tolist())
        before = first_half[len(first_half) * 4 // 5]
    if not sign.holds(before, after):
        return None
    # From 0 to 1, so that a spike weighs no more than any other bad point.
    way = ((values - before) / (after - before)).clip(0, 1)
    halfway = trend.split(way)
    began = trend.ramp_start(way[: halfway + 1])
    # A figure as noisy as the KL has such points now and then. Nearly all of the latest must be rarer than 1 in 10.
    earlier = sorted(way[:began].tolist())
    if sorted(way[-POINTS_HELD:].tolist())[1] <= earlier[len(earlier) * 9 // 10] and began >= 2 * POINTS_HELD:
        return None
    return Symptom(sign.name, before, after, track.steps[start + began], len(values) - halfway)


def first_symptoms(series: Series) -> Iterator[Symptom]:
    """Those that the first updates brought, before there was a usual level. So the first point stands for it."""
    for sign in _SIGNS:
        track = sign.track(series)
        if len(track) < POINTS_HELD + 3 or sign.name in _OF_THE_UPDATE:
            continue
        values = trend.values_of(track)
        before, after = float(values[0]), trend.median(values[-POINTS_HELD:])
        if sign.holds(before, after) and before != after:
            halfway = int(((values - before) / (after - before) > 0.5).argmax())
            if track.steps[halfway] <= track.steps[0] + POINTS_HELD:
                yield Symptom(sign.name, before, after, track.steps[halfway], len(values) - halfway)


def jumps_before(series: Series, step: int) -> Iterator[Symptom]:
    """Brief ones count too, since a single update can wreck a policy."""
    watched: tuple[tuple[Name, Track, int], ...] = (
        ("rate_jumped", series.learning_rate, 3),
        ("gradient_spiked", series.grad_norm, 5),
        ("kl_spiked", series.kl, 5),
    )
    for name, track, factor in watched:
        values, end = trend.values_of(track), bisect_left(track.steps, step + 1)
        # No warm-up is so steep after its first few steps.
        for place in range(max(end - _POINTS_AFTER_A_JUMP, POINTS_HELD), end):
            earlier = values[max(place - _POINTS_BEFORE_A_JUMP, 0) : place]
            if values[place] > factor * earlier.max() > 0:
                yield Symptom(name, trend.median(earlier), float(values[place]), track.steps[place])
                break
