"""Reading a stored run: the last job in one or several run directories, with all its nodes in the job's own terms."""

import contextlib
import heapq
import math
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from grpo_trace.console import progress
from grpo_trace.i18n import tr
from grpo_trace.open_files import allow_many_open_files
from grpo_trace.store import recovery
from grpo_trace.store.alignment import read_alignments
from grpo_trace.store.findings import FindingsFile, job_of_finding, read_file
from grpo_trace.store.layout import OnDamage, aside_mark, candidate_names
from grpo_trace.store.segments import SegmentLines, job_of, read_segment, segments, size_of
from grpo_trace.store.skimming import Decode, skimming
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import Report, aligned
from grpo_trace_model.nodes import Alignment, ContactLost
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import ProcessSeen

_Kind = TypeVar("_Kind", bound=Observation)

_USUAL_OPEN_FILES = 200
_WRITTEN_WITHIN_SECONDS = 30
# A run without checksums is checked by a replay, if its segments are no larger than this.
_MOST_BYTES_CHECKED = 1 << 20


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

    def read(
        self, segment: Path, on_damage: OnDamage, on_unknown: Callable[[str], None], decode: Decode
    ) -> Iterator[Report]:
        return read_segment(segment, on_damage, on_unknown, decode)

    def reports(self, on_damage: OnDamage = lambda _: None) -> Iterator[Report]:
        for segment in self.segments:
            yield from map(self.align, read_segment(segment, on_damage))

    def observations(self, kind: type[_Kind]) -> Iterator[_Kind]:
        """Those of one kind, which is faster than decoding all."""
        for segment in self.segments:
            for report in map(self.align, read_segment(segment, decode=skimming([kind]))):
                yield from (each for each in report.observations if isinstance(each, kind))

    @cached_property
    def began(self) -> float:
        return next((report.time for report in self.reports()), 0.0)

    @property
    def has_ranks(self) -> bool:
        """Not one that it left to another agent."""
        return "rank" in {process.pid: process.role for process in self.observations(ProcessSeen)}.values()

    @cached_property
    def last_seen(self) -> float:
        """A segment that was just begun, or cut short, may hold no whole report."""
        for segment in reversed(self.segments):
            times = [self.align(report).time for report in read_segment(segment, decode=skimming(()))]
            if times:
                return max(times)
        return 0.0

    @property
    def is_being_written(self) -> bool:
        with contextlib.suppress(OSError, IndexError):  # a running job may be clearing its output folder
            last = SegmentLines(self.segments[-1])
            if time.time() - last.segment.stat().st_mtime < _WRITTEN_WITHIN_SECONDS:
                deque(last.read(lambda _: None), maxlen=0)
                return last.is_open
        return False

    @property
    def size(self) -> int:
        return sum(map(size_of, self.segments))


