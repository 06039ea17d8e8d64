"""Telling the rank that failed from those that only followed it."""

import signal
from typing import NamedTuple

from grpo_trace.diagnosis import error_texts
from grpo_trace.diagnosis.code import is_users
from grpo_trace.diagnosis.deaths import describe_death
from grpo_trace.diagnosis.graph import WaitGraph
from grpo_trace.diagnosis.job_state import JobState, ProcessState

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
# A program that loses a worker against its will fails within this time, or else has dealt with it.
_MISSED_WITHIN_SECONDS = 35
_WAITING_SECONDS = 6
# Ends are noticed by polling, so later than the exceptions that they cause.
_NOTICED_WITHIN_SECONDS = 2
# torch's for NCCL, and the shortest that a group has unless the job sets one.
_DEFAULT_TIMEOUT_SECONDS = 600
# The host runs on for a while after it has enqueued a collective, and heartbeats come only every few seconds.
_TIMEOUT_SHARE, _HEARTBEAT_SECONDS = 0.9, 5


class Wait(NamedTuple):
    """A rank's wait in a collective."""

    seconds: float
    timeout: float | None

    @property
    def may_have_timed_out(self) -> bool:
        return self.seconds + _HEARTBEAT_SECONDS >= _TIMEOUT_SHARE * (self.timeout or _DEFAULT_TIMEOUT_SECONDS)


def failed_at(process: ProcessState) -> float:
    exiting = process.exit_snapshot.exiting if process.exit_snapshot else None
    moments = (process.fatal, exiting, process.exit_snapshot, process.ended)
    return min(moment.time for moment in moments if moment)


def first_raised_at(process: ProcessState) -> float:
    """An error may be told to the other ranks, who raise theirs, before it is raised again where it began."""
    fatal = process.fatal.raised if process.fatal else None
    earlier_times = (
        earlier.time
        for earlier in process.exceptions
        if fatal and (earlier.raised.type, earlier.raised.message) == (fatal.type, fatal.message)
    )
    return min((failed_at(process), *earlier_times))


def _communication_error(process: ProcessState) -> str:
    if process.fatal is None:
        return ""
    text = error_texts.text_of(process.fatal.raised)
    return text if error_texts.is_of_communication(text, process.fatal.in_collective) else ""


def could_not_connect(process: ProcessState) -> bool:
    return bool(error_texts.NO_CONNECTION.search(_communication_error(process)))


def lost_its_peer(process: ProcessState) -> bool:
    return error_texts.tells_of_a_lost_peer(_communication_error(process))


def was_told_to_end(process: ProcessState) -> bool:
    if process.fatal:
        return process.fatal.raised.type.endswith(("KeyboardInterrupt", "SignalException"))
    return bool(process.ended and process.ended.code and -process.ended.code in ENDING_SIGNALS)


def timed_out_rank(job: JobState) -> int | None:
    """The first rank to fail, where it gave up waiting for others: by an exception, or by NCCL's watchdog's abort."""
    first = min(job.failed_ranks, key=failed_at, default=None)
    if first is None:
        return None
    if error_texts.TIMEOUT.search(_communication_error(first)):
        return first.rank if _wait_before_failure(job, first) else None
    # The watchdog also aborts at an error of the GPU or the network, and then the rank that is late is not at fault.
    wait = aborted_wait(job, first)
    return first.rank if wait and wait.may_have_timed_out else None


def aborted_wait(job: JobState, process: ProcessState) -> Wait | None:
    """The wait in which the rank died of SIGABRT."""
    if process.fatal or not (process.ended and process.ended.code == -signal.SIGABRT):
        return None
    earlier = (job.before_failure or {}).get(process.rank or 0)
    return _wait_before_failure(job, process) if earlier and earlier.evidence else None


def _wait_before_failure(job: JobState, process: ProcessState) -> Wait | None:
    if process.rank is None or job.before_failure is None or process.rank not in job.before_failure:
        return None
    op = WaitGraph(job.before_failure, job.world_size).awaited_op(process.rank)
    if op is None:
        return None
    earlier = job.before_failure[process.rank]
    progress = (earlier.heartbeat.collectives if earlier.heartbeat else None) or ()
    pending = {op.group, *(group.group for group in progress if group.is_pending)}
    # Where the recorder does not show the wait, it may be in any group.
    timeouts = [each for each in process.facts.timeouts if each.group in pending] or process.facts.timeouts
    return Wait(earlier.silence, min((each.seconds for each in timeouts), default=None))


def is_teardown(job: JobState) -> bool:
    """The ranks that ended badly were idle workers which their driver was done with, as Ray's actors are.

    The exit code of such a worker says nothing. A true death shows in the rank itself, or in somebody who misses it.
    """
    failed = job.failed_ranks
    if not (failed and all(_ended_while_idle(job, process) for process in failed)):
        return False
    drivers = [p for p in job.launchers if p.identity and p.identity.role == "launcher" and p.identity.probed]
    if not drivers or any(_has_killed_for_memory(job, process) for process in failed):
        return False
    ended_at = min(map(failed_at, failed))
    for process in job.ranks.values():
        if has_missed_a_peer(process, ended_at) or (not process.ended and waits_at_work(process)):
            return False
    if any(driver.fatal and driver.fatal.time < ended_at for driver in drivers):
        return True  # The driver's own error is the finding.
    failures = [moment.time for moment in (job.failed_end, *(driver.fatal for driver in drivers)) if moment]
    return all(time > ended_at + _MISSED_WITHIN_SECONDS for time in failures)


def _has_killed_for_memory(job: JobState, process: ProcessState) -> bool:
    return describe_death(job, process).cause == "host_out_of_memory"


def has_missed_a_peer(process: ProcessState, ended_at: float) -> bool:
    """A collective raised in it since then, whether or not it lived on."""
    recent = (each for each in process.exceptions if each.time > ended_at - _NOTICED_WITHIN_SECONDS)
    return any(each.in_collective or error_texts.BACKEND.search(error_texts.text_of(each.raised)) for each in recent)


def _ended_while_idle(job: JobState, process: ProcessState) -> bool:
    """Between two pieces of work, with no error and by no call of its own."""
    snapshot, ended, identity = process.exit_snapshot, process.ended, process.identity
    if process.fatal or not (snapshot and ended and ended.code and identity) or identity.restarts_left:
        return False
    if process.worker:  # `worker_failures` has decided
        return False
    # A rank that is killed alone has no peer to miss it.
    if ended.code < 0 and (-ended.code not in (signal.SIGKILL, signal.SIGTERM) or len(job.ranks) == 1):
        return False
    if snapshot.phase == "shutdown" and ended.code > 0:  # it has raised SystemExit
        return False
    if snapshot.phase != "shutdown" and (snapshot.step or 0) < (process.history.total_steps or 0):
        return False
    is_at_work = (
        snapshot.phase not in (None, "shutdown") or snapshot.in_collective or any(map(is_users, snapshot.frames))
    )
    return not (is_at_work or snapshot.exiting or snapshot.frames_from == "crash")


def waits_at_work(process: ProcessState) -> bool:
    beat = process.heartbeat
    if beat is None or beat.silence < _WAITING_SECONDS:
        return False
    is_enqueued = any(group.enqueued != group.completed for group in beat.collectives or ())
    return beat.in_collective or is_enqueued or beat.phase is not None
