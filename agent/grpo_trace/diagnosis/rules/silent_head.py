"""A start-up that hangs because the cluster's head does not answer."""

from grpo_trace.diagnosis.cluster_head import CAUSE, unanswered_head
from grpo_trace.diagnosis.explanation import Explanation, StallContext


def explain(context: StallContext) -> Explanation | None:
    head = unanswered_head(context.process)
    if head is None:
        return None
    return Explanation(
        CAUSE,
        head.summary,
        (head.why,),
        (head.advice,),
        evidence={"address": head.address},
        wait="no_deadline" if head.has_existed else "first_answer",
    )
