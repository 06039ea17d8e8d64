"""The requests to each endpoint: those that ended, and those that a stalled process still waited for at the last."""

import math
from dataclasses import dataclass

import numpy as np

from grpo_trace.ui.summary.batches import Digests
from grpo_trace.ui.summary.figures import Endpoint
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace_model.evidence import Evidence
from grpo_trace_model.observations import Heartbeat, RequestSummary, StepDigest

# Heartbeats round their silence down.
_SLACK_SECONDS = 0.5


@dataclass
class _Waiting:
    """One process's open requests."""

    starts: list[tuple[str, float]]
    seen: float
    """When they were seen open."""
    until: float
    """The process has made no progress up to then."""

    def drop_ended(self, ended: RequestSummary) -> None:
        """A request that times out and ends its process is followed by no heartbeat."""
        earliest = self.seen - ended.longest - _SLACK_SECONDS
        self.starts = [(name, start) for name, start in self.starts if name != ended.endpoint or start < earliest]


class Endpoints:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self._endpoints: dict[str, Endpoint] = {}
        self._waiting: dict[tuple[str, int], _Waiting] = {}
        reader.on_batch(StepDigest, self._add_steps)
        reader.on(Evidence, self._add_evidence)
        reader.on(Heartbeat, self._add_heartbeat)

    def summary(self) -> list[Endpoint]:
        """Those with a request that was never answered come first, and then those that took longest."""
        for waiting in self._waiting.values():
            for name, start in waiting.starts:
                endpoint = self._endpoint(name)
                endpoint.unanswered += 1
                endpoint.unanswered_seconds = max(endpoint.unanswered_seconds, round(waiting.until - start, 1))
        self._waiting.clear()
        for endpoint in self._endpoints.values():
            endpoint.seconds = round(endpoint.seconds, 4)
        return sorted(self._endpoints.values(), key=lambda each: (not each.unanswered, -each.seconds))

    def _endpoint(self, name: str) -> Endpoint:
        return self._endpoints.get(name) or self._endpoints.setdefault(name, Endpoint(name))

    def _add_steps(self, batch: Digests) -> None:
        for name, requests in batch.requests.items():
            endpoint = self._endpoint(name)
            endpoint.succeeded += int(requests.succeeded.sum())
            endpoint.failed += int(requests.failed.sum())
            endpoint.seconds += float(requests.seconds.sum())
            endpoint.longest = max(endpoint.longest, float(requests.longest.max()))
        waiting = {pid: each for (node, pid), each in self._waiting.items() if node == self._reader.node}
        earliest = min((each.seen for each in waiting.values()), default=math.inf)
        for digest in map(batch.digest, np.flatnonzero(batch.ends > earliest).tolist()):
            if digest.pid in waiting and digest.time > waiting[digest.pid].seen:
                for ended in digest.requests:
                    waiting[digest.pid].drop_ended(ended)

    def _add_evidence(self, evidence: Evidence) -> None:
        calls = [call for process in evidence.processes for call in process.calls if call.kind == "request"]
        starts = [(call.name, evidence.time - call.age) for call in calls]
        self._waiting[self._reader.node, evidence.pid] = _Waiting(starts, evidence.time, evidence.time)

    def _add_heartbeat(self, beat: Heartbeat) -> None:
        process = self._reader.node, beat.pid
        waiting = self._waiting.get(process)
        if waiting and beat.time - beat.silence > waiting.seen + _SLACK_SECONDS:
            del self._waiting[process]
        elif waiting:
            waiting.until = max(waiting.until, beat.time)
