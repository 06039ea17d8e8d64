"""What every stall's finding says besides its cause: how the chain runs, and what was ruled out."""

from collections import Counter
from collections.abc import Iterator

from grpo_trace.diagnosis.chain import Chain, Link
from grpo_trace.diagnosis.code import is_framework
from grpo_trace.diagnosis.explanation import StallContext
from grpo_trace.diagnosis.graph import UNRECORDED, WaitGraph
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.marks import inside_mark
from grpo_trace.diagnosis.phrases import actor, listed, site
from grpo_trace.diagnosis.rules.gpu_health import ruled_out_gpus
from grpo_trace.diagnosis.verdict import message, messages
from grpo_trace_model.collectives import DEFAULT_GROUP
from grpo_trace_model.findings import Message

_START_UP = ("startup", "plugin_import", "rendezvous", "model_load", "resume")


def launcher_phase(context: StallContext) -> str:
    chain = context.process.chain
    calls = [call for link in (chain.links if chain else ()) for call in link.calls]
    phases = [call.name if call.kind == "phase" else "rollout" for call in calls if call.kind in ("phase", "serving")]
    if context.job.ranks:
        return "shutdown"
    return phases[-1] if phases else "startup"


def circumstances(context: StallContext) -> tuple[Message, ...]:
    chain = context.chain
    sentences = list(_about_the_chain(chain, context.process)) if chain else []
    if _is_starting(context):
        sentences += _about_the_machine(context.job, context.process)
    return tuple(sentences)


def _is_starting(context: StallContext) -> bool:
    if context.process.step is not None:
        return False
    if context.process.worker:  # Most never learn the step.
        return context.process.phase in _START_UP
    if context.job.visibility.probe:
        return context.process.phase != "shutdown"
    # Without the probe, a job may be at any step.
    seen = [process for process in context.job.ranks.values() if process.heartbeat] or [context.process]
    return all(process.phase in _START_UP for process in seen)


def _about_the_chain(chain: Chain, process: ProcessState) -> Iterator[Message]:
    end = chain.end
    if len(chain.links) > 1 and end.blocker != "cycle":
        key = "chain.certain" if chain.certain else "chain.likely"
        key = key if chain.links[0].tid == process.pid else "remote.call_waits"
        first = Chain(chain.links[:1]).frame
        yield message(key, site=site(first), actor=actor(end, process.pid))
    yield from messages(inside_mark(chain, process))
    for past in end.process.exceptions:
        if past.raised.fate == "handling" and past.raised.tid == end.tid and end.blocker != "retrying":
            yield message("chain.handling", type=past.raised.type, text=past.raised.message)
    if end.process.stacks_problem:
        yield message("chain.no_stacks", problem=end.process.stacks_problem)


def _about_the_machine(job: JobState, process: ProcessState) -> Iterator[Message]:
    node = job.nodes[process.node]
    if node.start is None:
        return
    host, driver = node.start.host, node.driver.driver if node.driver else None
    gpus = message("machine.no_gpu")
    if driver and node.gpus:
        name = next(iter(node.gpus.values())).first.name
        if driver.cuda:
            gpus = message("machine.gpus", count=len(node.gpus), name=name, driver=driver.version, cuda=driver.cuda)
        else:
            gpus = message("machine.cards", count=len(node.gpus), name=name, driver=driver.version)
    versions = {name: version for other in job.ranks.values() for name, version in other.facts.versions}
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    yield message("machine", gpus=gpus, cores=host.cores, memory=host.memory, system=host.system, kernel=host.kernel)
    if software:
        yield message("machine.software", software=software)


