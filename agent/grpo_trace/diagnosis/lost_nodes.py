"""Nodes that the hub no longer hears. That alone is no fault: only the agent may have died."""

from dataclasses import dataclass
from itertools import islice

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.verdict import message
from grpo_trace_model.findings import Message
from grpo_trace_model.nodes import Loss

_CAUSES: dict[Loss, str] = {"closed": "node_vanished", "silent": "node_unreachable", "cut": "link_cut"}
_NAMES_SHOWN = 4
# A node is heard every two seconds, and its processes do not all go at once.
_SLACK_SECONDS = 3


@dataclass(frozen=True)
class LostNodes:
    how: Loss
    nodes: tuple[str, ...]
    ranks: tuple[int, ...]
    """Empty where we cannot say which are there."""
    since: float
    is_one_sided: bool = False
    """All the others went at once, so it is more likely our own link."""

    @property
    def cause(self) -> str:
        return _CAUSES[self.how]

    @property
    def summary(self) -> Message:
        what = message(f"absent.{self.how}", nodes=named(self.nodes))
        return message("absent.with_ranks", what=what, there=self.ranks) if self.ranks else what

    @property
    def why(self) -> tuple[Message, ...]:
        told = message(f"absent.why_{self.how}", time=self.since)
        return (told, message("absent.one_sided")) if self.is_one_sided else (told,)

    @property
    def advice(self) -> tuple[Message, ...]:
        return (message(f"absent.advice_{self.how}", nodes=named(self.nodes)),)

    @property
    def evidence(self) -> dict[str, object]:
        return {"lost_nodes": self.nodes, "last_heard": self.since}


def named(nodes: tuple[str, ...]) -> Message:
    names = ", ".join(nodes[:_NAMES_SHOWN])
    if len(nodes) > _NAMES_SHOWN:
        return message("nodes.many", names=names, count=len(nodes))
    return message("nodes.several" if nodes[1:] else "nodes.one", names=names)


def find_lost_nodes(job: JobState) -> LostNodes | None:
    """The nodes that were lost, unless the job has made a whole step since, which shows that their ranks lived on."""
    if job.hub_lost:
        hub = job.hub_lost
        is_missed = hub.node and not has_stepped_since(job, hub.time)
        return LostNodes(hub.how, (hub.node,), (), hub.time) if is_missed else None
    lost = {name: node.lost for name, node in job.nodes.items() if node.lost and not node.ended}
    if not lost:
        return None
    began = last_step_began(job) - _SLACK_SECONDS
    there = {rank: p.node for rank, p in job.ranks.items() if p.node in lost and not p.ended}
    there = {rank: name for rank, name in there.items() if lost[name].time > began}
    if not there:
        return None
    first = min((lost[name] for name in there.values()), key=lambda loss: loss.time)
    names = tuple(sorted({name for name in there.values() if lost[name].how == first.how}))
    is_one_sided = first.how != "closed" and len(names) > 1 and len(names) == len(job.nodes) - 1
    ranks = () if is_one_sided else tuple(rank for rank, name in there.items() if name in names)
    return LostNodes(first.how, names, ranks, first.time, is_one_sided)


def has_stepped_since(job: JobState, loss: float) -> bool:
    return loss <= last_step_began(job) - _SLACK_SECONDS


def last_step_began(job: JobState) -> float:
    """Of the whole ones. A rank that dies in a step leaves a digest of it too, so its last does not count."""
    begins = (
        step.start
        for process in job.ranks.values()
        for step in islice(reversed(process.history.steps), int(process.has_failed or bool(process.ended)), 3)
        if step.whole
    )
    return max(begins, default=0.0)
