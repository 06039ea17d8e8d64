"""The job, as far as its logs show it. In a live run it stays empty."""

from grpo_trace_model.logs import CollectivesCounted, LogsRead, WaitTimedOut
from grpo_trace_model.observation import Observation

_FROM_LOGS = (WaitTimedOut, CollectivesCounted, LogsRead)


class LogState:
    def __init__(self) -> None:
        self.read: LogsRead | None = None
        self.waits: list[WaitTimedOut] = []
        self.counts: list[CollectivesCounted] = []

    def observe(self, observation: Observation) -> None:
        if type(observation) not in _FROM_LOGS:
            return
        match observation:
            case WaitTimedOut():
                self.waits.append(observation)
            case CollectivesCounted():
                self.counts.append(observation)
            case LogsRead():
                self.read = observation
