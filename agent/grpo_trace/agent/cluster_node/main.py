"""The node's supervisor: `entry.py node FOLDER STARTERS_FOLDER STARTERS_PID`."""

import contextlib
import json
import os
import select
import signal
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from grpo_trace import frameworks
from grpo_trace.agent.cluster_node import hub
from grpo_trace.agent.cluster_node.files import ClusterNode, append, line_of, read_node
from grpo_trace.agent.cluster_node.job_run import JobRun
from grpo_trace.agent.cluster_node.jobs import Job, JobFinder
from grpo_trace.agent.cluster_node.run_folders import RunFolders
from grpo_trace.agent.notices import Notices
from grpo_trace.agent.supervisor import nesting
from grpo_trace.console import describe_error
from grpo_trace.i18n import tr
from grpo_trace.i18n.finding_text import describe_notice, short_path
from grpo_trace.isolation import limit_blas_threads
from grpo_trace.language import set_language
from grpo_trace.privacy.key import load_key
from grpo_trace.sources.run_settings import Endpoints, Runtime
from grpo_trace.sources.sidecar.exit_watch import ExitWatch
from grpo_trace_collectors import process
from grpo_trace_model.observations import Notice
from grpo_trace_probe.cluster_files import INNER_SUPERVISOR_MARK, SUPERVISOR_LINK

_TURN_SECONDS = 0.2
# The driver's node chooses the run's folder, and the others follow it.
_DRIVERS_LEAD_SECONDS = 0.5
_LAST_AGENTS_SECONDS = 20.0
_SWEEP_SECONDS = 60.0


