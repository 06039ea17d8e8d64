"""Finding the job's processes. Its orphans go to init, as they do without us, so not all of them descend from us."""

import contextlib
import os
from collections.abc import Container

import psutil

from grpo_trace.sources.run_settings import Runtime, Settings
from grpo_trace_collectors import process, procfs
from grpo_trace_collectors.journal import read_facts
from grpo_trace_probe.cluster_files import NODE_MARK

# A scheduler copies our variables into a job that ours submits, and that one may run on this machine.
_SCHEDULERS_JOB = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")


class ProcessTrees:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._journals, self._job_pid = runtime.journals, settings.job_pid
        self._job_started = settings.job_started_tick
        self._cluster_job, self._driver_pid = settings.cluster_job, settings.driver_pid
        self._has_proved_itself = not settings.job_pid  # the node has found a bare driver by its open log
        self._cluster_jobs: dict[tuple[int, int], str] = {}
        """By a worker's pid and start time."""
        self._announcers: dict[int, int] = {}
        """The start time of each that has been checked."""
        # An orphan goes to init, or to an ancestor that has asked for orphans.
        self._adopters = {1, settings.supervisor_pid}
        with contextlib.suppress(psutil.Error):
            self._adopters |= {parent.pid for parent in psutil.Process(settings.supervisor_pid).parents()}

    def tops(self) -> list[int]:
        """The command, and the job's orphans. These and their descendants are all that we may ever end."""
        if self._cluster_job:  # the cluster ends the workers itself, once the driver has ended
            return [self._driver_pid] if self._is_the_driver() else []
        adopted = {pid for adopter in self._adopters for pid in process.children(adopter)}
        # A node that the command has started may serve other jobs.
        adopted = {pid for pid in adopted if not (self._journals / f"{pid}{NODE_MARK}").is_symlink()}
        return [pid for pid in (self._job_pid, *sorted(adopted - {self._job_pid})) if self._is_the_jobs(pid)]

    def announced(self, known: Container[int]) -> list[int]:
        """The other processes whose probes say that they are ranks, such as the workers of a daemon."""
        pids = [int(link.stem) for link in self._journals.glob("*.rank") if link.stem.isdecimal()]
        found = [pid for pid in sorted(pids) if pid not in known and self._has_announced(pid)]
        return list(filter(self._works_for_the_job, found)) if self._cluster_job else found

    def _is_the_driver(self) -> bool:
        """A traced driver gives its own pid, which is another process's if it is from another namespace."""
        try:
            if procfs.stat(self._driver_pid).started != self._job_started:
                return False
            self._has_proved_itself = self._has_proved_itself or self._maps_its_journal(self._driver_pid)
            return self._has_proved_itself
        except OSError:
            return False

    def _works_for_the_job(self, pid: int) -> bool:
        """On a cluster's node, all jobs have their journals in one folder."""
        key = pid, self._announcers[pid]
        if key not in self._cluster_jobs and (worker := read_facts(self._journals, pid).worker) and worker.job_id:
            self._cluster_jobs[key] = worker.job_id
        return self._cluster_jobs.get(key) == self._cluster_job

    def _has_announced(self, pid: int) -> bool:
        """The link outlives its process, whose pid another may get. Only the one that made it maps the journal."""
        try:
            started = procfs.stat(pid).started
            if self._announcers.get(pid) == started:
                return True
            found = psutil.Process(pid)
            if found.uids().real != os.getuid() or not self._maps_its_journal(pid):
                return False
            theirs = found.environ()
        except (psutil.Error, OSError):
            return False
        if any(theirs[name] != os.environ.get(name) for name in _SCHEDULERS_JOB if name in theirs):
            return False
        self._announcers[pid] = started
        return True

    def _maps_its_journal(self, pid: int) -> bool:
        journal = self._journals / f"{pid}.journal"
        return journal.exists() and os.path.realpath(journal) in procfs.read(f"/proc/{pid}/maps")

    def remember(self, pid: int) -> None:
        """For a process whose environment was reset. The supervisor reads the link too, which needs no disk space."""
        with contextlib.suppress(OSError):
            (self._journals / f"{pid}.member").symlink_to(str(procfs.stat(pid).started))

    def _is_the_jobs(self, pid: int) -> bool:
        """The start time tells a process from a later one with the same pid."""
        try:
            started = procfs.stat(pid).started
            if pid == self._job_pid:
                return started == self._job_started
            if started < self._job_started:
                return False
            member = self._journals / f"{pid}.member"
            if member.is_symlink() and os.readlink(member) == str(started):
                return True
            # A process that sets its title, as an engine does, overwrites its environment.
            if self._maps_its_journal(pid):
                return True
            return f"GRPO_TRACE_JOURNALS={self._journals}" in procfs.read(f"/proc/{pid}/environ").split("\0")
        except OSError:
            return False
