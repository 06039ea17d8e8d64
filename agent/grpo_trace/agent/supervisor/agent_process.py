"""The agent's process, as the supervisor sees it: started, sent events, restarted if it dies, and ended."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import time
from dataclasses import asdict
from pathlib import Path

from grpo_trace.agent.supervisor import entry
from grpo_trace.console import say
from grpo_trace.sources.run_settings import Endpoints, Runtime, Settings

_STARTS = 5
_LAST_FINDINGS_SECONDS = 30
_PR_SET_PDEATHSIG = 1


class AgentProcess:
    def __init__(self, runtime: Runtime, settings: Settings, endpoints: Endpoints, output: Path | None = None) -> None:
        """`output` gets the agent's lines, in the place of our standard error."""
        self._output = output.open("ab") if output else None
        self._runtime, self._settings, self._endpoints = runtime, settings, endpoints
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = 0
        self._events = runtime.supervisor_events.open("r+b", buffering=0)

    @property
    def is_running(self) -> bool:
        return self._process is not None

    @property
    def pid(self) -> int | None:
        """None once it has ended for good."""
        return self._process.pid if self._process else None

    def wake(self) -> None:
        """One that somebody has stopped would hold us up."""
        self._signal_group(signal.SIGCONT)

    def start(self) -> None:
        self._starts += 1
        try:
            if self._starts == 1:
                self._runtime.save(self._settings)
            # Its own session keeps Ctrl-C and Ctrl-Z from it.
            self._process = subprocess.Popen(
                entry.command("agent", str(self._runtime.path)),
                env=entry.environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self._output,
                pass_fds=self._runtime.holding,
                start_new_session=True,
                preexec_fn=_wake_when_the_supervisor_dies,
            )
        except OSError as error:
            say(f"cannot start the agent ({error.strerror}); the job continues without tracing")
            return
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(json.dumps(asdict(self._endpoints)).encode())

    def tell(self, **observation: object) -> None:
        with contextlib.suppress(OSError):
            self._events.write(json.dumps({**observation, "time": self._settings.clock()}).encode() + b"\n")

    def note_end(self, pid: int, code: int) -> None:
        """Of any child of the supervisor. Even after the job's end an agent is needed, to give the verdict."""
        if self._process is None or pid != self._process.pid:
            return
        self._process.returncode = code
        self._signal_group(signal.SIGKILL)
        self._process = None
        if code and self._starts < _STARTS:
            say("the agent died and is being restarted")
            self.start()
        elif code:
            say("the agent keeps dying; the job continues without tracing")
            if self._settings.options.restarts:
                say("without the agent, the job will not be restarted")

    def await_verdict(self) -> None:
        deadline = time.monotonic() + _LAST_FINDINGS_SECONDS
        while self._process and time.monotonic() < deadline:
            if (code := self._process.poll()) is not None:
                self.note_end(self._process.pid, code)
            else:
                self.wake()
                signal.sigtimedwait([signal.SIGCHLD], 0.5)
        self._signal_group(signal.SIGKILL)

    def _signal_group(self, number: int) -> None:
        """The agent's group holds only its sidecars and their py-spy runs."""
        if self._process:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, number)


def _wake_when_the_supervisor_dies() -> None:
    """It is then left to clear up, which it cannot do while stopped."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGCONT, 0, 0, 0)
