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
from typing import Any, NoReturn

from grpo_trace.agent.supervisor import job, nesting, resume
from grpo_trace.agent.supervisor.agent_process import AgentProcess
from grpo_trace.agent.supervisor.relaunching import AgentsPulse, Leftovers, RestartFiles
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
# A scheduler warns of the time limit by a signal such as SIGUSR1, on which a job may save and fail.
_WARNING_SECONDS = 300
_POLL_SECONDS = 0.05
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
        leftovers = Leftovers(runtime) if options.restarts else None
        launches = _Launches(job.starter(command, awaited), environment)
        try:
            if options.restarts:  # the next launch needs them too
                job.fill_standard_streams()
            else:
                job.leave_descriptors_to_the_job()
            if greeting:
                say(greeting)
            settings = _settings(command, options, run_dir, launches.process.pid)
            settings = replace(settings, lacks_parent=lacks_parent, loop=loop)
            agent = AgentProcess(runtime, settings, config.endpoints)
            code = _Supervisor(launches, awaited, settings, agent, runtime).watch(leftovers)
        except Exception as error:  # noqa: BLE001  # the job must get its signals, and its caller the exit code
            say(f"an internal error stopped the tracing, and the job continues: {describe_error(error)}")
            code = _only_relay(launches.process, awaited)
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


class _Launches:
    def __init__(self, start: job.Starter, environment: dict[bytes, bytes]) -> None:
        self._start, self._environment = start, environment
        self.process, self.restarts = start(environment), 0

    def restart(self, plan: dict[str, Any]) -> None:
        resume.hand_over(self._environment, plan.get("resume_points", ()))
        self.process, self.restarts = self._start(self._environment), plan["restart"]["number"]


class _Supervisor:
    def __init__(
        self,
        launches: _Launches,
        awaited: set[int],
        settings: Settings,
        agent: AgentProcess,
        runtime: Runtime,
    ) -> None:
        self._launches, self._awaited, self._settings = launches, awaited, settings
        self._agent, self._runtime = agent, runtime
        self._signalled: float | None = None
        self._last_signal: tuple[float, signal.struct_siginfo] | None = None
        self._signal_origin = SignalOrigin()

    @property
    def _job(self) -> subprocess.Popen[bytes]:
        return self._launches.process

    def watch(self, leftovers: Leftovers | None) -> int:
        """`leftovers` is given with --restarts."""
        self._agent.start()
        while True:
            ended = self._watch_the_launch()
            code = KILLED_EXIT_CODE if ended["killed"] else self._job.returncode
            files = RestartFiles(self._runtime, self._launches.restarts + 1)
            if leftovers and not self._was_told_to_end(bool(ended["killed"])):
                self._agent.tell(**ended, may_restart=True)
                received = self._await_restart(files, leftovers)
                if self._job.returncode is None:
                    continue
                has_failed = code != 0 or files.clear.exists()
                if received and has_failed:  # as a job that is not prepared for it would, we die of it
                    self._tell_signal(received)
                    self._end_what_is_left(killed=False)
                    code = -received.si_signo
            self._agent.tell(**ended)
            self._agent.await_verdict()
            if leftovers and files.clear.exists():
                self._clear(leftovers)
            return code

    def _watch_the_launch(self) -> dict[str, object]:
        """Gives its end, for the agent."""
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
        return {"type": "JobEnded", "code": self._job.returncode, "killed": killed}

    def _was_told_to_end(self, killed: bool) -> bool:
        if self._signalled is None and self._last_signal and self._job.returncode and not killed:
            moment, received = self._last_signal
            if time.monotonic() - moment < _WARNING_SECONDS:
                self._tell_signal(received)
        return self._signalled is not None

    def _await_restart(self, files: RestartFiles, leftovers: Leftovers) -> signal.struct_siginfo | None:
        """Until the next launch has begun, or the agent has ended without one. Or until a signal, which it returns."""
        pulse, is_clear = AgentsPulse(files), False
        while self._agent.pid and not pulse.has_stopped():
            self._agent.wake()
            plan = files.plan() if is_clear else None
            if received := signal.sigtimedwait(self._awaited, 0 if plan else _POLL_SECONDS):
                if received.si_signo not in (signal.SIGCHLD, signal.SIGURG):
                    return received
                self._reap()
            elif plan:
                self._restart(plan)
                break
            elif not is_clear and files.clear.exists() and (is_clear := self._clear(leftovers)):
                with contextlib.suppress(OSError):
                    files.cleared.touch()
        return None

    def _clear(self, leftovers: Leftovers) -> bool:
        """Whether no process of the launch is left."""
        from grpo_trace.agent.supervisor import ending

        ending.end_job(leftovers.find(self._settings, self._agent.pid), ending.LEFTOVERS_GRACE_SECONDS)
        self._reap()
        return not leftovers.find(self._settings, self._agent.pid)

    def _restart(self, plan: dict[str, Any]) -> None:
        self._runtime.killed.unlink(missing_ok=True)
        self._runtime.remove_files(self._runtime.files_of_the_dead())  # or they would pass for the next launch's
        try:
            self._launches.restart(plan)
        except GrpoTraceError as error:
            say(str(error))
            return
        pid, tick = self._job.pid, procfs.stat(self._job.pid).started
        self._settings = replace(self._settings, job_pid=pid, job_started_tick=tick)
        self._agent.tell(type="JobRestarted", plan=plan, pid=pid, started_tick=tick)
        self._signal_origin, self._last_signal = SignalOrigin(), None

    def _was_ended_by_a_signal(self) -> bool:
        if self._signalled is None:
            return False
        return self._job.returncode != 0 or time.monotonic() - self._signalled < _WIND_DOWN_SECONDS

    def _relay(self, received: signal.struct_siginfo) -> None:
        if received.si_signo in _ENDING:
            self._tell_signal(received)
        elif received.si_signo != signal.SIGURG:
            self._last_signal = time.monotonic(), received
        with contextlib.suppress(OSError):
            if not (self._signal_origin.went_to_the_group(received) and os.getpgid(self._job.pid) == os.getpgid(0)):
                os.kill(self._job.pid, received.si_signo)

    def _tell_signal(self, received: signal.struct_siginfo) -> None:
        self._signalled = time.monotonic()
        self._agent.tell(type="JobSignalled", signal=received.si_signo, sender=_sender(received))

    def _reap(self) -> None:
        """As a container's first process we get the orphans too."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = reaped[0], os.waitstatus_to_exitcode(reaped[1])
                if pid == self._job.pid and self._job.returncode is None:
                    self._job.returncode = code
                    self._agent.tell(type="ProcessEnded", pid=pid, code=code)
                self._agent.note_end(pid, code)

    def _end_what_is_left(self, killed: bool) -> None:
        from grpo_trace.agent.supervisor import ending  # psutil is not needed before now
        from grpo_trace.agent.supervisor.process_trees import ProcessTrees

        orphans = ProcessTrees(self._runtime, self._settings).tops()
        if killed:
            ending.end_job(orphans, ending.grace_seconds(self._settings.options))
        else:
            ending.end_orphans(orphans, self._runtime.journals, self._is_told_again)
        self._reap()

    def _is_told_again(self) -> bool:
        return signal.sigtimedwait(self._awaited & {signal.SIGINT, signal.SIGQUIT}, 0) is not None
