"""Turns a journal's events into observations: facts, exceptions, warnings, checkpoints and readings of training."""

import re
from collections.abc import Callable, Iterator

import msgspec

from grpo_trace.diagnosis.code import is_in_collective, locate
from grpo_trace.sources.sidecar.traced_process import TracedProcess, dead_child
from grpo_trace.sources.source_lines import source_of
from grpo_trace_model import batches, checkpoints, consistency, journal, signals
from grpo_trace_model import observations as seen
from grpo_trace_model.consistency import FingerprintSeen, ScheduleSeen, SettingsSeen, ShuffleSeen, SteeringSeen
from grpo_trace_model.evidence import DeadChild
from grpo_trace_model.messages import Assignment
from grpo_trace_model.observation import Observation
from grpo_trace_model.phases import enclosing
from grpo_trace_model.signals import EvaluationSeen, RolloutSeen, UpdateSeen
from grpo_trace_model.stacks import Frame, quoted_frames

# An exception leaves its phases at once, though what is in `finally` blocks may take a while after.
_UNWINDING_SECONDS = 60
_WARNINGS_KEPT = 200
_WORKER_PID = re.compile(r"DataLoader worker \(pid(?:\(s\))? (\d+)")
_RANK_OBSERVATIONS: dict[type, tuple[Callable[..., Observation], str]] = {
    signals.Rollout: (RolloutSeen, "rollout"),
    signals.Update: (UpdateSeen, "update"),
    signals.Evaluation: (EvaluationSeen, "evaluation"),
    batches.DatasetsNumbered: (batches.DatasetsSeen, "datasets"),
    batches.CompletionsLogged: (batches.CompletionsLoggedSeen, "logged"),
    batches.BatchFailed: (batches.BatchFailureSeen, "failure"),
    consistency.Configured: (SettingsSeen, "configured"),
    consistency.Described: (consistency.DescriptionSeen, "described"),
    consistency.Scheduled: (ScheduleSeen, "scheduled"),
    consistency.Shuffled: (ShuffleSeen, "shuffled"),
    consistency.Fingerprint: (FingerprintSeen, "fingerprint"),
    consistency.Steered: (SteeringSeen, "steered"),
}


