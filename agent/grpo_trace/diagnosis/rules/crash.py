"""A death: the first rank to fail and its line, apart from the ranks that followed."""

import signal
from collections.abc import Iterator
from dataclasses import replace

from grpo_trace.diagnosis.code import locate
from grpo_trace.diagnosis.deaths import Death, describe_death
from grpo_trace.diagnosis.failures import (
    aborted_wait,
    could_not_connect,
    failed_at,
    first_raised_at,
    is_teardown,
    lost_its_peer,
    timed_out_rank,
    was_told_to_end,
)
from grpo_trace.diagnosis.graph import WaitGraph
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.limits import SHORTEST_LIMIT
from grpo_trace.diagnosis.logs.phrasing import current_step
from grpo_trace.diagnosis.lost_nodes import LostNodes, find_lost_nodes
from grpo_trace.diagnosis.phrases import exception_evidence, placed, site, wrong_blame
from grpo_trace.diagnosis.result import Result, result_of
from grpo_trace.diagnosis.rules import parted_ways
from grpo_trace.diagnosis.rules.gpu_health import gravest_fault, ruled_out_gpus
from grpo_trace.diagnosis.rules.learning.death_after_nan import traced_back
from grpo_trace.diagnosis.rules.learning.death_in_batch import with_its_batch
from grpo_trace.diagnosis.rules.worker_deaths import with_its_call
from grpo_trace.diagnosis.verdict import Verdict, message, messages, with_defaults, without
from grpo_trace_collectors import accelerators
from grpo_trace_model.findings import Message, Severity, Wording
from grpo_trace_model.observations import ExceptionSeen
from grpo_trace_model.process import signal_name

# Long enough for the report of a rank's death to arrive after that of the peer that noticed it.
_SETTLING_SECONDS = 1.5
# A scheduler's SIGKILL follows its SIGTERM within this time, and errors in between come of winding down.
_AFTER_A_SIGNAL_SECONDS = 300
_ALL_LOST_SECONDS = 20
# torchrun gives the other ranks 30 s to end. What becomes of a final save is known only when they have.
_LAST_RANKS_SECONDS = 35
_PLACES_SHOWN = 3
# NCCL's watchdog can take a minute from a GPU's error to its abort.
_GPU_ERROR_SECONDS = 120
_MAY_COME_FROM_THE_GPU = ("aborted", "watchdog_abort", "illegal_access", "gpu_ecc", "gpu_link_error")


def judge(job: JobState) -> Iterator[Verdict]:
    if job.is_being_killed or timed_out_rank(job) is not None or any(each.passes_on for each in job.ranks.values()):
        return
    failed = [] if is_teardown(job) else sorted(job.failed_ranks, key=failed_at)
    first_failure = failed_at(failed[0]) if failed else job.now
    if job.signalled and 0 <= first_failure + 1 - job.signalled.time < _AFTER_A_SIGNAL_SECONDS:
        yield _terminated(job, job.signalled.signal)
        return
    if not failed:
        yield from _launcher_failed(job)
        yield from _all_nodes_lost(job)
        return
    if job.ended is None and job.now - first_failure < _SETTLING_SECONDS:
        return
    if was_told_to_end(failed[0]):
        code = failed[0].ended.code if failed[0].ended and not failed[0].fatal else None
        yield _terminated(job, -code if code else signal.SIGINT)
        return
    if parted := parted_ways.death(job):
        yield _verdict(job, *parted, "critical", messages(wrong_blame(job, parted[1])))
        return
    own = _failed_by_themselves(job, failed)
    if not own:
        yield _lost_a_peer(job, failed[0])
        return
    result = result_of(job)
    is_open = job.ended is None and not all(process.ended for process in job.ranks.values())
    if result and result.is_trained and is_open and job.now - first_failure < _LAST_RANKS_SECONDS:
        return
    if result and result.whole:
        yield _died_after_the_end(job, own, result)
    else:
        yield _aborted_by_gloo(job, own[0]) or _aborted_without_a_reason(job, own) or _died(job, own, result)


