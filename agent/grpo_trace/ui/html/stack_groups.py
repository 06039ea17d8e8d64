"""The ranks' stacks at the most important fault, or else when they were last seen. Those that are alike are grouped."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace.store.evidence import read_stacks
from grpo_trace.ui.html.blame import Blame
from grpo_trace.ui.stacks import Sample, StackView, TitledStack, latest_sample, owner, short_file, stack_view
from grpo_trace.ui.summary.reader import RankKey, RunReader
from grpo_trace.ui.verdict import is_verdict
from grpo_trace_model.evidence import Evidence
from grpo_trace_model.findings import Finding
from grpo_trace_model.observations import ExceptionSeen, ExitSnapshot, ProcessSeen, StackSample
from grpo_trace_model.stacks import Frame

_GROUPS_SHOWN = 12
_FRAMES_SHOWN = 150
_NEIGHBOURS = 2
_FEWEST_FOLDED = 3


@dataclass(frozen=True)
class Line:
    function: str
    place: str
    owner: str
    source: str
    is_named: bool
    """It is the line that a finding would name."""


@dataclass(frozen=True)
class Thread:
    title: str
    runs: list[tuple[bool, list[Line]]]
    """Its frames, innermost first, in runs that are folded away or not."""


@dataclass(frozen=True)
class Group:
    role: str | None
    ranks: tuple[int, ...]
    blame: str
    """`culprit`, `waiting`, `followed`, or empty."""
    place: Line | None
    threads: list[Thread]


@dataclass(frozen=True)
class Stacks:
    finding: Finding | None
    groups: list[Group]
    ranks_left_out: int


class StackGrouper:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        faults = (each for each in filter(is_verdict, reader.findings) if each.kind in ("stall", "crash", "straggler"))
        self._finding = next(faults, None)
        self._is_crash = self._finding is not None and self._finding.kind == "crash"
        self._at_crash: dict[RankKey, ProcessState] = {}
        """The ranks of the attempt that crashed, which the job's state forgets at a restart."""
        self._with_frames: dict[ProcessState, StackSample] = {}
        reader.track(StackSample, Evidence)
        reader.on(StackSample, self._add_sample)
        if self._is_crash:
            reader.track(ExceptionSeen, ExitSnapshot)
            reader.on(ProcessSeen, self._keep)

    def finish(self, blame: Blame, directory: str) -> Stacks:
        finding = self._finding
        role = (finding and finding.role) or self._reader.job.role
        culprits = self._reader.culprits_of(finding) if finding else []
        waiting = [(role, rank) for rank in finding.waiting] if finding else []
        latest, saved = self._latest(), self._saved(role)
        # What was saved as a rank died is from before its death.
        failed = [rank for rank in waiting if isinstance(latest.get(rank), ExceptionSeen | ExitSnapshot)]
        deaths = {rank: latest[rank] for rank in (*culprits, *failed) if self._is_crash and rank in latest}
        samples = saved or latest
        samples.update(deaths.items())
        if len(samples) > 1:
            samples.pop(None, None)
        # The finding's line is of its first culprit. Others, such as the other side of a mismatch, have their own.
        shows_the_fault = saved or self._is_crash or (finding and finding.status == "open")
        blamed = culprits[:1] if shows_the_fault else []
        views = {rank: stack_view(each, finding if rank in blamed else None) for rank, each in samples.items()}
        blames: dict[RankKey | None, str] = dict.fromkeys(waiting, "waiting")
        blames.update(dict.fromkeys(culprits, "culprit"))
        if self._is_crash and finding is blame.leading:
            blames = {rank: blame.part_of(rank) for rank in views if rank}
        groups = _grouped(views, blames, self._reader.has_roles, directory)
        # The largest group comes last, and is always shown.
        left_out = groups[_GROUPS_SHOWN - 1 : -1]
        del groups[_GROUPS_SHOWN - 1 : -1]
        return Stacks(finding if saved or deaths else None, groups, sum(len(group.ranks) for group in left_out))

    def _add_sample(self, sample: StackSample) -> None:
        if any(thread.frames for thread in sample.threads):
            self._with_frames[self._reader.process_of(sample)] = sample

    def _last_seen(self, process: ProcessState) -> Sample | None:
        """An interpreter that is shutting down has no frames left, so the last sample with any stands in.

        Not at a fault, where an old stack would mislead.
        """
        sample = latest_sample(process)
        if self._finding or (sample and stack_view(sample).threads):
            return sample
        return self._with_frames.get(process, sample)

    def _keep(self, identity: ProcessSeen) -> None:
        if identity.rank is not None and self._finding and identity.attempt == self._finding.attempt:
            self._at_crash[identity.rank_role, identity.rank] = self._reader.process_of(identity)

    def _latest(self) -> dict[RankKey | None, Sample]:
        """By rank. None stands for the process without a rank that was seen last."""
        others = (process for process in self._reader.job.processes.values() if process.rank is None)
        samples = sorted(filter(None, map(latest_sample, others)), key=lambda sample: sample.time)
        latest: dict[RankKey | None, Sample] = {None: samples[-1]} if samples else {}
        for rank, (_, process) in self._reader.ranks.items():
            sample = self._last_seen(self._at_crash.get(rank, process))
            if sample:
                latest[rank] = sample
        return latest

    def _saved(self, role: str) -> dict[RankKey | None, Sample]:
        saved: dict[RankKey | None, Sample] = {}
        if self._finding:
            for run_dir in self._reader.run.directories:
                for rank, sample in read_stacks(run_dir, self._finding.id, self._reader.damaged.add):
                    saved[None if rank is None else (role, rank)] = sample
        return saved


