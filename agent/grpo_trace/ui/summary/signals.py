"""A run's learning signals. They are nearly half of a large run's records, so there a second process reads them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from grpo_trace.store.run import StoredRun
from grpo_trace.ui.forking import forked_map
from grpo_trace.ui.summary.learning import LearningCurves
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.training import RewardSeries
from grpo_trace_model.signals import EvaluationSeen, RolloutSeen, UpdateSeen

LARGE_BYTES = 2 << 20
"""Of segments. They take some seconds to read."""


class Signals(NamedTuple):
    curves: LearningCurves
    rewards: RewardSeries


def read_signals(reader: RunReader, may_fork: bool) -> Callable[[], Signals]:
    """Call the result once the reader has read."""
    if not (may_fork and _is_worth_a_process(reader.run)):
        signals = _subscribed(reader)
        return lambda: signals
    results = forked_map(_read_alone, [reader.run])

    def result() -> Signals:
        signals, damaged, unknown_kinds = next(results)
        reader.damaged |= damaged
        reader.unknown_kinds |= unknown_kinds
        return signals

    return result


def _is_worth_a_process(run: StoredRun) -> bool:
    """Without rollouts, the rewards come from the steps' digests."""
    if sum(node.size for node in run.nodes) < LARGE_BYTES or len(os.sched_getaffinity(0)) < 2:
        return False
    return any(seen.rollout.rewards for seen in run.nodes[0].observations(RolloutSeen))


def _subscribed(reader: RunReader) -> Signals:
    signals = Signals(LearningCurves(reader), RewardSeries())
    signals.rewards.subscribe(reader.on_batch)
    return signals


def _read_alone(run: StoredRun) -> tuple[Signals, set[Path], set[str]]:
    reader = RunReader(run)
    signals = _subscribed(reader)
    reader.read_only(EvaluationSeen, RolloutSeen, UpdateSeen)
    return signals, reader.damaged, reader.unknown_kinds
