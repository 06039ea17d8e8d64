"""The plots as their script takes them: a mean with a band from the lowest to the highest rank."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import numpy as np

from grpo_trace.i18n import tr
from grpo_trace.ui.summary.batches import Digests
from grpo_trace.ui.summary.curves import Curve
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.run import RunTotals
from grpo_trace.ui.summary.step_times import StepTimes, StepTimesByRole
from grpo_trace_model.base import Record
from grpo_trace_model.observations import GpuSample, StepDigest

_POINTS = 600
_PLOTS_OF_A_KIND = 8
_TENSORS = {"loss": "loss", "kl": "kl", "grad_norm": "gradient", "advantage_size": "advantage"}

Point = tuple[float, float, float, float, float, int | None, int | None]
"""The first and last x that it stands for; the mean, lowest and highest; the ranks that had those two."""
Unit = Literal["", "seconds", "percent", "MiB", "W", "°C", "MHz"]

_GPU_SECONDS = 10
"""As often as a healthy GPU's state is stored."""
_MOST_ENDPOINTS = 50
_GPU_FIELDS: dict[str, tuple[Unit, float]] = {
    "utilization": ("percent", 0.01),
    "memory_used": ("MiB", 1 / (1 << 20)),
    "power_watts": ("W", 1),
    "temperature": ("°C", 1),
    "clock_mhz": ("MHz", 1),
}


class Line(Record, frozen=True, omit_defaults=False):
    name: str
    points: list[Point]


class Plot(Record, frozen=True, omit_defaults=False):
    title: str
    lines: list[Line]
    unit: Unit = ""
    by_time: bool = False
    """Its x is seconds after the run's start, and not the step."""
    not_finite: list[int] = []  # noqa: RUF012  # msgspec copies an empty default
    limit: float | None = None
    is_band: bool = False
    """Only its extremes mean anything."""


def line(name: str, curve: Curve, scale: float = 1.0, shift: float = 0.0) -> Line:
    """A long run's steps are merged, and no extreme is lost by that."""
    spreads = curve.in_order()
    size = math.ceil(len(spreads) / _POINTS) or 1
    points: list[Point] = []
    for place in range(0, len(spreads), size):
        group = spreads[place : place + size]
        merged = [spread for _, spread in group]
        low, high = min(merged, key=lambda each: each.low), max(merged, key=lambda each: each.high)
        mean = sum(each.total for each in merged) / sum(each.weight for each in merged)
        first, last = (round(x * scale + shift, 1) for x in (group[0][0], group[-1][0]))
        if math.isfinite(mean):
            points.append((first, last, _short(mean), _short(low.low), _short(high.high), low.low_rank, high.high_rank))
    return Line(name, points)


def _plot(title: str, curves: Mapping[str, Curve], unit: Unit = "", not_finite: Collection[int] = ()) -> Plot:
    lines = [line(name, curve) for name, curve in curves.items() if curve.spreads]
    return Plot(title, lines, unit, not_finite=sorted(not_finite)[:_POINTS])


def _not_empty(plots: Iterable[Plot]) -> list[Plot]:
    return [each for each in plots if each.lines or each.not_finite]


def _each_of(title_key: str, curves: Mapping[str, Curve], unit: Unit = "") -> list[Plot]:
    """Those that have the most values."""
    names = sorted(curves, key=lambda name: -sum(spread.weight for spread in curves[name].spreads.values()))
    return [_plot(tr(title_key, name=name), {"": curves[name]}, unit) for name in names[:_PLOTS_OF_A_KIND]]


def of_steps(steps: StepTimes) -> list[Plot]:
    curves = {tr("page.plot.work"): steps.work, tr("page.plot.waited"): steps.waited}
    return _not_empty([_plot(tr("page.plot.step_time"), curves, "seconds")])


