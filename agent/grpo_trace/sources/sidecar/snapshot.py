"""A process's stacks and evidence at one moment. They are read on a thread of their own, and delay no heartbeat."""

import time
from dataclasses import dataclass, replace

from grpo_trace.diagnosis.chain import Chain, follow
from grpo_trace.diagnosis.code import is_users, locate
from grpo_trace.sources.sidecar.evidence_collector import EvidenceCollector, try_port
from grpo_trace.sources.sidecar.recorder import RecorderReader
from grpo_trace.sources.sidecar.schedule import Plan
from grpo_trace.sources.sidecar.stacks import StackReader, ask_probe
from grpo_trace.sources.sidecar.traced_process import TracedProcess
from grpo_trace.sources.source_lines import source_lines, source_of
from grpo_trace_collectors import process
from grpo_trace_collectors.stacks import read_crash
from grpo_trace_model.base import Unavailable
from grpo_trace_model.clusters import Shortage
from grpo_trace_model.collectives import Recorder
from grpo_trace_model.evidence import Evidence, PortAnswer, ProcessEvidence, SourceLine
from grpo_trace_model.journal import Exiting
from grpo_trace_model.observations import ChildMemory, ExitSnapshot, FramesFrom, StackSample
from grpo_trace_model.stacks import Stack, Stacks, ThreadStack

_CALLS_FOLLOWED = 16


@dataclass(frozen=True)
class Snapshot:
    time: float
    threads: tuple[ThreadStack, ...] = ()
    source: str = ""
    """The text of the main thread's line."""
    step: int | None = None
    phase: str | None = None
    within: str | None = None
    in_collective: bool = False
    problem: str = ""
    """Why stacks cannot be had."""
    error: str = ""
    """A fault of our own."""
    processes: tuple[ProcessEvidence, ...] = ()
    chain: Chain | None = None
    recorder: Recorder | None = None
    sources: tuple[SourceLine, ...] = ()
    port: PortAnswer | None = None
    child_memory: tuple[tuple[int, int], ...] = ()
    """Bytes by pid, once in a step."""
    window: tuple[float, float] = (0.0, 0.0)
    """The stacks were read at some moment in it, and the phase at its end."""

    def as_sample(self, time: float, traced: TracedProcess) -> StackSample:
        pid, main_tid, working = traced.pid, traced.main_tid, {call.tid for call in traced.calls}
        threads = [thread for thread in self.threads if thread.active or thread.tid in {main_tid, *working}]
        return StackSample(
            time=time,
            pid=pid,
            threads=tuple(sorted(threads, key=lambda thread: thread.tid != main_tid)),
            step=self.step,
            phase=self.phase,
            within=self.within,
            in_collective=self.in_collective,
            source=self.source,
            phase_changed=traced.may_have_changed_phase(*self.window),
        )

    def as_child_memory(self, time: float, pid: int) -> ChildMemory | None:
        if not self.child_memory or self.step is None:
            return None
        child, largest = max(self.child_memory, key=lambda child: child[1])
        total = sum(memory for _, memory in self.child_memory)
        return ChildMemory(
            time=time, pid=pid, step=self.step, total=total >> 20, largest_pid=child, largest=largest >> 20
        )

    def as_evidence(self, time: float, pid: int, port: PortAnswer | None, shortages: tuple[Shortage, ...]) -> Evidence:
        """`port` is the last answer, which an earlier snapshot may have got."""
        is_request = self.chain is not None and self.chain.end.blocker in ("request", "retrying")
        return Evidence(
            time=time,
            pid=pid,
            processes=self.processes,
            recorder=self.recorder,
            sources=self.sources,
            port=port if is_request else None,
            shortages=shortages,
        )


