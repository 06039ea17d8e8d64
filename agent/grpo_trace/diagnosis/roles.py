"""A job with several roles, such as an actor and a critic. Each role is judged alone, and may be waiting for another.

Unless the roles make remote calls, no wait is followed from one into another. So a wait that another role could end
gets the benefit of the doubt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from grpo_trace.diagnosis import rankless
from grpo_trace.diagnosis.failures import failed_at
from grpo_trace.diagnosis.graph import WaitGraph, WaitRoot
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.limits import PROOF_SECONDS
from grpo_trace.diagnosis.remote_graph import RemoteGraph
from grpo_trace.diagnosis.verdict import Verdict, message

# No other role ends these by handing over work.
_OWN_WAITS = ("running", "request", "retrying", "stopped", "cycle", "file_lock", "disk", "collective")
# A driver or a launcher takes its other roles down within this time of a failure.
_TEARDOWN_SECONDS = 60

RoleVerdicts = tuple[JobState, list[Verdict]]


def may_wait_for_another_role(job: JobState, root: WaitRoot) -> bool:
    return _waits_for_work(job, root) and any(map(_is_at_work, _other_roles(job)))


def combine(judged: Sequence[RoleVerdicts], remote: RemoteGraph) -> Iterator[Verdict]:
    """The verdicts of all roles, each with its role's name. One about the whole job is given once, without a name."""
    judged = _without_later_crashes(judged)
    busy = [job for job, verdicts in judged if _is_at_work(job, remote) and not any(each.may_kill for each in verdicts)]
    given: set[tuple[str, str, str]] = set()
    # Only a role that has stalled can say of a signal to the whole job that it came after a stall.
    for job, verdicts in sorted(judged, key=lambda each: not each[0].stall_alarms):
        for verdict in verdicts:
            verdict = _sparing(busy, job, verdict)
            if not _is_about_the_job(verdict):
                yield _with_role(rankless.named(job, verdict), job)
            elif (key := (verdict.kind, verdict.cause, verdict.topic)) not in given:
                given.add(key)
                yield verdict


def _sparing(busy: Sequence[JobState], job: JobState, verdict: Verdict) -> Verdict:
    """Holds back a kill that would end the work of other roles.

    A role that does not train may be a server, whose idle loop looks like work. Like an untraced server, it is spared
    only while the limit is a learned one and nothing is proven.
    """
    if not verdict.may_kill:
        return verdict
    is_certain = verdict.kind == "crash" or verdict.evidence.get("proven") or job.stall_after is not None
    spared = next((other for other in busy if _trains(other) or not is_certain), None)
    if spared is None:
        return verdict
    wording = verdict.wording
    if job.kill_on_stall:
        wording = msgspec.structs.replace(wording, why=(*wording.why, message("role.spared", role=spared.role)))
    return replace(verdict, may_kill=False, wording=wording)


def _trains(job: JobState) -> bool:
    return any(process.counts_steps for process in job.ranks.values())


def _other_roles(job: JobState) -> list[JobState]:
    return [job.of_role(role) for role in job.roles if role != job.role]


def _waits_for_work(job: JobState, root: WaitRoot) -> bool:
    """It is blocked outside every phase, on something like a queue, a socket or a sleep."""
    if root.shape != "rank" or not root.ranks:
        return False
    process = job.ranks[root.ranks[0]]
    if process.ended or process.phase is not None or process.chain is None:
        return False
    return process.chain.end.blocker not in _OWN_WAITS and (process.chain.end.blocker != "idle" or not root.waiting)


def _is_at_work(job: JobState, remote: RemoteGraph | None = None) -> bool:
    """It makes progress, or is silent for a reason of its own."""
    if remote and (is_at_work := remote.is_at_work(job.role)) is not None:
        return is_at_work
    alive = [process for process in job.ranks.values() if not (process.ended or job.nodes[process.node].lost)]
    alive = [process for process in alive if not process.is_resting]
    if not alive:
        return False
    if any(process.silence < PROOF_SECONDS for process in alive):
        return True
    roots = WaitGraph(job.ranks, job.world_size, job.out_of_touch).roots()
    return not all(_waits_for_work(job, root) for root in roots)


def _without_later_crashes(judged: Sequence[RoleVerdicts]) -> list[RoleVerdicts]:
    """Of roles that go down together, only the first to fail has a crash to report."""
    failures = {job.role: min(map(failed_at, job.failed_ranks)) for job, _ in judged if job.failed_ranks}
    crashed = [job.role for job, verdicts in judged if job.role in failures and any(map(_is_fault, verdicts))]
    kept = []
    for job, verdicts in judged:
        own = failures.get(job.role)
        if own is None:  # its crash can only be the launcher's
            follows = bool(crashed) and not any(each.evidence.get("is_outlived") for each in verdicts)
        else:
            follows = any(0 < own - failures[role] < _TEARDOWN_SECONDS for role in crashed)
        kept.append((job, [each for each in verdicts if not (follows and each.kind == "crash")]))
    return kept


def _is_fault(verdict: Verdict) -> bool:
    return verdict.kind in ("crash", "stall") and verdict.severity != "info"


def _is_about_the_job(verdict: Verdict) -> bool:
    if verdict.ranks or verdict.waiting:
        return False
    return verdict.kind in ("stall", "crash", "gpu") or verdict.phase == "rendezvous"


def _with_role(verdict: Verdict, job: JobState) -> Verdict:
    summary = message("role.summary", role=job.role, what=verdict.wording.summary)
    wording = msgspec.structs.replace(verdict.wording, summary=summary)
    return replace(verdict, role=job.role, attempt=job.attempt, wording=wording)
