"""What a worker's death says beyond any process's, and a note on one that the job has outlived."""

import signal
from collections.abc import Iterator
from dataclasses import replace

from grpo_trace.diagnosis.code import locate
from grpo_trace.diagnosis.deaths import Death, describe_death
from grpo_trace.diagnosis.failures import failed_at
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.phrases import site
from grpo_trace.diagnosis.verdict import Verdict, message, messages, with_defaults
from grpo_trace.diagnosis.worker_failures import died_by_itself, drivers_of, going_down_at, last_error
from grpo_trace_model.findings import Message, Wording
from grpo_trace_model.process import HostMemory

# Long enough for the driver's error to come, and to tell a teardown whose start is reported late.
_SETTLING_SECONDS = 5.0
_NOTED_SECONDS = 60.0
# Ray's memory monitor acts at 95% by default, and the last reading may be some seconds old.
_FULL_SHARE = 0.9


def with_its_call(job: JobState, worker: ProcessState, death: Death) -> Death:
    if not worker.serves_calls:
        return death
    driver = next((driver for driver in drivers_of(job) if driver.passes_on is worker), None)
    error = last_error(driver) if driver else None
    origin = error.raised.origin if error else None
    if not worker.fatal:
        death = _without_an_exception(job, worker, death, origin is not None and origin.failure == "out_of_memory")
    fate = message("remote_death.unheard") if worker.is_charged and worker.fatal else None
    if error:
        fate = message("remote_death.passed_on", site=site(locate([error.raised.frames])))
    return replace(death, why=(*death.why, *messages(fate)))


def _without_an_exception(job: JobState, worker: ProcessState, death: Death, is_for_memory: bool) -> Death:
    code = worker.ended.code if worker.ended else None
    calls = worker.exit_snapshot.calls if worker.exit_snapshot else ()
    if calls:
        doing = message("remote_death.in_call", function=calls[0].name, age=calls[0].age)
    else:
        doing, death = message("remote_death.at_rest"), replace(death, frame=None, source="", why=())
    why = (doing, *death.why)
    full = _full_memory(job, worker) if code == -signal.SIGKILL and death.cause == "killed" else None
    if is_for_memory or full:
        reason = message("remote_death.memory_monitor")
        if full and not is_for_memory:
            reason = message("remote_death.full_memory", used=full.used, limit=full.limit)
        return replace(
            death,
            cause="host_out_of_memory",
            summary=message("remote_death.for_memory") if is_for_memory else death.summary,
            why=(reason, *why),
            ruled_out=(),
            advice=(message("remote_death.memory_advice"),),
        )
    if not code:
        return replace(
            death,
            cause="worker_died",
            summary=message("remote_death.died"),
            why=(message("remote_death.no_code"), *why),
            advice=(message("remote_death.read_its_log", pid=worker.pid),),
            evidence={"stack": death.evidence["stack"]},
        )
    if death.cause == "exit_code":  # a worker's output is not the job's
        death = replace(death, advice=(message("remote_death.read_its_log", pid=worker.pid),))
    return replace(death, why=why)


def _full_memory(job: JobState, worker: ProcessState) -> HostMemory | None:
    before = [sample.memory for sample in job.nodes[worker.node].memory if sample.time < failed_at(worker)][-2:]
    return next((memory for memory in before if memory.used >= _FULL_SHARE * memory.limit), None)


def judge(job: JobState) -> Iterator[Verdict]:
    """One note for each role, about its latest death."""
    first = next(iter(job.ranks.values()), None)
    if first is None or not first.serves_calls or job.failed_ranks or job.is_being_killed:
        return
    before = min(going_down_at(job), job.now) - _SETTLING_SECONDS
    dead = [each for each in job.processes.values() if each.ended and each.role == job.role and each.serves_calls]
    dead = [each for each in dead if died_by_itself(each, before) and job.now - failed_at(each) < _NOTED_SECONDS]
    # The runtime kills idle workers that it has no use for.
    dead = [each for each in dead if _was_at_work(each) or _successor(job, each)]
    dead = [each for each in dead if not _has_lost_its_group(job, each)]
    if not dead:
        return
    worker = max(dead, key=failed_at)
    death = with_its_call(job, worker, describe_death(job, worker))
    ranks = (worker.rank or 0,)
    summary = death.placed(with_defaults(death.summary, ranks=ranks))
    why = (*death.why, _sequel(job, _successor(job, worker)))
    yield Verdict(
        "crash",
        death.cause,
        "info",
        Wording(summary, why, death.ruled_out, death.advice),
        ranks,
        phase=death.phase,
        step=death.step,
        frame=death.frame,
        source=death.source,
        evidence={**death.evidence, "node": worker.node, "pid": worker.pid, "is_outlived": True},
    )


def _has_lost_its_group(job: JobState, worker: ProcessState) -> bool:
    """Most likely: it was killed just as the job removed a placement group."""
    if worker.ended is None or worker.ended.code not in (-signal.SIGKILL, -signal.SIGTERM):
        return False
    removals = (time for process in job.processes.values() for time in process.removed_a_group_at)
    return any(abs(failed_at(worker) - time) < _SETTLING_SECONDS for time in removals)


def _was_at_work(worker: ProcessState) -> bool:
    snapshot = worker.exit_snapshot
    return snapshot is not None and (bool(snapshot.calls) or snapshot.frames_from == "crash")


def _successor(job: JobState, worker: ProcessState) -> ProcessState | None:
    """It may have ended since."""
    actor = worker.worker.actor_id if worker.worker else ""
    namesakes = [each for each in job.processes.values() if actor and each.worker and each.worker.actor_id == actor]
    return namesakes[-1] if namesakes and namesakes[-1] is not worker else None


def _sequel(job: JobState, successor: ProcessState | None) -> Message:
    if successor:
        return message("remote_death.restarted", pid=successor.pid)
    return message("remote_death.outlived" if drivers_of(job) else "remote_death.no_driver")
