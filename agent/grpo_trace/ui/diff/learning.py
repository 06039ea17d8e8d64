"""The reward and the KL of two runs at equal steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Literal

import numpy as np

from grpo_trace.ui.diff.noise import gap_between

Level = Literal["higher", "lower", "same", "unclear", "too_few"]

_STRETCHES = 4
_FEWEST_STEPS = 8
_STEPS_TO_SEE_NOISE = 200
"""Over fewer, noise that changes slowly passes for a level, so more is asked of a difference."""
# Two seeds of one job drift apart by this much: of the range that the reward has covered or of its level, and as a
# factor of the KL.
_SHARE_OF_RANGE, _SHARE_OF_LEVEL = 0.15, 0.02
_KL_FACTOR = 1.5
_LEAST_KL = 1e-6
_WIDEST_SAME = 0.25
"""Of the level. Noise can make a larger difference too, but to call that the same would be false comfort."""


@dataclass(frozen=True)
class Stretch:
    first_step: int
    last_step: int
    a: float
    b: float


@dataclass(frozen=True)
class SignalChange:
    name: str
    verdict: Level
    stretches: list[Stretch]
    """The steps that both runs have, in quarters."""
    where: Stretch | None = None
    """The half of those in which they differ, or may."""

    @property
    def differs(self) -> bool:
        return self.verdict in ("higher", "lower")


def compare_signal(
    name: str, a: Mapping[int, float], b: Mapping[int, float], is_kl: bool = False, level: float = 0.0
) -> SignalChange:
    """`level` is that of the total reward, beside which a small function may not matter."""
    steps = sorted(step for step in a.keys() & b.keys() if math.isfinite(a[step] - b[step]))

    def stretch(part: list[int]) -> Stretch:
        return Stretch(part[0], part[-1], fmean(a[step] for step in part), fmean(b[step] for step in part))

    bounds = sorted({len(steps) * number // _STRETCHES for number in range(_STRETCHES + 1)})
    stretches = [stretch(steps[start:end]) for start, end in pairwise(bounds)]
    if len(steps) < _FEWEST_STEPS:
        return SignalChange(name, "too_few", stretches)
    levels = [mean for each in stretches for mean in (each.a, each.b)]
    smallest = max(_SHARE_OF_RANGE * (max(levels) - min(levels)), _SHARE_OF_LEVEL * max(level, *map(abs, levels)))
    caution = max(_STEPS_TO_SEE_NOISE / len(steps), 1) ** (1 / 3)
    doubtful = []
    # A run that learns faster may end at the same level.
    for half in (steps[len(steps) // 2 :], steps[: len(steps) // 2]):
        values = [[by_step[step] for step in half] for by_step in (a, b)]
        if is_kl:
            values, smallest = np.log(np.maximum(values, _LEAST_KL)).tolist(), math.log(_KL_FACTOR)
        gap, where = gap_between(*values), stretch(half)
        if abs(gap.shift) <= smallest or gap.size * (where.b - where.a) <= 0:
            continue
        is_large = abs(gap.shift) > smallest * caution
        if gap.is_clear and is_large:
            return SignalChange(name, "higher" if gap.size > 0 else "lower", stretches, where)
        is_wide = abs(where.b - where.a) > _WIDEST_SAME * max(0.0 if is_kl else level, abs(where.a), abs(where.b))
        if gap.is_clear or (is_large and is_wide):
            doubtful.append(where)
    if doubtful:
        return SignalChange(name, "unclear", stretches, doubtful[0])
    return SignalChange(name, "same", stretches)
