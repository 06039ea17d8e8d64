"""What a driver, an actor or a task is doing, as far as that matters to the others of its job."""

from enum import IntEnum

from grpo_trace import frameworks
from grpo_trace.diagnosis import code
from grpo_trace.diagnosis.chain import Chain, Link, siblings
from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace_model.inspection import RemoteWait

# No other process of the job ends these by handing over work.
_OWN_WAITS = ("request", "retrying", "stopped", "cycle", "file_lock", "disk", "collective", "debugger")
# A loop that polls sleeps for no longer than this.
_LONGEST_POLL_SECONDS = 30.0
# A silent process that is found in a `ray.get` younger than this has been asking again and again.
_SHORTEST_WAIT_SECONDS = 2.0
_PROGRESS_IN_A_CALL_SECONDS = 1.0


class Claim(IntEnum):
    """How likely an end of the graph is to be what the others wait for, the likeliest first."""

    OWN_WAIT = 0
    """A request, a lock, a collective, a cycle, or something that can never be placed."""
    BUSY = 1
    """It moves, computes, or is blocked where no call from outside can reach it."""
    HELD = 2
    """It waits for resources that the job's own actors hold."""
    ABSENT = 3
    """Ranks that have not appeared."""
    UNTRACED = 4
    """It waits for an actor or a task that we do not see, or its probe has not said what its coroutines await."""
    NOT_CALLED = 5
    """A rank with no call to run, which others wait for in a collective."""
    WAITING = 6
    """It polls, or waits for an event that another call could set."""
    QUEUEING = 7
    """It waits for an item of a queue, for a call that has yet to begin, or for one that it has not named."""


def remote_wait(process: ProcessState) -> RemoteWait | None:
    """The one that its chain ends in. Brief ones in a row are a poll."""
    wait = process.chain.end.remote if process.chain else None
    is_brief = wait is not None and wait.age is not None and wait.age < min(_SHORTEST_WAIT_SECONDS, process.silence / 2)
    return None if is_brief else wait


def awaited_tasks(process: ProcessState) -> list[str]:
    """By any of its threads and coroutines."""
    if process.evidence is None:
        return []
    own = process.evidence.processes[0]
    waits = [*(wait.remote for wait in own.waits), *(task.remote for task in own.tasks)]
    return [task for wait in waits if wait for task in wait.tasks + wait.inputs]


def claim_of(process: ProcessState, chain: Chain) -> Claim:
    """Of a silent process that is in no remote wait."""
    end = chain.end
    if end.blocker in _OWN_WAITS:
        return Claim.OWN_WAIT
    if end.is_unread:
        return Claim.QUEUEING if end.blocker == "remote" else Claim.UNTRACED
    if is_in_a_queue(end):
        return Claim.QUEUEING
    if polls(chain):
        return Claim.WAITING
    links = (*chain.links, *chain.branches)
    if any(link.tid in link.process.computing for link in links) or end.process.pid != process.pid:
        return Claim.BUSY
    if end.blocker == "sleep" or code.is_asleep_in_a_coroutine(end.frames):
        return Claim.BUSY if process.serves_calls else Claim.WAITING
    takes_no_call = chain.links[0].tid == process.pid and process.serves_calls
    return Claim.BUSY if takes_no_call and end.blocker in ("python", "futex") else Claim.WAITING


def polls(chain: Chain) -> bool:
    end = chain.end
    if end.blocker == "polling" or (end.blocker == "remote" and end.remote is not None):
        return True
    if end.blocker != "sleep" and not code.is_asleep_in_a_coroutine(end.frames):
        return False
    seconds = end.kernel.timeout if end.kernel and end.blocker == "sleep" else None
    is_short = seconds is not None and seconds <= _LONGEST_POLL_SECONDS
    return is_short or (end.timer is not None and end.timer.has_expired)


def has_a_sleeping_sibling(link: Link) -> bool:
    """Another task of the same call. It may only be a monitor, or be the work that this one waits for."""
    others = siblings(link.task, link.process.tasks) if link.task else ()
    return any(code.is_asleep_in_a_coroutine(task.frames) for task in others)


def is_in_a_queue(link: Link) -> bool:
    if (link.wait and link.wait.on == "queue") or code.is_in_async_queue(link.frames):
        return True
    if (link.task and link.task.on_condition) or (link.tid != link.process.pid and code.is_on_a_condition(link.frames)):
        return True
    return any(code.matches(frameworks.REMOTE_QUEUE_FRAME, frame) for frame in link.frames)


def blocks_its_loop(process: ProcessState) -> bool:
    """One of its coroutines does, so that no call can begin."""
    first = process.chain.links[0] if process.chain else None
    if first is None or first.task or first.blocker == "idle":
        return False
    return any(task.tid == first.tid for task in first.process.tasks) and any(map(code.is_own, first.frames))


def is_working(process: ProcessState) -> bool:
    """Of one that moves: it does more than answer brief calls, as a queue that is being polled does."""
    if not process.serves_calls or process.counts_steps or process.phase not in (None, "startup"):
        return True
    return call_age(process) > process.silence + _PROGRESS_IN_A_CALL_SECONDS


def call_age(process: ProcessState) -> float:
    """Of the oldest call that it runs. A driver's work is older than any."""
    if not process.serves_calls:
        return float("inf")
    calls = process.heartbeat.calls if process.heartbeat else ()
    task = process.chain.end.task if process.chain else None
    in_background = task.age if task and task.age is not None else process.silence
    return max((call.age for call in calls), default=in_background)


def is_rightly_busy(process: ProcessState) -> bool:
    links = (*process.chain.links, *process.chain.branches) if process.chain else ()
    return any(link.is_computing or link.is_inside_a_deadline for link in links)