def _failed_by_themselves(job: JobState, failed: list[ProcessState]) -> list[ProcessState]:
    """Without the ranks that lost a peer, and those that the launcher ended after the first failure."""
    told_at = min((failed_at(process) for process in failed if was_told_to_end(process)), default=job.now + 1)
    followed_from = min(told_at, failed_at(failed[0]) + _SETTLING_SECONDS)
    own = [process for process in failed if not (lost_its_peer(process) or was_told_to_end(process))]
    return [process for process in own if process.fatal or failed_at(process) < followed_from]


def _aborted_by_gloo(job: JobState, process: ProcessState) -> Verdict | None:
    """gloo's own thread aborts the rank that is sent more than it expects, which need not be the odd one."""
    snapshot, ended = process.exit_snapshot, process.ended
    if not (snapshot and ended and ended.code == -signal.SIGABRT and process.facts.backend == "gloo"):
        return None
    if process.fatal or not snapshot.in_collective or snapshot.frames_from == "crash":
        return None
    peer = next((other.fatal for other in job.ranks.values() if other.fatal and lost_its_peer(other)), None)
    death = Death(
        "aborted_in_collective",
        message("crash.gloo_abort", ranks=(process.rank or 0,)),
        (message("crash.gloo_sizes"),),
        (message("crash.compare_sizes"),),
        snapshot.step,
        snapshot.phase,
        locate([peer.raised.frames]) if peer else None,
        peer.source if peer else "",
    )
    return _verdict(job, death)


def _aborted_without_a_reason(job: JobState, own: list[ProcessState]) -> Verdict | None:
    """NCCL's watchdog aborts a rank that only waited, and an excerpt of a log may lack the lines that say so."""
    if job.visibility.processes or (job.logs.read and job.logs.read.is_finished):
        return None
    _, death, ranks = _first_death(job, own)
    if death.cause != "aborted" or death.frame or any(process.fatal for process in job.ranks.values()):
        return None
    summary = placed(message("logs.aborted", ranks=ranks, signal=-signal.SIGABRT), death.step, None)
    wording = Wording(summary, (message("logs.aborted_why"),), (), (message("logs.give_every_log"),))
    return Verdict("crash", "aborted", "critical", wording, step=death.step, evidence=death.evidence)


def _first_death(job: JobState, own: list[ProcessState]) -> tuple[ProcessState, Death, tuple[int, ...]]:
    """With the ranks that died alike."""
    own = sorted(own, key=first_raised_at)
    deaths = [with_its_batch(job, process, describe_death(job, process)) for process in own]
    deaths = [with_its_call(job, process, death) for process, death in zip(own, deaths, strict=True)]
    death = deaths[0]
    ranks = []
    for process, other in zip(own, deaths, strict=True):
        if process.rank is not None and (other.cause, other.frame) == (death.cause, death.frame):
            ranks.append(process.rank)
    return own[0], death, tuple(sorted(ranks))


def _died_after_the_end(job: JobState, own: list[ProcessState], result: Result) -> Verdict:
    """A signal as the process exits has cost nothing. An error has kept the rest of the script from running."""
    first, death, culprits = _first_death(job, own)
    is_an_error = first.fatal is not None or death.cause == "exit_code"
    death = replace(
        death,
        summary=message("result.summary", what=with_defaults(death.summary, ranks=culprits)),
        why=(result.why, *death.why),
        advice=(message("result.rest_not_run" if is_an_error else "result.use_it"),),
        step=None,
        evidence={**death.evidence, "result_is_whole": True, "checkpoint": result.whole},
    )
    return _verdict(job, death, culprits, "warning" if is_an_error else "info")


