"""Starts the job and the agent, relays signals, and exits as the command did."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from grpo_trace.agent.supervisor import job, nesting, resume
from grpo_trace.agent.supervisor.agent_process import AgentProcess
from grpo_trace.agent.supervisor.signal_origin import SENT_BY_KERNEL, SignalOrigin
from grpo_trace.console import describe_error, say
from grpo_trace.errors import GrpoTraceError
from grpo_trace.privacy.key import share_key
from grpo_trace.sources.run_settings import Options, Runtime, Settings
from grpo_trace_collectors import procfs
from grpo_trace_probe.redact import redact_arguments

KILLED_EXIT_CODE = 124

_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
# All that someone may send and that would end us, in place of reaching the job. Schedulers also warn by SIGURG.
_RELAYED = {
    *_ENDING,
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGABRT),
    *(signal.SIGVTALRM, signal.SIGPROF, signal.SIGIO, signal.SIGPWR, signal.SIGURG),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
# A command that exits 0 later than this after a signal has outlived it.
_WIND_DOWN_SECONDS = 60
_NO_ROOM = "no temporary folder can be made (set TMPDIR to a short path on a local disk with room)"


def run(command: Sequence[str], config: nesting.RunConfig, run_dir: Path, greeting: str) -> NoReturn:
    """Raises only while the job has not started."""
    options = config.options
    if (runtime := Runtime.create()) is None:
        if options.guards:  # without them it would compute something else
            raise GrpoTraceError(_NO_ROOM)
        say(f"{_NO_ROOM}; the job runs without tracing")
        job.become(command)
    try:
        nesting.tell_outer(run_dir)
        nesting.offer(runtime, replace(config, run_dir=config.run_dir and str(run_dir)))
        # What was ignored, as under nohup, the job inherits as ignored.
        awaited = {number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
        if signal.SIGURG in awaited:  # An outer grpo-trace then sends none for our stack, which we would relay.
            signal.signal(signal.SIGURG, signal.SIG_DFL)
        share_key(runtime.journals)
        lacks_parent = not os.path.exists(run_dir.parent)
        environment = job.traced_environment(command, runtime.journals, options)
        loop = resume.loop_digest(command, bool(options.name))
        resume.at_launch(environment, options, run_dir, loop)
        process = job.start(command, environment, awaited)
        try:
            job.leave_descriptors_to_the_job()
            if greeting:
                say(greeting)
            settings = replace(_settings(command, options, run_dir, process.pid), lacks_parent=lacks_parent, loop=loop)
            code = _Supervisor(
                process, awaited, settings, AgentProcess(runtime, settings, config.endpoints), runtime
            ).watch()
        except Exception as error:  # noqa: BLE001  # the job must get its signals, and its caller the exit code
            say(f"an internal error stopped the tracing, and the job continues: {describe_error(error)}")
            code = _only_relay(process, awaited)
    finally:
        runtime.remove()
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would replace the job's
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
        code = 128 - code  # a container's first process cannot die of its own signal
    sys.exit(code)


def _settings(command: Sequence[str], options: Options, run_dir: Path, job_pid: int) -> Settings:
    return Settings(
        job=os.urandom(4).hex(),
        options=options,
        command=redact_arguments(command),
        run_dir=str(run_dir),
        supervisor_pid=os.getpid(),
        job_pid=job_pid,
        started=time.time(),
        clock_offset=time.time() - time.monotonic(),
        job_started_tick=procfs.stat(job_pid).started,
    )


def _sender(received: signal.struct_siginfo) -> str:
    if received.si_code == SENT_BY_KERNEL:
        return ""
    if not (pid := received.si_pid):
        return "a process outside the container"
    try:
        return f"process {pid} ({Path(f'/proc/{pid}/comm').read_text(errors='replace').strip()})"
    except OSError:
        return f"process {pid}"


def _only_relay(process: subprocess.Popen[bytes], awaited: set[int]) -> int:
    while (code := process.poll()) is None:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo != signal.SIGCHLD and received.si_code != SENT_BY_KERNEL:
            process.send_signal(received.si_signo)
    return code


class _Supervisor:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        awaited: set[int],
        settings: Settings,
        agent: AgentProcess,
        runtime: Runtime,
    ) -> None:
        self._job, self._awaited, self._settings = process, awaited, settings
        self._agent, self._runtime = agent, runtime
        self._signalled: float | None = None
        self._signal_origin = SignalOrigin()

    def watch(self) -> int:
        self._agent.start()
        while self._job.returncode is None:
            received = signal.sigwaitinfo(self._awaited)
            if received.si_signo == signal.SIGCHLD:
                self._reap()
            else:
                self._relay(received)
        self._signal_origin.close()
        killed = self._runtime.killed.exists()
        if killed or self._was_ended_by_a_signal():
            self._end_what_is_left(killed)
        self._agent.tell(type="JobEnded", code=self._job.returncode, killed=killed)
        self._agent.await_verdict()
        return KILLED_EXIT_CODE if killed else self._job.returncode

    def _was_ended_by_a_signal(self) -> bool:
        if self._signalled is None:
            return False
        return self._job.returncode != 0 or time.monotonic() - self._signalled < _WIND_DOWN_SECONDS

    def _relay(self, received: signal.struct_siginfo) -> None:
        if received.si_signo in _ENDING:
            self._signalled = time.monotonic()
            self._agent.tell(type="JobSignalled", signal=received.si_signo, sender=_sender(received))
        with contextlib.suppress(OSError):
            if not (self._signal_origin.went_to_the_group(received) and os.getpgid(self._job.pid) == os.getpgid(0)):
                os.kill(self._job.pid, received.si_signo)

    def _reap(self) -> None:
        """As a container's first process we get the orphans too."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = reaped[0], os.waitstatus_to_exitcode(reaped[1])
                if pid == self._job.pid:
                    self._job.returncode = code
                    self._agent.tell(type="ProcessEnded", pid=pid, code=code)
                self._agent.note_end(pid, code)

    def _end_what_is_left(self, killed: bool) -> None:
        from grpo_trace.agent.supervisor import ending  # psutil is not needed before now
        from grpo_trace.agent.supervisor.process_trees import ProcessTrees

        orphans = ProcessTrees(self._runtime, self._settings).tops()
        if killed:
            ending.end_job(orphans)
        else:
            ending.end_orphans(orphans, self._runtime.journals, self._is_told_again)
        self._reap()

    def _is_told_again(self) -> bool:
        return signal.sigtimedwait(self._awaited & {signal.SIGINT, signal.SIGQUIT}, 0) is not None
