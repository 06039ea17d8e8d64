"""A process that tries to join a cluster whose head does not answer, and where it has that address from."""

from typing import NamedTuple

from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace.diagnosis.verdict import message
from grpo_trace_model.findings import Message

CAUSE = "stale_cluster_address"


class UnansweredHead(NamedTuple):
    address: str
    summary: Message
    why: Message
    advice: Message
    has_existed: bool
    """A head writes its file once it is up, so this one is not just slow to start."""


def unanswered_head(process: ProcessState) -> UnansweredHead | None:
    head = process.facts.head
    if head is None or head.has_answered:
        return None
    if head.type != (process.fatal.raised.type if process.fatal else ""):  # the job has caught it and gone on
        return None
    if head.path:
        why, advice = message("head.from_file", path=head.path), message("head.delete_file", path=head.path)
    elif head.variable:
        why, advice = message("head.from_variable", setting_name=head.variable), message("head.check_variable")
    else:
        why, advice = message("head.from_argument"), message("head.check_argument")
    return UnansweredHead(head.address, message("head.summary", address=head.address), why, advice, bool(head.path))
