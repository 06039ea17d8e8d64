"""What every observation has: a time and a subject."""

from grpo_trace_collectors.records.base import Record


class Observation(Record, frozen=True, kw_only=True, tag=True):
    """Something seen on one node. Its class names its source; an absent one means unknown."""

    time: float
    """Unix seconds on the node's steady clock, which never jumps during a run."""


class ProcessObservation(Observation, frozen=True, kw_only=True):
    pid: int


class RankObservation(ProcessObservation, frozen=True, kw_only=True):
    rank: int
    attempt: int = 0