def _grouped(
    views: dict[RankKey | None, StackView], blames: dict[RankKey | None, str], has_roles: bool, directory: str
) -> list[Group]:
    """Culprits first, and then the rarest."""
    alike: dict[tuple[str | None, str, object, object], list[RankKey | None]] = defaultdict(list)
    for rank, view in views.items():
        if view.threads:
            role = rank[0] if rank and has_roles else None
            calls = tuple(_calls(thread, view.place) for thread in view.threads)
            alike[role, blames.get(rank, ""), view.place, calls].append(rank)
    groups = []
    for (role, blame, _, _), members in alike.items():
        view = views[members[0]]
        ranks = tuple(sorted(number for _, number in filter(None, members)))
        place = _line(view.place, view, directory) if view.place else None
        threads = []
        for thread in view.threads:
            lines = [_line(frame, view, directory) for frame in thread.frames[:_FRAMES_SHOWN]]
            threads.append(Thread(thread.title, _folded(lines)))
        groups.append(Group(role, ranks, blame, place, threads))
    return sorted(groups, key=lambda group: (group.blame != "culprit", len(group.ranks), group.ranks))


def _line(frame: Frame, view: StackView, directory: str) -> Line:
    place = f"{short_file(frame.file, directory)}:{frame.line}"
    source = view.sources.get((frame.file, frame.line), "")
    return Line(frame.function, place, owner(frame), source, frame == view.place)


def _calls(thread: TitledStack, place: Frame | None) -> tuple[tuple[str, str], ...]:
    """Ranks are alike when the same calls led them to the same line, wherever in a library each has got from there."""
    frames = thread.frames[thread.frames.index(place) :] if place in thread.frames else thread.frames
    return tuple((frame.file, frame.function) for frame in frames)


def _folded(lines: list[Line]) -> list[tuple[bool, list[Line]]]:
    named = next((depth for depth, line in enumerate(lines) if line.is_named), 0)

    def is_minor(depth: int) -> bool:
        return depth > 0 and lines[depth].owner != "user" and not named <= depth <= named + _NEIGHBOURS

    runs = []
    for minor, depths in groupby(range(len(lines)), is_minor):
        run = [lines[depth] for depth in depths]
        runs.append((minor and len(run) >= _FEWEST_FOLDED, run))
    return runs
