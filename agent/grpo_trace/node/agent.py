"""The agent's loop: gather observations, report them to the hub, and act on its replies."""

import contextlib
import queue
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from grpo_trace.console import describe_error, say
from grpo_trace.hub.hub import Hub
from grpo_trace.hub.link import HubLink, serve
from grpo_trace.launch.settings import Endpoints, Runtime
from grpo_trace.node import environment
from grpo_trace.node.census import Census
from grpo_trace.node.front_events import FrontEvents
from grpo_trace.node.hardware import Hardware
from grpo_trace.node.killing import kill_job
from grpo_trace.node.notices import Notices
from grpo_trace.node.outlets import Outlets
from grpo_trace.node.sidecars import Sidecars
from grpo_trace.records import messages
from grpo_trace.records import observations as seen
from grpo_trace.records.base import Observation
from grpo_trace.records.traces import RankTrace
from grpo_trace.report.finding import describe_notice
from grpo_trace.sidecar.watcher import TICK_SECONDS, Watcher
from grpo_trace.store import layout
from grpo_trace.store.segments import read_segment, segments
from grpo_trace_collectors import process
from grpo_trace_collectors.records.base import Unavailable

_TURN_SECONDS = 0.1
# A report costs some bytes in the store, so what no verdict waits for goes with the next heartbeat.
_ROUTINE = (RankTrace, seen.StepDigest, seen.StackSample, seen.ChildMemory, seen.GpuSample, seen.HostSample)
_GATHER_SECONDS = 0.08
_LONGEST_GAP_SECONDS = 2.2
_SAMPLE_OFTEN_SECONDS = 10.0
_SAMPLE_OFTEN_EVERY = 60.0
_FAREWELL_SECONDS = 3.0


