"""Which jobs have processes on this node."""

import contextlib
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from grpo_trace.agent.cluster_node.files import ClusterNode, marks
from grpo_trace.frameworks.framework import Cluster
from grpo_trace.sources.process_roles import program_of
from grpo_trace.sources.run_settings import Runtime
from grpo_trace_collectors import process, procfs
from grpo_trace_collectors.journal import read_facts
from grpo_trace_probe.cluster_files import DRIVER_MARK, HANDED_OVER_MARK, SUBMITTED_MARK


@dataclass(frozen=True)
class Driver:
    pid: int
    is_traced: bool
    command: Runtime | None = None
    """Of the `grpo-trace` that runs it, or that has submitted it."""
    command_pid: int = 0
    """The process that stands for the job there."""
    log: Path | None = None
    """Where the output of a submitted job goes."""


@dataclass
class Job:
    driver: Driver | None = None
    workers: set[int] = field(default_factory=set)
    """Those that are alive."""
    has_newcomer: bool = False


class JobFinder:
    def __init__(self, runtime: Runtime, node: ClusterNode, cluster: Cluster) -> None:
        self.jobs: defaultdict[str, Job] = defaultdict(Job)
        self._journals, self._logs, self._cluster = runtime.journals, Path(node.logs), cluster
        self._driver_marks: set[tuple[int, str]] = set()
        self._driver_logs: set[str] = set()
        self._logs_changed = 0

    def look(self) -> None:
        self._find_traced_drivers()
        self._find_other_drivers()
        for job in self.jobs.values():
            job.workers = {pid for pid in job.workers if process.state(pid) != "dead"}
        known = {pid for job in self.jobs.values() for pid in job.workers}
        for pid in marks(self._journals, ".rank").keys() - known:
            worker = read_facts(self._journals, pid).worker if process.state(pid) != "dead" else None
            if worker and worker.job_id and worker.kind != "driver":
                self.jobs[worker.job_id].workers.add(pid)
                self.jobs[worker.job_id].has_newcomer = True

    def _find_traced_drivers(self) -> None:
        present = set(marks(self._journals, DRIVER_MARK).items())
        for pid, job in present - self._driver_marks:
            if folder := marks(self._journals, HANDED_OVER_MARK).get(pid):
                self._add(job, Driver(pid, True, Runtime(Path(folder)), pid))
            else:
                self._add(job, self._driver(pid, is_traced=True))
        self._driver_marks = present

    def _find_other_drivers(self) -> None:
        """A driver without the probe shows only by its log file."""
        before = self._logs_changed
        with contextlib.suppress(OSError):
            self._logs_changed = self._logs.stat().st_mtime_ns
            for name in os.listdir(self._logs) if before != self._logs_changed else ():
                found = re.fullmatch(self._cluster.driver_log, name)
                if found and name not in self._driver_logs:
                    self._driver_logs.add(name)
                    if self._is_a_bare_driver(int(found["pid"]), name):
                        self._add(found["job"], self._driver(int(found["pid"]), is_traced=False))

    def _is_a_bare_driver(self, pid: int, log: str) -> bool:
        """It may be ended, so it must prove to be the log's writer: the pid may be of another machine or container."""
        try:
            found = psutil.Process(pid)
            if re.search(self._cluster.own_program, program_of(found.cmdline() or [""])):
                return False
            if f"/{pid}.journal" in procfs.read(f"/proc/{pid}/maps"):
                return False
            return any(os.path.basename(file.path) == log for file in found.open_files())
        except (psutil.Error, OSError):
            return False

    def _driver(self, pid: int, is_traced: bool) -> Driver:
        try:
            submission = self._cluster.submission_of(psutil.Process(pid).environ())
        except (psutil.Error, OSError):
            submission = ""
        if not submission:
            return Driver(pid, is_traced)
        for journals in self._journals.parents[1].glob("grpo-trace-*/journals"):
            for submitter, name in marks(journals, SUBMITTED_MARK).items():
                if name == submission and journals.stat().st_uid == os.getuid():
                    return Driver(pid, is_traced, Runtime(journals.parent), submitter)
        return Driver(pid, is_traced, log=self._logs / self._cluster.submission_log.format(submission))

    def _add(self, job: str, driver: Driver) -> None:
        self.jobs[job].driver, self.jobs[job].has_newcomer = driver, True
