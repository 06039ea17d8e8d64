"""A job that hangs while some of its nodes cannot be seen.

Such a stall is otherwise never killed. Under `--restarts` it would then keep the other nodes from the scheduler.
"""

import math

from grpo_trace.diagnosis.job_state import LOST_SECONDS, JobState
from grpo_trace.diagnosis.ladder import BOUNDED
from grpo_trace.diagnosis.lost_nodes import find_lost_nodes, has_stepped_since


def most_restarts(job: JobState) -> int:
    return max((node.start.restarts for node in job.nodes.values() if node.start), default=0)


def has_lost_a_node(job: JobState) -> bool:
    """For longer than an agent takes to be started again. A node that never joined may just not be traced."""
    return job.now - _first_loss(job) >= LOST_SECONDS


def has_stopped_with_them(job: JobState) -> bool:
    """No whole step has shown that the ranks of the lost nodes live on."""
    return bool(most_restarts(job)) and has_lost_a_node(job) and not has_stepped_since(job, _first_loss(job))


def may_give_up_on_them(job: JobState, silence: float, is_blamed_on_them: bool = False) -> bool:
    """If only an agent may have died, its ranks get as long as code that computes would."""
    if not (most_restarts(job) and has_lost_a_node(job)):
        return False
    lost = find_lost_nodes(job)
    is_unreachable = lost is not None and lost.how != "closed"
    return is_unreachable or is_blamed_on_them or job.stall_after is not None or silence >= BOUNDED.kill


def _first_loss(job: JobState) -> float:
    last_hub = job.restarts.last_hub
    unheard_of = last_hub.time if last_hub.nodes > len(job.nodes) else math.inf
    gone = [node.gone_at for node in job.nodes.values() if not (node.ended and node.ended.may_restart)]
    return min([unheard_of, *gone])
