"""Steps without a gradient, and the chance that they merely had no advantages."""

from dataclasses import dataclass

from grpo_trace_model.logs import LoggedStep

NO_GRADIENT = 1e-12
_UNKNOWN_FLAT_SHARE = 0.5


@dataclass
class ZeroNorms:
    """From the latest gradient on."""

    first_step: int
    last_step: int
    count: int = 0
    chance: float = 1.0
    """That each step trained on flat groups alone."""
    line: LoggedStep | None = None
    """Of a log: the latest whose rewards varied."""


class Gradients:
    def __init__(self) -> None:
        self.zeros: ZeroNorms | None = None
        self.count = self.earlier_zeros = 0
        self.last_line: LoggedStep | None = None
        """The latest that had a gradient."""
        self.has_one_when_cut_off = False
        """So completions that reach the limit are not masked out of the loss."""

    def add(self, step: int, norm: float, flat_share: float) -> None:
        self.count += 1
        if norm < NO_GRADIENT:
            zeros = self.zeros = self.zeros or ZeroNorms(step, step)
            zeros.last_step, zeros.count, zeros.chance = step, zeros.count + 1, zeros.chance * flat_share
        elif self.zeros:
            self.earlier_zeros, self.zeros = self.earlier_zeros + self.zeros.count, None

    def add_logged(self, line: LoggedStep, norm: float, widest_spread: float) -> None:
        """The norm is that of one step, while the spread is a mean over all steps since the last line."""
        share = line.flat_share if line.spread else 1.0
        if share is None:  # Most groups are flat if the spread has shrunk, or most steps had no gradient.
            earlier = self.count - (self.zeros.count if self.zeros else 0)
            by_spread = 1 - (line.spread or 0) / (widest_spread or 1)
            share = max(_UNKNOWN_FLAT_SHARE, by_spread, self.earlier_zeros / max(earlier, 1))
        self.add(line.step, norm, share)
        if self.zeros is None:
            self.last_line = line
            self.has_one_when_cut_off |= line.truncated == 1
        elif line.spread:
            self.zeros.line = line
