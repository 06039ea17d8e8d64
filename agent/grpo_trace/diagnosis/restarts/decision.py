"""Whether the job has failed, and whether it is restarted."""

import signal
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from grpo_trace.diagnosis.ignoring import is_ignored
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.limits import PROOF_SECONDS
from grpo_trace.diagnosis.restarts.missing_nodes import has_lost_a_node, most_restarts
from grpo_trace.diagnosis.restarts.prospects import ends_training
from grpo_trace.diagnosis.result import result_of
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.checkpoints import Checkpoint
from grpo_trace_model.findings import SEVERITIES, Finding, Wording
from grpo_trace_model.restarts import Refusal, Restart, RestartPlan

MOST_WITHOUT_PROGRESS = 3
# For the finding on a death to be made, while other nodes still run. That on a final save takes longer.
_VERDICT_SECONDS, _FINAL_SAVE_SECONDS = 2.0, 40.0
_ASKED_TO_END = {
    code
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
    for code in (-number, 128 + number)
}


def has_failed(job: JobState, kill: str) -> bool:
    if kill or ruinous_nan(job) or any(node.ended and node.ended.killed for node in job.nodes.values()):
        return True
    if _waits_for_the_dead(job):
        return True
    if (end := job.first_end) is None or not (end.code or _hidden_crash(job)):
        return False
    result = result_of(job)
    patience = _FINAL_SAVE_SECONDS if result and result.is_trained else _VERDICT_SECONDS
    return job.ended is not None or job.now - end.time >= patience


def ruinous_nan(job: JobState) -> Finding | None:
    nans = (finding for finding in _current_findings(job) if finding.kind == "numerics" and not is_ignored(finding))
    return next((finding for finding in nans if ends_training(finding.evidence)), None)


def cause_of_failure(job: JobState, kill: str) -> Finding | None:
    """A NaN comes before the crash that follows from it."""
    stops = [
        each for each in _current_findings(job) if each.kind == "crash" or (each.kind == "stall" and each.is_alarm)
    ]
    stops.sort(key=lambda each: (each.id == kill, SEVERITIES.index(each.severity), each.kind == "crash"))
    return ruinous_nan(job) or (stops[-1] if stops else None)


def failed_command(job: JobState) -> Verdict | None:
    """For a command that has failed though no rank has, such as a launcher that was killed."""
    end = job.failed_end
    if end is None or end.killed or not end.code or end.code in _ASKED_TO_END or job.signalled:
        return None
    cause = "exit_code" if end.code > 0 else "killed" if end.code == -signal.SIGKILL else "signal"
    wording = Wording(message("restart.command_failed", code=end.code), advice=(message(f"advice.{cause}"),))
    step = max(filter(None, (process.step for process in job.all_ranks)), default=None)
    return Verdict("crash", cause, "critical", wording, step=step, evidence={"exit_code": end.code}, topic="command")


def decide(job: JobState, failure: Finding | None) -> RestartPlan:
    """A plan whose restart has a refusal is not carried out."""
    restart = Restart(job.restarts.launch + 1, most_restarts(job), job.now, job.attempt + 1)
    url = ""
    if failure:
        restart = replace(restart, finding=failure.id, cause=failure.cause, step=failure.step)
        url = str(failure.evidence.get("url") or "")
    plan = with_checkpoints(job, RestartPlan(restart, node_count=len(job.nodes), url=url))
    refusal, nodes = _refusal(job, failure, plan.restart)
    return refused(plan, refusal, nodes) if refusal else plan


def with_checkpoints(job: JobState, plan: RestartPlan) -> RestartPlan:
    points, history = _resume_points(job), job.restarts.history
    of_the_last = (point for point in points if job.checkpoints.training in ("", point.training))
    checkpoint = max(filter(_can_be_resumed, of_the_last), key=lambda point: point.time, default=None)
    failed = job.checkpoints.passed_over()
    tries = history[-1].tries + 1 if history and not _is_newer(checkpoint, history[-1].checkpoint) else 1
    restart = replace(plan.restart, attempt=job.attempt + 1, checkpoint=checkpoint, tries=tries)
    restart = replace(restart, unloadable=failed.path if failed else "")
    return replace(plan, restart=restart, resume_points=points)


def refused(plan: RestartPlan, refusal: Refusal, nodes: Iterable[str] = ()) -> RestartPlan:
    return replace(plan, restart=replace(plan.restart, refusal=refusal, nodes=tuple(sorted(nodes))))


def refusal_by_history(restart: Restart, history: Sequence[Restart]) -> Refusal | None:
    if history and _is_the_same_failure(restart, history[-1]) and not restart.unloadable:
        return "repeats"
    if restart.step is not None and any(_is_the_same_failure(restart, earlier) for earlier in history):
        return "repeats"
    if restart.tries > MOST_WITHOUT_PROGRESS:
        return "no_progress"
    return "used_up" if restart.number > restart.most else None


def nodes_that_left(job: JobState) -> list[str]:
    return [name for name, node in job.nodes.items() if node.ended and not node.ended.may_restart]


