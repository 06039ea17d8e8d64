"""A restart, the reason for none, or whether one can help."""

from grpo_trace.i18n import sentences, tr
from grpo_trace.i18n.formats import listing
from grpo_trace_model.findings import Finding, Message
from grpo_trace_model.restarts import Restart


def about_restarting(finding: Finding) -> str:
    """Empty where nobody would think of a restart."""
    if finding.restart:
        return describe_restart(finding.restart)
    is_pressing = finding.is_alarm and finding.status == "open" and finding.kind in ("stall", "crash", "numerics")
    return tr(f"restart.helps.{finding.restart_helps}") if is_pressing and finding.restart_helps else ""


def describe_restart(restart: Restart) -> str:
    parts = _refusal(restart) if restart.refusal else _resumption(restart)
    if restart.kept_share is not None:
        parts.append(Message("restart.kept", {"share": restart.kept_share}))
    return sentences(parts)


def _resumption(restart: Restart) -> list[Message]:
    cause = Message("restart.unknown_cause") if restart.cause == "unknown" else restart.cause
    heading = [Message("restart.made", {"number": restart.number, "most": restart.most, "cause": cause})]
    if restart.unloadable:
        heading.append(Message("checkpoint.unloadable", {"path": restart.unloadable}))
    checkpoint = restart.checkpoint
    if checkpoint is None:
        return [*heading, Message("restart.from_the_start")]
    if checkpoint.step is None:
        return [*heading, Message("restart.from_path", {"path": checkpoint.path})]
    return [*heading, Message("restart.from_step", {"path": checkpoint.path, "step": checkpoint.step})]


def _refusal(restart: Restart) -> list[Message]:
    nodes = listing(restart.nodes) or Message("restart.a_node")
    return [
        Message(f"restart.no.{restart.refusal}", {"most": restart.most, "tries": restart.tries - 1, "nodes": nodes})
    ]
