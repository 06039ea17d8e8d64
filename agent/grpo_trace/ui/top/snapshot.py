"""What `top` shows of a job's state, with outliers first. To be an outlier is no verdict: only findings blame."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_low
from typing import Literal

from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.scale_limits import overview_period
from grpo_trace.diagnosis.verdict import message
from grpo_trace.ui.stacks import waits_for_others
from grpo_trace.ui.top.training import TrainingFigures
from grpo_trace.ui.verdict import RunStatus, is_slow
from grpo_trace_model.findings import Finding, Message
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.observations import JobEnded

Tone = Literal["bad", "odd", "plain", "quiet"]

_UNHEARD_SECONDS = 15
_NOTEWORTHY_SECONDS = 5


@dataclass(frozen=True)
class RankRow:
    role: str | None
    """None in a job with one world."""
    rank: int
    process: ProcessState
    gpu: GpuState | None
    order: int
    """The lowest comes first."""
    note: Message | None
    tone: Tone

    @property
    def identity(self) -> tuple[str, int]:
        return self.role or "", self.rank


@dataclass(frozen=True)
class Snapshot:
    rows: list[RankRow]
    findings: list[Finding]
    damaged: list[str]
    """Files that could be read only in part."""
    nodes: int
    unseen: tuple[int, ...]
    """Ranks of the job of which this directory knows nothing."""
    step: int | None
    total_steps: int | None
    phases: list[tuple[str | None, int]]
    last_heard: float
    age: float
    """Seconds since then."""
    end: JobEnded | None
    killed: bool
    training: TrainingFigures
    attempt: int = 0
    is_restarting: bool = False

    @property
    def status(self) -> RunStatus:
        if not self.nodes:
            return "unknown"
        if self.end:
            return "ended"
        # The overview of a large job comes less often.
        return "stale" if self.age > max(_UNHEARD_SECONDS, 2 * overview_period(len(self.rows))) else "live"


def take_snapshot(
    job: JobState, findings: list[Finding], damaged: list[str], now: float, training: TrainingFigures
) -> Snapshot:
    rows = []
    for role, ranks in job.roles.items():
        state = job.of_role(role)
        outliers = _Outliers(state, [finding for finding in findings if finding.concerns(role)])
        shown_role = role if len(job.roles) > 1 else None
        for rank, process in ranks.items():
            history = state.gpu_of(rank)
            gpu = history.state if history else None
            rows.append(RankRow(shown_role, rank, process, gpu, *outliers.classify(rank, process, gpu)))
    running = [process for process in job.all_ranks if process.heartbeat and not process.ended]
    running = [process for process in running if not process.is_resting]
    return Snapshot(
        rows=sorted(rows, key=lambda row: (row.order, row.identity)),
        findings=findings,
        damaged=damaged,
        nodes=len(job.nodes),
        unseen=_unseen(job),
        step=_usual_step(job.all_ranks),
        total_steps=job.total_steps,
        phases=Counter(process.phase for process in running).most_common(),
        last_heard=_last_heard(job),
        age=max(now - _last_heard(job), 0.0),
        end=job.first_end if job.is_over else None,
        killed=job.is_being_killed,
        training=training,
        attempt=job.attempt,
        is_restarting=bool(job.restarts.prepared),
    )


def _unseen(job: JobState) -> tuple[int, ...]:
    """Of the job's first world."""
    for role in sorted(job.roles, key=lambda role: role != job.role):
        world = job.of_role(role)
        if all(process.has_rank for process in world.ranks.values()):
            return tuple(rank for rank in range(world.world_size) if rank not in world.ranks)
    return ()


def _last_heard(job: JobState) -> float:
    return max((node.heard for node in job.nodes.values()), default=0.0)


def _usual_step(ranks: Iterable[ProcessState]) -> int | None:
    steps = [process.step for process in ranks if process.step is not None]
    return median_low(steps) if steps else None


def _numbers_of_workers(job: JobState, findings: list[Finding]) -> set[int]:
    blamed = {worker for finding in findings for worker in finding.workers}
    return {number for number, process in job.ranks.items() if (process.node, process.pid) in blamed}


class _Outliers:
    """Compares one rank with what is usual in its role."""

    def __init__(self, job: JobState, findings: list[Finding]) -> None:
        beats = [process.heartbeat for process in job.ranks.values() if process.heartbeat]
        self._last_heard = _last_heard(job)
        self._usual_step = _usual_step(job.ranks.values())
        self._usual_silence = median_low(beat.silence for beat in beats) if beats else 0.0
        waits = sum(waits_for_others(beat) and beat.silence >= _NOTEWORTHY_SECONDS for beat in beats)
        self._most_wait = 2 * waits >= len(beats)
        alarms = [finding for finding in findings if finding.is_alarm and finding.status == "open"]
        notes = list(filter(is_slow, findings))
        self._culprits = {rank for finding in alarms for rank in finding.ranks}
        self._slow = {rank for finding in notes for rank in finding.ranks}
        self._culprits |= _numbers_of_workers(job, alarms)
        self._slow |= _numbers_of_workers(job, notes)
        self._waiting = {rank for finding in (*alarms, *notes) for rank in finding.waiting}

    def classify(self, rank: int, process: ProcessState, gpu: GpuState | None) -> tuple[int, Message | None, Tone]:
        """Its place in the order, and why."""
        beat, ended = process.heartbeat, process.ended
        if rank in self._culprits:
            return 0, message("page.role.culprit"), "bad"
        if ended and ended.code and not process.serves_calls:
            return 1, message("top.note.died", code=ended.code), "odd"
        if ended:
            return 9, message("page.outcome.ended"), "quiet"
        if beat is None:
            return 8, None, "quiet"
        if beat.at_rest and rank not in self._slow:
            return 9, message("top.note.at_rest"), "quiet"
        if self._last_heard - beat.time > _UNHEARD_SECONDS:
            return 2, message("top.note.unheard", seconds=self._last_heard - beat.time), "odd"
        if beat.state in ("stopped", "traced"):
            return 3, message("top.note.stopped"), "odd"
        # Not memory errors, whose count may be from before the job. A new one makes the rank a culprit.
        if gpu and (gpu.lost or gpu.remap_failed or gpu.throttles):
            return 4, message("top.note.gpu"), "odd"
        is_waiting = rank in self._waiting or waits_for_others(beat)
        has_stayed = beat.time - process.phase_began >= _NOTEWORTHY_SECONDS
        if rank in self._slow:
            return 5, message("top.note.slow"), "odd"
        if not process.has_rank:  # it does not keep step with the others of its role
            return 8, message("top.note.runs", function=beat.calls[0].name) if beat.calls else None, "plain"
        if self._most_wait and not is_waiting:
            return 5, message("top.note.not_waiting"), "odd"
        if has_stayed and (beat.step or 0) < (self._usual_step or 0):
            return 6, message("top.note.behind"), "odd"
        if is_waiting:
            return 8, message("page.role.waiting"), "plain"
        if beat.silence >= max(_NOTEWORTHY_SECONDS, 3 * self._usual_silence):
            return 7, message("top.note.quiet"), "odd"
        return 8, None, "plain"
