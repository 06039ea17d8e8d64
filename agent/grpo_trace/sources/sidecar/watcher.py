"""Watches one process: reads its journal, sends heartbeats, and collects more evidence the longer it is quiet."""

import contextlib
import queue
import random
import threading
import time
from collections.abc import Callable
from pathlib import Path

from grpo_trace.console import describe_error
from grpo_trace.diagnosis.chain import Chain
from grpo_trace.diagnosis.code import is_compiling, is_in_backward
from grpo_trace.sources.run_settings import Runtime
from grpo_trace.sources.sidecar.events import EventReader, rank_observation
from grpo_trace.sources.sidecar.progress import Progress
from grpo_trace.sources.sidecar.recorder import RecorderReader
from grpo_trace.sources.sidecar.remote_waits import RemoteWaits
from grpo_trace.sources.sidecar.schedule import Plan, Schedule
from grpo_trace.sources.sidecar.snapshot import Snapshot, SnapshotReader, exit_snapshot
from grpo_trace.sources.sidecar.traced_process import TracedProcess
from grpo_trace.sources.sidecar.tracer import Tracer
from grpo_trace_collectors import process
from grpo_trace_model import messages
from grpo_trace_model import observations as seen
from grpo_trace_model.collectives import DEFAULT_GROUP
from grpo_trace_model.evidence import PortAnswer
from grpo_trace_model.journal import Event
from grpo_trace_model.observation import Observation
from grpo_trace_model.process import RunState
from grpo_trace_model.stacks import Stack

TICK_SECONDS = 0.25
_LONG_PHASE_SECONDS = 3
_RESTING_BEAT_SECONDS = 30
# A worker without a rank is sampled only in a call that has lasted this long.
_LONG_CALL_SECONDS = 1
_WAITS_OF_ITS_OWN = ("request", "retrying", "polling", "file_lock", "python", "cycle", "sleep")


