"""Telling the user, once each, what we cannot see or do in this run."""

from collections.abc import Iterator

from grpo_trace.records import observations as seen
from grpo_trace.records.base import Observation

_MOST_OF_A_TOPIC = 5
# Every rank would say the same of these, each with its own pid in the detail.
_TOLD_ONCE = ("no_ptrace", "no_stacks", "no_recorder", "no_probe", "store")


class Notices:
    def __init__(self) -> None:
        self._told: dict[str, set[str]] = {}
        self._with_trainer: set[int] = set()
        self._ranks: dict[int, seen.ProcessSeen] = {}

    def is_new(self, notice: seen.Notice) -> bool:
        told = self._told.setdefault(notice.topic, set())
        if notice.detail in told or len(told) >= (1 if notice.topic in _TOLD_ONCE else _MOST_OF_A_TOPIC):
            return False
        told.add(notice.detail)
        return True

    def implied_by(self, observation: Observation) -> Iterator[seen.Notice]:
        match observation:
            case seen.ProcessSeen() if observation.rank is not None:
                self._ranks[observation.rank] = observation
            case seen.ProcessFacts() if observation.facts.trainer:
                self._with_trainer.add(observation.pid)
            case seen.StepDigest() if observation.step is not None and observation.rank in self._ranks:
                if observation.pid not in self._with_trainer:
                    yield seen.Notice(time=observation.time, topic="unknown_trainer")
                world_size = self._ranks[observation.rank].world_size or 0
                if len(self._ranks) < world_size:
                    yield seen.Notice(
                        time=observation.time, topic="partial", detail=f"{len(self._ranks)} of {world_size}"
                    )