class EventReader:
    def __init__(
        self, traced: TracedProcess, clock: Callable[[float], float], facts: journal.Facts, since: float
    ) -> None:
        self.facts = facts
        self.exiting: journal.Exiting | None = None
        self.turns: seen.Turns | None = None
        self._most_turns = 0
        self._step: int | None = None
        self._turn_site: Frame | None = None
        self._traced, self._clock, self._since = traced, clock, since
        self._left_by_error: journal.CallEnded | None = None
        self._left_after_it: list[journal.Call] = []
        """The phases around that one which the error has left too, outermost first."""
        self._warned: set[tuple[str, int]] = set()

    def observations(self, event: journal.Event, now: float) -> Iterator[Observation]:
        pid = self._traced.pid
        match event:
            case journal.CallEnded() if event.call.kind == "phase":
                self._phase_ended(event)
            case journal.StepBegan():
                self._most_turns = self.turns.count if self.turns else self._most_turns
                self.turns = self._left_by_error = None
                self._step = event.step
            case journal.Turned() if event.number >= self._most_turns:
                count, site = event.number + 1, self._turn_site
                self.turns = seen.Turns(count, self._most_turns, event.is_bounded, site, source_of(site))
            case journal.Facts() if (facts := self.facts.merged_with(event)) != self.facts:
                self.facts = facts
                yield seen.ProcessFacts(time=self._clock(now), pid=pid, facts=facts)
            case journal.Raised() if event.fate == "fatal" or event.time > self._since:
                yield self._exception(event)
            case journal.Logged() if (event.file, event.line) not in self._warned or event.text:
                if len(self._warned) < _WARNINGS_KEPT and event.time > self._since:
                    self._warned.add((event.file, event.line))
                    yield seen.WarningLogged(time=self._clock(event.time), pid=pid, logged=event)
            case journal.Saved():
                yield seen.CheckpointSaved(
                    time=self._clock(event.time), pid=pid, path=event.path, step=event.step or self._step
                )
            case checkpoints.Written():
                yield checkpoints.CheckpointWritten(time=self._clock(event.time), pid=pid, written=event)
            case checkpoints.Resuming():
                yield checkpoints.ResumeBegan(time=self._clock(event.time), pid=pid, resuming=event)
            case checkpoints.NotFinite():
                yield checkpoints.NonFiniteSaved(time=self._clock(event.time), pid=pid, path=event.path)
            case checkpoints.Began():
                yield checkpoints.TrainingBegan(time=self._clock(event.time), pid=pid, training=event.training)
            case journal.Exiting():
                self.exiting = self.exiting or msgspec.structs.replace(event, time=self._clock(event.time))
            case journal.HookOff():
                yield seen.Notice(time=self._clock(now), topic="hook_off", detail=f"{event.target}: {event.reason}")
            case journal.Overrun() if not self._since:
                yield seen.Notice(time=self._clock(now), topic="overrun")

    def phase_at_failure(self, time: float, error: str) -> tuple[str | None, str | None]:
        """The innermost phase that the error left, or else the one that is open; and the one that encloses it."""
        left = self._left_by_error
        if left and left.error.rpartition(".")[2] == error.rpartition(".")[2] and time - left.end < _UNWINDING_SECONDS:
            around = (*self._traced.phases, *self._left_after_it)
            return left.call.name, enclosing(call.name for call in around if call.start < left.call.start)
        phases = [call.name for call in self._traced.phases if call.name != "shutdown" or call.start < time - 0.5]
        if phases:
            return phases[-1], enclosing(phases[:-1])
        return "startup" if self._traced.is_starting else None, None

    def _phase_ended(self, ended: journal.CallEnded) -> None:
        if ended.call.name == "tool":
            self._turn_site = locate([ended.call.callers]) or self._turn_site
        left = self._left_by_error
        is_around_it = left is not None and ended.call.start <= left.call.start
        if not ended.error or ended.call.tid not in (self._traced.pid, self._traced.main_tid):
            return
        if is_around_it:
            self._left_after_it.insert(0, ended.call)
        else:
            self._left_by_error, self._left_after_it = ended, []

    def _exception(self, raised: journal.Raised) -> seen.ExceptionSeen:
        phase, within = self.phase_at_failure(raised.time, raised.type)
        return seen.ExceptionSeen(
            time=self._clock(raised.time),
            pid=self._traced.pid,
            raised=raised,
            step=self._traced.step,
            phase=phase,
            within=within,
            source=source_of(locate([raised.frames])),
            in_collective=is_in_collective(raised.frames),
            worker=_worker_named_by(raised, self._traced) if raised.fate == "fatal" else None,
        )


def rank_observation(event: journal.Event, assignment: Assignment, time: float) -> Observation | None:
    """For the probe's readings of training itself, which pass on as they are, with the rank's name."""
    if type(event) not in _RANK_OBSERVATIONS:
        return None
    kind, field = _RANK_OBSERVATIONS[type(event)]
    return kind(time=time, **assignment.identity, **{field: event})


def _worker_named_by(raised: journal.Raised, traced: TracedProcess) -> DeadChild | None:
    """torch and `concurrent.futures` turn a worker's death into an exception in its parent."""
    if named := _WORKER_PID.search(raised.message):
        return dead_child(traced.journals, int(named[1]), None)
    if raised.type.endswith("BrokenProcessPool") or "subprocesses has abruptly died" in raised.message:
        deaths = [dead_child(traced.journals, death.pid, death.code) for death in traced.errors.deaths]
        return max(deaths, key=lambda death: bool(death.frames), default=None)
    frames = quoted_frames(raised.message)
    return DeadChild(0, None, frames=frames, source=source_of(locate([frames]))) if frames else None
