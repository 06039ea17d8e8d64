"""What a finding says of the processes of other roles that wait for its culprit."""

from collections import defaultdict
from collections.abc import Mapping

from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace.diagnosis.phrases import listed, site
from grpo_trace.diagnosis.remote_graph import Edge, End
from grpo_trace.diagnosis.remote_waits import Claim, awaited_tasks, polls
from grpo_trace.diagnosis.verdict import message
from grpo_trace_model.findings import Message
from grpo_trace_model.inspection import actor_of


def sentences(end: End | None) -> tuple[Message, ...]:
    if end is None:
        return ()
    in_cycle = {edge.waiter for edge in end.cycle}
    edges = [edge for edge in end.path if edge.waiter not in in_cycle]
    # The summary already tells of the ranks that wait in a collective of its own role.
    edges = [edge for edge in edges if edge.how != "collective" or edge.awaited is not end.process]
    death = (message("remote.dead_producer", awaited=_name(end.dead)),) if end.dead else ()
    return (*death, *_full_slots(end), *map(link_sentence, edges))


def classes_of(ranks: Mapping[int, ProcessState]) -> tuple[Message, ...]:
    """A role has the name of only one of them."""
    members: defaultdict[str, list[int]] = defaultdict(list)
    for rank, process in sorted(ranks.items()):
        if process.has_rank and process.worker:
            members[process.worker.class_name].append(rank)
    if len(members) < 2:
        return ()
    return tuple(message("remote.of_class", ranks=tuple(each), class_name=name) for name, each in members.items())


def _full_slots(end: End) -> tuple[Message, ...]:
    """Calls that wait for a later call, such as `acquire` for `release`, can leave no room for it."""
    worker, beat = end.process.worker, end.process.heartbeat
    if not (worker and beat and 1 < worker.concurrency <= len(beat.calls)) or end.claim < Claim.WAITING:
        return ()
    running = {call.task for call in beat.calls}
    awaited = {task for waiter in end.waiters for task in awaited_tasks(waiter) if actor_of(task) == worker.actor_id}
    return (message("remote.full_slots", count=worker.concurrency),) if awaited - running else ()


def link_sentence(edge: Edge) -> Message:
    chain = edge.waiter.chain
    how: str = "poll" if edge.how == "guess" and chain and polls(chain) and not chain.end.remote else edge.how
    calls = edge.awaited.heartbeat.calls if edge.awaited.heartbeat else ()
    if how == "queued" and any(call.name == "__init__" for call in calls):
        how = "constructor"
    place = site(chain.frame if chain else None)
    return message(f"remote.link.{how}", waiter=_name(edge.waiter), site=place, awaited=_name(edge.awaited))


def evidence(end: End | None) -> dict[str, object]:
    edges = (*end.path, *end.cycle) if end else ()
    return {"remote_chain": [_link_evidence(edge) for edge in edges]} if edges else {}


def _link_evidence(edge: Edge) -> dict[str, object]:
    waiter = edge.waiter
    return {
        "rank_role": waiter.role,
        "rank": waiter.rank if waiter.has_rank else None,
        "node": waiter.node,
        "pid": waiter.pid,
        "blocked_on": edge.how,
        "stack": listed(waiter.chain.end.frames) if waiter.chain else [],
    }


def _name(process: ProcessState) -> Message:
    if process.has_rank:
        return message("remote.rank", rank_role=process.role, ranks=(process.rank or 0,))
    kind = process.worker.kind if process.worker else "actor"
    return message(f"remote.{kind}", rank_role=process.role, pid=process.pid)
