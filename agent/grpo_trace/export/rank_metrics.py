"""Metrics of each rank's present: its step, its silence and its collectives."""

from collections import defaultdict

from opentelemetry.metrics import Meter

from grpo_trace.export.series import FirstFew, Gauge
from grpo_trace.records.observations import Heartbeat, ProcessSeen

MAX_GROUPS = 16


class RankMetrics:
    def __init__(self, meter: Meter) -> None:
        self._step = Gauge(meter, "grpo.rank.step", "{step}", "The step under way")
        self._silence = Gauge(meter, "grpo.rank.silence", "s", "Time since the rank last made progress")
        self._enqueued = Gauge(meter, "grpo.collective.enqueued", "{collective}", "The last collective enqueued")
        self._completed = Gauge(meter, "grpo.collective.completed", "{collective}", "The last collective completed")
        self._ranks: dict[int, int] = {}
        self._groups: defaultdict[int, FirstFew] = defaultdict(lambda: FirstFew(MAX_GROUPS))

    def seen(self, process: ProcessSeen) -> None:
        rank = process.rank if process.role == "rank" else None
        if self._ranks.get(process.pid) != rank:
            self.ended(process.pid)
        if rank is not None:
            self._ranks[process.pid] = rank

    def ended(self, pid: int) -> None:
        """How far it got stays true; its silence does not."""
        rank = self._ranks.pop(pid, None)
        if rank is not None and rank not in self._ranks.values():
            self._silence.set(None, {"grpo.rank": rank})

    def heartbeat(self, beat: Heartbeat) -> None:
        rank = self._ranks.get(beat.pid)
        if rank is None:
            return
        self._silence.set(beat.silence, {"grpo.rank": rank})
        if beat.step is not None:
            self._step.set(beat.step, {"grpo.rank": rank})
        for progress in beat.collectives or ():
            if self._groups[rank].admits(progress.group):
                labels: dict[str, str | int] = {"grpo.rank": rank, "grpo.collective.group": progress.group}
                self._enqueued.set(progress.enqueued, labels)
                self._completed.set(progress.completed, labels)