def _died(job: JobState, own: list[ProcessState], result: Result | None) -> Verdict:
    first, death, culprits = _first_death(job, own)
    death = _aborted_by_the_watchdog(job, first, death)
    if death.cause == "watchdog_abort" and (peers := _died_meanwhile(job, own, first)):
        first, death, culprits = _first_death(job, peers)
    elif death.cause == "watchdog_abort":
        death, culprits = _with_a_peers_fault(job, first, death, culprits)
    death = _with_gpu_fault(job, first, death)
    identity = first.identity
    # A launcher restarts nothing until the failed rank has exited.
    lingers = not first.ended and job.now - failed_at(first) > SHORTEST_LIMIT
    will_restart = bool(identity and identity.restarts_left) and not (lingers or job.failed_end)
    is_plain_exit = death.cause == "exit_code" and bool(identity and identity.presumed)
    return _verdict(
        job,
        death,
        culprits,
        "info" if will_restart or is_plain_exit else "critical",
        messages(
            result.why if result else None,
            wrong_blame(job, culprits),
            message("crash.will_restart") if will_restart else None,
        ),
    )


def _aborted_by_the_watchdog(job: JobState, process: ProcessState, death: Death) -> Death:
    """A rank that timed out does not come here. One whose own code aborts has its frames from the crash."""
    wait, snapshot = aborted_wait(job, process), process.exit_snapshot
    if wait is None or process.facts.backend == "gloo" or (snapshot and snapshot.frames_from == "crash"):
        return death
    if wait.timeout:
        early = message("watchdog.early", silence=wait.seconds, timeout=wait.timeout)
    else:
        early = message("watchdog.probably_early", silence=wait.seconds)
    why = (early, message("watchdog.why"), *death.why)
    advice = (message("advice.watchdog_abort"),)
    return replace(death, cause="watchdog_abort", summary=message("watchdog.summary"), why=why, advice=advice)


def _died_meanwhile(job: JobState, own: list[ProcessState], aborted: ProcessState) -> list[ProcessState]:
    """The ranks whose own death may have broken the aborted rank's connection, though it was noticed later."""
    near = [process for process in own if failed_at(process) < failed_at(aborted) + _SETTLING_SECONDS]
    return [process for process in near if describe_death(job, process).cause not in ("aborted", "exception")]


def _with_a_peers_fault(
    job: JobState, aborted: ProcessState, death: Death, culprits: tuple[int, ...]
) -> tuple[Death, tuple[int, ...]]:
    """The watchdog also aborts a healthy rank when its peer's node or GPU is gone."""
    noticed = message("watchdog.noticed", ranks=culprits)
    if lost := find_lost_nodes(job):
        return _of_lost_nodes(lost, noticed, death.step, death.phase), lost.ranks
    faults = [(gpu, gravest_fault(gpu, job.now)) for gpu in job.gpus if gpu.ranks]
    broken = [(gpu, fault) for gpu, fault in faults if fault and fault.hardware_advice]
    if not broken or any(aborted.rank in gpu.ranks for gpu, _ in broken):
        return death, culprits
    gpu, fault = broken[0]
    summary = message("gpu.summary", index=gpu.state.index, ranks=gpu.ranks, what=fault.what)
    return Death("peer_gpu_fault", summary, (noticed,), messages(fault.hardware_advice), death.step, None), gpu.ranks


def _with_gpu_fault(job: JobState, process: ProcessState, death: Death) -> Death:
    """Adds what the driver reported of the rank's own GPU."""
    is_gpu_error = (
        death.cause == "exception" and process.fatal and accelerators.ERROR.match(process.fatal.raised.message)
    )
    gpu = job.gpu_of(process.rank) if process.rank is not None else None
    if gpu is None or not (is_gpu_error or death.cause in _MAY_COME_FROM_THE_GPU):
        return death
    fault = gravest_fault(gpu, failed_at(process) - _GPU_ERROR_SECONDS)
    if fault is None:
        return death
    why = (*death.why, message("crash.own_gpu", index=gpu.state.index, what=fault.what))
    return replace(death, why=why, advice=messages(fault.hardware_advice) or death.advice)


