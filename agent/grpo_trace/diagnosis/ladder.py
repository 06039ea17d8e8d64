"""Note, alarm, kill: the more a wait looks like healthy work, the longer its silence must last for each."""

import math
from collections import defaultdict
from typing import NamedTuple

from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.limits import PROOF_SECONDS
from grpo_trace.diagnosis.waits import Wait
from grpo_trace_model.findings import Severity

# Evidence comes every 20 s. One look may catch a computation between two of its parts, so two must agree.
_SECOND_LOOK_SECONDS = 25.0
# Evidence is gathered ahead of the limit. If it is this late, the note goes without.
_EVIDENCE_GRACE_SECONDS = 2.0


class Row(NamedTuple):
    """The fewest seconds of silence for an alarm, and for a kill."""

    alarm: float
    kill: float


UNBOUNDED = Row(120.0, 600.0)
BOUNDED = Row(600.0, 1800.0)
OPAQUE = Row(3600.0, math.inf)
HARMLESS = Row(math.inf, math.inf)

ROWS: dict[Wait, Row] = {
    "no_deadline": UNBOUNDED,
    "repeated": UNBOUNDED,
    "deadline": BOUNDED,
    "computing": BOUNDED,
    "first_answer": BOUNDED,
    "storage": BOUNDED,
    "lost_node": BOUNDED,
    "unconfirmed": BOUNDED,
    "opaque": OPAQUE,
    "own_program": OPAQUE,
    "peers_work": HARMLESS,
    "may_receive": HARMLESS,
}


class Grade(NamedTuple):
    severity: Severity | None
    """None while it is within its limit."""
    alarm_at: float
    kill_at: float
    """Both in seconds of this silence."""


class Ladder:
    """One silence can pass through several waits. Time in a more innocent one is not held against the next."""

    def __init__(self) -> None:
        self._attempt = 0
        self._rested: dict[ProcessState, float] = {}
        self._last_in: dict[Row, dict[ProcessState, float]] = defaultdict(dict)

    def note_rest(self, process: ProcessState) -> None:
        self._rested[process] = process.heard

    def since_rest(self, process: ProcessState) -> float:
        return process.heard - self._rested.get(process, -math.inf)

    def grade(self, job: JobState, process: ProcessState, wait: Wait, silence: float, limit: float) -> Grade:
        if job.visibility.timing != "whole_run":
            return Grade(_by_evidence(job, process, wait, silence), math.inf, math.inf)
        if job.attempt != self._attempt:
            self._attempt, self._rested, self._last_in = job.attempt, {}, defaultdict(dict)
        if wait == "proof":
            due = min(PROOF_SECONDS, limit)
            return Grade("critical" if silence >= due else None, due, due)
        row = ROWS[wait]
        if process.evidence:
            self._last_in[row][process] = process.heard
        alarm_at, kill_at = self._times(job, process, row, silence, limit)
        if silence < limit + (0 if process.evidence else _EVIDENCE_GRACE_SECONDS):
            return Grade(None, alarm_at, kill_at)
        if silence < alarm_at:
            return Grade("info", alarm_at, kill_at)
        return Grade("warning" if silence < kill_at else "critical", alarm_at, kill_at)

    def _times(
        self, job: JobState, process: ProcessState, row: Row, silence: float, limit: float
    ) -> tuple[float, float]:
        if row in (OPAQUE, HARMLESS):
            return max(limit, row.alarm), row.kill
        excused = max(self._left(OPAQUE, process, silence), self._left(HARMLESS, process, silence), 0.0)
        if job.stall_after is not None:
            return excused + limit, excused + 2 * limit
        alarm_at, kill_at = excused + max(limit, row.alarm), excused + max(2 * limit, row.kill)
        if row == BOUNDED:
            return alarm_at, kill_at
        confirmed = self._left(BOUNDED, process, silence) + _SECOND_LOOK_SECONDS
        latest_alarm, latest_kill = self._times(job, process, BOUNDED, silence, limit)
        return min(max(alarm_at, confirmed), latest_alarm), min(max(kill_at, confirmed), latest_kill)

    def _left(self, row: Row, process: ProcessState, silence: float) -> float:
        """How far into this silence the process was last seen in that row."""
        seconds = silence - (process.heard - self._last_in[row].get(process, -math.inf))
        return seconds if seconds > 0 else -math.inf


def has_timed_out(job: JobState) -> bool:
    """A rank has given up waiting, which shows that the waits in a dump did last."""
    return bool(job.logs.waits) or job.before_failure is not None


def _by_evidence(job: JobState, process: ProcessState, wait: Wait, silence: float) -> Severity | None:
    """For a source that cannot wait for the ladder's times. The user has come to it because the job seems to hang."""
    visibility = job.visibility
    is_still = process.stands_still and silence >= visibility.window_seconds
    is_proven = wait == "proof" and (is_still or silence >= PROOF_SECONDS)
    if not (is_still or is_proven):
        return None
    if visibility.is_window_cut_short:
        return "info"
    if wait == "proof":
        return "critical"
    if visibility.timing == "moment":
        return "critical" if has_timed_out(job) else "warning"
    row = ROWS[wait]
    return "info" if row in (OPAQUE, HARMLESS) and silence < row.alarm else "warning"
