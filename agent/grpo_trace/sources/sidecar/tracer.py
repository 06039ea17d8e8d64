"""Decides when a segment ends, and sends its trace and its digest."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from grpo_trace.sources.sidecar import device_times, digest
from grpo_trace.sources.sidecar.scorer_times import ScorerTimer, scoring_batches
from grpo_trace.sources.sidecar.spans import build_spans
from grpo_trace.sources.sidecar.step_segments import Backlog, call_tree
from grpo_trace_model.journal import CallEnded, DeviceTime, Event, JournalState, MemoryMark, RewardValues, StepBegan
from grpo_trace_model.messages import Assignment
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.stacks import Stack
from grpo_trace_model.traces import RankTrace

# A step is cut this long after its end, when every call that crosses its end has been read.
_HOLD_SECONDS = 0.4
# Its GPU may have work left, and gets this long to finish it.
_DEVICE_HOLD_SECONDS = 30
# These bound the sidecar's memory in a very long step, and what is lost if it dies.
_MOST_CALLS = 10_000
_LONGEST_SEGMENT_SECONDS = 1800


class Tracer:
    def __init__(
        self, assignment: Assignment, start: float, clock: Callable[[float], float], emit: Callable[[Observation], None]
    ) -> None:
        self.backlog = Backlog(start, assignment.pid)
        self._pid, self._assignment = assignment.pid, assignment
        self._clock, self._emit = clock, emit
        self._step_starts: deque[StepBegan] = deque()
        self._continued: dict[int, int] = {}
        self._previous_start: float | None = None
        self._tokens = 0
        self._follows = False
        self._scorers = ScorerTimer()

    def take(self, event: Event) -> None:
        """A restarted sidecar reads again what was sent before its start, and drops it here."""
        backlog = self.backlog
        match event:
            case CallEnded() if event.end > backlog.start:
                backlog.ended.append(event)
            case StepBegan() if event.time > backlog.start + 1e-5:
                self._step_starts.append(event)
                backlog.startup_end = backlog.startup_end or event.time
            case StepBegan():
                backlog.step, self._tokens = event.step, event.tokens
            case RewardValues():
                backlog.rewards[event.call] = event.values
            case DeviceTime() if event.end > backlog.start:
                backlog.device.append(event)
            case MemoryMark() if event.time > backlog.start:
                backlog.memory.append(event)

    def advance(self, now: float, state: JournalState) -> None:
        if not state.starting and self.backlog.startup_end is None:
            # The rendezvous that ended it is among the last calls, and tells the moment better than our clock.
            ends = [ended.end for ended in self.backlog.ended if ended.call.name == "rendezvous"]
            self.backlog.startup_end = max(ends, default=self.backlog.start)
        self._finish_steps(now - _HOLD_SECONDS, state, now - _DEVICE_HOLD_SECONDS)
        is_long = len(self.backlog.ended) > _MOST_CALLS or now - self.backlog.start > _LONGEST_SEGMENT_SECONDS
        if is_long and not self._step_starts:
            self._send(now - _HOLD_SECONDS, state, whole=False)

    def follow(self, step: int, start: float, end: float, state: JournalState) -> None:
        """A worker that counts no steps is told of each of the controller's, once it is over."""
        if not self._assignment.is_worker or state.step is not None or end <= self.backlog.start:
            return
        if not self._follows:
            self._send(start, state, whole=True)
            self._follows = True
        self.backlog.step = step
        self._send(end, state, whole=True)
        self.backlog.step, self._continued, self._previous_start = step + 1, {}, None

    def cut(self, now: float, state: JournalState, finding: str, stacks: Mapping[int, Stack]) -> None:
        self._finish_steps(now, state)
        self._send(now, state, False, finding, stacks)

    def finish(self, end: float, state: JournalState, finding: str, stacks: Mapping[int, Stack]) -> None:
        self._finish_steps(end, state)
        names = {ended.call.name for ended in self.backlog.ended}
        # A plain script's next step begins as its optimizer returns, and after the last there is none.
        has_trained = bool(names & {"backward", "optimizer", "forward", "update"})
        is_step = bool(finding) or not self.backlog.step or has_trained or self._follows
        if not is_step and self.backlog.step and self._previous_start is None:
            self.backlog.step = self.backlog.step - 1 or None
        self._send(end, state, is_step, finding, stacks, state.tokens)

    def _finish_steps(self, until: float, state: JournalState, until_without_device: float = math.inf) -> None:
        while self._step_starts and self._step_starts[0].time <= until:
            if self._step_starts[0].time > until_without_device and self._awaits_device(self._step_starts[0]):
                return
            began = self._step_starts.popleft()
            self._send(began.time, state, whole=True, generated=began.tokens)
            self._tokens = began.tokens
            self.backlog.step = began.step
            self._continued, self._previous_start = {}, None

    def _awaits_device(self, began: StepBegan) -> bool:
        slices = self.backlog.device
        return began.on_device and not (slices and slices[-1].end >= began.time)

    def _send(
        self,
        end: float,
        state: JournalState,
        whole: bool,
        finding: str = "",
        stacks: Mapping[int, Stack] | None = None,
        generated: int | None = None,
    ) -> None:
        if end <= self.backlog.start:
            return
        segment, stacks = self.backlog.cut(end, state.calls), stacks or {}
        if self._follows and not segment.traced_parts:
            return
        if state.main_tid:
            segment.rename_thread(state.main_tid, self._pid)
            stacks = {**stacks, self._pid: stacks.get(state.main_tid) or stacks.get(self._pid, ())}
        may_rest = self._assignment.is_worker and segment.step is not None
        idle = segment.seconds_at_rest() if may_rest else 0.0
        root = call_tree(segment, self._pid)
        phases = digest.phase_times(segment, root, self._pid, idle)
        device_times.add_to_tree(segment, root)
        # A worker's span lies inside the controller's, without its rest before and after.
        traced = segment.trimmed() if may_rest else segment
        spans, self._continued = build_spans(traced, root, self._pid, stacks, self._continued)
        start = self._clock(traced.start)
        shared: dict[str, Any] = {"step": segment.step, "finding": finding, **self._assignment.identity}
        self._emit(
            RankTrace(**shared, time=self._clock(traced.end), start=start, spans=spans, continues=self._previous_start)
        )
        self._emit(
            StepDigest(
                **shared,
                time=self._clock(end),
                start=self._clock(segment.start),
                phases=phases,
                whole=whole,
                rewards=digest.reward_summaries(segment),
                requests=digest.request_summaries(segment, list(scoring_batches(root, self._pid)), self._scorers),
                memory=digest.phase_memory(segment),
                tokens=0 if generated is None else generated - self._tokens,
                total_steps=state.total_steps,
                by_device=device_times.is_timed_throughout(segment),
                idle=round(idle, 4),
                follows=self._follows,
                folded=digest.folded_phase_times(segment, self._pid, idle),
            )
        )
        self._previous_start = start
