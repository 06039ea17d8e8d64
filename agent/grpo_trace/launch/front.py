"""The front's life: start, relay, and end as the command ended."""

import contextlib
import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from grpo_trace.console import say
from grpo_trace.launch import entry, job
from grpo_trace.launch.settings import Options, Runtime, Settings
from grpo_trace.launch.witness import Witness
from grpo_trace_probe.redact import redact_arguments

KILLED_EXIT_CODE = 124

_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_RELAYED = _ENDING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU}
_PR_SET_CHILD_SUBREAPER = 36
_AGENT_STARTS = 5
_AGENT_FAREWELL_SECONDS = 15


def run(command: Sequence[str], options: Options, webhooks: Sequence[str], run_dir: Path) -> NoReturn:
    runtime = Runtime.create()
    try:
        code = _Front(command, options, webhooks, run_dir, runtime).watch()
    finally:
        runtime.remove()
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would replace the job's
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    sys.exit(code)


class _Front:
    def __init__(
        self, command: Sequence[str], options: Options, webhooks: Sequence[str], run_dir: Path, runtime: Runtime
    ) -> None:
        self._runtime = runtime
        self._webhooks = webhooks
        self._signalled = False
        self._agent: subprocess.Popen[bytes] | None = None
        self._agent_starts = 0
        # What was ignored, as under nohup, the job inherits as ignored.
        self._awaited = {number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, self._awaited)
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._job = job.start(command, job.traced_environment(runtime.journals, options.keep_text), blocked)
        self._witness = Witness()
        self._settings = Settings(
            job=os.urandom(4).hex(),
            options=options,
            command=redact_arguments(command),
            run_dir=str(run_dir),
            front_pid=os.getpid(),
            job_pid=self._job.pid,
            started=time.time(),
            clock_offset=time.time() - time.monotonic(),
        )

    def watch(self) -> int:
        self._start_agent()
        while self._job.returncode is None:
            received = signal.sigwaitinfo(self._awaited)
            if received.si_signo == signal.SIGCHLD:
                self._reap()
            else:
                self._relay(received)
        self._witness.close()
        killed = self._runtime.killed.exists()
        if killed or self._signalled:
            self._end_what_is_left(killed)
        self._tell_agent(type="JobEnded", code=self._job.returncode, killed=killed)
        self._await_agent()
        return KILLED_EXIT_CODE if killed else self._job.returncode

    def _relay(self, received: signal.struct_siginfo) -> None:
        if received.si_signo in _ENDING:
            self._signalled = True
            sender = f"process {received.si_pid}" if received.si_pid else ""
            self._tell_agent(type="JobSignalled", signal=received.si_signo, sender=sender)
        with contextlib.suppress(OSError):
            if not (self._witness.saw(received) and os.getpgid(self._job.pid) == os.getpgid(0)):
                os.kill(self._job.pid, received.si_signo)

    def _reap(self) -> None:
        """Orphans of the job come to us too."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = reaped[0], os.waitstatus_to_exitcode(reaped[1])
                if pid == self._job.pid:
                    self._job.returncode = code
                    self._tell_agent(type="ProcessEnded", pid=pid, code=code)
                elif self._agent and pid == self._agent.pid:
                    self._agent.returncode = code
        if self._job.returncode is None and self._agent and self._agent.returncode is not None:
            self._start_agent()

    def _start_agent(self) -> None:
        self._agent = None
        self._agent_starts += 1
        if self._agent_starts > _AGENT_STARTS:
            say("the agent keeps dying; the job goes on unwatched")
            return
        try:
            self._runtime.save(self._settings)
            # Its own session keeps Ctrl-C and Ctrl-Z from it. Webhook URLs are secrets, so they go through a pipe.
            self._agent = subprocess.Popen(
                entry.command("agent", str(self._runtime.path)),
                env=entry.environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self._agent.stdin
            with self._agent.stdin as pipe:
                pipe.write(json.dumps(list(self._webhooks)).encode())
        except OSError as error:
            say(f"cannot start the agent ({error.strerror}); the job goes on unwatched")

    def _tell_agent(self, **observation: object) -> None:
        with contextlib.suppress(OSError), self._runtime.front_events.open("a") as events:
            events.write(json.dumps({**observation, "time": self._settings.clock()}) + "\n")

    def _end_what_is_left(self, killed: bool) -> None:
        from grpo_trace.launch import ending  # psutil is not needed before now
        from grpo_trace_collectors.process import children

        orphans = [pid for pid in children(os.getpid()) if not (self._agent and pid == self._agent.pid)]
        if killed:
            ending.end_job(orphans)
        else:
            ending.end_orphans(orphans, self._runtime.journals, self._is_told_again)
        self._reap()

    def _is_told_again(self) -> bool:
        return signal.sigtimedwait(self._awaited & {signal.SIGINT, signal.SIGQUIT}, 0) is not None

    def _await_agent(self) -> None:
        if self._agent is None:
            return
        self._agent.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + _AGENT_FAREWELL_SECONDS
        while self._agent.poll() is None and time.monotonic() < deadline:
            signal.sigtimedwait([signal.SIGCHLD], 0.5)
        if self._agent.poll() is None:
            os.killpg(self._agent.pid, signal.SIGKILL)  # its group holds only its sidecars and their py-spy runs
