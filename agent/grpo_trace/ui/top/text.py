"""A snapshot as text: the same lines on the screen and without a terminal. Text from the job is escaped."""

from collections.abc import Sequence

from grpo_trace.console import inert
from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace.i18n import sentence, tr
from grpo_trace.i18n.columns import WIDTH, wrapped
from grpo_trace.i18n.finding_text import describe, headword
from grpo_trace.i18n.formats import date_and_time, duration, listing
from grpo_trace.i18n.restart_text import describe_restart
from grpo_trace.store.layout import FINDINGS
from grpo_trace.ui import verdict
from grpo_trace.ui.progress import describe_progress
from grpo_trace.ui.summary.sections import name_worker
from grpo_trace.ui.table import Table, one_line
from grpo_trace.ui.top.snapshot import RankRow, Snapshot
from grpo_trace_model.collectives import DEFAULT_GROUP
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.phases import BETWEEN_PHASES

# Each with its least width, which keeps the columns still as the figures change.
_COLUMNS = {"rank": 4, "note": 8, "step": 5, "phase": 11, "in_phase": 8, "silence": 8, "collective": 10}
_NUMBERS = ("rank", "step", "in_phase", "silence")
_PHASES_COUNTED = 4
_MOVING_SECONDS = 2
_ALARMS_IN_FULL = 2
_FINDINGS_LISTED = 8
_DAMAGED_LISTED = 3


def render(run: str, snapshot: Snapshot) -> str:
    sections = [
        f"{one_line(run)}  {status(snapshot)}\n{totals(snapshot)}",
        "\n".join(text for _, text in findings(snapshot)),
        "\n".join(table(snapshot.rows, snapshot)) if snapshot.rows else "",
    ]
    return "\n\n".join(filter(None, sections))


def status(snapshot: Snapshot) -> str:
    if snapshot.end:
        how = verdict.describe_end(snapshot.end.code, snapshot.killed)
        return tr("top.ended", how=how, time=date_and_time(snapshot.end.time))
    if snapshot.status == "stale":
        return tr("top.stale", seconds=snapshot.age, time=date_and_time(snapshot.last_heard))
    if snapshot.is_restarting:
        return tr("restart.under_way")
    return tr("top.live" if snapshot.status == "live" else "top.waiting")


def totals(snapshot: Snapshot) -> str:
    step = f"{snapshot.step}/{snapshot.total_steps}" if snapshot.total_steps else str(snapshot.step)
    seconds = snapshot.training.seconds_a_step
    rankless = sum(not row.process.has_rank for row in snapshot.rows)
    phases = snapshot.phases[:_PHASES_COUNTED]
    facts = [
        tr("top.ranks", count=len(snapshot.rows) - rankless),
        tr("top.workers", count=rankless) if rankless else "",
        tr("page.run.nodes", count=snapshot.nodes) if snapshot.nodes > 1 else "",
        tr("page.run.attempts", count=snapshot.attempt + 1) if snapshot.attempt else "",
        "" if snapshot.step is None else tr("top.step", step=step),
        tr("page.time.waiting_each", seconds=seconds) if seconds else "",
        listing(tr("top.in_phase", count=count, phase=phase or BETWEEN_PHASES) for phase, count in phases),
        tr("top.unseen", ranks=snapshot.unseen) if snapshot.unseen else "",
    ]
    return one_line("  ·  ".join(filter(None, facts)))


def findings(snapshot: Snapshot) -> list[tuple[str, str]]:
    """Each with its severity, or `info` once it is resolved. Only the most important open ones are given in full."""
    lines = []
    progress, sampled = snapshot.training.progress, snapshot.training.nodes
    code = snapshot.end.code if snapshot.end else None
    headline = verdict.headline(
        snapshot.findings, snapshot.damaged, snapshot.status, code, progress.verdict, bool(snapshot.rows)
    )
    if headline:
        lines.append(("" if verdict.is_reassuring(headline) else "warning", headline))
    listed = verdict.without_routine_waits(snapshot.findings)[:_FINDINGS_LISTED]
    for number, finding in enumerate(listed):
        is_open = finding.status == "open"
        in_full = is_open and verdict.is_verdict(finding) and number < _ALARMS_IN_FULL
        text = describe(finding) if in_full else f"{headword(finding)}  {finding.summary}"
        if finding.restart and not in_full:
            text += f"\n  {describe_restart(finding.restart)}"
        lines.append((finding.severity if is_open else "info", inert(text)))
    if len(snapshot.findings) > len(listed):
        lines.append(("info", tr("page.verdict.more", count=len(snapshot.findings) - len(listed))))
    if snapshot.nodes:
        text = describe_progress(progress, snapshot.findings)
        if sampled and progress.reward:
            text += " " + tr("top.sampled", count=sampled)
        lines.append(("warning" if progress.verdict == "worse" else "info", "\n".join(wrapped(text, WIDTH))))
    damaged = [path for path in snapshot.damaged if not path.endswith(FINDINGS)][:_DAMAGED_LISTED]
    return lines + [("info", one_line(tr("page.damaged", path=path))) for path in damaged]