def of_learning(totals: RunTotals) -> list[Plot]:
    learning = totals.learning
    curves, not_finite = learning.curves, learning.non_finite

    rewards = {name: totals.reward_curve(name) for name in learning.rewards or totals.reward_curves}
    total = {}
    if len(learning.rewards) > 1 or learning.evaluation.spreads:
        total = {tr("page.plot.training"): learning.total, tr("page.plot.evaluation"): learning.evaluation}

    def single(name: str, unit: Unit = "") -> Plot:
        steps = not_finite.get(_TENSORS.get(name, ""), ())
        return _plot(tr(f"page.signal.{name}"), {"": curves[name]}, unit, steps)

    def extremes(name: str) -> Plot:
        both = {tr("page.plot.real"): curves[name], tr("page.plot.padded"): curves[name + "_padded"]}
        lines = _plot("", both).lines
        return Plot(tr(f"page.signal.{name}"), lines, limit=learning.overflows_at, is_band=True)

    return _not_empty(
        [
            _plot(tr("page.plot.total_reward"), total),
            *_each_of("page.plot.reward", rewards),
            *map(single, ("kl", "grad_norm", "loss", "entropy" if curves["entropy"].spreads else "surprise")),
            *map(single, ("advantage_size", "length")),
            single("truncated", "percent"),
            single("rollout_gap"),
            *map(extremes, ("kl_log_ratio", "policy_log_ratio")),
        ]
    )


class Gauges:
    """The scorers' latency and the ranks' memory step by step, and the GPUs' state over time."""

    def __init__(self, reader: RunReader, steps: StepTimesByRole) -> None:
        self._steps = steps
        self._latency: dict[str, Curve] = defaultdict(Curve)
        self._reward_time: dict[str, Curve] = defaultdict(Curve)
        self._host, self._allocated, self._reserved = Curve(), Curve(), Curve()
        self._gpus = {name: Curve() for name in _GPU_FIELDS}
        self._unused_gpus = {name: Curve() for name in _GPU_FIELDS}
        reader.on_batch(StepDigest, self._add_steps)
        reader.on(GpuSample, self._add_gpu)

    def of_scorers(self) -> list[Plot]:
        latency = _each_of("page.plot.latency", self._latency, "seconds")
        return _not_empty([*latency, *_each_of("page.plot.reward_time", self._reward_time, "seconds")])

    def of_hardware(self, origin: float) -> list[Plot]:
        """The node's other GPUs are shown only where no rank has said which is its own."""
        gpus = self._gpus if any(curve.spreads for curve in self._gpus.values()) else self._unused_gpus
        states = [
            Plot(tr(f"page.gpu.{name}"), [line("", curve, _GPU_SECONDS, -origin)], _GPU_FIELDS[name][0], True)
            for name, curve in gpus.items()
            if curve.spreads
        ]
        torch = {tr("page.plot.allocated"): self._allocated, tr("page.plot.reserved"): self._reserved}
        host = _plot(tr("page.plot.host_memory"), {"": self._host}, "MiB")
        return _not_empty([*states, _plot(tr("page.plot.torch_memory"), torch, "MiB"), host])

    def _add_steps(self, batch: Digests) -> None:
        steps, attempt, ranks = batch.steps, batch.attempt, batch.ranks
        for endpoint, sent in batch.requests.items():
            counts = (sent.succeeded + sent.failed) * batch.in_steps[sent.rows]
            if counts.any() and (endpoint in self._latency or len(self._latency) < _MOST_ENDPOINTS):
                where = steps[sent.rows], attempt, ranks[sent.rows]
                self._latency[endpoint].add_sums(*where, sent.seconds, counts, sent.seconds / counts, sent.longest)
        times = self._steps[batch.role]
        interrupted = [step for step in batch.by_step.keys.tolist() if times.is_interrupted(attempt, step)]
        is_normal = batch.in_steps & ~np.isin(steps, interrupted)
        for name, rewards in batch.rewards.items():
            seconds = np.where(is_normal[rewards.rows], rewards.seconds, np.nan)
            self._reward_time[name].add_all(steps[rewards.rows], attempt, ranks[rewards.rows], seconds)
        for curve, values in zip((self._host, self._allocated, self._reserved), batch.memory, strict=True):
            curve.add_all(steps, attempt, ranks, values)

    def _add_gpu(self, sample: GpuSample) -> None:
        curves, rank = (self._gpus, sample.ranks[0]) if sample.ranks else (self._unused_gpus, None)
        for name, (_, scale) in _GPU_FIELDS.items():
            value = getattr(sample.gpu, name)
            if value is not None:
                curves[name].add(round(sample.time / _GPU_SECONDS), 0, rank, value * scale)


def _short(value: float) -> float:
    return float(f"{value:.4g}")
