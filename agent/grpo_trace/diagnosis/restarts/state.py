"""What the nodes have reported of restarts. A hub that starts anew carries on from this alone."""

from dataclasses import dataclass, field
from typing import NamedTuple

from grpo_trace_model.restarts import JobRestarted, Restart, RestartPrepared, RestartRefused


class LastHub(NamedTuple):
    """How many nodes it had, and when it was lost."""

    nodes: int = 0
    time: float = 0.0


@dataclass
class RestartState:
    made: dict[int, JobRestarted] = field(default_factory=dict)
    """By number, as the first node reported each."""
    launches: dict[str, int] = field(default_factory=dict)
    """The launch that each node is in."""
    prepared: dict[str, RestartPrepared] = field(default_factory=dict)
    """By node, until it launches."""
    refused: Restart | None = None
    is_off: bool = False
    """The command has left its job to an inner `grpo-trace`, or to a cluster."""
    last_hub: LastHub = field(default_factory=LastHub)
    """For a hub that has started anew, and for a node that is cut off."""

    @property
    def launch(self) -> int:
        return max(self.made, default=0)

    @property
    def history(self) -> list[Restart]:
        return [self.made[number].plan.restart for number in sorted(self.made)]

    def is_new(self, node: str, restarted: JobRestarted) -> bool:
        return restarted.plan.restart.number > self.launches.get(node, 0)

    def observe(self, node: str, observation: RestartPrepared | JobRestarted | RestartRefused) -> None:
        match observation:
            case RestartPrepared():
                self.prepared[node] = observation
            case JobRestarted():
                number = self.launches[node] = observation.plan.restart.number
                self.made.setdefault(number, observation)
                self.prepared.pop(node, None)
            case RestartRefused():
                self.refused = self.refused or observation.restart
