"""The records that the exporters take, and the privacy filter in front of them."""

from grpo_trace.privacy.outbound import Outbound
from grpo_trace_model.consistency import AnyConsistency
from grpo_trace_model.evidence import Evidence
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import AgentHealth
from grpo_trace_model.observation import DEFAULT_ROLE, Observation, RankId, RankObservation
from grpo_trace_model.observations import ExceptionSeen, StackSample
from grpo_trace_model.peer_comparison import Standing
from grpo_trace_model.traces import JobStep

Exported = Observation | JobStep | Finding | Standing | AgentHealth


def role_label(role: str | None) -> dict[str, str]:
    """The default role has no label, so that no series changes when a second world joins the job."""
    return {} if role in (None, DEFAULT_ROLE) else {"grpo.role": str(role)}


def rank_labels(rank: RankId) -> dict[str, str | int]:
    return {**role_label(rank.role), "grpo.rank": rank.number}


def rank_name(seen: RankObservation) -> str:
    rank = seen.rank_id
    if not seen.has_rank:
        return f"{rank.role} {rank.number}"
    return f"rank {rank.number}" if rank.role == DEFAULT_ROLE else f"{rank.role} rank {rank.number}"


def exportable(record: Exported, outbound: Outbound) -> Exported:
    """Of the kinds that are costly to filter and that no exporter reads, only the time goes on."""
    if isinstance(record, Evidence | StackSample | ExceptionSeen | AnyConsistency):
        outbound.learn(record)
        return Observation(time=record.time)
    return outbound.public(record)
