"""One log's metric lines, folded into the few runs of steps whose figures are not finite."""

import math
import struct
from dataclasses import dataclass, field

from grpo_trace_model.logs import LoggedStep

_NEAR_ZERO = 1e-4
_MOST_GROUPS = 16


def _as_logged(groups: int) -> set[float]:
    root = math.sqrt(groups)
    single = struct.unpack("f", struct.pack("f", root))[0]
    return {root, single, round(root, 8), round(single, 8)}


# DeepSpeed gives a parameter group that is not finite the norm -1, so k of them log the root of k.
_ROOTS = {norm: groups for groups in range(1, _MOST_GROUPS + 1) for norm in _as_logged(groups)}
_ROUNDED_ROOTS = {float(f"{norm:.4g}"): groups for norm, groups in _ROOTS.items()}


def bad_groups(step: LoggedStep) -> int | None:
    """How many parameter groups its gradient norm would stand for."""
    return (_ROUNDED_ROOTS if step.is_rounded else _ROOTS).get(step.grad_norm or 0.0)


def is_non_finite(value: float | None) -> bool:
    return value is not None and not math.isfinite(value)


def begins_again(last: int, step: int) -> bool:
    """Several writers of the same steps may be a step or two apart."""
    return step < last - 2 or (step == 1 and last > 1)


@dataclass
class Streak:
    first: LoggedStep
    before: LoggedStep | None
    last: LoggedStep
    length: int = 1


def _extended(streak: Streak | None, step: LoggedStep, before: LoggedStep | None) -> Streak:
    if streak is None:
        return Streak(step, before, step)
    streak.last = step
    streak.length += 1
    return streak


@dataclass
class Curve:
    """Each streak lasts to the end of the log."""

    first: LoggedStep | None = None
    last: LoggedStep | None = None
    lines: int = 0
    broken: Streak | None = None
    """The loss or the gradient is not finite, or the norm is a root."""
    recovered: list[LoggedStep] = field(default_factory=list)
    """The first few steps whose loss or gradient was not finite, and was again later."""
    nan_kl: Streak | None = None
    first_nan_kl: LoggedStep | None = None
    same_norm: Streak | None = None
    nan_reward: Streak | None = None
    is_loss_near_zero: bool = True

    @property
    def is_ruined(self) -> bool:
        """A whole norm such as 1 stands for bad groups too, but is far more often the norm after clipping."""
        last = self.broken.last if self.broken else None
        return last is not None and (is_non_finite(last.loss) or not float(last.grad_norm or 0).is_integer())

    def add(self, step: LoggedStep) -> None:
        before, norm, loss = self.last, step.grad_norm, step.loss
        if is_non_finite(norm) or is_non_finite(loss) or bad_groups(step):
            self.broken = _extended(self.broken, step, before)
        elif self.broken:
            first, self.broken = self.broken.first, None
            if not bad_groups(first) and len(self.recovered) < 20:
                self.recovered.append(first)
        self.nan_kl = _extended(self.nan_kl, step, before) if is_non_finite(step.kl) else None
        if self.nan_kl and not self.first_nan_kl:
            self.first_nan_kl = step
        self.same_norm = _extended(self.same_norm, step, before) if before and norm == before.grad_norm else None
        self.is_loss_near_zero = self.is_loss_near_zero and loss is not None and abs(loss) < _NEAR_ZERO
        if step.spread is not None:
            self.nan_reward = _extended(self.nan_reward, step, before) if is_non_finite(step.reward) else None
        self.first, self.last = self.first or step, step
        self.lines += 1
