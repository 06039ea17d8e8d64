"""The part of a command's agent that deals with a cluster: it starts a node's supervisor, and stands aside for it."""

import contextlib
import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from grpo_trace.agent.cluster_node.files import Tail, append, line_of, marks, read_node
from grpo_trace.agent.supervisor import entry
from grpo_trace.agent.supervisor.nesting import inner_run_dirs
from grpo_trace.i18n.finding_text import describe_notice
from grpo_trace.sources.run_settings import Endpoints, Runtime
from grpo_trace_collectors import process
from grpo_trace_model import observations as seen
from grpo_trace_model.messages import encode
from grpo_trace_model.observation import Observation
from grpo_trace_probe.cluster_files import HANDED_OVER_MARK, NODE_MARK, SUBMITTED_MARK, SUPERVISOR_LINK

VERDICT_SECONDS = 20.0
"""Less than the supervisor waits for its agent."""
_LOOK_SECONDS = 0.5
_ENDINGS = (seen.ExceptionSeen, seen.ExitSnapshot, seen.ProcessEnded)
_PASSED = (seen.JobSignalled, seen.ProcessEnded)


class CommandSide:
    def __init__(self, runtime: Runtime, endpoints: Endpoints, stand_aside: Callable[[], None]) -> None:
        self.is_aside = False
        """Once the command has started a node, or has handed over a job."""
        self._runtime, self._endpoints, self._stand_aside = runtime, endpoints, stand_aside
        self._output = Tail(runtime.relayed_output)
        self._supervisors: dict[Path, subprocess.Popen[bytes]] = {}
        self._taken: set[int] = set()
        """The processes that have started a node, or handed over a job."""
        self._next_look = 0.0
        self._notices: set[bytes] = set()
        """The lines that we have printed ourselves, and that the agent of a job may give again."""

    def tick(self, now: float, force: bool = False) -> None:
        if self._runtime.settings.cluster_job or (now < self._next_look and not force):
            return
        self._next_look = now + _LOOK_SECONDS
        self._read_marks()
        if self.is_aside and (said := self._output.read()):
            lines = said.splitlines(keepends=True)
            with contextlib.suppress(OSError):
                os.write(2, b"".join(line for line in lines if line not in self._notices))

    def passes_on(self, observation: Observation) -> bool:
        """How a job that was handed over ends is for its own agent to judge."""
        if isinstance(observation, seen.Notice):
            self._notices.add(line_of(describe_notice(observation)))
        if self._runtime.settings.cluster_job or not isinstance(observation, (*_ENDINGS, seen.JobSignalled)):
            return False
        self._read_marks()
        job_pid = self._runtime.settings.job_pid
        if isinstance(observation, seen.JobSignalled):
            is_busy = job_pid in self._taken or bool(inner_run_dirs(self._runtime.journals))
            is_theirs = self.is_aside and is_busy
        else:
            is_theirs = observation.pid in self._taken
        # A script's exit code stands for its driver's, which only the script has seen.
        is_the_commands_end = isinstance(observation, seen.ProcessEnded) and observation.pid == job_pid
        if self.is_aside and (is_the_commands_end or (is_theirs and isinstance(observation, _PASSED))):
            append(self._runtime.passed_events, encode(observation))
        return is_theirs

    def is_waiting(self) -> bool:
        """At the command's end: for the verdict on a job that has ended, or for a node to begin or finish."""
        if self._runtime.settings.cluster_job:
            return False
        self.tick(0.0, force=True)
        handed = marks(self._runtime.journals, HANDED_OVER_MARK)
        if any(process.state(pid) == "dead" and os.path.isdir(node) for pid, node in handed.items()):
            return True
        for folder, supervisor in self._supervisors.items():
            runtime = Runtime(folder)
            node = read_node(runtime)
            is_up = node is not None and process.state(node.pid) != "dead"
            is_at_work = is_up and (runtime.journals / SUPERVISOR_LINK).is_symlink()
            if supervisor.poll() is None and not is_at_work:
                return True
        return False

    def _read_marks(self) -> None:
        journals = self._runtime.journals
        for pid, folder in marks(journals, NODE_MARK).items():
            self._start_supervisor(Runtime(Path(folder)), pid)
            if read_node(Runtime(Path(folder))):  # until then a start that hangs or fails is ours to explain
                self._taken.add(pid)
        self._taken.update(marks(journals, HANDED_OVER_MARK), marks(journals, SUBMITTED_MARK))
        if self._taken and not self.is_aside:
            self.is_aside = True
            self._stand_aside()

    def _start_supervisor(self, node: Runtime, starter: int) -> None:
        """It holds none of the command's descriptors, or a pipe from the command would stay open as long as it."""
        if not node.path.is_dir() or (node.path / "settings.json").exists():
            return
        node.save(self._runtime.settings)
        environment = entry.environment()
        environment.pop("GRPO_TRACE_JOURNALS", None)  # a grpo-trace around ours would take it for a part of its job
        supervisor = self._supervisors[node.path] = subprocess.Popen(
            entry.command("node", str(node.path), str(self._runtime.path), str(starter)),
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert supervisor.stdin
        with contextlib.suppress(BrokenPipeError), supervisor.stdin as pipe:
            pipe.write(json.dumps(asdict(self._endpoints)).encode())