class SnapshotReader:
    def __init__(self, traced: TracedProcess, recorder: RecorderReader, is_launcher: bool) -> None:
        self.stacks = StackReader()
        self.collector = EvidenceCollector(traced, self.stacks, is_launcher)
        self._traced, self._recorder = traced, recorder
        self._unreported: Snapshot | None = None
        self._child_memory_step: int | None = 0

    def take(self, plan: Plan, last_progress: float) -> Snapshot:
        if not plan.deep:
            return self._sample_stacks(plan.asks_probe)
        earlier, self._unreported = self._unreported, None
        if plan.reuses_chain and earlier and earlier.time > last_progress:
            snapshot = earlier
        else:
            snapshot = self._follow_chain(last_progress, plan.asks_probe)
        if not plan.to_report or snapshot.chain is None:
            self._unreported = snapshot
            return snapshot
        return replace(
            snapshot,
            recorder=self._recorder.recent(),
            sources=source_lines(_stacks_a_finding_may_name(snapshot.processes, snapshot.chain)),
            port=try_port(snapshot.chain) if plan.with_port else None,
        )

    def _sample_stacks(self, asks_probe: bool) -> Snapshot:
        journals, pid = self._traced.journals, self._traced.pid
        found: Stacks | Unavailable
        began = time.monotonic()
        if asks_probe and (answer := ask_probe(journals, pid, stacks_only=True)):
            found = Stacks("inspector", answer.threads)
        else:
            found = self.stacks.read(journals, pid)
        if isinstance(found, Unavailable):
            is_lasting = found.reason in ("denied", "missing") and bool(self.stacks.denied)
            return Snapshot(time.monotonic(), problem=self.stacks.denied if is_lasting else "")
        snapshot = self._with_phase(found.threads, time.monotonic(), began)
        self._traced.timers.note_lines(found.threads, snapshot.time)
        return snapshot

    def _follow_chain(self, last_progress: float, asks_probe: bool) -> Snapshot:
        now = time.monotonic()
        processes, chain = self.collector.gather(last_progress, asks_probe)
        return replace(self._with_phase(processes[0].threads, now, now), processes=tuple(processes), chain=chain)

    def _with_phase(self, threads: tuple[ThreadStack, ...], now: float, began: float) -> Snapshot:
        """The phase is read right after the sample, since the last tick's may be several phases old."""
        traced = self._traced.refreshed()
        window = began, time.monotonic()
        source = source_of(locate(thread.frames for thread in threads if thread.tid == traced.main_tid))
        snapshot = Snapshot(
            now, threads, source, traced.step, traced.phase, traced.within, traced.in_collective, window=window
        )
        if not threads or traced.step in (None, self._child_memory_step):
            return snapshot
        memory = process.memory_of_children(traced.pid)
        if memory:
            self._child_memory_step = traced.step
        return replace(snapshot, child_memory=memory)


def _stacks_a_finding_may_name(processes: tuple[ProcessEvidence, ...], chain: Chain) -> list[Stack]:
    return [
        *(link.frames for link in chain.links),
        # The hub may follow another of an actor's calls.
        *(link.frames for call in _remote_calls(processes[0]) for link in follow(processes, frozenset([call])).links),
        *(past.raised.frames for found in processes for past in found.exceptions),
        *(child.frames for found in processes for child in found.dead_children),
    ]


def _remote_calls(found: ProcessEvidence) -> list[str]:
    return [call.task for call in found.calls if call.task][:_CALLS_FOLLOWED]


def exit_snapshot(
    traced: TracedProcess,
    phase: str | None,
    within: str | None,
    exiting: Exiting | None,
    end: float,
    time: float,
    sample: Snapshot | None,
) -> ExitSnapshot:
    """Where a process was when it ended. `end` is on the monotonic clock, and `time` the same moment on the run's."""

    def taken(frames: Stack, frames_from: FramesFrom, age: float = 0.0) -> ExitSnapshot:
        return ExitSnapshot(
            time=time,
            pid=traced.pid,
            step=traced.step,
            phase=phase,
            within=within,
            frames=frames,
            frames_from=frames_from,
            frames_age=round(age, 1),
            source=source_of(locate([frames])),
            exiting=exiting,
            in_collective=traced.in_collective,
            calls=traced.served_calls(end),
        )

    if crash := next(filter(None, map(read_crash, traced.crash_files)), None):
        return taken(crash, "crash")
    if exiting:
        return taken(exiting.frames, "exit")
    frames = _at_work(sample, traced.pid) if sample else ()
    # A sample from before the last progress shows only where it tends to be, so an open call says more.
    if sample and sample.time >= traced.progress_of(traced.pid):
        return taken(frames, "sample", end - sample.time)
    callers = next((call.callers for call in reversed(traced.main_calls) if call.callers), ())
    if callers:
        return taken(callers, "call")
    is_same_phase = sample and (sample.step, sample.phase) == (traced.step, phase)
    if sample and is_same_phase and not traced.may_have_changed_phase(*sample.window):
        return taken(frames, "sample", end - sample.time)
    return taken((), "nowhere")


def _at_work(sample: Snapshot, pid: int) -> Stack:
    """The end of the chain where that was followed; else the main thread, unless it idles while another runs."""
    if sample.chain:
        return tuple(frame for link in reversed(sample.chain.links) for frame in link.frames)
    ordered = sorted(sample.threads, key=lambda thread: (not thread.active, thread.tid != pid))
    return next((thread.frames for thread in ordered if thread.tid == pid or any(map(is_users, thread.frames))), ())
