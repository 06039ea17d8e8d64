"""Decides which workers of a runtime such as Ray have failed. The crash rule then judges them like any other rank.

A worker outlives its method's exception, its exit code is the runtime's, and it may be started again. So it has failed
only once that costs the job something: the driver dies of it, or other ranks wait for it in vain.
"""

import math
from collections.abc import Iterator

from grpo_trace.diagnosis import error_texts
from grpo_trace.diagnosis.failures import failed_at, waits_at_work
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace_model.findings import Finding
from grpo_trace_model.observations import ExceptionSeen
from grpo_trace_model.workers import Origin

# What happens within this time of a failure is part of it: unwinding, and the same error in other ranks.
_TOGETHER_SECONDS = 10.0
# Ends are noticed by polling, and the nodes' clocks differ a little.
_NOTICED_WITHIN_SECONDS = 2.0
# The runtime ends a worker with this code, without any call of the worker's own.
_DISMISSED = 1


def update(job: JobState) -> None:
    """Marks the failed workers in the job's state."""
    drivers = drivers_of(job)
    if not drivers and not any(ranks and next(iter(ranks.values())).worker for ranks in job.roles.values()):
        return
    for driver in drivers:
        _follow_the_error(job, driver)
    down_at = going_down_at(job)
    is_down = bool(drivers) and all(driver.has_failed or driver.ended for driver in drivers)
    for role, ranks in job.roles.items():
        members = list(ranks.values())
        if not members[0].worker:
            continue
        if members[0].has_rank and not is_down:
            _charge_the_awaited(members, down_at)
        failures = [failed_at(member) for member in members if member.has_failed]
        # Once the driver is gone its workers go one by one, and what is left of them shows no stall as it was.
        job.set_first_failure(role, min(failures, default=down_at if is_down else None))


def drivers_of(job: JobState) -> list[ProcessState]:
    firsts = {role: next(iter(ranks.values())) for role, ranks in job.roles.items() if ranks}
    roles = (role for role, first in firsts.items() if first.worker and not first.serves_calls)
    return [process for role in roles for process in job.roles[role].values()]


def going_down_at(job: JobState) -> float:
    """From then on the runtime ends the job's workers by any means."""
    ends = [_driver_left_at(driver) for driver in drivers_of(job)]
    signalled = job.signalled.time if job.signalled else math.inf
    return min(max(ends, default=math.inf), signalled, job.ended.time if job.ended else math.inf)


def _driver_left_at(driver: ProcessState) -> float:
    moments = [moment.time for moment in (driver.fatal, driver.exit_snapshot, driver.ended) if moment]
    if driver.exit_snapshot and driver.exit_snapshot.exiting:
        moments.append(driver.exit_snapshot.exiting.time)
    if driver.phase == "shutdown":
        moments.append(driver.phase_began)
    return min(moments, default=math.inf)


def last_error(driver: ProcessState) -> ExceptionSeen | None:
    """What it died of. A launcher such as Hydra prints the exception itself, and then exits."""
    exiting = driver.exit_snapshot.exiting if driver.exit_snapshot else None
    if driver.fatal or exiting is None or not exiting.code:
        return driver.fatal
    handled = (each for each in reversed(driver.exceptions) if each.raised.fate == "handling")
    return next((each for each in handled if abs(each.time - exiting.time) < _NOTICED_WITHIN_SECONDS), None)


def died_by_itself(worker: ProcessState, before: float) -> bool:
    """By a signal or its own call of exit, while the job still had use for it."""
    snapshot, ended = worker.exit_snapshot, worker.ended
    if not (snapshot and ended) or failed_at(worker) > before:
        return False
    if snapshot.frames_from == "crash" or (snapshot.exiting and snapshot.exiting.code and snapshot.calls):
        return True
    return ended.code not in (None, 0, _DISMISSED)


def has_just_ended(job: JobState, stall: Finding) -> bool:
    """Its culprit is a worker whose end the driver may be about to fail of. That is not the job moving again."""
    culprits = [*map(job.ranks.get, stall.ranks), *map(job.processes.get, stall.workers)]
    ends = [each.ended.time for each in culprits if each and each.serves_calls and each.ended]
    return stall.kind == "stall" and any(job.now - end < _TOGETHER_SECONDS for end in ends)