def _lost_a_peer(job: JobState, first: ProcessState) -> Verdict:
    """No rank that we can see failed by itself."""
    fatal, ranks = first.fatal, (first.rank or 0,)
    assert fatal
    error = message("crash.peer_error", ranks=ranks, text=fatal.raised.message)
    if lost := find_lost_nodes(job):
        will_restart = bool(first.identity and first.identity.restarts_left) and not job.failed_end
        death = _of_lost_nodes(lost, error, fatal.step, fatal.phase)
        return _verdict(job, death, lost.ranks, "warning" if will_restart else "critical")
    gone = [process for process in job.ranks.values() if process.ended or process.phase == "shutdown"]
    gone = [process for process in gone if not process.has_failed]
    if gone:
        exiting = gone[0].exit_snapshot.exiting if gone[0].exit_snapshot else None
        leavers = tuple(process.rank or 0 for process in gone)
        why = (message("left.why", ranks=leavers), error)
        frame = locate([exiting.frames]) if exiting else None
        death = Death(
            "rank_left_early", message("left.exited"), why, (message("left.advice"),), fatal.step, fatal.phase, frame
        )
        death = parted_ways.with_caught_error(death, gone[0])
        return _verdict(job, death, leavers, "critical", messages(wrong_blame(job, leavers)))
    is_starting = all((process.step or 0) <= 1 for process in job.ranks.values())
    if could_not_connect(first) and is_starting and len(job.ranks) == job.world_size:
        return _verdict(job, _no_connection(first, fatal))
    if job.visibility.reach == "given_files":
        unseen, advice = message("logs.peer_unseen"), message("logs.give_every_log")
    else:
        unseen, advice = message("crash.peer_unseen"), message("crash.look_elsewhere")
    summary = message("crash.lost_peer", ranks=ranks)
    return _verdict(job, Death("lost_peer", summary, (error, unseen), (advice,), fatal.step, fatal.phase))


def _of_lost_nodes(lost: LostNodes, why: Message, step: int | None, phase: str | None) -> Death:
    return Death(lost.cause, lost.summary, (*lost.why, why), lost.advice, step, phase, evidence=lost.evidence)


def _no_connection(first: ProcessState, fatal: ExceptionSeen) -> Death:
    is_gloo = "gloo" in f"{first.facts.backend} {fatal.raised.message}".lower()
    return Death(
        "transport",
        message("unconnected.summary", ranks=(first.rank or 0,)),
        (message("unconnected.why", text=fatal.raised.message),),
        (message("transport.gloo" if is_gloo else "transport.nccl"),),
        fatal.step,
        fatal.phase,
        locate([fatal.raised.frames]),
        fatal.source,
        evidence=exception_evidence(fatal.raised),
    )


def collective_timeout(job: JobState, graph: WaitGraph, victim: int) -> Verdict:
    """A rank's collective timed out while the ranks that it waited for were at work."""
    if parted := parted_ways.death(job):
        return _verdict(job, *parted)
    roots = [root for root in graph.roots() if victim in root.waiting and root.shape == "rank"]
    busy = tuple(rank for root in roots for rank in root.ranks)
    process = graph.ranks[busy[0] if busy else victim]
    frame, source = process.history.last_line
    why = message("timeout.why", ranks=(victim,), silence=graph.ranks[victim].silence)
    if job.visibility.timing == "moment":
        why = message("stall.timed_out", ranks=(victim,))
    death = Death(
        "collective_timeout",
        message("timeout.summary" if busy else "crash.lost_peer", ranks=busy or (victim,)),
        (why,),
        (message("timeout.advice"),),
        process.step,
        process.phase,
        frame,
        source,
    )
    return _verdict(job, death, busy, "critical", messages(wrong_blame(job, busy)))


def _launcher_failed(job: JobState) -> Iterator[Verdict]:
    failed = [process for process in job.launchers if process.fatal and not was_told_to_end(process)]
    failed = [process for process in failed if (end := job.nodes[process.node].ended) and end.code]
    if failed and job.failed_end:
        yield _verdict(job, describe_death(job, min(failed, key=failed_at)))


def _all_nodes_lost(job: JobState) -> Iterator[Verdict]:
    """Only a hub that runs apart lives to see this."""
    are_all_lost = all(node.lost and job.now - node.lost.time > _ALL_LOST_SECONDS for node in job.nodes.values())
    if are_all_lost and (lost := find_lost_nodes(job)):
        step = next(iter(job.ranks.values())).step
        yield _verdict(job, _of_lost_nodes(lost, message("absent.whole_job"), step, None), lost.ranks, "warning")


