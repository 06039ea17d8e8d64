"""The agent's loop: gather observations, report them to the hub, and act on its replies."""

import contextlib
import queue
import selectors
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from grpo_trace.agent.checkpoint_watch import CheckpointWatch
from grpo_trace.agent.closing_lines import repeat_the_verdict
from grpo_trace.agent.cluster_node.command_side import VERDICT_SECONDS, CommandSide
from grpo_trace.agent.hardware import Hardware
from grpo_trace.agent.hub_state import load_hub_state
from grpo_trace.agent.killing import end_leftovers, kill_job
from grpo_trace.agent.node_name import claim_name
from grpo_trace.agent.node_placement import PlacementDetector
from grpo_trace.agent.notices import Notices
from grpo_trace.agent.rank_discovery import RankDiscovery
from grpo_trace.agent.report_sinks import ReportSinks
from grpo_trace.agent.restarting import Restarter
from grpo_trace.agent.sidecars import Sidecars
from grpo_trace.agent.supervisor.nesting import inner_run_dirs
from grpo_trace.agent.supervisor_events import SupervisorEvents
from grpo_trace.agent.uplink import Uplink
from grpo_trace.console import describe_error, say
from grpo_trace.diagnosis import description
from grpo_trace.diagnosis.restarts.coordinator import KILL_WITHOUT_A_FINDING
from grpo_trace.i18n.finding_text import describe_notice, short_path
from grpo_trace.sources import environment
from grpo_trace.sources.run_settings import Endpoints, Runtime
from grpo_trace.sources.sidecar.watcher import TICK_SECONDS, Watcher
from grpo_trace.store import layout
from grpo_trace.store.segments import read_segment, segments
from grpo_trace_collectors import process
from grpo_trace_model import messages
from grpo_trace_model import observations as seen
from grpo_trace_model.consistency import FingerprintSeen
from grpo_trace_model.messages import AgentHealth
from grpo_trace_model.nodes import NodePlaced
from grpo_trace_model.observation import Observation
from grpo_trace_model.restarts import JobRestarted
from grpo_trace_model.signals import EvaluationSeen, RolloutSeen, UpdateSeen
from grpo_trace_model.traces import RankTrace

_TURN_SECONDS = 0.1
# A report costs some bytes in the store, so what no verdict waits for goes with the next heartbeat.
_ROUTINE = (
    RankTrace,
    seen.StepDigest,
    seen.StackSample,
    seen.ChildMemory,
    seen.GpuSample,
    seen.HostSample,
    RolloutSeen,
    EvaluationSeen,
    FingerprintSeen,
)
_GATHER_SECONDS = 0.08
_LONGEST_GAP_SECONDS = 2.2
_SAMPLE_OFTEN_SECONDS = 10.0
_SAMPLE_OFTEN_EVERY = 60.0
_SHUTDOWN_SECONDS = 3.0
# A restart must know of the last saves, and of a NaN before them, even if a sidecar is only just starting.
_LAST_READING_SECONDS = 20.0
_HUB_FLUSH_SECONDS = 8.0
# The hub may have had reports that the agent before us did not live to store.
_UNSTORED_REPORTS = 10_000


