"""Reading a stored run: the last job in one or several run directories, with all its nodes in the job's own terms."""

import heapq
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

from grpo_trace.open_files import allow_many_open_files
from grpo_trace.records.findings import Finding
from grpo_trace.records.messages import Report, aligned
from grpo_trace.records.nodes import Alignment
from grpo_trace.records.observations import ProcessSeen
from grpo_trace.store.alignment import read_alignments
from grpo_trace.store.findings import job_of_finding, read_findings
from grpo_trace.store.layout import aside_mark
from grpo_trace.store.segment_lines import OnDamage
from grpo_trace.store.segments import job_of, read_segment, segments
from grpo_trace.store.skimming import skimming

__all__ = ["OnDamage", "StoredNode", "StoredRun", "candidate_names", "open_run", "unique_name"]

_FILES_OPEN_AS_A_RULE = 200


@dataclass(frozen=True)
class StoredNode:
    name: str
    """Unique in the run."""
    folder: Path
    own_job: str
    """The name of its segments."""
    alignments: tuple[Alignment, ...] = ()

    @property
    def job(self) -> str:
        return self.alignments[-1].job if self.alignments else self.own_job

    @property
    def segments(self) -> list[Path]:
        return segments(self.folder, self.own_job)

    def align(self, report: Report) -> Report:
        """One of its stored reports, with the hub's name for the node, clock and numbers of attempts."""
        if not self.alignments:
            return aligned(report, Alignment(self.own_job, self.name))
        then = next((each for each in reversed(self.alignments) if each.since <= report.sequence), self.alignments[0])
        return aligned(report, Alignment(self.job, self.name, then.clock_offset, self.alignments[-1].attempts))

    def reports(self, on_damage: OnDamage = lambda _: None) -> Iterator[Report]:
        for segment in self.segments:
            yield from map(self.align, read_segment(segment, on_damage))

    @cached_property
    def began(self) -> float:
        return next((report.time for report in self.reports()), 0.0)

    @property
    def has_ranks(self) -> bool:
        reports = (each for segment in self.segments for each in read_segment(segment, decode=skimming([ProcessSeen])))
        return any(
            isinstance(each, ProcessSeen) and each.role == "rank" for report in reports for each in report.observations
        )

    @cached_property
    def last_seen(self) -> float:
        """A segment that was just begun, or cut short, may hold no whole report."""
        for segment in reversed(self.segments):
            if times := [self.align(report).time for report in read_segment(segment, decode=skimming(()))]:
                return max(times)
        return 0.0


@dataclass(frozen=True)
class StoredRun:
    directories: tuple[Path, ...]
    nodes: tuple[StoredNode, ...]
    earlier_jobs: int = 0
    """Jobs that used one of the directories before."""
    earlier_names: frozenset[str] = frozenset()
    damaged: tuple[Path, ...] = ()
    """Of the files that were read to open it."""

    @property
    def job(self) -> str:
        """The name from which the ids of its traces derive."""
        return next((node.job for node in sorted(self.nodes, key=lambda node: not node.alignments)), "")

    def reports(self, on_damage: OnDamage = lambda _: None) -> Iterator[Report]:
        """In time order. That takes up to 8 MB a node, so go through `nodes` one by one where order does not matter."""
        for path in self.damaged:
            on_damage(path)
        if len(self.nodes) > _FILES_OPEN_AS_A_RULE:
            allow_many_open_files()
        return heapq.merge(*(node.reports(on_damage) for node in self.nodes), key=lambda report: report.time)

    def findings(self, on_damage: OnDamage = lambda _: None) -> list[Finding]:
        """The latest line of each, those of earlier jobs too."""
        latest: dict[str, Finding] = {}
        for finding in (each for run_dir in self.directories for each in read_findings(run_dir, on_damage)):
            if finding.id not in latest or finding.time >= latest[finding.id].time:
                latest[finding.id] = finding
        return list(latest.values())

    def is_earlier(self, finding: Finding) -> bool:
        return job_of_finding(finding) in self.earlier_names


def open_run(run_dirs: Iterable[Path]) -> StoredRun:
    """The directories are taken to be of one job. Each must have passed `layout.find`."""
    directories = tuple(dict.fromkeys(run_dirs))
    nodes: dict[str, StoredNode] = {}
    earlier: list[StoredNode] = []
    most_earlier = 0
    damaged: list[Path] = []
    met: set[tuple[str, str]] = set()
    for run_dir in directories:
        stored = [node for folder in sorted(run_dir.glob("nodes/*")) for node in _stays_in(folder, damaged.append)]
        watching = [node for node in stored if not aside_mark(node.folder, node.own_job).exists()] or stored
        jobs = _last_job(watching)
        before = [node for node in stored if node.job not in jobs and (node in watching or node.has_ranks)]
        earlier, most_earlier = earlier + before, max(most_earlier, len({node.job for node in before}))
        for node in watching:
            if node.job in jobs and (node.own_job, node.name) not in met:  # a directory may be given with its copy
                met.add((node.own_job, node.name))
                name = unique_name(node.name, nodes)
                nodes[name] = replace(node, name=name)
    names = _job_names(earlier) - _job_names(nodes.values())
    return StoredRun(directories, tuple(nodes.values()), most_earlier, frozenset(names), tuple(damaged))


def unique_name(name: str, taken: Container[str]) -> str:
    return next(each for each in candidate_names(name) if each not in taken)


def candidate_names(name: str) -> Iterator[str]:
    """For nodes that have one host name."""
    yield name
    yield from (f"{name}.{number}" for number in count(2))


def _stays_in(folder: Path, on_damage: OnDamage) -> Iterator[StoredNode]:
    """Each start of `grpo-trace` that wrote there, the oldest first."""
    for own_job in dict.fromkeys(map(job_of, segments(folder))):
        alignments = read_alignments(folder, own_job, on_damage)
        yield StoredNode(alignments[-1].node if alignments else folder.name, folder, own_job, alignments)


def _last_job(stored: list[StoredNode]) -> set[str]:
    """Its names. Nodes that met at a hub are of one job. Of one that never did, only the time can tell."""
    latest = list({node.folder: node for node in stored}.values())
    if len({node.job for node in latest}) > 1:
        newest = max(latest, key=lambda node: node.began)
        latest = [node for node in latest if node.job == newest.job or node.last_seen >= newest.began]
    return {node.job for node in latest}


def _job_names(nodes: Iterable[StoredNode]) -> set[str]:
    return {name for node in nodes for name in (node.own_job, *(each.job for each in node.alignments))}
