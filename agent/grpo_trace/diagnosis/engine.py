"""The four stages, joined."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from grpo_trace.diagnosis import stalls
from grpo_trace.diagnosis.limits import Limits
from grpo_trace.diagnosis.rules import SIGNAL_RULES, TREND_RULES, SignalRule
from grpo_trace.diagnosis.tracker import Tracker
from grpo_trace.diagnosis.verdict import Verdict
from grpo_trace.diagnosis.view import JobView
from grpo_trace.records.base import Observation
from grpo_trace.records.findings import Finding

# Ranks that wind down after a signal are not moving again.
_WIND_DOWN_SECONDS = 60
_TREND_SECONDS = 2


@dataclass(frozen=True)
class Judgement:
    findings: tuple[Finding, ...]
    """New or changed."""
    sample: tuple[int, ...]
    kill: str
    problems: tuple[str, ...]
    """Rules that have raised."""


class Diagnosis:
    def __init__(self, job: str) -> None:
        self.job = JobView()
        self._limits = Limits()
        self._tracker = Tracker(job)
        self._trends: list[Verdict] = []
        self._trends_judged = -math.inf

    def observe(self, node: str, observation: Observation) -> None:
        self.job.observe(node, observation)

    def judge(self, now: float) -> Judgement:
        job = self.job
        job.now = now
        if job.ended or now - self._trends_judged >= _TREND_SECONDS:
            self._trends, self._trends_judged = self._apply(TREND_RULES), now
        verdicts = self._apply([lambda job: stalls.judge(job, self._limits), *SIGNAL_RULES])
        changed = self._tracker.update([*verdicts, *self._trends], now, job.attempt)
        ended_well = job.ended is not None and job.ended.code == 0 and not job.signalled
        if not job.is_being_killed and (ended_well or self._is_running()):
            changed += self._tracker.resolve(now, ended_well, self._is_still_silent)
        job.open_findings = self._tracker.open_findings

        standing = self._tracker.standing
        kill = next((finding.id for finding, verdict in standing if verdict.may_kill), "") if job.kill_on_stall else ""
        job.is_being_killed = job.is_being_killed or bool(kill)
        sample = {rank for _, verdict in standing if verdict.wants_samples for rank in verdict.ranks}
        return Judgement(tuple(changed), tuple(sorted(sample)), kill, job.problems.take())

    def _apply(self, rules: Iterable[SignalRule]) -> list[Verdict]:
        def verdicts_of(rule: SignalRule) -> list[Verdict]:
            return list(rule(self.job))

        return [verdict for rule in rules for verdict in self.job.problems.contain(verdicts_of, rule) or ()]

    def _is_still_silent(self, finding: Finding) -> bool:
        """Evidence that has gone missing is not the job moving again."""
        if "silence_seconds" not in finding.evidence or finding.attempt != self.job.attempt:
            return False
        ranks = [self.job.ranks[rank] for rank in finding.ranks or finding.waiting if rank in self.job.ranks]
        beats = [process.heartbeat for process in ranks if process.heartbeat and not process.ended]
        return bool(beats) and all(beat.time - beat.silence < finding.time - 1 for beat in beats)

    def _is_running(self) -> bool:
        """A fault is resolved when the job moves again, not when it dies or is put to sleep."""
        job = self.job
        winding_down = job.signalled is not None and job.now - job.signalled.time < _WIND_DOWN_SECONDS
        return not (job.ended or job.before_failure is not None or winding_down or stalls.is_suspended(job))