class Agent:
    def __init__(self, runtime: Runtime, endpoints: Endpoints) -> None:
        self._runtime, self._settings = runtime, runtime.settings
        self._node = claim_name(runtime)
        self._from_threads: queue.SimpleQueue[Observation] = queue.SimpleQueue()
        self._pending: list[Observation] = []
        self._report_at = 0.0
        self._sequence = 0
        self._notices = Notices()
        self._supervisor = SupervisorEvents(runtime)
        hub_state = load_hub_state(runtime.uplink)
        self._sinks = ReportSinks(self._settings, self._node, hub_state.alignment, endpoints, self._notify)
        self._uplink = Uplink(runtime, hub_state, self._node, self._sinks, self._act, self._from_threads.put)
        self._placement = PlacementDetector(self._settings, self._emit)
        self._sidecars = Sidecars(runtime, self._emit)
        self._hardware = Hardware(self._settings, self._emit)
        self._cluster = CommandSide(runtime, endpoints, self._sinks.leave_to_the_cluster)
        self._checkpoints = CheckpointWatch(self._settings.clock, self._from_threads.put, self._sinks.keep_contents)
        self._command_watcher: Watcher | None = None
        self._next_watch = self._next_sampling = self._followed_until = 0.0
        self._killer: threading.Thread | None = None
        self._restarter = Restarter(runtime, self._node, self._emit)
        self._was_signalled = False

        known = list(self._catch_up())
        self._discovery = RankDiscovery(runtime, self._emit, known)
        self._sinks.export(messages.Report(self._node, 0, self._settings.clock(), tuple(known)))
        if not self._sequence:
            self._emit(environment.describe(self._settings))
            if self._settings.driver_pid and not self._settings.job_pid:
                self._notify("untraced_driver", "")
        if hub_state.alignment:
            self._sequence += _UNSTORED_REPORTS
        if hub_state.placement:
            self._uplink.place(hub_state.placement)

    def run(self) -> None:
        while True:
            while (ended := self._supervisor.job_ended) is None:
                with self._contained():
                    self._turn()
            with self._contained():
                self._take_exit_snapshots(ended)
            if not self._await_restart():
                break
        with self._contained():
            self._finish(ended)
        self._sidecars.kill_all()
        self._sinks.close()
        self._drain_threads()
        with self._contained():
            repeat_the_verdict(self._sinks.findings, ended, self._settings)
        self._end_what_is_left()

    def _catch_up(self) -> Iterator[seen.ProcessSeen]:
        """After a restart, the stored reports bring us to where the last agent stopped."""
        for segment in segments(layout.node_folder(Path(self._settings.run_dir), self._node), self._settings.job):
            for report in read_segment(segment):
                self._uplink.catch_up(report)
                self._sequence = report.sequence + 1
                for observation in report.observations:
                    self._sidecars.note(observation)
                    self._hardware.note(observation)
                    self._placement.note(observation)
                    self._restarter.note(observation)
                    self._checkpoints.note(observation)
                    if isinstance(observation, seen.Notice):
                        self._notices.is_new(observation)
                    elif isinstance(observation, description.KINDS):
                        self._sinks.note(observation)
                    elif isinstance(observation, seen.ProcessSeen):
                        self._sinks.note(observation)
                        yield observation

    def _turn(self) -> None:
        self._listen(min(_TURN_SECONDS, max(self._report_at - time.monotonic(), 0.0)))
        now = time.monotonic()
        for observation in self._supervisor.read():
            self._take_event(observation)
        self._drain_threads()
        watchers = (self._discover, self._placement.tick, self._sidecars.tick, self._watch_the_command)
        readers = (self._read_hardware, self._checkpoints.tick, self._uplink.tick)
        for part in (self._cluster.tick, *watchers, *readers, self._watch_for_restarts):
            with self._contained():  # one that always fails must not keep the others from reporting
                part(now)
        if now >= self._report_at:
            self._report()

    def _take_event(self, observation: Observation) -> None:
        self._was_signalled |= isinstance(observation, seen.JobSignalled)
        if isinstance(observation, JobRestarted):
            restart = observation.plan.restart
            self._stop_watching_the_command()
            self._settings, self._killer = self._runtime.settings, None
            self._discovery = RankDiscovery(self._runtime, self._emit, self._discovery.seen.values(), restart.attempt)
            if restart.number > self._restarter.launch:  # or else an earlier agent has told it
                self._emit(observation)
                self._report()
        else:
            self._emit(observation)

    def _discover(self, now: float) -> None:
        """Not between two launches, when the next one's processes would pass for the last one's."""
        if self._supervisor.job_ended is None:
            self._discovery.tick(now)

    def _watch_for_restarts(self, now: float) -> None:
        if not self._settings.options.restarts:
            return
        if self._cluster.is_aside:
            self._notify("no_restarts", "")
        if not self._uplink.is_cut_off:
            self._restarter.note_hub()
        if self._supervisor.job_ended is None:
            self._restarter.ports.tick(now)
            is_abandoned = self._restarter.is_abandoned() and not self._was_signalled
            is_half_killed = self._runtime.killed.exists()  # by an agent that has died, on a hub's order
            if self._restarter.is_stranded() or is_abandoned or is_half_killed:
                self._kill(KILL_WITHOUT_A_FINDING)

    def _await_restart(self) -> bool:
        """From the command's end. True once it has been launched again."""
        launch, is_waiting, is_quiet = self._restarter.launch, True, False
        while is_waiting and (ended := self._supervisor.job_ended) and ended.may_restart:
            is_waiting = False
            with self._contained():
                if not is_quiet and self._restarter.is_clear and not (self._killer and self._killer.is_alive()):
                    self._read_what_is_left()
                    is_quiet = True
                is_waiting = self._restarter.waits(ended, is_quiet, self._uplink.has_hub_left, self._is_ruined())
            with self._contained():
                self._turn()
            if self._restarter.launch > launch:
                return True
        return False

    def _is_ruined(self) -> bool:
        standing = (each for each in self._sinks.findings.latest.values() if each.status == "open")
        return any(each.kind == "numerics" and each.restart_helps == "yes" for each in standing)

    def _read_what_is_left(self) -> None:
        """A save may have finished, and deleted an older one, while the job was being ended."""
        self._listen_while(lambda: bool(self._sidecars.watched), _LAST_READING_SECONDS)
        self._sidecars.look_at_workers()
        self._sidecars.stop_all()
        self._listen_while(lambda: bool(self._sidecars.connections))
        self._checkpoints.flush()
        self._drain_threads()

    def _listen(self, timeout: float) -> None:
        with selectors.PollSelector() as selector:  # a hub's connections push descriptors beyond what `select` takes
            for connection in self._sidecars.connections:
                selector.register(connection, selectors.EVENT_READ, connection)
            ready = [key.data for key, _ in selector.select(timeout)]
        self._sidecars.receive(ready, time.monotonic())

    def _read_hardware(self, now: float) -> None:
        for gpu, pids in self._hardware.tick(now):
            self._sidecars.send(messages.ShowGpu(gpu), pids)
            self._restarter.gpus.note(gpu, pids)

    def _watch_the_command(self, now: float) -> None:
        """Before the first rank and after the last, whatever the command waits for is the job."""
        command = self._discovery.seen.get(self._settings.job_pid)
        if self._discovery.live_ranks or command is None or command.rank is not None or self._supervisor.job_ended:
            self._stop_watching_the_command()
        elif now >= self._next_watch:
            self._next_watch = now + TICK_SECONDS
            if inner := inner_run_dirs(self._runtime.journals):
                self._stop_watching_the_command()
                if self._settings.run_dir in inner:
                    self._sinks.stand_aside()
                self._cluster.tick(now, force=True)
                if not self._cluster.is_aside:
                    self._notify("nested", short_path(inner[0]))
                return
            assignment = messages.Assignment(command.pid, None, traced_until=self._settings.clock())
            self._command_watcher = self._command_watcher or Watcher(self._runtime, assignment, self._emit)
            self._command_watcher.tick()

    def _stop_watching_the_command(self) -> None:
        if self._command_watcher:
            self._command_watcher.close()
        self._command_watcher = None

    def _emit(self, observation: Observation) -> None:
        if self._cluster.passes_on(observation):
            return
        if isinstance(observation, seen.Notice):
            if not self._notices.is_new(observation):
                return
            say(describe_notice(observation))
        self._pending.append(observation)
        for part in (self._sidecars, self._hardware, self._sinks, self._placement, self._checkpoints, self._restarter):
            part.note(observation)
        if isinstance(observation, NodePlaced):
            self._uplink.place(observation.placement)
        if not _is_routine(observation):
            self._report_at = min(self._report_at, time.monotonic() + _GATHER_SECONDS)
        for notice in self._notices.implied_by(observation):
            self._emit(notice)

    def _notify(self, topic: str, detail: str) -> None:
        """For any thread."""
        self._from_threads.put(seen.Notice(time=self._settings.clock(), topic=topic, detail=detail))

    def _drain_threads(self) -> None:
        while not self._from_threads.empty():
            self._emit(self._from_threads.get())

    def _report(self) -> None:
        self._drain_threads()
        now = time.monotonic()
        report = messages.Report(self._node, self._sequence, round(self._settings.clock(now), 2), tuple(self._pending))
        self._pending, self._sequence, self._report_at = [], self._sequence + 1, now + _LONGEST_GAP_SECONDS
        self._sinks.store(report)
        self._uplink.report(report)
        backlog, is_cut_off = self._uplink.backlog, self._uplink.outage is not None
        sidecars, dropped = self._sidecars, backlog.dropped + self._sinks.reports_dropped
        waiting = len(backlog) if is_cut_off else 0
        health = AgentHealth(len(sidecars.connections), sidecars.restarts, not is_cut_off, waiting, dropped)
        self._sinks.show_health(health, self._restarter.attempts, report.time)

    def _act(self, reply: messages.Reply) -> None:
        now = time.monotonic()
        for problem in reply.problems:
            self._notify("internal", problem)
        for alarm in self._sinks.publish(reply):
            if alarm.kind in ("stall", "crash"):
                pids = [pid for pid, each in self._discovery.seen.items() if alarm.concerns(each.rank_role)]
                self._sidecars.send(messages.Cut(alarm.id, str(self._sinks.evidence_folder(alarm.id))), pids)
        if reply.sample and now >= self._next_sampling:
            self._next_sampling = now + _SAMPLE_OFTEN_EVERY
            pids = [each.pid for each in self._discovery.live_ranks if each.rank in reply.sample]
            self._sidecars.send(messages.SampleOften(_SAMPLE_OFTEN_SECONDS), pids)
        if new_steps := tuple(step for step in reply.controlled if step.end > self._followed_until):
            self._followed_until = new_steps[-1].end
            self._sidecars.send(messages.FollowSteps(new_steps), self._discovery.seen)
        if not self._uplink.is_cut_off:
            self._restarter.take(reply)
        if reply.kill:
            self._kill(reply.kill)

    def _kill(self, finding: str) -> None:
        if self._killer is None and self._supervisor.job_ended is None:
            arguments = (self._runtime, self._sinks.evidence_folder(finding), self._discovery.live_ranks)
            self._killer = threading.Thread(target=kill_job, args=arguments, name="kill", daemon=True)
            self._killer.start()

    def _take_exit_snapshots(self, ended: seen.JobEnded) -> None:
        """The verdict needs them."""
        self._discovery.tick(time.monotonic(), force=True)
        self._sidecars.tick(time.monotonic())
        patience = _LAST_READING_SECONDS if ended.may_restart else _SHUTDOWN_SECONDS
        self._listen_while(lambda: "dead" in map(process.state, self._sidecars.watched), patience)
        self._sidecars.look_at_workers()
        self._listen_while(self._cluster.is_waiting, VERDICT_SECONDS)
        self._cluster.tick(time.monotonic(), force=True)
        self._watch_for_restarts(time.monotonic())
        self._read_hardware(time.monotonic())
        self._checkpoints.flush()
        self._drain_threads()
        self._emit(ended)

    def _finish(self, ended: seen.JobEnded) -> None:
        """The ranks' last spans need the verdict."""
        if ended.may_restart:
            self._emit(replace(ended, may_restart=False))
        self._report_and_wait(is_last=False)
        if refused := self._restarter.leave(ended, self._was_signalled, self._uplink.is_cut_off):
            self._uplink.note_refusal(refused)
        self._sidecars.stop_all()
        self._listen_while(lambda: bool(self._sidecars.connections))
        self._report_and_wait(is_last=True)

    def _end_what_is_left(self) -> None:
        """Of a job that we have killed or given up. The supervisor does so too, but it may have been killed."""
        if self._killer:
            self._killer.join()
        if self._restarter.is_to_be_cleared:
            end_leftovers(self._runtime)

    def _report_and_wait(self, is_last: bool) -> None:
        self._report()
        self._uplink.flush(is_last)
        self._listen_while(lambda: self._uplink.is_flushing, _HUB_FLUSH_SECONDS)
        self._uplink.end_flush()

    def _listen_while(self, condition: Callable[[], bool], seconds: float = _SHUTDOWN_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while condition() and time.monotonic() < deadline:
            self._listen(_TURN_SECONDS / 4)
            self._uplink.tick(time.monotonic())

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001  # one faulty turn must not end the watch
            self._emit(seen.Notice(time=self._settings.clock(), topic="internal", detail=describe_error(error)))
            time.sleep(_TURN_SECONDS)


def _is_routine(observation: Observation) -> bool:
    return isinstance(observation, _ROUTINE) or (
        isinstance(observation, UpdateSeen) and not observation.update.non_finite
    )
