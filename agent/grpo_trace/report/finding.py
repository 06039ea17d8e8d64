"""A finding on a terminal: the verdict, where, why, what it is not, and what to do."""

import contextlib
import os
import shlex
import textwrap
from pathlib import Path

from grpo_trace.diagnosis.catalogue import sentence, sentences
from grpo_trace.records.findings import Finding, Message
from grpo_trace.records.observations import Notice

TERMINATED = "terminated"
"""The cause of a job that was ended from outside, which is no crash to its user."""
_WIDTH = 120
_INDENT = 13


def describe(finding: Finding, run_dir: Path | None = None) -> str:
    summary, why, ruled_out, advice = _words(finding)
    place = finding.location
    label = "ENDED" if finding.cause == TERMINATED else finding.kind.upper() if finding.is_alarm else "NOTE"
    lines = [f"{label}{' (resolved)' if finding.status == 'resolved' else ''}  {summary}"]
    if place:
        lines.append(
            _labelled("where", f"{short_path(place.file)}:{place.line} in {place.function}    {finding.source}")
        )
    lines += _paragraph("why", why)
    lines += _paragraph("ruled out", ruled_out)
    lines += _paragraph("next", advice)
    if run_dir:
        lines.append(_labelled("more", f"grpo-trace report {shlex.quote(short_path(str(run_dir)))}"))
    return "\n".join(lines)


def _words(finding: Finding) -> tuple[str, str, str, str]:
    """Another release may have stored it with messages that ours lack or fill differently. Its own words then serve."""
    wording = finding.wording
    with contextlib.suppress(LookupError, TypeError, ValueError):
        if (summary := sentence(wording.summary)) != wording.summary.key:
            return (
                summary,
                sentences(wording.why),
                "; ".join(map(sentence, wording.ruled_out)),
                sentences(wording.advice),
            )
    return finding.summary, "", "", finding.advice


def describe_change(before: Finding | None, finding: Finding, run_dir: Path) -> str:
    """In full when the verdict is new, and otherwise only what has changed. Empty where nothing is worth a line."""
    if not finding.is_alarm:
        return ""
    if finding.status == "resolved":
        return f"RESOLVED  was: {sentence(finding.wording.summary)}"
    if before is None or not before.is_alarm or (before.cause, before.ranks) != (finding.cause, finding.ranks):
        return describe(finding, run_dir)
    if before.severity == finding.severity and finding.kind != "crash":
        return ""
    known = {reason.key for reason in before.wording.why}
    added = _paragraph("also", sentences(reason for reason in finding.wording.why if reason.key not in known))
    label = f"{finding.kind.upper()} ({finding.severity})"
    is_news = added or before.severity != finding.severity
    return "\n".join([f"{label}  {sentence(finding.wording.summary)}", *added]) if is_news else ""


def describe_notice(notice: Notice) -> str:
    return sentence(Message(f"notice.{notice.topic}", {"detail": notice.detail}))


def short_path(path: str) -> str:
    try:
        return path.removeprefix(os.getcwd().rstrip("/") + "/")
    except FileNotFoundError:  # the job has deleted its working directory
        return path


def _labelled(label: str, text: str) -> str:
    return f"  {label}".ljust(_INDENT) + text.rstrip()


def _paragraph(label: str, text: str) -> list[str]:
    lines = textwrap.wrap(text, _WIDTH - _INDENT, break_long_words=False, break_on_hyphens=False)
    return [_labelled("" if number else label, line) for number, line in enumerate(lines)]
