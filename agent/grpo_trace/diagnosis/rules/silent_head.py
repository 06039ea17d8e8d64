"""A start-up that waits for a cluster: its head does not answer, or a node is slow to come up."""

from grpo_trace.diagnosis.cluster_head import CAUSE, unanswered_head
from grpo_trace.diagnosis.explanation import Explanation, StallContext
from grpo_trace.diagnosis.phrases import doing
from grpo_trace.diagnosis.verdict import message, messages
from grpo_trace.diagnosis.waits import Wait


def explain(context: StallContext) -> Explanation | None:
    # Nodes start in any order, and no limit that was meant for a job may end one.
    starts_node = context.process.facts.starts_node
    if head := unanswered_head(context.process):
        wait: Wait = "no_deadline" if head.has_existed else "first_answer"
        return Explanation(
            CAUSE,
            head.summary,
            (head.why,),
            (head.advice,),
            evidence={"address": head.address},
            wait="opaque" if starts_node else wait,
        )
    if starts_node:
        why = messages(doing(context.chain) if context.chain else None)
        return Explanation(
            "unknown", message("cluster.slow_start"), why, (message("cluster.read_logs"),), wait="opaque"
        )
    return None
