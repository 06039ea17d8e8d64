"""Where a process is: its latest stack, and the threads along its chain of waits."""

from collections.abc import Iterator
from dataclasses import dataclass

from grpo_trace.diagnosis import code
from grpo_trace.diagnosis.chain import follow
from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace.diagnosis.phrases import actor, blocked_on
from grpo_trace.diagnosis.verdict import message
from grpo_trace.i18n import sentences, tr
from grpo_trace_model.evidence import Evidence
from grpo_trace_model.findings import Finding
from grpo_trace_model.journal import Raised
from grpo_trace_model.observations import ExceptionSeen, ExitSnapshot, Heartbeat, StackSample
from grpo_trace_model.stacks import Frame, Stack

Sample = Evidence | StackSample | ExceptionSeen | ExitSnapshot
_WAIT_SECONDS = 3
# A sample is taken together with each piece of evidence, but only its time is rounded.
_ROUNDING_SECONDS = 0.01


@dataclass(frozen=True)
class TitledStack:
    title: str
    frames: Stack
    """Innermost first."""


@dataclass(frozen=True)
class StackView:
    threads: tuple[TitledStack, ...]
    """From the end of the chain of waits back to the main thread."""
    place: Frame | None
    """The frame that a finding would name."""
    sources: dict[tuple[str, int], str]


def latest_sample(process: ProcessState) -> Sample | None:
    """Where it died, or else where it was last seen. Evidence holds while the phase and the main stack last."""
    if process.fatal:
        return process.fatal
    if process.exit_snapshot and process.exit_snapshot.frames_from in ("crash", "exit", "call"):
        return process.exit_snapshot
    evidence, sample = process.last_evidence, process.sample
    if evidence and (sample is None or sample.time <= evidence.time + _ROUNDING_SECONDS):
        return evidence
    if evidence and sample and process.phase_began <= evidence.time and _is_at_same_frames(evidence, sample):
        return evidence
    return sample or process.exit_snapshot or (process.exceptions[-1] if process.exceptions else None)


def _is_at_same_frames(evidence: Evidence, sample: StackSample) -> bool:
    before = [thread.frames for each in evidence.processes[:1] for thread in each.threads if thread.tid == sample.pid]
    return any(thread.tid == sample.pid and thread.frames in before for thread in sample.threads)


def stack_view(sample: Sample, blame: Finding | None = None) -> StackView:
    """With `blame`, the finding's line is the place, even one off the chain: an earlier exception, a dead worker."""
    threads = [thread for thread in _chain_of(sample) if thread.frames]
    place = code.locate(thread.frames for thread in threads)
    if blame and blame.kind == "crash" and _is_from_before(blame, sample, threads):
        place = None
        threads = [TitledStack(tr("page.stack.earlier", time=sample.time), thread.frames) for thread in threads]
    if isinstance(sample, Evidence):
        sources = {(line.file, line.line): line.text for line in sample.sources}
    else:
        sources = {(place.file, place.line): sample.source} if place else {}
    if blame and blame.location:
        line = blame.location.file, blame.location.line
        alone = TitledStack(tr("page.stack.named"), (Frame(*line, blame.location.function),))
        holder, place = next(
            (thread, frame)
            for thread in (*threads, *_off_the_chain(sample), alone)
            for frame in thread.frames
            if (frame.file, frame.line) == line
        )
        if holder not in threads:
            threads.insert(0, holder)
        sources[line] = blame.source or sources.get(line, "")
    return StackView(tuple(threads), place, sources)


def _is_from_before(crash: Finding, sample: Sample, threads: list[TitledStack]) -> bool:
    """A process that is killed leaves no stack. Its last sample counts only if the finding names a line of it."""
    if not isinstance(sample, StackSample | Evidence):
        return False
    lines = {(frame.file, frame.line) for thread in threads for frame in thread.frames}
    return crash.location is None or (crash.location.file, crash.location.line) not in lines


def _chain_of(sample: Sample) -> Iterator[TitledStack]:
    match sample:
        case Evidence() if sample.processes:
            chain = follow(sample.processes)
            server_links = chain.server.links if chain.server else ()
            for link in reversed((*chain.links, *server_links)):
                title = message("chain.doing", actor=actor(link, sample.pid), doing=blocked_on(link))
                yield TitledStack(sentences([title]), code.own_frames(link.frames))
        case StackSample():
            key = "page.stack.in_collective" if sample.in_collective else "page.stack.main"
            main = working_thread(sample)
            sampled = tr(key, time=sample.time)
            yield from (TitledStack(sampled, thread.frames) for thread in sample.threads if thread.tid == main)
        case ExceptionSeen():
            yield _traceback(sample.raised)
        case ExitSnapshot():
            key = "page.stack.open_call" if sample.frames_from == "call" else "page.stack.last"
            yield TitledStack(tr(key), sample.frames)


def working_thread(sample: StackSample) -> int:
    """The main thread, unless that is an actor's and only hands calls to another."""
    at_work = [thread.tid for thread in sample.threads if not code.is_idle_actor(thread.frames)]
    is_idle = len(at_work) < len(sample.threads)
    return at_work[0] if is_idle and at_work else sample.pid


def _off_the_chain(sample: Sample) -> Iterator[TitledStack]:
    worker, named = tr("page.stack.worker"), tr("page.stack.named")
    if isinstance(sample, Evidence):
        for process in sample.processes:
            yield from (_traceback(past.raised) for past in process.exceptions)
            yield from (TitledStack(worker, code.own_frames(child.frames)) for child in process.dead_children)
            yield from (TitledStack(named, thread.frames) for thread in process.threads)
            yield from (TitledStack(named, task.frames) for task in process.tasks)
    elif isinstance(sample, ExceptionSeen) and sample.worker:
        yield TitledStack(worker, code.own_frames(sample.worker.frames))


def _traceback(raised: Raised) -> TitledStack:
    return TitledStack(tr("page.stack.raised", type=raised.type, text=raised.message), raised.frames)


def waits_for_others(beat: Heartbeat) -> bool:
    """NCCL's calls return at once, so there only the recorder shows a collective that does not complete."""
    if beat.in_collective:
        return True
    return beat.silence >= _WAIT_SECONDS and any(group.is_pending for group in beat.collectives or ())


def owner(frame: Frame) -> str:
    if code.is_users(frame):
        return "user"
    return "framework" if code.is_framework(frame) else "library"


def short_file(file: str, directory: str = "") -> str:
    """Without the part that every file of the environment, or of the job's directory, has."""
    for installed in ("/site-packages/", "/dist-packages/"):
        if installed in file:
            return file.rpartition(installed)[2]
    if "/lib/python3" in file:
        return file.rpartition("/lib/python3")[2].partition("/")[2]
    return file.removeprefix(directory.rstrip("/") + "/") if directory else file
