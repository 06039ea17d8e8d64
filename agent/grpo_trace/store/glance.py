"""Reading a run in bounded time, for a list of many: no replay, and of a large run only the start and the end."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path

from grpo_trace.diagnosis import description
from grpo_trace.store.findings import read_file
from grpo_trace.store.layout import OnDamage
from grpo_trace.store.run import StoredNode, StoredRun, ids_with_evidence
from grpo_trace.store.segments import SegmentLines, reports_in, size_of
from grpo_trace.store.skimming import Decode, skimming
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import Report

MOST_BYTES_READ = 1 << 20
"""Of segments. A larger run is read in part."""
_START_BYTES, _END_BYTES = 64 << 20, 4 << 20
_LAST_REPORTS = 20
# Searching a line is many times faster than decoding it.
_DESCRIBING = tuple(f'"{kind.__struct_config__.tag}"'.encode() for kind in description.KINDS)
_STARTING = (*_DESCRIBING, b'"ProcessSeen"', b'"ProcessFacts"')
_TRAINING = (b'"StepDigest"', b'"RolloutSeen"', b'"type":"Job')
_TRAINING_BEGAN = b'"UpdateSeen"'


@dataclass(frozen=True)
class _Ends(StoredNode):
    """What describes the job at its start, and its last steps."""

    @property
    def segments(self) -> list[Path]:
        """A last segment that has just been begun holds too little."""
        every = super().segments
        count = 2 if every and size_of(every[-1]) < MOST_BYTES_READ else 1
        return list(dict.fromkeys(every[:1] + every[-count:]))

    def read(
        self, segment: Path, on_damage: OnDamage, on_unknown: Callable[[str], None], decode: Decode
    ) -> Iterator[Report]:
        lines = _ends(_lines(segment, on_damage), is_first=segment in self.segments[:1])
        return reports_in(lines, lambda: on_damage(segment), on_unknown, decode)


@dataclass(frozen=True)
class Glance(StoredRun):
    is_partial: bool = False

    def reading(self) -> AbstractContextManager[Callable[[float], None]]:
        return nullcontext(lambda _: None)

    def changes(self, on_damage: OnDamage = lambda _: None) -> list[Finding]:
        changes = []
        for run_dir in self.directories:
            alarms, file = ids_with_evidence(run_dir), read_file(run_dir)
            if self.is_damaged(file, alarms):
                on_damage(file.path)
            changes += file.changes
        return changes


def glance_at(run: StoredRun) -> Glance:
    """Of a large run, the node that has recorded most."""
    glance = Glance(**vars(run))
    if sum(node.size for node in run.nodes) <= MOST_BYTES_READ:
        return glance
    node = max(run.nodes, key=lambda node: node.size)
    if node.size > MOST_BYTES_READ:
        node = _Ends(node.name, node.folder, node.own_job, node.alignments)
    return replace(glance, nodes=(node,), is_partial=True)


def describer_of(run: StoredRun) -> description.Describer:
    describer, decode = description.Describer(), skimming(description.KINDS)
    for node in glance_at(run).nodes:
        is_large = isinstance(node, _Ends)
        for segment in islice(node.segments, 1 if is_large else None):
            lines = _lines(segment, lambda _: None)
            wanted = (line for line in (_start(lines) if is_large else lines) if _has(line, _DESCRIBING))
            for report in reports_in(wanted, lambda: None, lambda _: None, decode):
                for observation in report.observations:
                    describer.observe(observation)
    return describer


def _lines(segment: Path, on_damage: OnDamage) -> Iterator[bytes]:
    try:
        yield from SegmentLines(segment).read(on_damage)
    except OSError:
        on_damage(segment)


def _has(line: bytes, tags: tuple[bytes, ...]) -> bool:
    return any(tag in line for tag in tags)


def _start(lines: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for line in lines:
        yield line
        size += len(line)
        if size > _START_BYTES or _TRAINING_BEGAN in line:
            return


def _ends(lines: Iterator[bytes], is_first: bool) -> list[bytes]:
    starting: dict[int, bytes] = {}
    training: deque[tuple[int, bytes]] = deque()
    last: deque[tuple[int, bytes]] = deque(maxlen=_LAST_REPORTS)
    marked = chain(zip(_start(lines) if is_first else (), repeat(True)), zip(lines, repeat(False)))
    size = 0
    for number, (line, is_early) in enumerate(marked):
        last.append((number, line))
        if is_early and _has(line, _STARTING):
            starting[number] = line
        elif _has(line, _TRAINING):
            training.append((number, line))
            size += len(line)
            while size > _END_BYTES and len(training) > _LAST_REPORTS:
                size -= len(training.popleft()[1])
    return [line for _, line in sorted((starting | dict(training) | dict(last)).items())]