def _loop_of(command: Runtime | None) -> str:
    """`--resume` knows a user's own loop by its driver's command, and not by the node's."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # it may be of another release
        return command.settings.loop if command else ""
    return ""


def main(folder: str, starters_folder: str, starter: str) -> None:
    limit_blas_threads()
    runtime, endpoints = Runtime(Path(folder)), Endpoints(**json.load(sys.stdin))
    runtime.hold()
    set_language(runtime.settings.options.language)
    load_key()
    try:
        while not (node := read_node(runtime)) and process.state(int(starter)) != "dead":
            time.sleep(_TURN_SECONDS / 4)
        if node := read_node(runtime):
            NodeSupervisor(runtime, node, endpoints, Runtime(Path(starters_folder)), int(starter)).run()
    finally:
        runtime.remove()
    os._exit(0)  # the hub's threads may be stuck on a disk


class NodeSupervisor:
    def __init__(self, runtime: Runtime, node: ClusterNode, endpoints: Endpoints, starter: Runtime, pid: int) -> None:
        self._runtime, self._node, self._starter, self._settings = runtime, node, starter, runtime.settings
        self._cluster = next(each.cluster for each in frameworks.FRAMEWORKS if each.package == node.runtime)
        self._finder = JobFinder(runtime, node, self._cluster)
        self._folders = RunFolders(Path(self._settings.run_dir), starter)
        self._notices, self._telling = Notices(), threading.Lock()
        self._runs: dict[str, JobRun] = {}
        self._first_seen: dict[str, float] = {}
        self._next_sweep = 0.0
        self._files_of_the_dead: set[Path] = set()
        self._config = nesting.RunConfig(self._settings.options, endpoints)
        self._hub = hub.address_for(self._settings, node)
        if node.is_head:
            hub.host(self._settings, self._hub, self._folders, self._notify)
        self._say(tr("cluster.watching", folder=short_path(str(self._folders.parent))))
        # The command may be `ray start --block`, or a script that sleeps. Neither is a job that makes no progress.
        for each in (pid, os.getpid()):
            with contextlib.suppress(OSError):
                (starter.journals / f"{each}{INNER_SUPERVISOR_MARK}").symlink_to(self._settings.run_dir)
        (runtime.journals / SUPERVISOR_LINK).symlink_to(str(os.getpid()))

    def run(self) -> None:
        daemon = ExitWatch(self._node.pid)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # the agents inherit this, and give their verdicts
        while not (daemon.has_ended() or signal.sigtimedwait([signal.SIGTERM], 0)):
            self._turn(may_begin=True)
        (self._runtime.journals / SUPERVISOR_LINK).unlink(missing_ok=True)
        ended = time.monotonic()
        for run in self._runs.values():
            run.end(ended)
        while self._runs and time.monotonic() < ended + _LAST_AGENTS_SECONDS:
            self._turn(may_begin=False)

    def _turn(self, may_begin: bool) -> None:
        poller = select.poll()
        for run in self._runs.values():
            for descriptor in run.descriptors:
                poller.register(descriptor, select.POLLIN)
        poller.poll(_TURN_SECONDS * 1000)
        now = time.monotonic()
        try:
            for run in self._runs.values():
                run.note_exit(now)
            self._finder.look()
            self._reap()
            for run in self._runs.values():
                run.tick(now)
            for name, job in list(self._finder.jobs.items()):
                if may_begin and name not in self._runs:
                    self._begin_if_due(name, job, now)
            self._sweep(now)
        except Exception as error:  # noqa: BLE001  # one faulty turn must not end the watch
            self._notify("internal", describe_error(error))

    def _begin_if_due(self, name: str, job: Job, now: float) -> None:
        """A detached actor outlives its job, and is no reason for another run."""
        if not job.has_newcomer:
            if not job.workers:
                del self._finder.jobs[name]
            return
        if job.driver or now - self._first_seen.setdefault(name, now) >= _DRIVERS_LEAD_SECONDS:
            job.has_newcomer = False
            self._first_seen.pop(name, None)
            self._begin(name, job, now)

    def _begin(self, name: str, job: Job, now: float) -> None:
        if (runtime := Runtime.create()) is None:
            return
        runtime.journals.rmdir()
        runtime.journals.symlink_to(self._runtime.journals)
        driver, config = job.driver, self._config
        command = driver.command if driver else None
        if command and (own := nesting.config_of(command)):
            config = nesting.merged(own, config)
        run_name = self._cluster.run_name(self._node.cluster, name)
        settings = replace(
            self._settings,
            job=os.urandom(4).hex(),
            options=replace(
                config.options,
                hub=str(self._hub),
                restarts=0,  # a node's supervisor cannot run the driver's command again
                metrics_port=config.options.metrics_port or self._settings.options.metrics_port,
            ),
            run_dir=str(self._folders.take(run_name, command)),
            supervisor_pid=os.getpid(),
            job_pid=0,
            started=self._settings.clock(),
            lacks_parent=False,
            cluster_job=name,
            cluster_run=run_name,
            loop=_loop_of(command),
        )
        with contextlib.suppress(OSError):  # in the command's own run, it is the same node and not a second one
            if command and command.settings.run_dir == settings.run_dir:
                runtime.node_name.write_text(command.node_name.read_text())
        for other in self._runs.values():
            if driver and other.driver and other.driver.pid == driver.pid:  # it has left that job for this one
                other.end(now)
        run = self._runs[name] = JobRun(job, runtime, settings, config, self._starter)
        run.say(tr("cluster.job_began", job=name, folder=short_path(settings.run_dir)))

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                for run in self._runs.values():
                    run.agent.note_end(reaped[0], os.waitstatus_to_exitcode(reaped[1]))
        for name, run in list(self._runs.items()):
            if not run.agent.is_running:
                del self._runs[name]
                self._finder.jobs[name].driver, self._finder.jobs[name].has_newcomer = None, False
                self._folders.release(self._cluster.run_name(self._node.cluster, name), is_used=run.had_workers)
                run.close()

    def _sweep(self, now: float) -> None:
        """The files of processes that were gone at the last sweep too. While a job runs, its agent sweeps as well."""
        if now < self._next_sweep:
            return
        self._next_sweep = now + _SWEEP_SECONDS
        files = self._runtime.journals.glob("[0-9]*.*")
        gone = {file for file in files if not os.path.exists(f"/proc/{file.name.partition('.')[0]}")}
        for file in gone & self._files_of_the_dead:
            file.unlink(missing_ok=True)
        self._files_of_the_dead = gone

    def _notify(self, topic: str, detail: str) -> None:
        """For any thread."""
        with self._telling:
            if self._notices.is_new(notice := Notice(time=self._settings.clock(), topic=topic, detail=detail)):
                self._say(describe_notice(notice))

    def _say(self, line: str) -> None:
        append(self._starter.relayed_output, line_of(line))
