"""`grpo-trace attach PID [--for SECONDS] [--json]`"""

import math
from collections.abc import Iterator, Sequence

import click

from grpo_trace.cli.answers import as_json_text, json_option
from grpo_trace.console import progress
from grpo_trace.diagnosis.code import is_users
from grpo_trace.diagnosis.engine import Diagnosis
from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace.i18n import rendered, tr
from grpo_trace.sources.attach.job import find_job
from grpo_trace.sources.attach.observations import observe
from grpo_trace.sources.attach.remote_job import find_remote_job
from grpo_trace.sources.attach.watching import USUAL_SECONDS, watch
from grpo_trace.sources.ptrace_access import denial
from grpo_trace.ui.text.attach import render
from grpo_trace_collectors import ptrace
from grpo_trace_model.findings import Finding, Location
from grpo_trace_model.stacks import Frame
from grpo_trace_model.watch import AttachAnswer, Outcome, RankState, RankStatus, Watch


@click.command()
@click.argument("pid", type=click.IntRange(min=1))
@click.option(
    "--for", "seconds", type=float, default=USUAL_SECONDS, metavar="SECONDS", help="How long to watch. Default: 10."
)
@json_option
def command(pid: int, seconds: float, as_json: bool) -> None:
    """Diagnose a running job that was started without grpo-trace. PID is any of its processes. It is only read."""
    if not 1 <= seconds < math.inf:
        raise click.BadParameter("it must be 1 second or more.", param_hint="--for")
    answer = _attach(pid, seconds)
    click.echo(as_json_text(answer) if as_json else render(answer))


def _attach(pid: int, seconds: float) -> AttachAnswer:
    job = find_remote_job(pid) or find_job(pid)
    if rights := ptrace.denied(job.members[0].pid):
        return AttachAnswer("denied", (denial(pid, rights),))
    ranks = tuple(member.rank for member in job.members if member.rank is not None and not member.worker)
    with progress(tr("attach.watching", ranks=ranks, seconds=seconds)):
        return judge(watch(job, seconds))


def judge(watch: Watch) -> AttachAnswer:
    visibility, observations = observe(watch)
    diagnosis, node = Diagnosis("attach", visibility), watch.node.host.name
    for observation in observations:
        diagnosis.observe(node, observation)
    judgement = diagnosis.judge(watch.node.time + visibility.window_seconds)
    findings = sorted(map(rendered, judgement.findings), key=lambda finding: not finding.is_alarm)
    ranks = tuple(_status(diagnosis.job.processes[node, rank.identity.pid]) for rank in watch.ranks)
    unseen = (*_unseen(watch, ranks), *(tr("notice.internal", detail=text) for text in judgement.problems))
    return AttachAnswer(_outcome(findings, ranks), tuple(findings), visibility.window_seconds, ranks, unseen)


def _status(process: ProcessState) -> RankStatus:
    beat, chain = process.heartbeat, process.chain
    rank, role = process.rank if process.has_rank else None, process.role if process.worker else None
    if beat is None or chain is None:
        return RankStatus(rank, process.pid, "ended" if process.ended else "unread", role=role)
    state: RankState
    if chain.end.blocker == "debugger":
        state = "debugger"
    elif process.is_stopped:
        state = "stopped"
    elif process.is_resting and chain.end.blocker == "idle":
        return RankStatus(rank, process.pid, "resting", role=role)
    elif not beat.stands_still:
        state = "moving"
    elif chain.end.remote:
        state = "calling"
    else:
        state = "waiting" if beat.in_collective else "quiet"
    frame = chain.frame
    place = Location(frame.file, frame.line, frame.function.rpartition(".")[2]) if frame else None
    return RankStatus(rank, process.pid, state, beat.phase, place, round(beat.silence, 1), beat.progress, role)


def _outcome(findings: Sequence[Finding], ranks: Sequence[RankStatus]) -> Outcome:
    states = {rank.state for rank in ranks}
    alarms = [finding for finding in findings if finding.is_alarm]
    if alarms:
        return "stalled" if any(alarm.kind == "stall" for alarm in alarms) else "faulty"
    if states == {"ended"}:
        return "ended"
    if "debugger" in states or states - {"ended"} == {"stopped"}:
        return "paused"
    is_doubtful = any(finding.kind == "stall" for finding in findings) or "unread" in states
    return "healthy" if "moving" in states and not is_doubtful else "unsure"


def _unseen(watch: Watch, ranks: Sequence[RankStatus]) -> Iterator[str]:
    here = {rank.identity.rank for rank in watch.ranks if rank.identity.has_rank} | set(watch.exited)
    world = max(rank.identity.world_size or 0 for rank in watch.ranks)
    elsewhere = tuple(sorted(set(range(world)) - here))
    if elsewhere:
        yield tr("attach.unseen.nodes", ranks=elsewhere)
    if any(rank.identity.worker for rank in watch.ranks):
        yield tr("attach.unseen.remote")
    if watch.is_numbered_by_age:
        yield tr("attach.unseen.numbers")
    for rank, status in zip(watch.ranks, ranks, strict=True):
        if status.state == "unread":
            problem = rank.own.stacks_problem
            yield tr("attach.unseen.stacks" if problem else "attach.unseen.late", pid=status.pid, problem=problem)
    for file in sorted({status.location.file for status in ranks if status.location} - watch.sources.keys()):
        if is_users(Frame(file, 0, "")):
            yield tr("attach.unseen.source", file=file)
    for problem in {each.tasks_problem for rank in watch.ranks for each in rank.processes} - {""}:
        yield tr("attach.unseen.coroutines", problem=problem)
    if watch.driver is None:
        yield tr("notice.gpu_stuck")
    elif watch.driver.driver is None:
        yield tr("attach.unseen.gpus", problem=watch.driver.problem)
    elif not any(sample.ranks for sample in watch.gpus):
        yield tr("attach.unseen.gpu_ranks")
    if world > 1:
        yield tr("attach.unseen.collectives")
    yield tr("attach.unseen.past")