def table(rows: Sequence[RankRow], snapshot: Snapshot) -> list[str]:
    """The header, and a line for each of those rows alone, so that a screenful costs the same among thousands."""
    columns = list(_COLUMNS)
    if any(row.gpu for row in snapshot.rows):
        columns.append("gpu")
    if snapshot.nodes > 1:
        columns.append("node")
    headers = [tr(f"top.column.{name}") for name in columns]
    body = [[cells.get(name, "-") for name in columns] for cells in map(_cells, rows)]
    return Table(headers, body).lines([columns.index(name) for name in _NUMBERS], list(_COLUMNS.values()))


def _cells(row: RankRow) -> dict[str, str]:
    process, beat = row.process, row.process.heartbeat
    rank = f"{row.role} {row.rank}" if row.role else str(row.rank)
    if process.worker and not process.has_rank:
        rank = name_worker(process.role, row.rank, process.worker.name)
    cells = {"rank": rank, "note": sentence(row.note) if row.note else "", "node": process.node}
    if row.gpu:
        cells["gpu"] = _gpu(row.gpu)
    if beat:
        cells["step"] = "-" if beat.step is None else str(beat.step)
    if beat and not beat.at_rest:
        cells["phase"] = beat.phase or BETWEEN_PHASES
        cells["in_phase"] = _seconds(beat.time - process.phase_began)
        cells["silence"] = _seconds(beat.silence)
        cells["collective"] = _collective(process)
    last = process.fatal or process.exit_snapshot
    was_moving = beat is not None and not beat.at_rest and beat.silence < _MOVING_SECONDS
    if process.ended and last and was_moving:  # its last heartbeat may be several phases before its end
        cells |= {"step": str(last.step or "-"), "phase": last.phase or BETWEEN_PHASES}
        cells |= dict.fromkeys(("in_phase", "silence", "collective"), "-")
    return cells


def _seconds(seconds: float) -> str:
    """Heartbeats know no finer."""
    return duration(seconds) if seconds >= 1 else tr("top.moment")


def _collective(process: ProcessState) -> str:
    """The first that is not complete, in any group; else the default group's last."""
    groups = process.heartbeat.collectives if process.heartbeat else None
    if not groups:
        return "-"
    group = min(groups, key=lambda each: (each.enqueued <= each.completed, each.group != DEFAULT_GROUP))
    if not group.enqueued:
        return "-"
    is_pending = group.enqueued > group.completed
    number = group.completed + is_pending
    name = f"#{number}"
    recorder = process.last_evidence.recorder if process.last_evidence else None
    for each in recorder.recent if recorder else ():
        if (each.group, each.sequence) == (group.group, number):
            name = f"{each.operation} #{number}"
    if group.group != DEFAULT_GROUP:
        name = tr("top.in_group", name=name, group=group.group)
    return tr("top.pending", name=name) if is_pending else name


def _gpu(gpu: GpuState) -> str:
    if gpu.lost:
        return tr("top.gpu_lost", index=gpu.index)
    used, total = gpu.memory_used, gpu.memory_total
    figures = [
        f"{gpu.index}:",
        "" if gpu.utilization is None else f"{gpu.utilization:3}%",
        f"{used / (1 << 30):3.0f}/{total / (1 << 30):.0f} GiB" if used is not None and total else "",
        "" if gpu.power_watts is None else f"{gpu.power_watts:3} W",
        "" if gpu.temperature is None else f"{gpu.temperature}°C",
        *gpu.throttles,
    ]
    return " ".join(filter(None, figures))
