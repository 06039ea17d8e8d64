"""Reads the supervisor's events: signals, and the command's end. If the supervisor is killed, we watch for that end."""

import dataclasses
import os

from msgspec.structs import replace

from grpo_trace.sources.run_settings import Runtime
from grpo_trace.sources.sidecar.exit_watch import ExitWatch
from grpo_trace_model.messages import decode_observation
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import JobEnded
from grpo_trace_model.restarts import JobRestarted


class SupervisorEvents:
    def __init__(self, runtime: Runtime) -> None:
        self.job_ended: JobEnded | None = None
        self._runtime = runtime
        self._offset = 0
        # Kept open, since a clean-up of /dev/shm may delete it.
        self._events = os.open(runtime.supervisor_events, os.O_RDONLY)
        self._command = ExitWatch(runtime.settings.job_pid)

    @property
    def is_alive(self) -> bool:
        return os.getppid() == self._runtime.settings.supervisor_pid

    def read(self) -> list[Observation]:
        """All but the job's end, which is kept in `job_ended` until the ranks have sent their last observations."""
        was_alive = self.is_alive
        written = os.pread(self._events, os.fstat(self._events).st_size, self._offset).partition(b"\0")[0]
        lines = written.split(b"\n")[:-1]
        self._offset += written.rfind(b"\n") + 1
        observations: list[Observation] = []
        for observation in map(decode_observation, lines):
            if isinstance(observation, JobEnded):
                self.job_ended = observation
                continue
            if isinstance(observation, JobRestarted):
                self._follow(observation)
                observations = [earlier for earlier in observations if isinstance(earlier, JobRestarted)]
            observations.append(observation)
        if self.job_ended and not was_alive:
            self.job_ended = replace(self.job_ended, may_restart=False)
        if self.job_ended is None and not was_alive and self._command.has_ended():
            settings = self._runtime.settings
            self.job_ended = JobEnded(
                time=settings.clock(), code=self._command.code, killed=self._runtime.killed.exists()
            )
        return observations

    def _follow(self, restarted: JobRestarted) -> None:
        self._runtime.settings = dataclasses.replace(
            self._runtime.settings, job_pid=restarted.pid, job_started_tick=restarted.started_tick
        )
        for descriptor in self._command.descriptors:
            os.close(descriptor)
        self.job_ended, self._command = None, ExitWatch(restarted.pid)
