"""The time a step of two runs, and the phase that explains a difference.

A machine's speed wanders, and a short run sees only one stretch of that. So a difference must also exceed an
allowance, which shrinks as the runs grow. A busier machine slows every phase, so a phase is named only if it has
changed by more than the others have.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, median
from typing import Literal

from grpo_trace.ui.diff.noise import FEWEST_POINTS, Gap, gap_between
from grpo_trace.ui.summary.figures import RoleTimes

Speed = Literal["slower", "faster", "same", "unclear", "too_few"]
ByStep = Mapping[int, float]

_OCCASIONAL = ("checkpoint", "evaluate")
_MOST_WARM_UP_STEPS = 3
_SMALLEST_SHARE, _SMALLEST_SECONDS = 0.05, 0.005
"""Of a step. A smaller change is not worth a look."""
_TELLING_SHARE = 0.01
"""A phase that is shorter says little of the machine's speed."""
_SHORT_RUN_SECONDS, _SHORT_RUN_STEPS = 30, 4
_PHASE_ALLOWANCE, _MACHINE_ALLOWANCE = 0.5, 1.0
"""As shares, for a short run."""
_LOAD_EXPONENT = 1.2
"""Load slows some phases more than the usual one."""
_TELLING_PART = 1 / 3
"""Of the largest change."""
_WIDEST_SAME = 0.25
"""Of a step. Noise can make a larger difference too, but to call that the same would be false comfort."""
_RARE_FACTOR = 3


@dataclass(frozen=True)
class PhaseChange:
    """In seconds a step."""

    phase: str
    a: float
    b: float
    change: float
    differs: bool


@dataclass(frozen=True)
class Occasions:
    """A run's saves, or its evaluations."""

    count: int = 0
    seconds: float | None = None
    """Of each."""
    every: int | None = None
    """Steps."""


@dataclass(frozen=True)
class OccasionalChange:
    phase: str
    a: Occasions
    b: Occasions
    change: float
    """In seconds a step."""
    differs: bool


@dataclass(frozen=True)
class TimeChange:
    verdict: Speed = "too_few"
    phase: str | None = None
    """The one that explains it."""
    a: float | None = None
    b: float | None = None
    change: float | None = None
    uncertainty: float | None = None
    """These four are in seconds a step, without saves and evaluations."""
    steps_a: tuple[int, int] | None = None
    steps_b: tuple[int, int] | None = None
    """The first and the last that are compared."""
    phases: list[PhaseChange] = field(default_factory=list)
    occasional: list[OccasionalChange] = field(default_factory=list)


class _Run:
    def __init__(self, times: RoleTimes) -> None:
        self.length = len(times.by_step)
        self.phases: dict[str, ByStep] = {each.phase: each.by_step for each in times.phases}
        rare = [self.phases.get(name, {}) for name in _OCCASIONAL]
        self.steady = {step: time - sum(each.get(step, 0.0) for each in rare) for step, time in times.by_step.items()}
        # In an older run, an evaluation's rollouts and rewards count as its step's own.
        self.steps = sorted(self.steady.keys() - self.phases.get("evaluate", {}).keys())

    def occasions(self, phase: str) -> list[float]:
        return [time for _, time in sorted(self.phases.get(phase, {}).items())]

    def added_by(self, phase: str) -> float:
        """The mean time by which a step with that phase exceeds a usual one."""
        usual = median(self.steady.values())
        return fmean(max(time + self.steady[step] - usual, 0.0) for step, time in self.phases[phase].items())

    @property
    def cycle(self) -> int:
        """The steps that one rollout serves."""
        return _usual_gap(self.phases.get("rollout", {})) or 1


