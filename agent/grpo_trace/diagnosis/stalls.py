"""Judging stalls: each end of the wait-for graph is explained, and its silence graded on the ladder."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import msgspec

from grpo_trace.diagnosis import caveats, remote_paths
from grpo_trace.diagnosis.code import is_in_http_client
from grpo_trace.diagnosis.context import circumstances, launcher_phase, ruled_out
from grpo_trace.diagnosis.context import evidence as context_evidence
from grpo_trace.diagnosis.explanation import Explanation, StallContext
from grpo_trace.diagnosis.failures import timed_out_rank
from grpo_trace.diagnosis.graph import CollectiveOp, WaitGraph, WaitRoot, held_up_by
from grpo_trace.diagnosis.history import phase_key
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.ladder import Grade, Ladder, has_timed_out
from grpo_trace.diagnosis.limits import PROOF_SECONDS, Limits, Silence
from grpo_trace.diagnosis.phrases import placed, wrong_blame
from grpo_trace.diagnosis.remote_graph import RemoteGraph
from grpo_trace.diagnosis.restarts.missing_nodes import may_give_up_on_them
from grpo_trace.diagnosis.roles import may_wait_for_another_role
from grpo_trace.diagnosis.rules import END_RULES
from grpo_trace.diagnosis.rules.absent_node import is_at_the_rendezvous
from grpo_trace.diagnosis.rules.crash import collective_timeout
from grpo_trace.diagnosis.verdict import Verdict, message, messages, with_defaults, without
from grpo_trace.diagnosis.waits import Wait, is_at_rest, is_own_program, kind_of
from grpo_trace_model.findings import SEVERITIES, Message, Severity, Wording
from grpo_trace_model.stacks import Frame

_WORTH_A_LOOK_SECONDS = 0.5
_GRAVITY = (None, *SEVERITIES)
_MOST_NOTES_ON_DUMPS = 4


class _Stall(msgspec.Struct, frozen=True, gc=False):
    context: StallContext
    explanation: Explanation
    silence: float
    limit: float
    wait: Wait
    grade: Grade

    @property
    def severity(self) -> Severity | None:
        return self.grade.severity

    @property
    def culprits(self) -> tuple[int, ...]:
        return self.context.root.ranks if self.explanation.culprits is None else self.explanation.culprits

    @property
    def has_waiting_ranks(self) -> bool:
        return bool(self.context.root.waiting) or self.context.root.shape != "rank"

    @property
    def frame(self) -> Frame | None:
        chain = self.context.process.chain
        return self.explanation.frame or (chain.frame if chain else None)


def is_suspended(job: JobState) -> bool:
    ranks = job.all_ranks
    return all(process.is_stopped or process.ended for process in ranks) and not all(p.ended for p in ranks)


def _may_be_woken(job: JobState) -> bool:
    """To a node that has lost the others, its own stopped ranks look like a suspended job."""
    return is_suspended(job) and not may_give_up_on_them(job, min(process.silence for process in job.all_ranks))


def judge(job: JobState, limits: Limits, ladder: Ladder, remote: RemoteGraph) -> Iterator[Verdict]:
    if job.before_failure is not None:
        yield from _after_a_timeout(job, job.before_failure, limits, ladder)
        return
    if job.ended or job.is_being_killed or _is_breaking_up(job) or _may_be_woken(job):
        limits.learn({})
        return
    # A shorter silence neither alarms nor raises a limit.
    least = min(PROOF_SECONDS, job.stall_after or PROOF_SECONDS)
    stalls = list(_stalls(job, job.ranks, limits, ladder, least, remote))
    lost = {name for name, node in job.nodes.items() if node.lost}
    telling = (s for s in stalls if not (s.context.process.is_stopped or s.context.process.node in lost))
    limits.learn({stall.context.process: _silence(stall) for stall in telling})
    if not any(stall.severity for stall in stalls):
        return
    faults = [fault for fault in _faults(stalls) if fault[0].severity]
    if job.visibility.timing == "moment":
        faults = _shown_by_one_moment(job, faults)
    has_culprit = any(fault[0].culprits and fault[0].wait != "peers_work" for fault in faults)
    for fault in faults:
        # Ranks whose collectives cannot be read most likely wait for that culprit, and are no second finding.
        if not (has_culprit and fault[0].context.root.shape == "unclear"):
            yield replace(_verdict(fault, _as_a_note(fault[0])), may_kill=_may_kill(fault[0], stalls))


def _shown_by_one_moment(job: JobState, faults: list[list[_Stall]]) -> list[list[_Stall]]:
    """Ranks at different lines, none of which waits for another, are what a healthy job looks like too."""
    with_waits = [fault for fault in faults if any(stall.has_waiting_ranks for stall in fault)]
    if with_waits:
        return with_waits
    if len(faults) == 1 or has_timed_out(job):
        return faults
    note = Grade("info", math.inf, math.inf)
    return [[msgspec.structs.replace(stall, grade=note) for stall in fault] for fault in faults[:_MOST_NOTES_ON_DUMPS]]


def _is_breaking_up(job: JobState) -> bool:
    """After a signal its processes wake and go one by one, and what is left of it shows no stall as it was."""
    if job.signalled is None or not job.is_winding_down:
        return False
    since = job.signalled.time
    was_stalled = any("silence_seconds" in f.evidence and f.time <= since for f in job.open_findings)
    return was_stalled or any(p.ended and p.ended.time >= since for p in job.processes.values())


def _after_a_timeout(
    job: JobState, ranks: Mapping[int, ProcessState], limits: Limits, ladder: Ladder
) -> Iterator[Verdict]:
    """A rank that gave up on a collective is a victim, and its timeout is the proof of the stall."""
    victim = timed_out_rank(job)
    if victim is None:
        return
    verdicts = (_verdict(fault) for fault in _faults(list(_stalls(job, ranks, limits, ladder))))
    verdict = next((verdict for verdict in verdicts if victim in (*verdict.waiting, *verdict.ranks)), None)
    if verdict is None:
        yield collective_timeout(job, WaitGraph(ranks, job.world_size), victim)
        return
    ending = messages(message("stall.timed_out", ranks=(victim,)), wrong_blame(job, verdict.ranks))
    yield replace(verdict.with_reasons(*ending), severity="critical")


def _stalls(
    job: JobState,
    ranks: Mapping[int, ProcessState],
    limits: Limits,
    ladder: Ladder,
    least: float = 0.0,
    remote: RemoteGraph | None = None,
) -> Iterator[_Stall]:
    """None, unless some rank has been silent for `least` seconds."""
    alive = [process for process in ranks.values() if not process.ended]
    least = max(least, _WORTH_A_LOOK_SECONDS)
    is_awaited = remote is not None and any(map(remote.has_failed_its_waiters, alive))
    if alive and not (is_awaited or any(process.silence >= least or process.stands_still for process in alive)):
        return
    graph = WaitGraph(ranks, job.world_size, job.out_of_touch)
    if alive:
        ends = [(root, root.last_to_stop(ranks)) for root in graph.roots()]
    else:
        ends = [(WaitRoot("rank", (), ()), process) for process in _last_launchers(job)]
    for root, process in ends:
        if process is None:
            continue
        end = remote.end_at(process) if remote else None
        is_waiting = remote is not None and remote.leads_on(process)
        if is_waiting or is_at_rest(process, holds_up_others=bool(root.waiting) or end is not None):
            ladder.note_rest(process)
            continue
        silence = min(_silence_of(process), ladder.since_rest(process))
        if end:
            silence = end.silence(silence)
        if silence < _WORTH_A_LOOK_SECONDS and not process.stands_still:
            continue
        is_alone = root.shape == "rank"
        context = StallContext(job, graph, root, process, process.chain if is_alone else None, not is_alone, end)
        explanation = _explained(context)
        if explanation.culprits:
            context = msgspec.structs.replace(context, process=ranks.get(explanation.culprits[0], process))
        limit = limits.of(job, context.process, explanation.is_first_of_its_kind)
        wait = _wait(context, explanation)
        yield _Stall(context, explanation, silence, limit, wait, ladder.grade(job, process, wait, silence, limit))


def _explained(context: StallContext) -> Explanation:
    for rule in END_RULES:
        try:
            if explanation := rule(context):
                return explanation
        except Exception as error:  # noqa: BLE001  # the next rule may know
            context.job.problems.note(error)
    raise LookupError("no rule explains this wait")


def _last_launchers(job: JobState) -> list[ProcessState]:
    """Those at the rendezvous wait for the others. Once all are there, the last to come stands for them."""
    # A launcher is not watched while it has ranks, so its last heartbeat may be from before them.
    ranks = job.all_ranks
    if not all(process.ended for process in ranks):
        return []
    since = max((p.identity.time for p in ranks if p.identity), default=0.0)
    watched = [
        process
        for process in job.launchers
        if process.heartbeat and process.heartbeat.time >= since and not (process.ended or job.nodes[process.node].lost)
    ]
    on_their_way = [process for process in watched if not is_at_the_rendezvous(process)]
    return on_their_way or sorted(watched, key=lambda process: process.silence)[:1]


def _silence_of(process: ProcessState) -> float:
    if process.heartbeat and process.stopped_since is not None:
        return min(process.silence, process.heartbeat.time - process.stopped_since + 1)
    return process.silence


def _wait(context: StallContext, explanation: Explanation) -> Wait:
    if is_own_program(context.process):
        return "own_program"
    if explanation.is_proven:
        return "proof"
    if context.remote and context.remote.wait:
        return context.remote.wait
    if context.remote is None and may_wait_for_another_role(context.job, context.root):
        return "peers_work"
    if context.chain and context.chain.end.may_receive:
        return "may_receive"
    if explanation.wait:
        return explanation.wait
    return kind_of(context.chain, context.process, context.graph) if context.root.shape == "rank" else "no_deadline"


def _silence(stall: _Stall) -> Silence:
    process, shared = stall.context.process, stall.explanation.shared
    return Silence(
        phase_key(process.phase, process.step),
        stall.silence,
        (stall.explanation.cause, shared.group if isinstance(shared, CollectiveOp) else shared),
        process.heartbeat.failures if process.heartbeat else 0,
        alarmed=stall.severity in ("warning", "critical"),
    )


def _faults(stalls: list[_Stall]) -> list[list[_Stall]]:
    """Ends that wait for the same outside thing, or at the same line, are one fault. The worst comes first."""
    alike: dict[Hashable, list[_Stall]] = defaultdict(list)
    for stall in sorted(stalls, key=lambda stall: (-_GRAVITY.index(stall.severity), -stall.silence)):
        shared = stall.explanation.shared
        alike[(stall.explanation.cause, _place(stall)) if shared is None else shared].append(stall)
    return list(alike.values())


def _place(stall: _Stall) -> Hashable:
    """Code that runs is sampled now at one line and now at another."""
    chain, frame = stall.context.chain, stall.frame
    is_running = chain is not None and chain.end.blocker == "running"
    return (stall.context.process.phase, frame.file) if frame and is_running else frame


def _verdict(fault: list[_Stall], note: Message | None = None) -> Verdict:
    first, context, process = fault[0], fault[0].context, fault[0].context.process
    explanation = first.explanation
    if not context.wants_words:
        explanation = _explained(msgspec.structs.replace(context, wants_words=True))
    culprits = tuple(sorted({rank for stall in fault for rank in stall.culprits}))
    roots = [stall.context.root for stall in fault]
    waiting = without(held_up_by(roots).union(rank for root in roots for rank in root.seen_ranks), culprits)
    job, is_timed = context.job, context.job.visibility.timing != "moment"
    summary = explanation.summary
    if not is_timed and first.wait != "proof":  # a rule's summary tells how long the wait has lasted
        summary = message("logs.holds_up" if culprits else "logs.all_wait")
    summary = with_defaults(summary, ranks=culprits or waiting, silence=first.silence)
    if culprits and waiting:
        summary = message("stall.with_waiting", what=summary, waiting=waiting, ranks=culprits)
    phase = explanation.phase or (process.phase if process.rank is not None else launcher_phase(context))
    step = None if phase == "shutdown" else process.step
    if explanation.step is not None:
        step, phase = explanation.step, None
    within = process.heartbeat.within if process.heartbeat and phase else None
    wording = Wording(
        placed(caveats.summary(job, summary, first.wait), step, phase, within),
        explanation.why
        + circumstances(context)
        + remote_paths.sentences(context.remote)
        + (remote_paths.classes_of(job.ranks) if context.remote else ())
        + messages(note)
        + caveats.why(context, first.wait),
        explanation.ruled_out + ruled_out(context),
        explanation.advice + caveats.advice(context, first.wait),
    )
    evidence = {**_grading_evidence(first), **explanation.evidence, **context_evidence(context)}
    evidence |= remote_paths.evidence(context.remote)
    if within:
        evidence["within"] = within
    return Verdict(
        "stall",
        explanation.cause,
        first.severity or "info",
        wording,
        culprits,
        waiting,
        phase,
        step,
        first.frame,
        explanation.source or process.source_of(first.frame),
        evidence,
        waiting_roles=frozenset(each.role for each in context.remote.waiters) if context.remote else frozenset(),
    )


def _grading_evidence(stall: _Stall) -> dict[str, object]:
    visibility = stall.context.job.visibility
    evidence: dict[str, object] = {"proven": stall.wait == "proof", "wait": stall.wait}
    if visibility.timing == "moment":
        return evidence
    if visibility.timing == "window":
        evidence["watched_seconds"] = visibility.window_seconds
    return {
        "silence_seconds": stall.silence,
        "limit_seconds": stall.limit,
        **evidence,
        "alarm_seconds": _if_finite(stall.grade.alarm_at),
        "kill_seconds": _if_finite(stall.grade.kill_at),
    }


def _if_finite(seconds: float) -> float | None:
    return round(seconds, 1) if math.isfinite(seconds) else None


def _as_a_note(stall: _Stall) -> Message | None:
    """Why it is no alarm, and when it will be."""
    if stall.severity != "info" or stall.context.job.visibility.timing != "whole_run":
        return None
    if math.isinf(stall.grade.alarm_at) or stall.explanation.cause in stall.context.job.ignored:
        return message(f"note.{stall.wait}")
    return message("note.until", reason=message(f"note.{stall.wait}"), alarm=stall.grade.alarm_at)


def _may_kill(stall: _Stall, stalls: list[_Stall]) -> bool:
    job = stall.context.job
    if stall.severity != "critical":
        return False
    if stall.wait == "proof":
        return True
    is_partial = job.hub_lost is not None or not job.sees_every_rank
    if is_partial and not may_give_up_on_them(job, stall.silence, "lost_nodes" in stall.explanation.evidence):
        return False
    if job.stall_after is not None:
        return True
    return not (any(map(_is_saving, job.ranks.values())) or any(map(_may_yet_be_answered, stalls)))


def _is_saving(process: ProcessState) -> bool:
    whole = process.checkpoint.step if process.checkpoint else None
    return bool(process.heartbeat and process.heartbeat.saving) or (process.facts.background_save or 0) > (whole or 0)


def _may_yet_be_answered(stall: _Stall) -> bool:
    chain = stall.context.chain
    links = (*chain.links, *chain.branches) if chain else ()
    requests = (link for link in links if link.request or is_in_http_client(link.frames))
    return stall.explanation.is_opaque_rollout or any(link.is_inside_a_deadline for link in requests)