class Agent:
    def __init__(self, runtime: Runtime, endpoints: Endpoints) -> None:
        self._runtime, self._settings = runtime, runtime.settings
        self._node = socket.gethostname().replace("/", "_") or "node"
        self._from_threads: queue.SimpleQueue[seen.Notice] = queue.SimpleQueue()
        self._pending: list[Observation] = []
        self._report_at = 0.0
        self._sequence = 0
        self._notices = Notices()
        self._front = FrontEvents(runtime)
        self._outlets = Outlets(self._settings, self._node, endpoints, self._notify)
        self._sidecars = Sidecars(runtime, self._emit)
        self._hardware = Hardware(self._settings, self._emit)
        self._command_watcher: Watcher | None = None
        self._next_watch = self._next_sampling = 0.0
        self._killer: threading.Thread | None = None

        hub = Hub(self._settings.job)
        known = list(self._catch_up(hub))
        self._census = Census(runtime, self._emit, known)
        serve(hub, runtime.hub_socket, lambda error: self._notify("internal", error))
        self._hub = HubLink(runtime.hub_socket)
        if not self._sequence:
            self._emit(environment.describe(self._settings))

    def run(self) -> None:
        while self._front.job_ended is None:
            with self._contained():
                self._turn()
        with self._contained():
            self._finish(self._front.job_ended)
        self._sidecars.kill_all()
        self._outlets.close()
        self._drain_notices()
        if not self._front.is_alive:
            self._runtime.remove()

    def _catch_up(self, hub: Hub) -> Iterator[seen.ProcessSeen]:
        """After a restart, the stored reports bring the hub and us to where the last agent stopped."""
        for segment in segments(layout.node_folder(Path(self._settings.run_dir), self._node), self._settings.job):
            for report in read_segment(segment):
                hub.receive(report)
                self._sequence = report.sequence + 1
                for observation in report.observations:
                    self._sidecars.note(observation)
                    self._hardware.note(observation)
                    if isinstance(observation, seen.Notice):
                        self._notices.is_new(observation)
                    elif isinstance(observation, seen.ProcessSeen):
                        self._outlets.note(observation)
                        yield observation

    def _turn(self) -> None:
        self._listen(min(_TURN_SECONDS, max(self._report_at - time.monotonic(), 0.0)))
        now = time.monotonic()
        for observation in self._front.read():
            self._emit(observation)
        for part in (self._census.tick, self._sidecars.tick, self._watch_the_command, self._read_hardware):
            with self._contained():  # one that always fails must not keep the others from reporting
                part(now)
        if now >= self._report_at:
            self._report()

    def _listen(self, timeout: float) -> None:
        ready, _, _ = select.select(self._sidecars.connections, [], [], timeout)
        self._sidecars.hear(ready, time.monotonic())

    def _read_hardware(self, now: float) -> None:
        for gpu, ranks in self._hardware.tick(now):
            self._sidecars.order(messages.ShowGpu(gpu), ranks)

    def _watch_the_command(self, now: float) -> None:
        """Before the first rank and after the last, whatever the command waits for is the job."""
        command = self._census.seen.get(self._settings.job_pid)
        if self._census.live_ranks or command is None or command.rank is not None:
            if self._command_watcher:
                self._command_watcher.close()
            self._command_watcher = None
        elif now >= self._next_watch:
            self._next_watch = now + TICK_SECONDS
            assignment = messages.Assignment(command.pid, None, traced_until=self._settings.clock())
            self._command_watcher = self._command_watcher or Watcher(self._runtime, assignment, self._emit)
            self._command_watcher.tick()

    def _emit(self, observation: Observation) -> None:
        if isinstance(observation, seen.Notice):
            if not self._notices.is_new(observation):
                return
            say(describe_notice(observation))
        self._pending.append(observation)
        for part in (self._sidecars, self._hardware, self._outlets):
            part.note(observation)
        if not isinstance(observation, _ROUTINE):
            self._report_at = min(self._report_at, time.monotonic() + _GATHER_SECONDS)
        for notice in self._notices.implied_by(observation):
            self._emit(notice)

    def _notify(self, topic: str, detail: str) -> None:
        """For any thread."""
        self._from_threads.put(seen.Notice(time=self._settings.clock(), topic=topic, detail=detail))

    def _drain_notices(self) -> None:
        while not self._from_threads.empty():
            self._emit(self._from_threads.get())

    def _report(self) -> None:
        self._drain_notices()
        now = time.monotonic()
        report = messages.Report(self._node, self._sequence, round(self._settings.clock(now), 2), tuple(self._pending))
        self._pending, self._sequence, self._report_at = [], self._sequence + 1, now + _LONGEST_GAP_SECONDS
        self._outlets.store(report)
        reply = self._hub.exchange(report)
        for alarm in self._outlets.publish(reply):
            if alarm.kind in ("stall", "crash"):
                self._sidecars.order(messages.Cut(alarm.id, str(self._outlets.evidence_folder(alarm.id))))
        if reply.sample and now >= self._next_sampling:
            self._next_sampling = now + _SAMPLE_OFTEN_EVERY
            self._sidecars.order(messages.SampleOften(_SAMPLE_OFTEN_SECONDS), reply.sample)
        if reply.kill and self._killer is None and self._front.job_ended is None:
            arguments = (self._runtime, self._outlets.evidence_folder(reply.kill), self._census.live_ranks)
            self._killer = threading.Thread(target=kill_job, args=arguments, name="kill", daemon=True)
            self._killer.start()

    def _finish(self, ended: seen.JobEnded) -> None:
        """The verdict needs the ranks' last words, and their last spans need the verdict."""
        self._census.tick(time.monotonic(), force=True)
        self._sidecars.tick(time.monotonic())
        self._listen_while(lambda: any(map(_is_dead, self._sidecars.watched)))
        self._read_hardware(time.monotonic())
        self._emit(ended)
        self._report()
        self._sidecars.stop_all()
        self._listen_while(lambda: bool(self._sidecars.connections))
        self._report()

    def _listen_while(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while condition() and time.monotonic() < deadline:
            self._listen(_TURN_SECONDS)

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001  # one faulty turn must not end the watch
            self._emit(seen.Notice(time=self._settings.clock(), topic="internal", detail=describe_error(error)))
            time.sleep(_TURN_SECONDS)


def _is_dead(pid: int) -> bool:
    state = process.state(pid)
    return isinstance(state, Unavailable) or state.state == "dead"
