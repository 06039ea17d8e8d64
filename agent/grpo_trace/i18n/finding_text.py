"""A finding on a terminal: the verdict, where, why, what it is not, and what to do."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace
from wcwidth import ljust

from grpo_trace.i18n import clauses, reworded, sentences, tr
from grpo_trace.i18n.columns import WIDTH, labelled
from grpo_trace.i18n.restart_text import about_restarting
from grpo_trace_model.findings import Finding
from grpo_trace_model.observations import Notice

TERMINATED = "terminated"
"""The cause of a job that was ended from outside, which is no crash to its user."""
_INDENT = 13


def describe(finding: Finding, run_dir: Path | None = None) -> str:
    finding = reworded(finding)
    lines = [f"{headword(finding)}  {finding.summary}"]
    if place := finding.location:
        site = tr("site", file=short_path(place.file), line=place.line, function=place.function)
        lines.append(_line("label.where", f"{site}    {finding.source}"))
    lines += _paragraph("label.why", finding.why)
    lines += _paragraph("label.ruled_out", clauses(finding.ruled_out))
    lines += _paragraph("label.next", finding.advice)
    lines += _paragraph("label.done", tr("kill.done") if finding.ended_job else "")
    lines += _paragraph("label.restart", about_restarting(finding))
    if run_dir:
        lines.append(_line("label.more", f"grpo-trace report {shlex.quote(short_path(str(run_dir)))}"))
    return "\n".join(lines)


def describe_briefly(finding: Finding, run_dir: Path) -> str:
    """With only its first reason, and the one that says why it is no alarm."""
    why = finding.wording.why
    ignored = (reason for reason in why[1:] if reason.key == "ignore.why")
    wording = replace(finding.wording, why=(*why[:1], *ignored), ruled_out=())
    return describe(replace(finding, wording=wording), run_dir)


def headword(finding: Finding) -> str:
    """Such as `STALL`, `SLOW` or `NOTE (resolved)`."""
    if finding.cause == TERMINATED:
        key = "label.ended"
    elif finding.is_alarm:
        key = f"kind.{finding.kind}"
    elif finding.kind == "stall":
        key = "label.slow"
    else:
        key = "label.note"
    return tr("label.resolved", label=tr(key)) if finding.status == "resolved" else tr(key)


def describe_change(before: Finding | None, finding: Finding, run_dir: Path) -> str:
    """In full when the verdict is new, and otherwise only what has changed. Empty if there is nothing to print."""
    if not finding.is_alarm:
        is_new = finding.status == "open" and before is None
        return describe(finding, run_dir) if is_new and _is_printed(finding) else ""
    if finding.status == "resolved":
        return tr("label.was", summary=reworded(finding).summary)
    if before is None or not before.is_alarm or (before.cause, before.ranks) != (finding.cause, finding.ranks):
        return describe(finding, run_dir)
    if before.severity == finding.severity and finding.kind != "crash":
        return ""
    known = {reason.key for reason in before.wording.why}
    added = _paragraph("label.also", sentences(reason for reason in finding.wording.why if reason.key not in known))
    if not added and before.severity == finding.severity:
        return ""
    label = tr("label.graded", label=tr(f"kind.{finding.kind}"), severity=tr(f"severity.{finding.severity}"))
    return "\n".join([f"{label}  {reworded(finding).summary}", *added])


def _is_printed(note: Finding) -> bool:
    """Other notes describe what is normal, or what the user did. They are left to the report."""
    if note.kind == "crash":
        return bool(note.evidence.get("result_is_whole") or note.evidence.get("is_outlived"))
    return note.kind in ("stall", "memory", "learning", "straggler") and note.cause != "loss_near_zero"


def describe_notice(notice: Notice) -> str:
    return tr(f"notice.{notice.topic}", detail=notice.detail)


def short_path(path: str) -> str:
    try:
        return path.removeprefix(os.getcwd().rstrip("/") + "/")
    except FileNotFoundError:  # the job has deleted its working directory
        return path


def _line(key: str, text: str) -> str:
    return ljust(f"  {tr(key)}", _INDENT) + text.rstrip()


def _paragraph(key: str, text: str) -> list[str]:
    return labelled(f"  {tr(key)}", text, _INDENT, WIDTH)