def _resume_points(job: JobState) -> tuple[Checkpoint, ...]:
    """A hub that has started anew knows little of earlier attempts, so of their checkpoints the last choice holds."""
    state, last = job.checkpoints, job.restarts.made.get(job.restarts.launch)
    points = tuple(save.checkpoint for save in state.resume_points())
    if last is None:
        return points
    spoilt = {save.path for save in state.saves if save.is_lost or state.is_unfit(save)}
    if failed := state.passed_over():
        spoilt.add(failed.path)
    before = {point.training: point for point in last.plan.resume_points}
    chosen = {training: point for training, point in before.items() if point.path not in spoilt}
    for point in points:
        is_further_back = point.training in before.keys() - chosen.keys() and point.time < before[point.training].time
        if point.time > last.time or is_further_back:
            chosen[point.training] = point
    return tuple(sorted(chosen.values(), key=lambda point: point.time))


def _refusal(job: JobState, failure: Finding | None, restart: Restart) -> tuple[Refusal | None, Iterable[str]]:
    if _was_asked_to_end(job, failure):
        return "signal", ()
    if _has_finished(job, failure, restart.checkpoint):
        return "finished", ()
    if faulty := _nodes_with_a_faulty_gpu(job, failure):
        return "faulty_gpu", faulty
    if failure and failure.restart_helps == "no":
        return "cannot_help", ()
    if restart.checkpoint is None and (good := job.checkpoints.last_good()) and good.checkpoint.way != "unknown":
        return "cannot_resume", ()  # a new beginning would overwrite it, or rotate it away
    if refusal := refusal_by_history(restart, job.restarts.history):
        return refusal, ()
    if not all(node.start and node.start.restarts for node in job.nodes.values()):
        return "not_on_every_node", ()
    if not has_every_node(job):
        return "node_lost" if has_lost_a_node(job) else "not_on_every_node", ()
    if left := nodes_that_left(job):
        return "node_left", left
    return None, ()


def _current_findings(job: JobState) -> list[Finding]:
    def is_current(finding: Finding) -> bool:
        return finding.attempt == (job.of_role(finding.role) if finding.role else job).attempt

    return list(filter(is_current, job.open_findings))


def _hidden_crash(job: JobState) -> bool:
    """A script may exit with 0 whatever became of the training, as one does that pipes it into `tee`."""
    crashes = (each for each in _current_findings(job) if (each.kind, each.severity) == ("crash", "critical"))
    return any(crash.step is not None for crash in crashes)


def _waits_for_the_dead(job: JobState) -> bool:
    """A launcher would give a rank that ignores SIGTERM half a minute, and NCCL would give it ten."""
    crashes = (each for each in _current_findings(job) if (each.kind, each.severity) == ("crash", "critical"))
    if len(job.roles) > 1 or not any(crash.ranks for crash in crashes):
        return False
    beats = [process.heartbeat for process in job.ranks.values() if not process.ended]
    return bool(beats) and all(beat and beat.silence >= PROOF_SECONDS and not beat.saving for beat in beats)


def _was_asked_to_end(job: JobState, failure: Finding | None) -> bool:
    if job.signalled or (failure and failure.cause == "terminated"):
        return True
    ends = [node.ended for node in job.nodes.values() if node.ended]
    return not any(end.killed for end in ends) and failure is None and any(end.code in _ASKED_TO_END for end in ends)


def _has_finished(job: JobState, failure: Finding | None, checkpoint: Checkpoint | None) -> bool:
    if failure and failure.kind == "numerics":
        return False
    if failure and failure.restart_helps == "not_needed":
        return True
    if checkpoint and job.total_steps and (checkpoint.step or 0) >= job.total_steps:
        return True
    if job.all_ranks and all(process.ended and process.ended.code == 0 for process in job.all_ranks):
        return True
    result = result_of(job)
    return result is not None and (bool(result.whole) or result.is_unsaved)


def _nodes_with_a_faulty_gpu(job: JobState, failure: Finding | None) -> set[str]:
    """A GPU that is only slow can go on."""
    faults = [each for each in job.open_findings if each.kind == "gpu" and each.severity == "critical"]
    if failure and failure.restart_helps == "on_another_node" and "lost_nodes" not in failure.evidence:
        faults.append(failure)
    ranks = (job.ranks_meant_by(fault).get(rank) for fault in faults for rank in fault.ranks)
    starts = {process.node: job.nodes[process.node].start for process in ranks if process}
    return {start.host.name if start else node for node, start in starts.items()}


def has_every_node(job: JobState) -> bool:
    nodes = job.nodes.values()
    placements = [node.placed.placement for node in nodes if node.placed]
    if not placements:
        is_one_of_several = any(dict(node.start.variables).get("NNODES", "1") != "1" for node in nodes if node.start)
        return len(job.ranks) >= job.world_size and not is_one_of_several
    if all(placement.is_alone for placement in placements):
        return True
    if expected := max(placement.nodes or 0 for placement in placements):
        return len(nodes) >= max(expected, 2)
    return len(nodes) > 1 and sum(placement.ranks_here or 0 for placement in placements) >= job.world_size


def _can_be_resumed(point: Checkpoint) -> bool:
    return bool(point.flags) or point.way == "variable"


def _is_newer(checkpoint: Checkpoint | None, before: Checkpoint | None) -> bool:
    return checkpoint is not None and (before is None or checkpoint.time > before.time)


def _is_the_same_failure(restart: Restart, earlier: Restart) -> bool:
    """Where steps cannot be seen, a new checkpoint shows that the job got further."""
    if (restart.cause, restart.step) != (earlier.cause, earlier.step):
        return False
    return restart.step is not None or not _is_newer(restart.checkpoint, earlier.checkpoint)