def _terminated(job: JobState, number: int) -> Verdict:
    """Only a note for someone who pressed Ctrl-C or is ending a stalled job, and while the job may yet end well."""
    is_stalled = any(finding.kind == "stall" for finding in job.open_findings)
    is_unexpected = bool(job.failed_end) and number != signal.SIGINT and not job.stall_alarms
    process = next(iter(job.ranks.values()), None)
    step = (process.exit_snapshot or process).step if process else None
    sender = job.signalled.sender if job.signalled else ""
    why = messages(message("terminated.sender", sender=sender) if sender else None)
    advice = messages(message("terminated.hangup" if number == signal.SIGHUP else "terminated.advice"))
    if job.visibility.timing == "whole_run":
        why += (message("terminated.stalled" if is_stalled else "terminated.no_fault"),)
    else:
        read = job.logs.read
        has_errors = read is not None and any(error.is_late for error in read.errors)
        why += (message("logs.terminated_beside_error" if has_errors else "logs.terminated"), *_interrupted_at(job))
        step = step or (current_step(read) if read else None)
        advice = (*(() if number == signal.SIGINT else advice), message("logs.trace_stall"))
    death = Death(
        "terminated",
        message("terminated.summary", signal=-number),
        why,
        advice,
        step,
        None,
        evidence={"signal": signal_name(-number) or str(number)},
    )
    return _verdict(job, death, (), "warning" if is_unexpected else "info")


def _interrupted_at(job: JobState) -> list[Message]:
    places = job.logs.read.interrupted if job.logs.read else ()
    return [message("logs.interrupted", ranks=(rank,), site=site(frame)) for rank, frame in places[:_PLACES_SHOWN]]


def survivors_hang(job: JobState) -> bool:
    survivors = [process for process in job.ranks.values() if not (process.ended or job.nodes[process.node].lost)]
    return bool(survivors) and all(process.silence > (job.stall_after or SHORTEST_LIMIT) for process in survivors)


def _may_all_fail(job: JobState, death: Death, culprits: tuple[int, ...], others: tuple[int, ...]) -> bool:
    """Most ranks in a log raised one error at start-up, and the launcher did not wait for the slower ones."""
    if job.visibility.processes or death.step or death.frame is None or len(culprits) < max(len(others), 2):
        return False
    return not any(job.ranks[rank].fatal for rank in others)


def _verdict(
    job: JobState,
    death: Death,
    culprits: tuple[int, ...] = (),
    severity: Severity = "critical",
    more: tuple[Message, ...] = (),
) -> Verdict:
    death = traced_back(job, death)
    is_a_world = all(process.has_rank for process in job.ranks.values())
    waiting = without(job.ranks, culprits) if death.cause != "terminated" and is_a_world else ()
    summary = with_defaults(death.summary, ranks=culprits)
    if culprits and waiting and "result_is_whole" not in death.evidence and death.cause != "stopped_by_guard":
        key = "crash.with_the_rest" if _may_all_fail(job, death, culprits, waiting) else "crash.with_followers"
        summary = message(key, what=summary, waiting=waiting)
    if job.visibility.processes:
        ruled_out = messages(
            message("ruled_out.earlier_failure") if len(job.ranks) > 1 else None,
            message("ruled_out.signal") if death.cause != "terminated" and not job.signalled else None,
            ruled_out_gpus(job),
        )
    else:
        ruled_out = messages(message("logs.no_earlier_failure") if culprits and len(job.ranks) > 1 else None)
    return Verdict(
        "crash",
        death.cause,
        severity,
        Wording(death.placed(summary), death.why + more, death.ruled_out + ruled_out, death.advice),
        culprits,
        waiting,
        death.phase,
        death.step,
        death.frame,
        death.source,
        death.evidence,
        may_kill=severity == "critical" and survivors_hang(job),
    )
