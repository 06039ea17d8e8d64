"""One job's run on this node: its agent is started, told of signals and of the job's end, and its lines are relayed."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import psutil

from grpo_trace.agent.cluster_node.files import Tail, append, line_of
from grpo_trace.agent.cluster_node.jobs import Driver, Job
from grpo_trace.agent.hub_state import load_hub_state
from grpo_trace.agent.supervisor.agent_process import AgentProcess
from grpo_trace.agent.supervisor.nesting import RunConfig
from grpo_trace.sources.run_settings import Runtime, Settings
from grpo_trace.sources.sidecar.exit_watch import ExitWatch
from grpo_trace_collectors import procfs
from grpo_trace_collectors.journal import JournalReader
from grpo_trace_model import observations as seen
from grpo_trace_model.journal import ChildExited
from grpo_trace_model.messages import decode_observation
from grpo_trace_probe.cluster_files import HANDED_OVER_MARK
from grpo_trace_probe.redact import redact_arguments

# The cluster ends a job's workers a moment after its driver. Those that stay are detached from the job.
_WORKERS_SECONDS = 2.0
# The command around the driver, or the worker that has started it, reports the exit code that we have missed.
_EXIT_CODE_SECONDS = 1.0
# Where no driver is seen, a job is taken to be over once it has had no worker here for this long.
_IDLE_SECONDS = 30.0


class JobRun:
    def __init__(self, job: Job, runtime: Runtime, settings: Settings, config: RunConfig, starter: Runtime) -> None:
        """`starter` is of the `grpo-trace` that has started the node. It may have ended."""
        self.driver, self.runtime, self.run_dir = job.driver, runtime, Path(settings.run_dir)
        self.had_workers = False
        self._job, self._settings = job, _with_driver(settings, job.driver)
        self._command = job.driver.command if job.driver else None
        commands = {each.path: each for each in (starter, self._command) if each}.values()
        self._listeners = [each.relayed_output for each in commands]
        if job.driver and job.driver.log:
            self._listeners.append(job.driver.log)
        self._events = [Tail(each.passed_events) for each in commands]
        self._output = Tail(runtime.relayed_output)
        self._exit = ExitWatch(job.driver.pid) if job.driver else None
        self._code: int | None = None
        self._parents = _parents_of(job.driver) if job.driver else []
        self._scripts_code: int | None = None
        """Of a shell around the driver, which has ended with it."""
        self._ended_at: float | None = None
        self._last_worker, self._is_told = time.monotonic(), False
        self.agent = AgentProcess(runtime, self._settings, config.endpoints, output=runtime.relayed_output)
        self._handed_over_mark: Path | None = None
        """The command waits for the verdict while this is there."""
        if self._command and job.driver:
            self._handed_over_mark = self._command.journals / f"{job.driver.command_pid}{HANDED_OVER_MARK}"
            with contextlib.suppress(OSError):  # a driver has made it already
                self._handed_over_mark.symlink_to(runtime.path)
        self.agent.start()

    @property
    def descriptors(self) -> Sequence[int]:
        """Readable when the driver ends. Its exit code can be read only until its parent has it."""
        return self._exit.descriptors if self._exit and self._ended_at is None else ()

    def say(self, line: str) -> None:
        append(self.runtime.relayed_output, line_of(line))

    def note_exit(self, now: float) -> None:
        if self._exit and self._ended_at is None and self._exit.has_ended():
            self._code = self._code if self._exit.code is None else self._exit.code
            self._ended_at = now

    def end(self, now: float) -> None:
        """Whatever its driver does."""
        self._ended_at = self._ended_at or now

    def tick(self, now: float) -> None:
        self._relay()
        for event in self._passed_events():
            if isinstance(event, seen.JobSignalled):
                self.agent.tell(type="JobSignalled", signal=event.signal, sender=event.sender)
            else:
                self._note_code(event.pid, event.code)
        if self._ended_at is not None and self._lacks_code:
            self._ask_the_parents()
        if self._command and self.runtime.killed.exists():
            with contextlib.suppress(OSError):
                self._command.killed.touch()
        hub = load_hub_state(self.runtime.uplink)
        self.had_workers |= bool(self._job.workers) or hub.nodes > 1
        if self._job.workers or hub.has_driver:
            self._last_worker = now
        if self.driver is None and hub.driver_end:
            self._code = hub.driver_end.code
            self.end(now)
        elif self.driver is None and now - self._last_worker > _IDLE_SECONDS:
            self.end(now)
        if not self._is_told and self._is_over(now):
            self._tell_of_the_end()

    def close(self) -> None:
        """Once its agent has ended."""
        self._relay()
        if self._handed_over_mark:
            with contextlib.suppress(OSError):
                self._handed_over_mark.unlink()
        for descriptor in (*self.runtime.holding, *(self._exit.descriptors if self._exit else ())):
            os.close(descriptor)
        self.runtime.remove()

    @property
    def _lacks_code(self) -> bool:
        return bool(self._parents) and self._code is None and self._scripts_code is None

    def _note_code(self, pid: int, code: int | None) -> None:
        if self.driver and pid == self.driver.pid and code is not None:
            self._code = code
        elif pid in self._parents:
            self._scripts_code = code

    def _ask_the_parents(self) -> None:
        journals = self.runtime.journals
        for parent in self._parents:
            with (
                contextlib.suppress(OSError),
                contextlib.closing(JournalReader(journals, parent)) as journal,
            ):
                for event in journal.events():
                    if isinstance(event, ChildExited):
                        self._note_code(event.pid, event.code)

    def _is_over(self, now: float) -> bool:
        if self._ended_at is None:
            return False
        waited = now - self._ended_at
        return waited >= max(_WORKERS_SECONDS * bool(self._job.workers), _EXIT_CODE_SECONDS * self._lacks_code)

    def _tell_of_the_end(self) -> None:
        self._is_told = True
        if self._settings.job_pid and self._code is not None:
            self.agent.tell(type="ProcessEnded", pid=self._settings.job_pid, code=self._code)
        code = self._scripts_code if self._code is None else self._code
        self.agent.tell(type="JobEnded", code=code, killed=self.runtime.killed.exists())

    def _relay(self) -> None:
        if said := self._output.read():
            for listener in self._listeners:
                append(listener, said)

    def _passed_events(self) -> Iterator[seen.JobSignalled | seen.ProcessEnded]:
        for tail in self._events:
            for line in tail.read().splitlines():
                with contextlib.suppress(msgspec.DecodeError):  # it may be of another release
                    event = decode_observation(line)
                    is_of_this_job = event.time >= self._settings.started or isinstance(event, seen.ProcessEnded)
                    if is_of_this_job and isinstance(event, seen.JobSignalled | seen.ProcessEnded):
                        yield event


def _parents_of(driver: Driver) -> list[int]:
    try:
        return [parent.pid for parent in psutil.Process(driver.pid).parents()]
    except psutil.Error:
        return []


def _with_driver(settings: Settings, driver: Driver | None) -> Settings:
    if driver is None:
        return settings
    settings = replace(settings, driver_pid=driver.pid, job_pid=driver.pid if driver.is_traced else 0)
    try:
        command = redact_arguments(psutil.Process(driver.pid).cmdline()) or settings.command
        return replace(settings, command=command, job_started_tick=procfs.stat(driver.pid).started)
    except (psutil.Error, OSError):
        return settings
