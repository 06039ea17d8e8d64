"""A figure step by step, summed up over the ranks as they are read, in any order of nodes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field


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
        spread = self.spreads.get(step)
        # By far the commonest case, and most of the time that a large run takes.
        if spread is not None and spread.attempt == attempt and spread.low <= value <= spread.high:
            spread.weight += 1.0
            spread.total += value
        else:
            self.add_many(step, attempt, rank, value, 1, value, value)

    def add_many(
        self, step: int, attempt: int, rank: int | None, total: float, count: int, low: float, high: float
    ) -> None:
        """A step that is run again after a restart replaces the first try."""
        spread = self.spreads.get(step)
        if spread is None or spread.attempt < attempt:
            spread = self.spreads[step] = Spread(attempt)
        elif spread.attempt > attempt:
            return
        spread.weight += count
        spread.total += total
        if low < spread.low:
            spread.low, spread.low_rank = low, rank
        if high > spread.high:
            spread.high, spread.high_rank = high, rank

    def drop_lost(self, first_lost_steps: Mapping[int, float]) -> None:
        """Those that a restart gave up, and that have not been run again."""
        kept = self.spreads.items()
        self.spreads = {step: each for step, each in kept if step < first_lost_steps.get(each.attempt, math.inf)}

    def in_order(self) -> list[tuple[int, Spread]]:
        """Without the steps whose sum has overflowed, which neither JSON nor a plot can hold."""
        return sorted((step, spread) for step, spread in self.spreads.items() if math.isfinite(spread.total))
