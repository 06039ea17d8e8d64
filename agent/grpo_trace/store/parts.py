"""Whether run directories are the parts of one job, each from some of its nodes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path

from grpo_trace.store.run import open_run
from grpo_trace_model.nodes import NodePlaced, Placement
from grpo_trace_model.observations import ProcessSeen

# Nodes that never met have clocks that were never compared, and one may have given up before another began.
_LONGEST_GAP_SECONDS = 120


class _Part:
    def __init__(self, run_dir: Path) -> None:
        self.run_dir, self.run = run_dir, open_run([run_dir])

    @cached_property
    def placements(self) -> list[Placement]:
        return [each.placement for node in self.run.nodes for each in node.observations(NodePlaced)]

    @cached_property
    def ranks(self) -> dict[tuple[str, int], int]:
        """Each with the size of its world."""
        processes = {(node.name, each.pid): each for node in self.run.nodes for each in node.observations(ProcessSeen)}
        ranked = (each for each in processes.values() if each.has_rank)
        return {(each.rank_role, each.rank): each.world_size or 1 for each in ranked if each.rank is not None}

    @property
    def ports(self) -> set[str]:
        """Of its rendezvous, whose host each node may spell differently."""
        return {each.master.rpartition(":")[2] for each in self.placements if each.master}

    @property
    def lacks_other_nodes(self) -> bool:
        if self.placements:
            return not self.placements[-1].is_alone
        return len(self.ranks) < max(self.ranks.values(), default=0)

    @property
    def met_a_hub(self) -> bool:
        return any(node.alignments for node in self.run.nodes)

    def overlaps(self, other: "_Part") -> bool:
        runs = self.run, other.run
        began = max(min(node.began for node in run.nodes) for run in runs)
        ended = min(max(node.last_seen for node in run.nodes) for run in runs)
        return began - ended < _LONGEST_GAP_SECONDS


def two_jobs_among(run_dirs: Sequence[Path]) -> tuple[Path, Path] | None:
    """Two of them that cannot be of one job. A directory without reports, such as a hub's, goes with any."""
    if len(run_dirs) < 2:
        return None
    jobs: dict[str, _Part] = {}
    names: set[str] = set()
    for part in map(_Part, run_dirs):
        if part.run.nodes and names.isdisjoint(part.run.names):
            jobs[part.run.job] = part
        names |= part.run.names
    pairs = combinations(jobs.values(), 2)
    return next(((one.run_dir, other.run_dir) for one, other in pairs if not _may_be_one_job(one, other)), None)


def _may_be_one_job(one: _Part, other: _Part) -> bool:
    """A hub gives all of a job's nodes one name, and these have two. So one must have been without the hub."""
    if (one.met_a_hub and other.met_a_hub) or not (one.lacks_other_nodes and other.lacks_other_nodes):
        return False
    if one.ports and other.ports and one.ports.isdisjoint(other.ports):
        return False
    return one.ranks.keys().isdisjoint(other.ranks) and one.overlaps(other)
