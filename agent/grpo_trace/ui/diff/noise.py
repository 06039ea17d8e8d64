"""Whether two runs differ at equal steps by more than their noise.

The test is on the differences step by step, so a trend or a hard batch that both runs share is no noise. Neighbouring
steps are alike, so the error is the larger of two estimates that allow for that: one from an AR(1) fit, and one from
the means of a few long batches, which also sees a slow drift.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grpo_trace.diagnosis.learning.trend import Change, Values

FEWEST_POINTS = 3
_FEWEST_BATCHES, _MOST_BATCHES = 5, 10
_POINTS_TO_CLIP, _SHARE_CLIPPED = 8, 0.02
_HIGHEST_CORRELATION = 0.9


@dataclass(frozen=True)
class Gap:
    a: float
    b: float
    """The two means."""
    margin: float
    """Half of a 99% confidence interval for their difference."""
    shift: float
    """The difference without spikes, and no more than that of the means."""

    @property
    def is_clear(self) -> bool:
        return abs(self.shift) > self.margin

    @property
    def size(self) -> float:
        return self.b - self.a


def gap_between(a: Sequence[float], b: Sequence[float]) -> Gap:
    """They are of equal length, with `FEWEST_POINTS` at least."""
    means = float(np.mean(a)), float(np.mean(b))
    differences = _without_spikes(np.subtract(b, a))
    count = len(differences)
    batches = np.array_split(differences, min(max(count // 6, _FEWEST_BATCHES), _MOST_BATCHES, count))
    by_batches = float(np.std([each.mean() for each in batches], ddof=1)) / math.sqrt(len(batches))
    error = max(by_batches, _autoregressive_error(differences))
    margin = Change(0.0, 0.0, error, len(batches) - 1, 0.0, (0, 0), (0, 0)).margin
    _, shift, _ = sorted((0.0, float(differences.mean()), means[1] - means[0]))
    return Gap(*means, margin, shift)


def _without_spikes(values: Values) -> Values:
    """One long step would hide a small, steady difference. A tail that comes more often stays."""
    if len(values) < _POINTS_TO_CLIP:
        return values
    ordered, count = np.sort(values), math.ceil(_SHARE_CLIPPED * len(values))
    return values.clip(ordered[count], ordered[-count - 1])


def _autoregressive_error(values: Values) -> float:
    residuals, count = values - values.mean(), len(values)
    squares = float(residuals @ residuals)
    if not squares or count < _POINTS_TO_CLIP:
        return 0.0
    correlation = float(residuals[1:] @ residuals[:-1]) / squares
    correlation += (1 + 3 * correlation) / count  # a short series underestimates it
    correlation = min(max(correlation, 0.0), _HIGHEST_CORRELATION)
    return math.sqrt(squares / (count - 1) / count * (1 + correlation) / (1 - correlation))
