"""`--tensorboard`: step times, phase times and findings as TensorBoard's events.

As in a trainer, the node of rank 0 writes. Trackers upload these files, so they hold only what may leave the machine.
"""

import io
import os
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from grpo_trace.console import describe_error, inert
from grpo_trace.diagnosis.tracker import MERGED_INTO
from grpo_trace.i18n.finding_text import describe
from grpo_trace.privacy.outbound import Outbound
from grpo_trace.store.writer import Writer
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import DEFAULT_ROLE
from grpo_trace_model.observations import ProcessSeen, StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES, IDLE, SHUTDOWN

_WRITES_HELD = 5000
# A rank that has died or lags must not hold the others' steps back.
_STEPS_PENDING = 4


class EventFile:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path: Path | None = None

    def append(self, event: Event) -> None:
        """Begins a new file if the job has cleared the folder, or after a failure that may have left half a record."""
        path, self._path, events = self._path, None, [event]
        if path is None or not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"events.out.tfevents.{time.time():.0f}.grpo-trace.{os.urandom(4).hex()}"
            events.insert(0, Event(wall_time=event.wall_time, file_version="brain.Event:2"))
        records = io.BytesIO()
        for each in events:
            RecordWriter(records).write(each.SerializeToString())
        with path.open("ab") as file:
            file.write(records.getvalue())
        self._path = path


@dataclass
class _Step:
    end: float = 0.0
    is_interrupted: bool = False
    by_rank: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    finished: set[int] = field(default_factory=set)


class TensorBoard:
    """Call it from one thread. Nothing here raises, and only `close` waits."""

    def __init__(self, folder: Path, outbound: Outbound, on_problem: Callable[[str], None]) -> None:
        self._file, self._writer = EventFile(folder), Writer(_WRITES_HELD, on_problem)
        self._outbound, self._on_problem = outbound, on_problem
        self._ranks: dict[int, ProcessSeen] = {}
        self._pending: dict[str, dict[tuple[int, int], _Step]] = defaultdict(dict)
        self._told: dict[str, tuple[str, str, str]] = {}
        self._alarms: set[str] = set()
        self._step = 0

    def put(self, record: object) -> None:
        try:
            match record:
                case ProcessSeen():
                    self._ranks[record.pid] = record
                case StepDigest() if record.step is not None and (record.has_rank or not record.follows):
                    self._add(record, record.step)
                case Finding():
                    self._tell(record)
        except Exception as error:  # noqa: BLE001 - what cannot be filtered is not written
            self._on_problem(describe_error(error))

    def close(self, timeout: float) -> None:
        for role in self._pending:
            self._flush(role, keep=0)
        self._writer.close(timeout)

    def _add(self, digest: StepDigest, number: int) -> None:
        role, self._step = digest.rank_role, number
        ranks = {each.rank for each in self._ranks.values() if each.rank_role == role} - {None}
        if 0 not in ranks:
            return
        public = self._outbound.public(digest)
        step = self._pending[public.rank_role].setdefault((digest.attempt, number), _Step())
        step.end = max(step.end, digest.time)
        step.by_rank[digest.rank].update(dict(_seconds(public)))
        step.is_interrupted |= bool(digest.finding)
        if digest.whole:
            step.finished.add(digest.rank)
        self._flush(public.rank_role, _STEPS_PENDING, len(ranks))

    def _flush(self, role: str, keep: int, ranks: int = 0) -> None:
        pending = self._pending[role]
        for key, step in list(pending.items()):
            if len(pending) <= keep and len(step.finished) < ranks:
                return
            del pending[key]
            if step.finished and not step.is_interrupted:
                self._write(step.end, key[1], _scalars([*_times(role, step), ("open_alarms", len(self._alarms))]))

    def _tell(self, finding: Finding) -> None:
        grade, before = (finding.status, finding.severity, finding.cause), self._told.get(finding.id)
        if grade == before or not self._has_rank_0():
            return
        self._told[finding.id] = grade
        is_standing = finding.is_alarm and finding.status == "open"
        self._alarms = self._alarms | {finding.id} if is_standing else self._alarms - {finding.id}
        step = self._step if finding.step is None else finding.step
        self._write(finding.time, max(step, self._step), _scalars([("open_alarms", len(self._alarms))]))
        if MERGED_INTO not in finding.evidence:
            # Indented, it is a block of code, in which Markdown and HTML stay text.
            lines = inert(describe(self._outbound.public(finding))).splitlines()
            text = textwrap.indent("\n".join(lines), "    ")
            self._write(finding.time, step, text_pb("alarms" if finding.is_alarm else "notes", text))

    def _has_rank_0(self) -> bool:
        """Before any rank has started, no node knows that it has not."""
        ranks = {each.rank for each in self._ranks.values()} - {None}
        return 0 in ranks or not ranks

    def _write(self, moment: float, step: int, summary: Summary) -> None:
        self._writer.submit(partial(self._file.append, Event(wall_time=moment, step=step, summary=summary)))


def _seconds(digest: StepDigest) -> Iterable[tuple[str, float]]:
    phases = (each for each in digest.outer_phases if each.phase != SHUTDOWN)
    yield from ((each.phase or BETWEEN_PHASES, each.own + each.waited) for each in phases)
    yield IDLE, digest.idle


def _times(role: str, step: _Step) -> Iterable[tuple[str, float]]:
    """Means over the ranks that finished the step."""
    sums: Counter[str] = sum((step.by_rank[rank] for rank in step.finished), Counter())
    prefix = "" if role == DEFAULT_ROLE else f"{role}."
    yield f"{prefix}step_seconds", sum(sums.values()) / len(step.finished)
    yield from ((f"{prefix}phase_seconds/{phase}", seconds / len(step.finished)) for phase, seconds in sums.items())


def _scalars(values: Iterable[tuple[str, float]]) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values])
