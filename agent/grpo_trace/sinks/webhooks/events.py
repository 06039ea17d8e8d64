"""Which changes of a finding are worth a message."""

from typing import Literal

from msgspec.structs import replace

from grpo_trace_model.base import Record
from grpo_trace_model.description import Description
from grpo_trace_model.findings import SEVERITIES, Finding, Severity
from grpo_trace_model.restarts import Restart

Event = Literal["opened", "escalated", "killed", "restarted", "gave_up", "resolved"]


class Alert(Record, frozen=True):
    event: Event
    run: str
    finding: Finding
    since: float
    """When it was opened."""
    severities: tuple[Severity, ...]
    """Those that have been sent, the highest last."""
    along: "tuple[Alert, ...]" = ()
    """Later ones that a rate limit has held back too, and that share its message."""
    job: Description | None = None


class SentAlerts:
    """The last alert that was sent of each finding."""

    def __init__(self, run: str, lowest: Severity = "warning") -> None:
        self._run = run
        self._lowest = SEVERITIES.index(lowest)
        self._last: dict[str, Alert] = {}

    def note(self, finding: Finding, job: Description | None = None) -> Alert | None:
        last, level = self._last.get(finding.id), SEVERITIES.index(finding.severity)
        is_over = finding.status == "resolved"
        if last and last.event != "resolved":
            alert = replace(last, finding=finding)
            if is_over:  # An alarm that has since fallen to `info` still owes its all-clear.
                alert = replace(alert, event="resolved")
            elif finding.restart and finding.restart != last.finding.restart and _is_news(finding.restart):
                alert = replace(alert, event="gave_up" if finding.restart.refusal else "restarted")
            elif finding.ended_job and not last.finding.ended_job:
                alert = replace(alert, event="killed")
            elif level > SEVERITIES.index(last.severities[-1]):
                alert = replace(alert, event="escalated", severities=(*last.severities, finding.severity))
            else:
                self._last[finding.id] = alert
                return None
        elif level < self._lowest or (last and is_over):
            return None
        else:
            alert = Alert("resolved" if is_over else "opened", self._run, finding, finding.time, (finding.severity,))
        self._last[finding.id] = alert = replace(alert, job=job)
        return alert

    def current(self, resolved_after: float) -> list[Alert]:
        """The open alarms in their latest words, and those that have ended since then."""
        return [a for a in self._last.values() if a.event != "resolved" or a.finding.time > resolved_after]


def _is_news(restart: Restart) -> bool:
    return restart.refusal not in ("signal", "finished")
