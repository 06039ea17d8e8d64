"""One step over its ranks: how each phase's time, and each scorer's, was spread among them."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from grpo_trace.ui.summary.batches import PhaseRows
from grpo_trace.ui.summary.columns import Groups, Ints, in_rows
from grpo_trace_model.observations import ScorerTime


@dataclass(slots=True)
class PhaseSpread:
    """One phase of one step, over the ranks."""

    own: float = 0.0
    waited: float = 0.0
    highest: float = 0.0
    second: float = 0.0
    """The two largest times of own work."""
    highest_rank: int = 0
    least_waited: float = math.inf


@dataclass(slots=True)
class ScorerSpread:
    """One endpoint in one step. The times are the slowest rank's, since the others wait for it."""

    count: int = 0
    late: int = 0
    usual: float = 0.0
    busy: float = 0.0
    if_together: float = 0.0
    if_on_time: float = 0.0

    def add(self, time: ScorerTime) -> None:
        self.count += time.count
        self.late += time.late
        self.usual = time.usual
        self.busy = max(self.busy, time.busy)
        self.if_together = max(self.if_together, time.busy - time.serial)
        self.if_on_time = max(self.if_on_time, time.busy - time.tail)


@dataclass(slots=True)
class Step:
    ranks: int = 0
    """Those that have finished it."""
    total: float = 0.0
    phases: dict[str, PhaseSpread] = field(default_factory=lambda: defaultdict(PhaseSpread))
    scorers: dict[str, ScorerSpread] = field(default_factory=lambda: defaultdict(ScorerSpread))

    @property
    def seconds(self) -> float:
        return self.total / self.ranks


def add_phases(steps: list[Step], places: Ints, ranks: Ints, times: PhaseRows) -> None:
    """For each row of `times`, `places` has its place in `steps`."""
    groups = Groups(places * len(times.names) + times.phases)
    busiest = groups.row_of_max(times.own)
    others = times.own.copy()
    others[busiest] = 0.0
    sums = groups.sum(times.own), groups.sum(times.waited)
    extremes = times.own[busiest], groups.max(others), ranks[busiest], groups.min(times.waited)
    columns = *np.divmod(groups.keys, len(times.names) or 1), *sums, *extremes
    for place, phase, own, waited, highest, second, rank, least_waited in in_rows(*columns):
        spread = steps[place].phases[times.names[phase]]
        spread.own += own
        spread.waited += waited
        if least_waited < spread.least_waited:
            spread.least_waited = least_waited
        if highest > spread.highest:
            spread.second, spread.highest, spread.highest_rank = max(spread.highest, second), highest, rank
        elif highest > spread.second:
            spread.second = highest
