"""What every observation has: a time and a subject."""

from typing import Final, NamedTuple

from grpo_trace_model.base import Record
from grpo_trace_model.numbers import Int64, Rank, Time

DEFAULT_ROLE: Final = "default"
"""A rank is a role and a number. This is the role of a job's first world, unless its ranks name another."""


class RankId(NamedTuple):
    role: str
    number: int


class Observation(Record, frozen=True, kw_only=True, tag=True):
    """Something seen on one node. Its class names its source; an absent one means unknown."""

    time: Time
    """Unix seconds on the node's steady clock, which never jumps during a run."""


class ProcessObservation(Observation, frozen=True, kw_only=True):
    pid: Int64


class RankObservation(ProcessObservation, frozen=True, kw_only=True):
    rank: Rank
    attempt: Int64 = 0
    rank_role: str = DEFAULT_ROLE
    has_rank: bool = True
    """False where `rank` only numbers a worker within its role."""

    @property
    def rank_id(self) -> RankId:
        return RankId(self.rank_role, self.rank)
