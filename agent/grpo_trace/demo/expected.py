"""The right answer for a planted fault, and how a run's findings compare with it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from grpo_trace_model.findings import Finding, Kind


@dataclass(frozen=True)
class Expected:
    """The diagnosis never reads it."""

    kind: Kind
    cause: str
    ranks: tuple[int, ...]
    line: str | None
    """Part of the text of the line to be named; None where the fault has no line."""
    mentions: tuple[str, ...] = ()
    """What the finding's English text must hold."""
    is_proven: bool = False
    """It is due within 10 s, whatever the limit."""
    is_note: bool = False
    """The run ends before the fault would be an alarm, so a note counts."""
    role: str | None = None
    """Given for a job with several."""

    def counts(self, finding: Finding) -> bool:
        return finding.is_alarm or (self.is_note and self.has_cause_of(finding))

    def has_cause_of(self, finding: Finding) -> bool:
        return (finding.kind, finding.cause) == (self.kind, self.cause)

    def has_line_of(self, finding: Finding) -> bool:
        return self.line is None or self.line in finding.source


def alarms_among(changes: Iterable[Finding], expected: Expected | None = None) -> list[Finding]:
    """The last line of each finding that was ever an alarm, or the note that is expected in place of one."""
    counts = expected.counts if expected else lambda finding: finding.is_alarm
    return list({finding.id: finding for finding in changes if counts(finding)}.values())


def main_alarm(expected: Expected, changes: Sequence[Finding]) -> Finding | None:
    """The one to compare with the right answer: of the expected kind if possible, and no mere warning of another."""
    alarms = alarms_among(changes, expected)
    warnings = _warnings_among(alarms)
    return min(alarms, key=lambda alarm: (alarm.kind != expected.kind, alarm.id in warnings), default=None)


def count_alarms(expected: Expected, changes: Sequence[Finding]) -> int:
    """A death and the warning that foretold it count as one."""
    alarms = alarms_among(changes, expected)
    return len(alarms) - len(_warnings_among(alarms))


def _warnings_among(alarms: Sequence[Finding]) -> set[str]:
    foretellers = {alarm.evidence.get("foretold_by") for alarm in alarms}
    return {alarm.id for alarm in alarms if alarm.id in foretellers}


def is_found(expected: Expected, changes: Sequence[Finding]) -> bool:
    """There is one alarm and no other, and it has the expected role, ranks, line and cause."""
    alarm = main_alarm(expected, changes)
    if alarm is None or count_alarms(expected, changes) != 1:
        return False
    if expected.role not in (None, alarm.role):
        return False
    return alarm.ranks == expected.ranks and expected.has_line_of(alarm) and expected.has_cause_of(alarm)
