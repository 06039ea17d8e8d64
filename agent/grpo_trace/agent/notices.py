"""Telling the user, once each, what we cannot see or do in this run."""

from collections.abc import Iterator
from itertools import count

from grpo_trace_model import observations as seen
from grpo_trace_model.observation import Observation

_MOST_OF_A_TOPIC = 5
# Every rank would say the same of these, each with its own pid in the detail.
_TOLD_ONCE = ("no_ptrace", "no_stacks", "no_recorder", "no_probe", "store")
_IN_TURNS = {"hub_lost": "hub_back", "hub_back": "hub_lost"}
_MOST_TURNS = 20


class Notices:
    def __init__(self) -> None:
        self._told: dict[str, set[str]] = {}
        self._turns = count()
        self._with_trainer: set[int] = set()
        self._ranks: set[int] = set()

    def is_new(self, notice: seen.Notice) -> bool:
        told = self._told.setdefault(notice.topic, set())
        if notice.detail in told or len(told) >= (1 if notice.topic in _TOLD_ONCE else _MOST_OF_A_TOPIC):
            return False
        told.add(notice.detail)
        if notice.topic in _IN_TURNS and next(self._turns) < _MOST_TURNS:
            self._told.pop(_IN_TURNS[notice.topic], None)
        return True

    def implied_by(self, observation: Observation) -> Iterator[seen.Notice]:
        if isinstance(observation, seen.ProcessFacts) and (untraced := observation.facts.untraced):
            topic = "untraced_cluster" if untraced.is_whole_cluster else "untraced_nodes"
            yield seen.Notice(time=observation.time, topic=topic, detail=", ".join(untraced.nodes))
        match observation:
            case seen.ProcessSeen() if observation.rank is not None:
                self._ranks.add(observation.rank)
            case seen.ProcessFacts() if observation.facts.trainer:
                self._with_trainer.add(observation.pid)
            case seen.StepDigest() if observation.step is not None and observation.rank in self._ranks:
                if observation.pid not in self._with_trainer and not observation.follows:
                    yield seen.Notice(time=observation.time, topic="unknown_trainer")