def compare_times(times_a: RoleTimes, times_b: RoleTimes) -> TimeChange:
    a, b = _Run(times_a), _Run(times_b)
    length = math.lcm(a.cycle, b.cycle)
    blocks_a, blocks_b = _blocks(a.steps, b.steps, length)
    every = _blocks(sorted(a.steady), sorted(b.steady), length)
    # A step that is left out takes its whole cycle with it, and every cycle may have an evaluation.
    if len(blocks_a) < FEWEST_POINTS or 2 * len(blocks_a) <= len(every[0]):
        blocks_a, blocks_b = every
    if len(blocks_a) < FEWEST_POINTS:
        return TimeChange()

    def gap(of_a: ByStep, of_b: ByStep) -> Gap:
        return gap_between(_means(of_a, blocks_a), _means(of_b, blocks_b))

    step = gap(a.steady, b.steady)
    names = [name for name in a.phases | b.phases if name not in _OCCASIONAL]
    gaps = {name: gap(a.phases.get(name, {}), b.phases.get(name, {})) for name in names}
    judge = _Judge(step, gaps, sum(map(len, blocks_a)))
    phases = [
        PhaseChange(name, *_rounded(each.a, each.b, each.size), judge.stands_out(name, each))
        for name, each in gaps.items()
    ]
    occasional = [_occasional(name, a, b, judge) for name in _OCCASIONAL if name in a.phases | b.phases]
    verdict, phase = judge.verdict(phases, occasional)
    seconds_a, seconds_b, change = _rounded(step.a, step.b, step.size)
    spans = [(blocks[0][0], blocks[-1][-1]) for blocks in (blocks_a, blocks_b)]
    phases.sort(key=lambda each: (not each.differs, -abs(each.change)))
    margin = round(step.margin, 4)
    return TimeChange(verdict, phase, seconds_a, seconds_b, change, margin, spans[0], spans[1], phases, occasional)


class _Judge:
    def __init__(self, step: Gap, gaps: Mapping[str, Gap], steps: int) -> None:
        self.smallest = max(_SMALLEST_SHARE * min(step.a, step.b), _SMALLEST_SECONDS)
        self._step = step
        seconds = max(min(step.a, step.b) * steps, _SHORT_RUN_SECONDS / 4)
        shortness = math.sqrt(max(_SHORT_RUN_SECONDS / seconds, _SHORT_RUN_STEPS / steps))
        self._machine_factor = 1 + max(_MACHINE_ALLOWANCE * shortness, _SMALLEST_SHARE)
        self._phase_factor = 1 + max(_PHASE_ALLOWANCE * min(shortness, 1), _SMALLEST_SHARE)
        least = max(_TELLING_SHARE * min(step.a, step.b), 1e-4)
        self._ratios = {name: gap.b / gap.a for name, gap in gaps.items() if min(gap.a, gap.b) >= least}

    def stands_out(self, phase: str, gap: Gap) -> bool:
        is_large = abs(gap.shift) >= self.smallest and self.exceeds_the_others(phase, gap.a, gap.a + gap.shift)
        return gap.is_clear and is_large

    def exceeds_the_others(self, phase: str, a: float, b: float) -> bool:
        others = [ratio for name, ratio in self._ratios.items() if name != phase]
        machine = median(others) ** _LOAD_EXPONENT if others else 1.0
        factor = self._phase_factor if others else self._machine_factor
        return b > a * max(machine, 1) * factor or b < a * min(machine, 1) / factor

    def verdict(
        self, phases: Sequence[PhaseChange], occasional: Sequence[OccasionalChange]
    ) -> tuple[Speed, str | None]:
        step = self._step
        is_clear = step.is_clear and abs(step.shift) >= self.smallest
        changes = {each.phase: each.change for each in phases if each.differs}
        rare = {each.phase: each.change for each in occasional if each.differs}
        total = sum(rare.values()) + (step.size if is_clear else sum(changes.values()))
        direction: Speed = "slower" if total > 0 else "faster"
        # One phase may have taken over another's work, or the noise of the others may hide its change.
        if abs(total) < self.smallest or not (is_clear or rare or total * step.size > 0):
            is_wide = abs(step.size) > max(self.smallest, _WIDEST_SAME * min(step.a, step.b))
            return "unclear" if is_wide else "same", None
        along = {name: abs(change) for name, change in (changes | rare).items() if change * total > 0}
        if along:
            # An evaluation rolls out and scores too, so its change may only follow from a step's.
            first = [name for name in along if name in changes] if step.size * total > 0 else []
            first = [name for name in first if along[name] >= _TELLING_PART * max(along.values())]
            return direction, max(first or along, key=along.__getitem__)
        is_large = max(step.a, step.b) > min(step.a, step.b) * self._machine_factor
        # The machine's load drifts more slowly than any test within the runs can see.
        return direction if is_large and abs(step.shift) > 2 * step.margin else "unclear", None


