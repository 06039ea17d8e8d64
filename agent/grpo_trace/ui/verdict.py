"""What every view puts first: the findings by importance, or else a headline, and how the job ended."""

from collections.abc import Iterable, Sequence
from typing import Literal

from grpo_trace.diagnosis.learning.progress import Trend
from grpo_trace.i18n import reworded, tr
from grpo_trace.i18n.finding_text import TERMINATED
from grpo_trace.store.layout import FINDINGS
from grpo_trace_model.findings import SEVERITIES, Finding

RunStatus = Literal["unknown", "live", "stale", "ended"]

_ENDED_WAITS_SHOWN = 3


def is_slow(finding: Finding) -> bool:
    """A wait that has not ended, and is not long enough for an alarm."""
    return finding.kind == "stall" and finding.status == "open" and not finding.is_alarm


def is_verdict(finding: Finding) -> bool:
    """An alarm, or a note beside which "No alarm" or "No fault was seen" would be false comfort."""
    return finding.is_alarm or is_slow(finding) or (finding.kind == "crash" and finding.cause != TERMINATED)


def by_importance(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(map(reworded, findings), key=_importance, reverse=True)


def _importance(finding: Finding) -> tuple[float, ...]:
    return (
        finding.status == "open",
        finding.is_alarm,
        is_verdict(finding),
        finding.cause != TERMINATED,  # a stall matters more than the signal with which someone then ended the job
        SEVERITIES.index(finding.severity),
        "foretold_by" not in finding.evidence,  # and a NaN more than the crash that it led to
        finding.time,
    )


def without_routine_waits(findings: list[Finding]) -> list[Finding]:
    """A long, healthy run has many notes of waits that ended. The longest few stay."""
    waits = [each for each in findings if each.kind == "stall" and each.status == "resolved" and not each.is_alarm]
    waits.sort(key=_silence, reverse=True)
    left_out = {each.id for each in waits[_ENDED_WAITS_SHOWN:]}
    return [each for each in findings if each.id not in left_out]


def _silence(finding: Finding) -> float:
    seconds = finding.evidence.get("silence_seconds")
    return seconds if isinstance(seconds, int | float) else 0.0


def headline(
    findings: Sequence[Finding],
    damaged: Sequence[str],
    status: RunStatus,
    exit_code: int | None,
    trend: Trend,
    has_ranks: bool,
) -> str:
    """Empty where a finding is the verdict, unless a more important one may have been lost."""
    if any(path.endswith(FINDINGS) for path in damaged):
        return tr("page.verdict.unreadable", file=FINDINGS)
    if any(map(is_verdict, findings)):
        return ""
    if damaged:
        return tr("page.verdict.damaged")
    if status == "unknown":
        return tr("page.verdict.no_reports")
    if status == "stale":
        return tr("page.verdict.stale")
    if exit_code:
        return tr("page.verdict.failed", code=exit_code)
    if status == "ended" and not has_ranks:
        return tr("page.verdict.no_ranks")
    if trend == "worse":
        return tr("progress.no_alarm_but_worse")
    return tr("page.verdict.none" if status == "ended" else "page.verdict.none_yet")


def is_reassuring(headline: str) -> bool:
    return headline in (tr("page.verdict.none"), tr("page.verdict.none_yet"))


def describe_end(exit_code: int | None, killed: bool = False) -> str:
    if killed:
        return tr("page.outcome.killed")
    if exit_code is None:
        return tr("page.outcome.ended")
    return tr("page.outcome.code", code=exit_code)
