"""What kind of wait a chain ends in, which decides its row of the ladder."""

from typing import Literal

from grpo_trace.diagnosis import code
from grpo_trace.diagnosis.chain import Chain, Link
from grpo_trace.diagnosis.graph import WaitGraph
from grpo_trace.diagnosis.job_state import ProcessState

Wait = Literal[
    "proof",
    "no_deadline",
    "repeated",
    "deadline",
    "computing",
    "first_answer",
    "storage",
    "lost_node",
    "unconfirmed",
    "opaque",
    "own_program",
    "peers_work",
    "may_receive",
]
"""`repeated` has timed out or failed, and begun again. `first_answer` is polling, or a rendezvous, that has never yet
succeeded. `storage` is the kernel's I/O for a checkpoint or a model. `peers_work` may poll for a working rank.
`may_receive` is an event loop that wakes, and may be getting data. `lost_node` is for `--restarts` alone.
`unconfirmed` is a poll that is most likely for a producer that has died."""

_STORAGE_PHASES = ("checkpoint", "model_load", "resume")


def kind_of(chain: Chain | None, process: ProcessState, graph: WaitGraph) -> Wait:
    if chain is None:
        return "opaque"
    end = chain.end
    if end.blocker in ("remote", "idle") or end.is_unloading or (end.blocker == "unknown" and not end.frames):
        return "opaque"
    # While one worker is rightly busy, the others may only be queueing behind it.
    links = (*chain.links, *chain.branches)
    if any(link.is_inside_a_deadline for link in links):
        return "deadline"
    if any(link.is_computing for link in links):
        return "computing"
    if end.blocker in ("disk", "file") and process.phase in _STORAGE_PHASES:
        return "storage"
    if end.failing and end.blocker != "request":
        has_answered = end.failing.has_succeeded or end.failing.endpoint in graph.once(answered_endpoints)
        return "repeated" if has_answered else "first_answer"
    if end.timer and _sleeps(end) and not end.timer.has_ended_before:
        return "first_answer"
    return "repeated" if any(link.timer for link in chain.links) else "no_deadline"


def answered_endpoints(graph: WaitGraph) -> set[str]:
    return {endpoint for process in graph.ranks.values() for endpoint in process.history.replies}


def is_own_program(process: ProcessState) -> bool:
    """A program that the job's script runs before or after the ranks, and that is no launcher and no server."""
    if process.rank is not None or process.chain is None or process.identity is None:
        return False
    role, links = process.identity.role, process.chain.links
    if role == "server" or any(link.process.serves or code.is_in_launcher(link.frames) for link in links):
        return False
    if any(call.kind == "phase" and call.name == "rendezvous" for link in links for call in link.calls):
        return False
    # A Python script that has started ranks is listed as a launcher too.
    is_only_a_launcher = role == "launcher" and len(links) == 1 and not any(map(code.is_users, links[0].frames))
    return not is_only_a_launcher


def is_at_rest(process: ProcessState, holds_up_others: bool) -> bool:
    """A debugger's prompt, an actor with no call open, or a server with no request."""
    if process.heartbeat and process.heartbeat.state == "traced":
        return True
    if process.is_resting:
        return not holds_up_others
    chain = process.chain
    if chain is None:
        return False
    end = chain.end
    if end.blocker == "debugger":
        return True
    if end.blocker == "idle":
        return not (holds_up_others or _has_a_call_open(end))
    servers = [link.process for link in chain.links if link.process.serves]
    if servers:
        is_busy = any(call.kind in ("serving", "phase") for server in servers for call in server.calls)
        return not is_busy and end.blocker != "stopped"
    if end.blocker not in ("accept", "terminal") or end.calls:
        return False
    return process.identity is None or process.rank is None or process.identity.presumed


def _has_a_call_open(actor: Link) -> bool:
    """A threaded or async actor runs its calls beside its main loop."""
    process = actor.process
    stacks = [*(thread.frames for thread in process.threads), *(task.frames for task in process.tasks)]
    return any(map(code.is_in_actor_call, stacks)) or any(call.kind != "phase" for call in process.calls)


def _sleeps(link: Link) -> bool:
    is_sleep = link.kernel is not None and link.kernel.kind == "sleep" and link.wait is None
    return code.is_asleep_in_a_coroutine(link.frames) or is_sleep
