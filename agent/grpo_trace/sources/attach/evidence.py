"""What one rank waits for and when that last moved, from the samples of its processes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from grpo_trace.diagnosis.chain import Chain, follow
from grpo_trace.diagnosis.code import is_in_rollout_client, is_own, matches, waits_for_ranks
from grpo_trace.frameworks import WORK_QUEUE_FRAME
from grpo_trace.sources.attach.progress import Progress, ThreadHistory, task_poll
from grpo_trace.sources.attach.python_waits import wait_of
from grpo_trace.sources.attach.remote_calls import with_remote_calls
from grpo_trace.sources.attach.source_code import SourceCode
from grpo_trace.sources.library_waits import runs_a_task
from grpo_trace.sources.stack_phases import phase_and_within, phase_of, polls_for_a_rollout
from grpo_trace_model.evidence import DeadChild, FailedRequests, OpenCall, ProcessEvidence
from grpo_trace_model.stacks import ThreadStack
from grpo_trace_model.watch import SampledProcess, ThreadSample, WatchedRank

# A call that is open for all of the watch is taken to have begun this long before it.
_OLDER_SECONDS = 2.0
_OPEN_ENDED = ("sleep", "futex", "poll", "polling", "python", "unknown")
_BEFORE_THE_GROUP = re.compile(r"set_device|_lazy_init")


@dataclass(frozen=True)
class RankEvidence:
    rank: WatchedRank
    processes: list[ProcessEvidence]
    chain: Chain
    phase: str | None
    within: str | None
    last_progress: Progress | None


def evidence_of(rank: WatchedRank, source: SourceCode) -> RankEvidence:
    own, *relatives = [process for process in rank.processes if process.samples and not process.has_ended]
    threads = {
        process.pid: [ThreadHistory(process, thread.tid, source) for thread in process.samples[-1].threads]
        for process in (own, *relatives)
    }
    busy = [process for process in relatives if any(runs_a_task(thread.typical) for thread in threads[process.pid])]
    workers = tuple(process.pid for process in busy if not process.of_server)
    in_collectives = [thread.tid for thread in threads[own.pid] if _is_in_a_collective(thread, rank, source)]

    first = _process_evidence(own, threads[own.pid], workers, source)
    first = replace(
        first,
        calls=(*first.calls, *(OpenCall(tid, "collective", "", 0.0) for tid in in_collectives)),
        dead_children=tuple(DeadChild(child.pid, child.exit_code) for child in rank.processes[1:] if child.exit_code),
    )
    if rank.identity.worker:
        first = with_remote_calls(first, source, own.seconds + _OLDER_SECONDS)
    processes = [first, *(_process_evidence(process, threads[process.pid], (), source) for process in relatives)]
    chain = follow(processes)
    # Only a rank that is calling its rollout server waits for it.
    if not any(is_in_rollout_client(link.frames) for link in chain.links):
        processes = [process for process in processes if not process.serves]
        chain = follow(processes)

    progress = [Progress(sample.time, "compiler") for sample in own.samples if sample.compiling]
    for histories in threads.values():
        progress += [thread.last_progress for thread in histories if thread.last_progress and _counts(thread, chain)]
    main = chain.links[0].frames if rank.identity.worker else threads[own.pid][0].typical.frames
    phase, within = phase_and_within(main) if main else ("shutdown", None)
    return RankEvidence(rank, processes, chain, phase, within, max(progress, default=None))


def _counts(thread: ThreadHistory, chain: Chain) -> bool:
    """Whether this thread's progress is the rank's. Where it is not known what a wait is for, any work may be."""
    pid, end = thread.process.pid, chain.end
    if (pid, thread.tid) in chain.members or (end.lock and any(holder.pid == pid for holder in end.lock.holders)):
        return True
    # On a GPU the backward pass runs on autograd's own threads, which call back into Python.
    if end.blocker == "collective" and pid == end.process.pid != thread.tid:
        return thread.is_called_from_native_code
    # An engine's idle workers spin on their queue.
    if not runs_a_task(thread.typical) or any(matches(WORK_QUEUE_FRAME, frame) for frame in thread.typical.frames[:3]):
        return False
    if thread.process.of_server:
        return chain.server is not None
    return end.blocker in _OPEN_ENDED and not (end.wait and end.wait.on == "lock")


def _process_evidence(
    process: SampledProcess, histories: list[ThreadHistory], workers: tuple[int, ...], source: SourceCode
) -> ProcessEvidence:
    threads = [history.typical for history in histories]
    tasks = tuple(task for thread in threads for task in thread.tasks)
    polls = [(history.tid, history.poll) for history in histories]
    polls += [(task.tid, task_poll(task, source)) for task in tasks]
    retries = [(tid, poll.request) for tid, poll in polls if poll and poll.request]
    return ProcessEvidence(
        process.pid,
        process.command,
        process.samples[-1].state,
        serves=process.of_server,
        threads=tuple(ThreadStack(t.tid, t.frames, t.name, holds_gil=t.holds_gil) for t in threads),
        stacks_problem=process.stacks_problem,
        gil_held=len(process.samples) > 1 and any(each.holds_gil and not each.last_progress for each in histories),
        kernel=tuple(thread.kernel for thread in threads if thread.kernel),
        waits=tuple(filter(None, (wait_of(thread, threads, workers, source) for thread in threads))),
        tasks=tasks,
        calls=tuple(call for thread in threads for call in _calls(thread, process.seconds)),
        failing=tuple(FailedRequests(tid, "", (), process.seconds, 0.0, callers) for tid, callers in retries),
        files=process.files,
        may_receive=tuple(history.tid for history in histories if history.may_receive),
    )


def _calls(thread: ThreadSample, age: float) -> Iterator[OpenCall]:
    if phase := phase_of(thread.frames):
        yield OpenCall(thread.tid, "phase", phase, age, polling=polls_for_a_rollout(thread.frames))
    if thread.lock:
        yield OpenCall(thread.tid, "lock", thread.lock.path, age, lock=thread.lock)


def _is_in_a_collective(history: ThreadHistory, rank: WatchedRank, source: SourceCode) -> bool:
    thread = history.typical
    if (rank.identity.world_size or 1) == 1 or not thread.frames or not thread.kernel:
        return False
    innermost = thread.frames[0]
    if waits_for_ranks(thread.frames):
        return thread.kernel.kind != "running" or rank.facts.backend != "gloo"  # gloo sleeps while it waits.
    # The handle of a collective that was started earlier is native, where threading's `wait` has a frame.
    if thread.kernel.kind == "futex" and is_own(innermost) and ".wait()" in source.line(innermost):
        return True
    # With NCCL a rank waits wherever it next needs the GPU, and spins there without the GIL.
    is_spinning = thread.kernel.kind == "running" and not history.holds_gil and not history.last_progress
    is_setting_up = _BEFORE_THE_GROUP.search(innermost.function)
    return rank.facts.backend == "nccl" and is_spinning and not is_setting_up and thread.tid == rank.identity.pid
