"""The job's numbers for workers that have no rank. Each node numbers its own from 0, so those of two nodes clash."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import TypeVar

from msgspec.structs import replace

from grpo_trace_model.observation import Observation, RankId, RankObservation
from grpo_trace_model.observations import ProcessSeen
from grpo_trace_model.workers import WITHOUT_A_RANK

_Seen = TypeVar("_Seen", bound=Observation)


class WorkerNumbers:
    """A node's number keeps its meaning for the whole run, so a worker's successor has the same one in the job too."""

    def __init__(self) -> None:
        self._of_node: dict[tuple[str, RankId], RankId] = {}
        self._of_process: dict[tuple[str, int], RankId] = {}
        self._taken: set[RankId] = set()
        self._worlds: set[str] = set()

    def renumbered(self, node: str, observation: _Seen) -> _Seen:
        if isinstance(observation, ProcessSeen):
            self._note(node, observation)
        if not (self._of_process and isinstance(observation, ProcessSeen | RankObservation)):
            return observation
        given = self._of_process.get((node, observation.pid))
        return replace(observation, rank_role=given.role, rank=given.number) if given else observation

    def all_renumbered(self, node: str, observations: Sequence[_Seen]) -> Iterable[_Seen]:
        if self._of_process or ProcessSeen in set(map(type, observations)):
            return (self.renumbered(node, each) for each in observations)
        return observations

    def _note(self, node: str, process: ProcessSeen) -> None:
        self._of_process.pop((node, process.pid), None)
        if process.rank is None:
            return
        if process.has_rank:
            self._worlds.add(process.rank_role)
            return
        role = process.rank_role + (WITHOUT_A_RANK if process.rank_role in self._worlds else "")
        own = RankId(role, process.rank)
        if (node, own) not in self._of_node:
            choices = (RankId(role, number) for number in count(process.rank))
            self._of_node[node, own] = next(choice for choice in choices if choice not in self._taken)
            self._taken.add(self._of_node[node, own])
        if self._of_node[node, own] != (process.rank_role, process.rank):
            self._of_process[node, process.pid] = self._of_node[node, own]
