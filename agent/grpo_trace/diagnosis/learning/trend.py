"""Whether a noisy figure has changed, by how much, and where the change began.

Two stretches of a track are compared by a t-test whose noise is AR(1): neighbouring steps share prompts and weights,
so a stretch counts for fewer independent points than it has. The change point is that of least squares.

Importing numpy takes 0.1 s and 15 MB, so this module is imported only once a track is long enough to judge.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from grpo_trace.diagnosis.learning.series import FEWEST_POINTS, Track

Values = NDArray[np.float64]

CLEAR = 2.58
"""In normal deviations: 99% confidence, for stretches that were fixed beforehand."""
SURE = 4.5
"""For a fall from the best stretch, which was chosen by looking, and is looked for at every step."""

_FEWEST_IN_A_STRETCH = 4
_LONGEST_PEAK = 30
_HIGHEST_CORRELATION = 0.9
# Logs round to four digits.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Change:
    """From the mean of one stretch to that of a later one."""

    before: float
    after: float
    error: float
    """The standard error of the difference."""
    freedom: float
    noise: float
    """The standard deviation of one point."""
    before_steps: tuple[int, int]
    after_steps: tuple[int, int]

    @property
    def size(self) -> float:
        return self.after - self.before

    @property
    def share(self) -> float:
        """The size on the figure's own scale, from 0 to 1, whatever the figure's sign."""
        return abs(self.size) / (max(abs(self.before), abs(self.after), abs(self.size)) or 1)

    @property
    def score(self) -> float:
        """Student's t as a normal deviation, by Wallace's approximation. It is negative for a fall."""
        squared = self.freedom * math.log1p((self.size / self.error) ** 2 / self.freedom)
        return math.copysign(self._shrinking * math.sqrt(squared), self.size)

    @property
    def margin(self) -> float:
        """The size at which `score` is `CLEAR`: half of a 99% confidence interval."""
        return self.error * math.sqrt(self.freedom * math.expm1((CLEAR / self._shrinking) ** 2 / self.freedom))

    @property
    def _shrinking(self) -> float:
        return (8 * self.freedom + 1) / (8 * self.freedom + 3)


@dataclass(frozen=True)
class Fall:
    """From the best stretch of a track to its latest."""

    change: Change
    began: int
    halfway: int
    """Both are steps."""
    points_down: int
    """From `halfway` on."""
    recovery: Change | None
    """From just after the fall to now."""


def values_of(track: Track) -> Values:
    values: Values = np.array(track.totals) / np.array(track.weights)
    return values


def median(values: Values) -> float:
    """The upper one. `np.median` takes ten times as long on so few values."""
    return float(np.sort(values)[len(values) // 2])


def overall(track: Track, since: int = 0) -> Change | None:
    """From the first quarter of the steps since then to the last."""
    start, end = bisect_left(track.steps, since), len(track)
    if end - start < FEWEST_POINTS:
        return None
    size = max((end - start) // 4, _FEWEST_IN_A_STRETCH)
    return _compare(track, slice(start, start + size), slice(end - size, end))


def between(track: Track, before: tuple[int, int], after: tuple[int, int]) -> Change | None:
    """Each is a first and a last step."""
    early, late = (slice(bisect_left(track.steps, a), bisect_left(track.steps, b + 1)) for a, b in (before, after))
    if min(early.stop - early.start, late.stop - late.start) < _FEWEST_IN_A_STRETCH - 1:
        return None
    return _compare(track, early, late)


def latest_fall(track: Track, least_share: float) -> Fall | None:
    count = len(track)
    if count < FEWEST_POINTS:
        return None
    values = values_of(track)
    width = min(max(count // 10, _FEWEST_IN_A_STRETCH), _LONGEST_PEAK)
    peak, highest = best_stretch(values[:-_FEWEST_IN_A_STRETCH], width)
    latest = median(values[-_FEWEST_IN_A_STRETCH - 1 :])
    if highest - latest <= least_share / 2 * abs(highest):
        return None
    halfway = peak + split(-values[peak:], _FEWEST_IN_A_STRETCH)
    began = peak + ramp_start(-values[peak : halfway + 1])
    if began < _FEWEST_IN_A_STRETCH:  # it has fallen from the start
        before = slice(0, _FEWEST_IN_A_STRETCH)
    else:
        before = slice(max(min(peak, began - 2 * width), 0), began)
    down = count - halfway
    # Without the slope itself, where the points allow that.
    settled = max(min(down - 1, _FEWEST_IN_A_STRETCH + 1), min(down // 2, 2 * _LONGEST_PEAK))
    change = _compare(track, before, slice(count - settled, count))
    if change.size >= 0 or change.share < least_share:
        return None
    return Fall(change, track.steps[began], track.steps[halfway], down, overall(track, track.steps[halfway]))


def best_stretch(values: Values, width: int) -> tuple[int, float]:
    """The start and the mean of the highest so many points in a row."""
    means = np.convolve(values, np.full(width, 1 / width), "valid")
    return int(means.argmax()), float(means.max())


def split(values: Values, fewest: int = 1) -> int:
    """Where one upward step fits best, with at least so many points on each side."""
    count = len(values)
    left = np.arange(fewest, count - fewest + 1)
    shortfall = -np.cumsum(values - values.mean())[left - 1]
    return int(left[(shortfall / np.sqrt(left * (count - left))).argmax()])


def ramp_start(values: Values) -> int:
    """The first point that has visibly left the level: a third into the straight rise that fits best."""
    count = len(values)
    rising = np.arange(1, count)
    covariance = np.cumsum(np.cumsum((values - values.mean())[::-1]))[:-1]
    total = rising * (rising + 1) / 2
    variance = total * (2 * rising + 1) / 3 - total**2 / count
    length = int(rising[(covariance / np.sqrt(variance)).argmax()])
    return count - length + length // 3


def scatter(values: Values) -> float:
    """The noise of a few points, from second differences, which a trend does not disturb."""
    return float(np.sqrt(np.mean(np.diff(values, 2) ** 2) / 6))


def _compare(track: Track, before: slice, after: slice) -> Change:
    values = values_of(track)
    early, late = values[before], values[after]
    residuals = _detrended(early), _detrended(late)
    count = len(early) + len(late)
    squares = [float(each @ each) for each in residuals]
    pooled = sum(squares) / (count - 4)
    # A reward at its floor has no noise, which says nothing of the other stretch. So the noisier keeps its own.
    variance = sum(
        max(pooled, square / (len(each) - 2)) / len(each) for square, each in zip(squares, residuals, strict=True)
    )
    neighbours = sum(float(each[1:] @ each[:-1]) for each in residuals) / (sum(squares) or 1)
    # Each fitted line takes about 2 / count from the measured correlation.
    correlation = min(max(neighbours + (4 + 6 * neighbours) / count, 0), _HIGHEST_CORRELATION)
    inflation = (1 + correlation) / (1 - correlation)
    error = math.sqrt(variance * inflation)
    start, end = float(early.mean()), float(late.mean())
    return Change(
        start,
        end,
        error=max(error, _ROUNDING * max(abs(start), abs(end), _ROUNDING)),
        freedom=max(count / inflation - 2, 3),
        noise=math.sqrt(pooled),
        before_steps=_steps(track, before),
        after_steps=_steps(track, after),
    )


def _detrended(values: Values) -> Values:
    places = np.arange(len(values)) - (len(values) - 1) / 2
    residuals: Values = values - values.mean() - places * (places @ values) / (places @ places)
    return residuals


def _steps(track: Track, points: slice) -> tuple[int, int]:
    last = track.steps[points.stop - 1] + track.width - 1
    return track.steps[points.start], min(last, track.last_step)
