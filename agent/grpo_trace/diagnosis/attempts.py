"""The job's numbers for its attempts. Each node counts its own, and one that joins at a restart has missed some."""

from collections import defaultdict

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace_model.nodes import renumbered
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import ProcessSeen
from grpo_trace_model.restarts import JobRestarted


class Attempts:
    def __init__(self, job: JobState) -> None:
        self._job = job
        self._began: dict[int, float] = {}
        self.of_node: defaultdict[str, dict[int, int]] = defaultdict(dict)
        """The job's number for each of a node's own."""

    def renumber(self, node: str, observation: Observation) -> Observation:
        known = self.of_node[node]
        if type(observation) is ProcessSeen:
            if observation.rank is None:  # it belongs to no attempt, and must not begin one
                return renumbered(observation, {observation.attempt: min(observation.attempt, self._job.attempt)})
            if observation.attempt not in known:
                known[observation.attempt] = self._number(observation, max(known.values(), default=-1))
            self._began.setdefault(known[observation.attempt], observation.time)
        elif type(observation) is JobRestarted:  # the nodes have agreed on its number
            attempt = observation.plan.restart.attempt
            known[attempt] = attempt
            self._began.setdefault(attempt, observation.time)
        return renumbered(observation, known)

    def _number(self, first: ProcessSeen, last_of_node: int) -> int:
        following = max(self._began, default=-1) + 1
        open_to_it = [number for number in self._began if number > last_of_node and number >= first.attempt]
        if not open_to_it:
            return max(following, first.attempt)
        nearest = min(open_to_it, key=lambda number: abs(self._began[number] - first.time))
        return following if nearest == self._job.attempt and self._follows_the_last(first) else nearest

    def _follows_the_last(self, first: ProcessSeen) -> bool:
        """A node that joins at a restart may report it before those that stayed."""
        job = self._job
        # Ranks are mostly alive, so this ends at the first.
        is_over = all(p.ended or job.nodes[p.node].lost for p in job.processes.values() if job.is_current_rank(p))
        return is_over and bool(job.ranks) and (first.rank in job.ranks or first.world_size != job.world_size)