class Watcher:
    def __init__(self, runtime: Runtime, assignment: messages.Assignment, emit: Callable[[Observation], None]) -> None:
        now, settings = time.monotonic(), runtime.settings
        self._clock, self._emit, self._assignment = settings.clock, emit, assignment
        self._since = assignment.traced_until - settings.clock_offset if assignment.traced_until else 0.0
        self._traced = TracedProcess(runtime.journals, assignment.pid)
        self._events = EventReader(self._traced, self._clock, assignment.facts, self._since)
        self._progress = Progress(self._traced, now, is_rank=assignment.rank is not None)
        self._recorder = RecorderReader(self._traced)
        self._reader = SnapshotReader(self._traced, self._recorder, is_launcher=assignment.rank is None)
        self._schedule = Schedule(settings.options.stall_after, random.Random(assignment.pid))
        if beat := assignment.last_beat:
            # A silence that was under study goes on. Otherwise the time in which nobody watched does not count.
            watched_until = beat.time - settings.clock_offset if self._schedule.is_reported(beat.silence) else now
            self._progress.restart(watched_until - beat.silence)
        elif assignment.rank is None:
            self._progress.restart(now)
        self._tracer: Tracer | None = None
        self._snapshots: queue.SimpleQueue[tuple[Plan, Snapshot]] = queue.SimpleQueue()
        self._is_reading = False
        self._last_snapshot: Snapshot | None = None
        self._port: PortAnswer | None = None
        self._state: RunState = "running"
        self._recorder_polled = now
        self._collective_completed = 0.0
        self._notified: set[str] = set()
        self._end: float | None = None
        self._finding = ""
        self._finding_step: int | None = None
        self._final_stack: Stack = ()
        self._last_beat: seen.Heartbeat | None = None
        self._awake_until = 0.0
        self._remote = RemoteWaits(self._traced, self._events, settings.options.stall_after)

    @property
    def is_asleep(self) -> bool:
        """It has told of a worker's rest, and need not tick until that worker's journal changes."""
        beat = self._last_beat
        has_told = beat is not None and beat.at_rest and self._is_at_rest
        has_told = has_told and not self._remote.may_work_in_background
        return has_told and not (self._assignment.has_rank or self._is_reading or time.monotonic() < self._awake_until)

    @property
    def _is_at_rest(self) -> bool:
        return self._assignment.is_worker and self._traced.is_at_rest and self._state != "stopped"

    def tick(self) -> None:
        if self._end is not None:
            return
        now = time.monotonic()
        was_asleep = self.is_asleep
        self._read(now)
        self._progress.tick(now, was_asleep)
        has_reported = self._take_snapshot()
        if self._schedule.is_poll_due(now):
            self._poll(now)
        silence = max(now - self._progress.last, 0.0)
        if self._is_beat_due(now, silence, has_reported):
            self._last_beat = self._heartbeat(now, silence)
            self._emit(self._last_beat)
        if not self._is_reading and self._is_worth_a_snapshot(now):
            self._begin_snapshot(now, silence)

    def _is_beat_due(self, now: float, silence: float, has_reported: bool) -> bool:
        if self._last_beat and self.is_asleep and not has_reported:
            since_last = self._clock(now) - self._last_beat.time
            if min(silence, now - self._traced.exchanged) >= since_last:  # It has run no call since then.
                return since_last >= _RESTING_BEAT_SECONDS
        return self._schedule.is_beat_due(now, silence, self._state, has_reported)

    def _is_worth_a_snapshot(self, now: float) -> bool:
        if self._assignment.has_rank or not self._assignment.is_worker:
            return True
        is_in_a_long_call = any(now - call.start >= _LONG_CALL_SECONDS for call in self._traced.calls)
        is_awake = now < self._awake_until or self._remote.is_worth_a_look(now)
        return is_in_a_long_call or self._state == "stopped" or is_awake

    def obey(self, order: messages.Order) -> None:
        now = time.monotonic()
        match order:
            case messages.Cut():
                self._finding, self._finding_step = order.finding, self._traced.step
                if self._end is None:
                    self._cut(now, order)
            case messages.SampleOften():
                self._awake_until = now + order.seconds
                if not self._is_at_rest:
                    self._schedule.sample_often(self._awake_until)
            case messages.FollowSteps() if self._end is None:
                self._follow(order, now)
            case messages.ShowGpu() if self._tracer:
                self._tracer.backlog.gpus.append((now, order.gpu))

    def process_ended(self, code: int | None) -> None:
        self._end = end = time.monotonic()
        self._read(end)
        if code is None and self._assignment.is_worker:
            code = self._traced.code_from_its_crash()
        if code == 0 or self._traced.step != self._finding_step:  # it had got over that finding
            self._finding = ""
        self._take_snapshot()
        exiting = self._events.exiting
        phase, within = self._traced.phase, self._traced.within
        if exiting:
            phase, within = self._events.phase_at_failure(end, "SystemExit")
        last = exit_snapshot(self._traced, phase, within, exiting, end, self._clock(end), self._last_snapshot)
        self._final_stack = last.frames
        self._emit(last)
        self._emit(seen.ProcessEnded(time=self._clock(end), pid=self._traced.pid, code=code))

    def close(self) -> None:
        """Sends the last spans. After a death that waits for the finding, so that they can carry it."""
        now = time.monotonic()
        if self._end is None:
            self._read(now)
        if self._tracer and self._traced.state:
            stacks = {self._traced.pid: self._final_stack} if self._end and self._finding else {}
            self._tracer.finish(self._end or now, self._traced.state, self._finding if self._end else "", stacks)
        self._traced.close()

    def abandon(self) -> None:
        """Another watcher will read the journal from its start."""
        self._traced.close()

    def _read(self, now: float) -> None:
        events, state, assignment = self._traced.read(), self._traced.state, self._assignment
        if state and self._tracer is None and assignment.rank is not None:
            start = self._since or state.started
            self._tracer = Tracer(assignment, start, self._clock, self._emit)
        if assignment.rank is not None:  # the agent reads the launchers' events itself
            for event in events:
                for observation in self._take(event, now):
                    self._emit(observation)
        self._recorder.groups = self._events.facts.groups
        if self._tracer and state:
            self._tracer.advance(now, state)

    def _take(self, event: Event, now: float) -> tuple[Observation, ...]:
        try:
            if self._tracer:
                self._tracer.take(event)
            reading = rank_observation(event, self._assignment, self._clock(now))
            return (reading,) if reading else tuple(self._events.observations(event, now))
        except Exception as error:  # noqa: BLE001  # the next sidecar would die of the same record
            self._notify("internal", describe_error(error))
            return ()

    def _poll(self, now: float) -> None:
        state = process.state(self._traced.pid)
        if self._state in ("stopped", "traced") and state not in ("stopped", "traced"):
            self._progress.restart(now)
        self._state = state
        if state in ("stopped", "traced", "dead") or self.is_asleep:
            return
        quiet = now - self._traced.progress_of(self._traced.pid)
        if self._assignment.has_rank and self._schedule.is_recorder_due(now, quiet, now - self._progress.last):
            self._poll_recorder(now)
        is_quiet = self._schedule.is_quiet(min(quiet, now - self._collective_completed))
        silence = now - self._progress.last
        if is_quiet and self._schedule.is_io_search_due(now, silence):
            has_compilers = self._traced.activity.has_compilers
            self._progress.poll(now, self._schedule.is_compiler_search_due(now, silence, has_compilers))

    def _poll_recorder(self, now: float) -> None:
        earlier, self._recorder_polled = self._recorder_polled, now
        if self._recorder.poll() and not self._has_a_wait_of_its_own():
            self._progress.credit(earlier)
            self._collective_completed = earlier
        self._notify("no_recorder", self._recorder.problem)
        completed = [group.completed for group in self._recorder.progress or () if group.group == DEFAULT_GROUP]
        if self._tracer and completed:
            self._tracer.backlog.sequences.append((now, completed[0]))

    def _has_a_wait_of_its_own(self) -> bool:
        """Then the collectives that complete are another thread's, or a polling loop's."""
        snapshot, traced = self._last_snapshot, self._traced
        if any(call.polling or call.kind in ("request", "lock") for call in traced.main_calls):
            return True
        if snapshot is None or snapshot.chain is None or snapshot.time < traced.progress_of(traced.pid):
            return False
        return snapshot.chain.links[0].blocker in _WAITS_OF_ITS_OWN

    def _heartbeat(self, now: float, silence: float) -> seen.Heartbeat:
        traced = self._traced
        outer = next((call for call in traced.phases if now - call.start >= _LONG_PHASE_SECONDS), None)
        return seen.Heartbeat(
            time=round(self._clock(now), 2),
            pid=traced.pid,
            silence=int(silence * 10) / 10,
            state="running" if self._state == "sleeping" else self._state,
            step=traced.step,
            phase=traced.phase,
            within=traced.within,
            outer_phase=outer.name if outer else None,
            outer_age=int(now - outer.start) if outer else 0,
            in_collective=traced.in_collective,
            collectives=self._recorder.progress,
            failures=traced.errors.failures,
            turns=self._events.turns,
            saving=bool(traced.state and traced.state.is_saving),
            calls=traced.served_calls(now),
            at_rest=self._is_at_rest,
            since_work=_since(traced.state.worked if traced.state else 0.0, now),
            since_exchange=_since(traced.exchanged, now),
        )

    def _begin_snapshot(self, now: float, silence: float) -> None:
        plan = self._schedule.plan_snapshot(
            now, now - self._progress.own, silence, self._state == "stopped", self._traced.step
        )
        if plan is None or (not plan.deep and self._assignment.rank is None):
            return
        last_progress = self._progress.last

        def snapshot() -> None:
            try:
                found = self._reader.take(plan, last_progress)
            except Exception as error:  # noqa: BLE001  # a faulty collector must not end the heartbeats
                found = Snapshot(now, error=describe_error(error))
            self._snapshots.put((plan, found))

        self._is_reading = True
        threading.Thread(target=snapshot, name="snapshot", daemon=True).start()

    def _take_snapshot(self) -> bool:
        """Returns whether evidence was sent."""
        if self._snapshots.empty():
            return False
        (plan, snapshot), self._is_reading = self._snapshots.get(), False
        self._notify("internal", snapshot.error)
        self._notify("no_stacks", snapshot.problem)
        self._notify("no_ptrace", self._reader.stacks.denied if self._traced.state else "")
        is_new = self._last_snapshot is None or snapshot.time > self._last_snapshot.time
        if snapshot.threads and is_new:
            before, self._last_snapshot = self._stacks(), snapshot
            self._credit_changed_stacks(before, snapshot.time)
            self._record_sample(snapshot)
        self._schedule.suspects_proof = snapshot.chain is not None and _may_become_proof(snapshot.chain)
        if snapshot.chain is None:
            return False
        self._progress.follow(snapshot.chain.members, self._reader.collector.on_chain, snapshot.time)
        if self._reader.collector.has_answered and self._remote.has_got_a_result(snapshot.chain, snapshot.time):
            self._progress.credit(snapshot.time)
        self._port = snapshot.port if plan.with_port else self._port
        silence, cluster = snapshot.time - self._progress.last, self._reader.collector.cluster
        if cluster and (worker := self._events.facts.worker):
            self._remote.ask_cluster(cluster, worker, snapshot.chain, snapshot.time, silence)
        if not plan.to_report or self._progress.last > snapshot.time:
            return False
        shortages = self._remote.shortages(self._progress.last)
        self._emit(snapshot.as_evidence(self._clock(snapshot.time), self._traced.pid, self._port, shortages))
        return True

    def _credit_changed_stacks(self, before: dict[int, Stack], time: float) -> None:
        """Without a probe, or in torch.compile, a stack that changes is the only sign of work."""
        if not before:
            return
        stacks, pid = self._stacks(), self._traced.pid
        has_probe = self._traced.state is not None
        main = stacks.get(pid, ())
        # On a GPU the backward pass runs on autograd's threads.
        working = stacks if has_probe and is_in_backward(main) else {pid: main}
        changed = [stack for tid, stack in working.items() if stack != before.get(tid)]
        if has_probe:
            changed = [stack for stack in changed if is_compiling(stack)]
        if changed:
            self._progress.credit(time)

    def _record_sample(self, snapshot: Snapshot) -> None:
        if self._assignment.rank is None:
            return
        traced = self._traced
        time = round(self._clock(snapshot.time), 2)
        sample = snapshot.as_sample(time, traced)
        if self._tracer and not sample.phase_changed:
            self._tracer.backlog.stacks.append((snapshot.time, self._stacks()))
        self._emit(sample)
        if memory := snapshot.as_child_memory(time, traced.pid):
            self._emit(memory)

    def _stacks(self) -> dict[int, Stack]:
        return {thread.tid: thread.frames for thread in (self._last_snapshot.threads if self._last_snapshot else ())}

    def _follow(self, order: messages.FollowSteps, now: float) -> None:
        self._read(now)
        offset = self._clock(now) - now
        for step in order.steps:
            if self._tracer and self._traced.state and step.step is not None:
                self._tracer.follow(step.step, step.start - offset, step.end - offset, self._traced.state)

    def _cut(self, now: float, order: messages.Cut) -> None:
        self._read(now)
        if self._tracer and self._traced.state:
            self._tracer.cut(now, self._traced.state, order.finding, self._stacks())
        rank = self._assignment.rank

        def save_recorder() -> None:
            with contextlib.suppress(OSError):  # the agent tells of a run directory that cannot be written
                self._recorder.save(Path(order.folder), rank or 0)

        if self._recorder.progress:
            threading.Thread(target=save_recorder, name="recorder", daemon=True).start()

    def _notify(self, topic: str, detail: str) -> None:
        if detail and topic not in self._notified:
            self._notified.add(topic)
            self._emit(seen.Notice(time=self._clock(), topic=topic, detail=detail))


def _since(moment: float, now: float) -> float | None:
    return round(max(now - moment, 0.0), 1) if moment else None


def _may_become_proof(chain: Chain) -> bool:
    ends = (chain.end, chain.server.end) if chain.server else (chain.end,)
    return any(end.blocker in ("stopped", "cycle") for end in ends)
