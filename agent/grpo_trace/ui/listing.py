"""`grpo-trace list`: one row for each run, with the report's own figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from grpo_trace.console import describe_error
from grpo_trace.diagnosis.learning.progress import Trend
from grpo_trace.i18n import tr
from grpo_trace.i18n.finding_text import TERMINATED, headword
from grpo_trace.i18n.formats import date_and_time, duration, ending
from grpo_trace.store.catalog import Entry
from grpo_trace.store.glance import glance_at
from grpo_trace.store.layout import FINDINGS
from grpo_trace.store.run import open_run
from grpo_trace.ui.summary import sections
from grpo_trace.ui.summary.figures import RunSummary
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.run import RunTotals
from grpo_trace.ui.table import Table, one_line
from grpo_trace.ui.verdict import RunStatus, is_verdict
from grpo_trace_model.findings import Finding

State = Literal["running", "finished", "failed", "killed", "terminated", "stale", "empty", "unreadable"]

_COLUMNS = ("id", "name", "started", "state", "steps", "step", "reward", "verdict")
_UNENDED: dict[RunStatus, State] = {"live": "running", "stale": "stale", "unknown": "empty"}
_TRENDS = {"improving": "list.learning.improving", "flat": "list.learning.flat", "worse": "list.learning.worse"}
_NUMBERS = (4, 5)
_LONGEST_NAME = 48
_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Row:
    """This is also what `--json` prints."""

    id: str
    run: list[str]
    state: State
    verdict: str
    name: str = ""
    model: str | None = None
    dataset: str | None = None
    output_dir: str | None = None
    started: float | None = None
    last_seen: float | None = None
    exit_code: int | None = None
    steps: int | None = None
    step_seconds: float | None = None
    reward: float | None = None
    learning: Trend | None = None
    findings: list[Finding] = field(default_factory=list)
    """Those that are a verdict."""
    damaged: list[str] = field(default_factory=list)
    partial: bool = False
    has_ranks: bool = False


def row_of(entry: Entry) -> Row:
    unreadable = Row(entry.id, list(map(str, entry.directories)), "unreadable", entry.problem)
    if entry.problem:
        return unreadable
    try:
        glance = glance_at(open_run(entry.directories))
        reader = RunReader(glance)
        totals = RunTotals(reader)
        reader.read()
        row = row_of_summary(entry.id, totals.summary(), glance.is_partial)
    except Exception as error:  # noqa: BLE001  # one odd run must not cost the list
        return replace(unreadable, verdict=describe_error(error))
    if any(path.endswith(FINDINGS) for path in row.damaged):  # Only they tell which steps stalled or crashed.
        row = replace(row, steps=None, step_seconds=None)
    return replace(row, run=unreadable.run)


def with_findings(row: Row, entry: Entry) -> Row:
    """For a row that was kept without them."""
    findings = list(filter(is_verdict, RunReader(glance_at(open_run(entry.directories))).findings))
    return replace(row, findings=findings, verdict=findings[0].summary) if findings else row


def row_of_summary(identifier: str, run: RunSummary, is_partial: bool = False) -> Row:
    findings = list(filter(is_verdict, run.findings))
    times, reward = next(iter(run.times), None), run.learning.reward
    return Row(
        id=identifier,
        run=[run.run],
        state=_state(run),
        verdict=findings[0].summary if findings else _headline(run),
        name=run.name,
        model=run.model,
        dataset=run.dataset,
        output_dir=run.output_dir,
        started=run.started,
        last_seen=run.last_seen,
        exit_code=run.exit_code,
        steps=_last_finished_step(run) if is_partial else run.steps,
        step_seconds=times.seconds if times else None,
        reward=reward.mean if reward else None,
        learning=run.learning.verdict if reward and not is_partial else None,
        findings=findings,
        damaged=run.damaged,
        partial=is_partial,
        has_ranks=bool(run.ranks),
    )


def render(rows: Sequence[Row]) -> str:
    cells = [[row.id, _name(row), _started(row), *_figures(row)] for row in rows]
    lines = Table([tr(f"list.column.{name}") for name in _COLUMNS], cells).lines(_NUMBERS)
    notes = [one_line(row.verdict) for row in rows if row.state == "unreadable"][:_PROBLEMS_SHOWN]
    if any(row.partial for row in rows):
        notes.append(tr("list.partial"))
    return "\n".join([*lines, "", *notes] if notes else lines)


def _figures(row: Row) -> list[str]:
    """Its state, steps, time a step, reward and verdict."""
    about = "~" if row.partial else ""
    state = tr(f"list.state.{row.state}")
    if row.state == "failed" and row.exit_code:
        state = f"{state} ({ending(row.exit_code)})"
    reward = "-" if row.reward is None else f"{about}{row.reward:.3g}"
    if row.learning in _TRENDS:
        reward = f"{reward} {tr(_TRENDS[row.learning])}"
    seconds = "-" if row.step_seconds is None else about + duration(row.step_seconds)
    return [state, "-" if row.steps is None else f"{row.steps:,}", seconds, reward, _verdict(row)]


def _state(run: RunSummary) -> State:
    status = sections.status(run)
    if status != "ended":
        return _UNENDED[status]
    if run.killed:
        return "killed"
    if any(each.cause == TERMINATED and each.attempt == run.attempts - 1 for each in run.findings):
        return "terminated"
    return "failed" if run.exit_code else "finished"


def _headline(run: RunSummary) -> str:
    """The report's own says that lost findings were recovered, which is not tried here."""
    return tr("list.verdict.damaged") if run.damaged else sections.headline(run)


def _last_finished_step(run: RunSummary) -> int | None:
    finished = max(run.times[0].by_step, default=None) if run.times else None
    under_way = max(filter(None, (rank.last_step for rank in run.ranks)), default=None)
    return finished or (under_way and under_way - 1)


def _name(row: Row) -> str:
    return row.name if len(row.name) <= _LONGEST_NAME else f"{row.name[:20]}...{row.name[23 - _LONGEST_NAME :]}"


def _started(row: Row) -> str:
    return "-" if row.started is None else date_and_time(row.started)


def _verdict(row: Row) -> str:
    if row.findings:
        first = row.findings[0]
        text = f"{headword(first)} {first.cause}"
        if first.step:
            text = tr("list.verdict.at_step", finding=text, step=first.step)
        if len(row.findings) > 1:
            text = tr("list.verdict.more", finding=text, count=len(row.findings) - 1)
        return tr("list.verdict.and_damaged", finding=text) if row.damaged else text
    if row.damaged:
        return tr("list.verdict.damaged")
    if row.state in ("unreadable", "empty"):
        return "-"
    if row.state in ("stale", "failed"):
        return tr(f"list.verdict.{row.state}")
    if row.state == "running":
        return tr("list.verdict.none_yet")
    return tr("list.verdict.none" if row.has_ranks else "list.verdict.no_ranks")
