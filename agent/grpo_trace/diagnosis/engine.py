"""The four stages, joined."""

from dataclasses import dataclass

from grpo_trace.diagnosis import stalls
from grpo_trace.diagnosis.limits import Limits
from grpo_trace.diagnosis.rules import SIGNAL_RULES
from grpo_trace.diagnosis.tracker import Tracker
from grpo_trace.diagnosis.view import JobView
from grpo_trace.records.base import Observation
from grpo_trace.records.findings import Finding

# Ranks that wind down after a signal are not moving again.
_WIND_DOWN_SECONDS = 60


@dataclass(frozen=True)
class Judgement:
    findings: tuple[Finding, ...]
    """New or changed."""
    sample: tuple[int, ...]
    kill: str


class Diagnosis:
    def __init__(self, job: str) -> None:
        self.job = JobView()
        self._limits = Limits()
        self._tracker = Tracker(job)

    def observe(self, node: str, observation: Observation) -> None:
        self.job.observe(node, observation)

    def judge(self, now: float) -> Judgement:
        job = self.job
        job.now = now
        verdicts = [*stalls.judge(job, self._limits), *(verdict for rule in SIGNAL_RULES for verdict in rule(job))]
        changed = self._tracker.update(verdicts, now, job.attempt)
        ended_well = job.ended is not None and job.ended.code == 0 and not job.signalled
        if not job.is_being_killed and (ended_well or self._is_running()):
            changed += self._tracker.resolve(now, at_once=ended_well)
        job.open_findings = self._tracker.open_findings

        standing = self._tracker.standing
        kill = next((finding.id for finding, verdict in standing if verdict.may_kill), "") if job.kill_on_stall else ""
        job.is_being_killed = job.is_being_killed or bool(kill)
        sample = {rank for _, verdict in standing if verdict.wants_samples for rank in verdict.ranks}
        return Judgement(tuple(changed), tuple(sorted(sample)), kill)

    def _is_running(self) -> bool:
        """A fault is resolved when the job moves again, not when it dies or is put to sleep."""
        job = self.job
        winding_down = job.signalled is not None and job.now - job.signalled.time < _WIND_DOWN_SECONDS
        return not (job.ended or job.before_failure is not None or winding_down or stalls.is_suspended(job))
