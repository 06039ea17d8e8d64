"""The graph ends at ranks that we cannot see, or cannot read. We say that we are not sure."""

from grpo_trace.diagnosis.explanation import Explanation, StallContext
from grpo_trace.diagnosis.phrases import site
from grpo_trace.diagnosis.restarts.missing_nodes import has_stopped_with_them
from grpo_trace.diagnosis.rules.call_sites import places
from grpo_trace.diagnosis.verdict import message, messages
from grpo_trace.diagnosis.waits import Wait
from grpo_trace_model.findings import Message

_RANKS_DESCRIBED = 4


def explain(context: StallContext) -> Explanation | None:
    if context.root.shape == "unobserved":
        return _unobserved(context)
    return _unclear(context) if context.root.shape == "unclear" else None


def _unobserved(context: StallContext) -> Explanation:
    job, missing = context.job, context.root.ranks
    is_rendezvous = context.process.phase == "rendezvous" and not context.process.facts.backend
    unread = tuple(rank for rank in missing if rank in job.ranks)
    why: tuple[Message, ...]
    if job.visibility.reach == "all_nodes":
        why = (message("unseen.why", missing=missing, world_size=job.world_size),)
        advice = messages(message("unseen.look_there", missing=missing))
    elif job.visibility.reach == "given_files":
        why, advice = (message("logs.not_dumped", ranks=context.root.waiting),), ()
    elif unread:  # they are on this node, and may be anywhere in their code
        why, advice, is_rendezvous = (message("attach.unread", missing=unread),), (), False
    else:
        elsewhere = message("attach.elsewhere", missing=missing, world_size=job.world_size)
        why = (elsewhere, *places(context.graph, context.root.waiting))
        advice = (message("attach.look_there", missing=missing),)
    wait: Wait = "opaque"
    if is_rendezvous:
        wait = "first_answer"
    elif has_stopped_with_them(job):
        wait = "lost_node"
    return Explanation(
        "rendezvous_incomplete" if is_rendezvous else "ranks_unobserved",
        message("unseen.rendezvous" if is_rendezvous else "unseen.summary", missing=missing),
        why,
        (message("unseen.check_launch", missing=missing),) if is_rendezvous else advice,
        evidence={"unobserved": missing},
        culprits=(),
        shared="unobserved",
        wait=wait,
    )


def _unclear(context: StallContext) -> Explanation:
    ranks, has_probe = context.root.ranks, context.job.visibility.probe
    chains = {rank: context.graph.ranks[rank].chain for rank in ranks[:_RANKS_DESCRIBED]}
    sites = [message("unclear.at", ranks=(rank,), site=site(chain.frame)) for rank, chain in chains.items() if chain]
    return Explanation(
        "unknown",
        message("unclear.summary"),
        (message("unclear.why", ranks=ranks) if has_probe else message("logs.spins"), *sites),
        (message("unclear.advice"),) if has_probe else (),
        evidence={"candidates": ranks},
        culprits=(),
        shared="unclear",
        wait="computing",
    )