def _blocks(a: list[int], b: list[int], length: int) -> tuple[list[list[int]], list[list[int]]]:
    """The steps that are compared, in whole cycles of rollouts. Completions grow, so equal steps are preferred."""
    common = _cycles(sorted(set(a) & set(b)), length)
    own = _cycles(a, length), _cycles(b, length)
    count = min(map(len, own))
    if 2 * len(common) >= count:
        return common, common
    # One has resumed the other, so the steps that are nearest to each other are taken.
    return (own[0][-count:], own[1][:count]) if a < b else (own[0][:count], own[1][-count:])


def _cycles(steps: list[int], length: int) -> list[list[int]]:
    """Without the first steps, in which only one of the runs may compile or fill a cache."""
    blocks: dict[int, list[int]] = {}
    for step in steps[min(len(steps) // 5, _MOST_WARM_UP_STEPS) :]:
        blocks.setdefault((step - 1) // length, []).append(step)
    return [block for block in blocks.values() if len(block) == length]


def _means(by_step: ByStep, blocks: list[list[int]]) -> list[float]:
    return [sum(by_step.get(step, 0.0) for step in block) / len(block) for block in blocks]


def _usual_gap(by_step: ByStep) -> int | None:
    gaps = Counter(later - earlier for earlier, later in pairwise(sorted(by_step)))
    return gaps.most_common(1)[0][0] if gaps else None


def _occasional(phase: str, a: _Run, b: _Run, judge: _Judge) -> OccasionalChange:
    """They fall unevenly, so what is compared is how long each takes, and how often one comes."""
    times = a.occasions(phase), b.occasions(phase)
    of_a, of_b = (
        Occasions(len(each), round(fmean(each), 4) if each else None, _usual_gap(run.phases.get(phase, {})))
        for run, each in zip((a, b), times, strict=True)
    )
    change = _a_step(of_b, b) - _a_step(of_a, a)
    differs = _comes_oftener(of_a, of_b, b) or _comes_oftener(of_b, of_a, a)
    if not differs and of_a.seconds and of_b.seconds:
        count = min(of_a.count, of_b.count)
        is_clear = max(of_a.seconds, of_b.seconds) > _RARE_FACTOR * min(of_a.seconds, of_b.seconds)
        if count >= FEWEST_POINTS:
            is_clear = gap_between(times[0][:count], times[1][:count]).is_clear
        differs = is_clear and judge.exceeds_the_others(phase, of_a.seconds, of_b.seconds)
        differs = differs and judge.exceeds_the_others(phase, a.added_by(phase), b.added_by(phase))
        change = (of_b.seconds - of_a.seconds) / (of_a.every or of_b.every or max(a.length, b.length))
    return OccasionalChange(phase, of_a, of_b, round(change, 4), differs and abs(change) >= judge.smallest)


def _a_step(occasions: Occasions, run: _Run) -> float:
    return (occasions.seconds or 0.0) / (occasions.every or run.length)


def _comes_oftener(one: Occasions, other: Occasions, others_run: _Run) -> bool:
    """Two say nothing of a period, since the second may be the one after the last step."""
    if one.every is None or one.count < FEWEST_POINTS:
        return False
    if other.every and other.count >= FEWEST_POINTS:
        return one.every < other.every
    return others_run.length // one.every > other.count + 1


def _rounded(a: float, b: float, change: float) -> tuple[float, float, float]:
    return round(a, 4), round(b, 4), round(change, 4)
