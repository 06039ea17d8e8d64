"""A figure step by step, summed up over the ranks as they are read, in any order of nodes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grpo_trace.ui.summary.columns import Floats, Groups, Ints


@dataclass(slots=True)
class Spread:
    """One step's values. The extremes remember whose they are."""

    attempt: int = 0
    weight: float = 0.0
    total: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    low_rank: int | None = None
    high_rank: int | None = None

    @property
    def mean(self) -> float:
        return self.total / self.weight


@dataclass
class Curve:
    spreads: dict[int, Spread] = field(default_factory=dict)

    def add(self, step: int, attempt: int, rank: int | None, value: float) -> None:
        self.merge(step, Spread(attempt, 1.0, value, value, value, rank, rank))

    def add_all(self, steps: Ints, attempt: int, ranks: Ints, values: Floats) -> None:
        """Without those that are NaN."""
        self.add_sums(steps, attempt, ranks, values, ~np.isnan(values), values, values)

    def add_sums(
        self, steps: Ints, attempt: int, ranks: Ints, totals: Floats, counts: NDArray[Any], lows: Floats, highs: Floats
    ) -> None:
        """Each row stands for `counts` values."""
        rows = np.flatnonzero(counts > 0)
        if not len(rows):
            return
        groups, ranks, lows, highs = Groups(steps[rows]), ranks[rows], lows[rows], highs[rows]
        lowest, highest = groups.row_of_min(lows), groups.row_of_max(highs)
        sums = groups.sum(counts[rows]), groups.sum(totals[rows])
        columns = *sums, lows[lowest], highs[highest], ranks[lowest], ranks[highest]
        spreads = map(Spread, repeat(attempt), *(column.tolist() for column in columns))
        for step, spread in zip(groups.keys.tolist(), spreads, strict=True):
            self.merge(step, spread)

    def merge(self, step: int, more: Spread) -> None:
        """A step that is run again after a restart replaces the first try."""
        spread = self.spreads.get(step)
        if spread is None or spread.attempt < more.attempt:
            self.spreads[step] = more
        elif spread.attempt == more.attempt:
            spread.weight += more.weight
            spread.total += more.total
            if more.low < spread.low:
                spread.low, spread.low_rank = more.low, more.low_rank
            if more.high > spread.high:
                spread.high, spread.high_rank = more.high, more.high_rank

    def drop_lost(self, first_lost_steps: Mapping[int, float]) -> None:
        """Those that a restart gave up, and that have not been run again."""
        kept = self.spreads.items()
        self.spreads = {step: each for step, each in kept if step < first_lost_steps.get(each.attempt, math.inf)}

    def in_order(self) -> list[tuple[int, Spread]]:
        """Without the steps whose sum has overflowed, which neither JSON nor a plot can hold."""
        return sorted((step, spread) for step, spread in self.spreads.items() if math.isfinite(spread.total))
