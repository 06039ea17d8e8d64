"""The answer on a terminal: the verdict, the ranks, and what could not be seen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from grpo_trace.console import inert
from grpo_trace.i18n import tr
from grpo_trace.i18n.columns import WIDTH, labelled
from grpo_trace.i18n.finding_text import describe, short_path
from grpo_trace.ui.table import Table
from grpo_trace_model.watch import AttachAnswer, RankStatus

# A rank that has stood still for this share of the watch may have begun to hang in it.
_LATELY = 0.5


def render(answer: AttachAnswer) -> str:
    parts = [describe(finding) for finding in answer.findings]
    if not any(finding.is_alarm for finding in answer.findings):
        parts.insert(0, tr(f"attach.verdict.{answer.verdict}", seconds=answer.watched_seconds))
    if answer.ranks:
        parts.append(str(Table((), list(_rows(answer.ranks, answer.watched_seconds)))))
    if answer.unseen:
        lines = (line for text in answer.unseen for line in labelled("  -", text, 4, WIDTH))
        parts.append("\n".join([tr("attach.unseen"), *lines]))
    return inert("\n\n".join(parts))


def _rows(ranks: Sequence[RankStatus], seconds: float) -> Iterator[tuple[str, ...]]:
    alike: dict[tuple[str, ...], list[RankStatus]] = defaultdict(list)
    for status in ranks:
        place = status.location
        site = tr("site", file=short_path(place.file), line=place.line, function=place.function) if place else ""
        alike[status.role or "", _state(status, seconds), status.phase or "", site].append(status)
    for (role, *columns), group in alike.items():
        numbers = tuple(status.rank for status in group if status.rank is not None)
        who = tr("attach.ranks", ranks=numbers) if numbers else tr("attach.launcher")
        if role:
            who = f"{role} {who}" if numbers else role + (f" \N{MULTIPLICATION SIGN}{len(group)}" if group[1:] else "")
        yield who, "" if group[1:] else f"pid {group[0].pid}", *columns


def _state(status: RankStatus, seconds: float) -> str:
    if status.state != "moving":
        return tr(f"attach.state.{status.state}")
    if status.quiet_seconds and status.quiet_seconds >= _LATELY * seconds:
        return tr("attach.lately_quiet", seconds=float(round(status.quiet_seconds)))
    return tr(f"attach.sign.{status.sign}")