def ruled_out(context: StallContext) -> tuple[Message, ...]:
    job = context.job
    ranks = job.ranks.values()
    has_rewarded = any(process.step is not None or process.history.has_rewarded for process in ranks)
    is_probed = bool(ranks) and not has_rewarded and all(p.identity and p.identity.probed for p in ranks)
    # A plugin that blocks at its import may well be calling the scorer.
    has_plugins = context.process.phase != "plugin_import" and any(p.facts.plugins or p.facts.rewards for p in ranks)
    imported = [rank for rank, process in job.ranks.items() if process.facts.plugins] if not has_rewarded else []
    is_whole = len(ranks) > 1 and job.sees_every_rank and not any(p.ended or p.is_stopped for p in ranks)
    has_failed = context.remote is not None and bool(context.remote.error or context.remote.dead)
    if not job.visibility.probe:
        return messages(
            message("attach.no_scorer") if _is_before_the_rewards(context) else None,
            ruled_out_gpus(job),
            _last_shared_collective(context),
            message("ruled_out.deaths") if is_whole and job.visibility.processes else None,
        )
    return messages(
        message("ruled_out.scorer") if is_probed and has_plugins else None,
        message("ruled_out.plugins", ranks=tuple(imported)) if imported else None,
        ruled_out_gpus(job),
        _last_shared_collective(context),
        message("remote.failed.ruled_out" if has_failed else "ruled_out.deaths" if is_whole else "ruled_out.failure"),
    )


def _is_before_the_rewards(context: StallContext) -> bool:
    """As the stacks of a known trainer show it."""
    chains = [process.chain for process in context.job.ranks.values() if process.chain]
    has_trainer = any(is_framework(frame) for chain in chains for frame in chain.links[0].frames)
    is_importing = any(process.phase == "plugin_import" for process in context.job.ranks.values())
    return has_trainer and _is_starting(context) and not is_importing


def _last_shared_collective(context: StallContext) -> Message | None:
    """The last collective that the culprit has in common with the others, where their records do agree."""
    op = context.root.op
    group = op.group if op and op != UNRECORDED else DEFAULT_GROUP
    return context.graph.once(_last_shared_in, group) if context.root.shape == "rank" else None


def _last_shared_in(graph: WaitGraph, group: str) -> Message | None:
    # Ranks whose recorders are alike share one at the hub.
    recorders = [p.evidence.recorder for p in graph.ranks.values() if p.evidence and p.evidence.recorder]
    holders, records, rank_count = Counter(map(id, recorders)), [], 0
    for key, recorder in dict(zip(map(id, recorders), recorders, strict=True)).items():
        if entries := {e.sequence: e.operation for e in recorder.recent if e.group == group and e.finished}:
            records.append(entries)
            rank_count += holders[key]
    if rank_count < 2:
        return None
    shared = set.intersection(*map(set, records))
    if not shared or any(len({entries[sequence] for entries in records}) > 1 for sequence in shared):
        return None
    return message("ruled_out.collectives", operation=records[0][max(shared)], sequence=max(shared))


def evidence(context: StallContext) -> dict[str, object]:
    chain = context.process.chain
    found: dict[str, object] = {}
    if not context.job.visibility.processes:
        found["stack"] = listed(chain.end.frames) if chain else []
    else:
        found |= {"node": context.process.node, "pid": context.process.pid}
        if chain:
            found["chain"] = [_link_evidence(link) for link in chain.links]
    if chain and chain.server:
        found["server_chain"] = [_link_evidence(link) for link in chain.server.links]
    if context.root.op and context.root.op != UNRECORDED:
        found["collective"] = context.root.op._asdict()
    node = context.job.nodes[context.process.node]
    if context.process.step is None and node.start:
        found["environment"] = {
            "host": node.start.host,
            "driver": node.driver.driver if node.driver else None,
            "gpus": [gpu.first.name for gpu in node.gpus.values()],
            "versions": {name: version for p in context.job.ranks.values() for name, version in p.facts.versions},
            "settings": dict(context.process.identity.variables if context.process.identity else ()),
        }
    return found


def _link_evidence(link: Link) -> dict[str, object]:
    return {
        "pid": link.process.pid,
        "thread": link.name or link.tid,
        "blocked_on": link.wait.on if link.wait and link.blocker == "python" else link.blocker,
        "kernel": link.kernel,
        "stack": listed(link.frames),
    }
