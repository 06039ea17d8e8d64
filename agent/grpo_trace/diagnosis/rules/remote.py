"""Faults that lie between processes that call each other: cycles, missing calls and producers, and shortages."""

from grpo_trace.diagnosis.code import locate
from grpo_trace.diagnosis.explanation import Explanation, StallContext
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.phrases import exception_evidence, site
from grpo_trace.diagnosis.remote_graph import Edge, End
from grpo_trace.diagnosis.remote_paths import link_sentence
from grpo_trace.diagnosis.remote_supply import age_of
from grpo_trace.diagnosis.remote_waits import Claim, blocks_its_loop, remote_wait
from grpo_trace.diagnosis.verdict import message, messages
from grpo_trace_model.clusters import Shortage
from grpo_trace_model.findings import Message
from grpo_trace_model.observations import ExceptionSeen


def explain(context: StallContext) -> Explanation | None:
    end = context.remote
    if end is None:
        return None
    if end.shortage:
        return _unplaced(end.shortage)
    if end.cycle:
        return _cycle(end.cycle)
    if end.error:
        return _failed_producer(end.error, age_of(end.error, end.path[-1].waiter))
    if end.claim == Claim.NOT_CALLED:
        return _not_called(end)
    if context.chain and context.chain.end.is_unread:
        return Explanation("unknown", message("unknown.summary"), (message("remote.unread"),), ())
    return _unseen_call(context.job) if end.claim == Claim.UNTRACED else None


def _unseen_call(job: JobState) -> Explanation:
    if job.visibility.probe and not any(process.facts.untraced for process in job.all_ranks):
        why, advice = message("remote.not_begun"), message("remote.not_begun.advice")
        return Explanation("unknown", message("remote.not_begun.summary"), (why,), (advice,))
    why, advice = message("remote.untraced"), message("remote.trace_it")
    return Explanation("unknown", message("remote.untraced.summary"), (why,), (advice,))


def _unplaced(shortage: Shortage) -> Explanation:
    what = message(f"unplaced.{shortage.kind}", class_name=shortage.class_name)
    amounts = {name: _amount(shortage, name) for name in ("asked", "total", "held")}
    place = message("unplaced.in_group" if shortage.is_in_group else "unplaced.in_cluster")
    lack = message(f"unplaced.lack.{shortage.limit}", what=what, place=place, resource=shortage.resource, **amounts)
    return Explanation(
        "unschedulable",
        message("unplaced.summary", what=what, resource=shortage.resource),
        messages(lack, message("unplaced.may_grow") if shortage.may_grow else None),
        (message("unplaced.free" if shortage.limit == "held" else "unplaced.add", resource=shortage.resource),),
        evidence={"shortage": shortage},
        culprits=(),
        shared=(shortage.kind, shortage.resource),
    )


def _amount(shortage: Shortage, name: str) -> Message:
    amount: float = getattr(shortage, name)
    is_bytes = shortage.resource.endswith("memory") and shortage.limit != "nodes"
    return message("unplaced.bytes" if is_bytes else "unplaced.count", amount=amount)


def _cycle(cycle: tuple[Edge, ...]) -> Explanation:
    is_proven = all(map(_cannot_end, cycle))
    return Explanation(
        "call_cycle",
        message("remote.cycle.summary" if is_proven else "remote.cycle.likely"),
        (*map(link_sentence, cycle), message("remote.cycle.closes" if is_proven else "remote.cycle.may_end")),
        (message("remote.cycle.unblock" if blocks_its_loop(cycle[0].waiter) else "remote.cycle.advice"),),
        is_proven=is_proven,
    )


def _cannot_end(edge: Edge) -> bool:
    chain, wait = edge.waiter.chain, remote_wait(edge.waiter)
    if chain is None or wait is None or wait.timeout is not None or not chain.certain:
        return False
    if any(link.can_time_out for link in chain.links[:-1]) or (chain.end.task and chain.end.is_inside_a_deadline):
        return False
    runs_one_call = edge.awaited.heartbeat is not None and len(edge.awaited.heartbeat.calls) == 1
    if edge.how == "queued":
        return _takes_no_call(edge.awaited) and not _has_finished(edge.awaited, wait.tasks)
    return edge.how == "call" and runs_one_call


def _takes_no_call(actor: ProcessState) -> bool:
    """It blocks its only thread, or its event loop."""
    if actor.chain is None or actor.worker is None or actor.worker.kind != "actor":
        return False
    return actor.chain.links[0].tid == actor.pid or blocks_its_loop(actor)


def _has_finished(actor: ProcessState, tasks: tuple[str, ...]) -> bool:
    """Then its result may still be on its way."""
    wait = remote_wait(actor)
    return wait is None or set(wait.finished).issuperset(tasks)


def _failed_producer(error: ExceptionSeen, age: float) -> Explanation:
    raised, frame = error.raised, locate([error.raised.frames])
    kind = "call" if raised.fate == "call" else "thread"
    return Explanation(
        "producer_failed",
        message(f"remote.failed.{kind}"),
        (message("remote.failed.why", type=raised.type, text=raised.message, site=site(frame), age=age),),
        (message(f"remote.failed.{kind}_advice"),),
        evidence=exception_evidence(raised),
        frame=frame,
        source=error.source,
    )


def _not_called(end: End) -> Explanation:
    """The caller's line is the one to change."""
    callers = (edge.waiter for edge in reversed(end.path) if edge.how != "collective")
    caller = next(callers, None)
    frame = caller.chain.frame if caller and caller.chain else None
    return Explanation(
        "call_missing",
        message("remote.not_called.summary", waiting=end.root.waiting),
        (message("remote.not_called", idle=end.root.ranks),),
        (message("remote.not_called.advice"),),
        culprits=(),
        frame=frame,
        source=caller.source_of(frame) if caller else "",
        shared="call_missing",
    )