def _follow_the_error(job: JobState, driver: ProcessState) -> None:
    error = last_error(driver)
    origin = error.raised.origin if error else None
    if error is None or origin is None:
        return
    culprit = driver.passes_on or _find(job, origin, error.time)
    if culprit is None:
        return
    driver.passes_on = culprit
    if origin.failure == "raised":
        culprit.fatal = culprit.fatal or _last_call_error(culprit, error.time)
    culprit.is_charged = True
    job.regroup()  # it may have left its number to a successor
    if culprit.has_rank:
        for peer in job.roles[culprit.role].values():
            if not peer.is_charged:
                _charge_with(culprit, peer, error.time)


def _find(job: JobState, origin: Origin, time: float) -> ProcessState | None:
    """None until its own report has come. A pid alone may be that of a process on any node."""
    workers = [each for each in job.processes.values() if each.serves_calls and job.is_current_rank(each)]
    named = [each for each in workers if _is_named(each, origin)]
    if origin.failure == "raised":
        errors = {each: error.time for each in named if (error := _last_call_error(each, time))}
        return max(errors, key=errors.__getitem__, default=None)
    if origin.pid or origin.actor_id:
        dead = [each for each in named if each.ended and each.exit_snapshot]
    else:
        dead = [each for each in workers if died_by_itself(each, time + _NOTICED_WITHIN_SECONDS)]
        # The runtime kills the other workers soon after, but at rest.
        dead = [each for each in dead if each.exit_snapshot and each.exit_snapshot.calls]
    return max(dead, key=failed_at, default=None)


def _is_named(process: ProcessState, origin: Origin) -> bool:
    has_its_id = process.worker is not None and origin.actor_id in ("", process.worker.actor_id)
    return has_its_id and origin.pid in (0, process.pid)


def _charge_with(culprit: ProcessState, peer: ProcessState, told_at: float) -> None:
    """The driver hears of one rank, which may only have lost a peer that failed before it."""
    began = failed_at(culprit)
    error = _last_call_error(peer, told_at)
    has_lost_a_peer = culprit.fatal is not None and _is_about_peers(culprit.fatal)
    if died_by_itself(peer, min(told_at, began) + (_NOTICED_WITHIN_SECONDS if has_lost_a_peer else 0.0)):
        peer.is_charged = True
    elif error and (abs(error.time - began) < _TOGETHER_SECONDS or (has_lost_a_peer and rests_since(peer, error))):
        is_alike = culprit.fatal is not None and error.raised.frames[:1] == culprit.fatal.raised.frames[:1]
        if has_lost_a_peer or is_alike or _is_about_peers(error):
            peer.fatal, peer.is_charged = error, True


def _charge_the_awaited(ranks: list[ProcessState], down_at: float) -> None:
    """The driver may be waiting for a rank that waits for the failed one, and so never hear of it."""
    for rank in ranks:
        if rank.is_charged and rank.fatal and not (rank.ended or rests_since(rank, rank.fatal)):
            rank.fatal, rank.is_charged = None, False  # it has been called again
    suspects = list(_suspects(ranks, down_at))
    if not suspects:
        return
    waiting = [rank for rank in ranks if not (rank.ended or rank.is_resting) and waits_at_work(rank)]
    if any(rank.heartbeat and (rank.heartbeat.in_collective or _has_enqueued(rank)) for rank in waiting):
        for rank, error in suspects:
            rank.fatal, rank.is_charged = error, True


def _suspects(ranks: list[ProcessState], down_at: float) -> Iterator[tuple[ProcessState, ExceptionSeen | None]]:
    for rank in ranks:
        if rank.is_charged:
            continue
        error = _last_call_error(rank, math.inf) if rank.is_resting else None
        if died_by_itself(rank, down_at):
            yield rank, None
        elif error and not rank.ended and rests_since(rank, error):
            yield rank, error


def _has_enqueued(rank: ProcessState) -> bool:
    return any(group.is_pending for group in (rank.heartbeat.collectives if rank.heartbeat else None) or ())


def _last_call_error(worker: ProcessState, before: float) -> ExceptionSeen | None:
    errors = (each for each in reversed(worker.exceptions) if each.raised.fate == "call")
    earlier = [each for each in errors if each.time < before + _NOTICED_WITHIN_SECONDS]
    # The driver's cleanup may make further calls fail.
    return next((each for each in earlier if each.time <= before), earlier[-1] if earlier else None)


def rests_since(worker: ProcessState, error: ExceptionSeen) -> bool:
    beat = worker.heartbeat
    return beat is not None and beat.time - beat.silence < error.time + _NOTICED_WITHIN_SECONDS


def _is_about_peers(error: ExceptionSeen) -> bool:
    text = error_texts.text_of(error.raised)
    return error_texts.is_of_communication(text, error.in_collective) and error_texts.tells_of_a_lost_peer(text)
