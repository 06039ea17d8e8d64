"""A job with a controller, which counts the steps and sees the rollouts while another role trains."""

from collections.abc import Iterable

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.verdict import Verdict

_OF_ROLLOUTS = ("rollout", "reward", "weight_sync")


def without_twins(job: JobState, verdicts: Iterable[Verdict]) -> list[Verdict]:
    """The two roles share one history of learning, so the rules tell both the same. It stays with one of them."""
    if job.controller is None or job.trained_role is None or job.role not in (job.controller.role, job.trained_role):
        return list(verdicts)
    is_controller = job.role != job.trained_role
    return [
        verdict
        for verdict in verdicts
        if verdict.kind not in ("learning", "numerics") or _blames_the_controller(verdict) == is_controller
    ]


def _blames_the_controller(verdict: Verdict) -> bool:
    """Advantages are first read by the ranks that train on them."""
    return bool(verdict.ranks) and verdict.phase in _OF_ROLLOUTS and verdict.evidence.get("tensor") != "advantage"
