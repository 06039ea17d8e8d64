"""Which changes of a finding are worth a message."""

from typing import Literal, get_args

from grpo_trace.records.findings import Finding, Severity
from grpo_trace_collectors.records.base import Record

Event = Literal["opened", "escalated", "resolved"]


class Alert(Record, frozen=True):
    event: Event
    run: str
    finding: Finding


class Ledger:
    """What has been said of each finding."""

    def __init__(self) -> None:
        self._highest: dict[str, int] = {}
        self._resolved: set[str] = set()

    def note(self, finding: Finding) -> Event | None:
        if finding.status == "resolved":
            # An alarm that has since fallen to `info` still owes its all-clear.
            was_open = self._highest.pop(finding.id, None) is not None
            if not was_open and (not finding.is_alarm or finding.id in self._resolved):
                return None
            self._resolved.add(finding.id)
            return "resolved"
        level, before = get_args(Severity).index(finding.severity), self._highest.get(finding.id, 0)
        if level <= before:
            return None
        self._highest[finding.id] = level
        return "escalated" if before else "opened"