@dataclass(frozen=True)
class StoredRun:
    directories: tuple[Path, ...]
    nodes: tuple[StoredNode, ...]
    earlier_jobs: int = 0
    """Jobs that used one of the directories before."""
    earlier_names: frozenset[str] = frozenset()
    damaged: tuple[Path, ...] = ()
    """Of the files that were read to open it."""
    earlier_nodes: tuple[StoredNode, ...] = ()
    replays: dict[tuple[str, frozenset[str]], recovery.Replay] = field(default_factory=dict, compare=False)
    """By job, and the findings that were known to be lost. A reader that opens the run again may hand them on."""

    @property
    def job(self) -> str:
        """The name from which the ids of its traces derive."""
        return next((node.job for node in sorted(self.nodes, key=lambda node: not node.alignments)), "")

    @property
    def names(self) -> set[str]:
        """The job's, and those that its nodes gave their own parts."""
        return _job_names(self.nodes)

    def reports(self, on_damage: OnDamage = lambda _: None) -> Iterator[Report]:
        """In time order. That takes up to 8 MB a node, so go through `nodes` one by one where order does not matter."""
        for path in self.damaged:
            on_damage(path)
        if len(self.nodes) > _USUAL_OPEN_FILES:
            allow_many_open_files()
        return heapq.merge(*(node.reports(on_damage) for node in self.nodes), key=lambda report: report.time)

    def reading(self) -> contextlib.AbstractContextManager[Callable[[float], None]]:
        """A progress bar, in bytes of segments."""
        return progress(tr("page.reading"), sum(node.size for node in self.nodes))

    def judged_reports(self) -> Iterator[Report]:
        """As the hub had them: without those of a node that it had lost for good."""
        lost: dict[str, float] = {}
        for node in self.nodes if len(self.nodes) > 1 else ():
            for loss in node.observations(ContactLost):
                if loss.how != "closed":
                    lost[loss.node] = max(loss.time, lost.get(loss.node, 0.0))
        return (report for report in self.reports() if report.time <= lost.get(report.node, math.inf))

    def findings(self, on_damage: OnDamage = lambda _: None) -> list[Finding]:
        """The latest line of each, those of earlier jobs too."""
        return recovery.latest(self.changes(on_damage))

    def changes(self, on_damage: OnDamage = lambda _: None) -> list[Finding]:
        """Every line of `findings.jsonl`, and after them what a replay gives of those that are lost."""
        alarms = {run_dir: ids_with_evidence(run_dir) for run_dir in self.directories}  # first: they are made later
        files = [read_file(run_dir) for run_dir in self.directories]
        changes = [change for file in files for change in file.changes]
        damaged = [file for file in files if self.is_damaged(file, alarms[file.path.parent])]
        whole = {name for file in files for name in file.whole}
        lost = frozenset({name for file in files for name in file.lost} - whole)
        lacks_alarms = bool(set().union(*alarms.values()) - {change.id for change in changes})
        if len(damaged) == len(files) or (damaged and (lost or lacks_alarms)):  # else another node's copy has it all
            jobs = [*self._earlier_runs(), self]
        elif not any(file.has_checksums for file in files) and self._replay_finds_more(changes):
            jobs, damaged = [self], files
        else:
            jobs = []
        for job in jobs:
            changes += recovery.missing_changes(changes, job._replay(lost), job.names, whole)
        for file in damaged:
            on_damage(file.path)
        return changes

    def is_earlier(self, finding: Finding) -> bool:
        return job_of_finding(finding) in self.earlier_names

    def is_damaged(self, file: FindingsFile, alarms: set[str]) -> bool:
        if file.has_bad_lines or file.lost:
            return True
        is_unfinished = file.is_torn or not alarms <= {change.id for change in file.changes}
        return is_unfinished and not any(node.is_being_written for node in self.nodes)

    def _replay_finds_more(self, changes: list[Finding]) -> bool:
        """Without checksums, only a replay can tell that the file was cut at the end of a line."""
        if sum(node.size for node in self.nodes) > _MOST_BYTES_CHECKED:
            return False
        if any(node.is_being_written for node in self.nodes):
            return False
        return recovery.is_ahead(self._replay(frozenset()), changes, self.names)

    def _replay(self, lost: frozenset[str]) -> recovery.Replay:
        if (self.job, lost) not in self.replays:
            with progress(tr("page.replaying"), total=None) as advance:
                self.replays[self.job, lost] = recovery.replay(
                    self.job, self.judged_reports(), len(self.nodes), advance
                )
        return self.replays[self.job, lost]

    def _earlier_runs(self) -> list["StoredRun"]:
        jobs: dict[str, list[StoredNode]] = {}
        for node in self.earlier_nodes:
            jobs.setdefault(node.job, []).append(node)
        return [replace(self, nodes=tuple(nodes)) for nodes in jobs.values()]


def open_run(run_dirs: Iterable[Path]) -> StoredRun:
    """The directories are taken to be of one job. Each must have passed `layout.find`."""
    directories = tuple(dict.fromkeys(run_dirs))
    nodes: dict[str, StoredNode] = {}
    earlier: list[StoredNode] = []
    most_earlier = 0
    damaged: list[Path] = []
    met: set[tuple[str, str]] = set()
    for run_dir in directories:
        stored = [node for folder in sorted(run_dir.glob("nodes/*")) for node in _stored_nodes(folder, damaged.append)]
        watching = [node for node in stored if not aside_mark(node.folder, node.own_job).exists()] or stored
        jobs = _last_job(watching)
        before = [node for node in stored if node.job not in jobs and (node in watching or node.has_ranks)]
        earlier += before
        most_earlier = max(most_earlier, len({node.job for node in before}))
        for node in watching:
            if node.job in jobs and (node.own_job, node.name) not in met:  # a directory may be given with its copy
                met.add((node.own_job, node.name))
                name = unique_name(node.name, nodes)
                nodes[name] = replace(node, name=name)
    names = _job_names(earlier) - _job_names(nodes.values())
    return StoredRun(directories, tuple(nodes.values()), most_earlier, frozenset(names), tuple(damaged), tuple(earlier))


def unique_name(name: str, taken: Container[str]) -> str:
    return next(each for each in candidate_names(name) if each not in taken)


def ids_with_evidence(run_dir: Path) -> set[str]:
    """Every alarm leaves a folder with its id."""
    return {
        folder.name for folder in run_dir.glob("nodes/*/evidence/*-[0-9]*") if folder.name.split("-")[1].isdecimal()
    }


def _stored_nodes(folder: Path, on_damage: OnDamage) -> Iterator[StoredNode]:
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
