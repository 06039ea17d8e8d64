"""Starting the user's command with the probe in its environment, and otherwise as a shell would."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from grpo_trace.agent.supervisor import python_path
from grpo_trace.errors import CommandNotFoundError, CommandNotRunnableError
from grpo_trace.sources.run_settings import Options
from grpo_trace_collectors import procfs
from grpo_trace_probe.redact import redact_text

Starter = Callable[[dict[bytes, bytes]], subprocess.Popen[bytes]]
"""Launches the command with that environment."""

# These give a child the signal dispositions that they have. Others, such as Python, sshd and tmux, ignore SIGPIPE only
# for themselves.
_PASS_ON_DISPOSITIONS = {
    *("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "busybox"),
    *("make", "time", "timeout", "xargs", "flock", "setsid", "systemd"),
}


def check_command(command: Sequence[str]) -> None:
    program = command[0]
    if shutil.which(program):
        return
    shown = redact_text(program)
    if os.sep in program and os.path.exists(program):
        raise CommandNotRunnableError(f"{shown} is not an executable file")
    hint = "; set variables in front of grpo-trace, or start the command with env" if "=" in program else ""
    raise CommandNotFoundError(f"command not found: {shown}{hint}")


def _given_environment() -> dict[bytes, bytes]:
    # From /proc, because Python adds LC_CTYPE to its own environment in the C locale.
    pairs = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def traced_environment(command: Sequence[str], journals: Path, options: Options) -> dict[bytes, bytes]:
    environment = _given_environment()
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    for name, value in python_path.variables(given, command, is_required=bool(options.guards)).items():
        environment[os.fsencode(name)] = os.fsencode(value)
    environment[b"GRPO_TRACE_JOURNALS"] = bytes(journals)
    environment[b"GRPO_TRACE_PTRACER"] = b"%d" % os.getpid()
    environment.pop(b"GRPO_TRACE_KEEP_TEXT", None)
    if options.keep_text:
        environment[b"GRPO_TRACE_KEEP_TEXT"] = b"1"
    environment.pop(b"GRPO_TRACE_GUARD", None)
    if options.guards:
        environment[b"GRPO_TRACE_GUARD"] = " ".join(options.guards).encode()
    return environment


def starter(command: Sequence[str], awaited: Iterable[int]) -> Starter:
    """Blocks the `awaited` signals for us. Each launch gets the descriptors, group and signal state that we got."""
    dispositions = {**_given_dispositions(), signal.SIGCHLD: signal.signal(signal.SIGCHLD, signal.SIG_DFL)}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def restore_signals() -> None:
        for number, disposition in dispositions.items():
            signal.signal(number, disposition)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    return partial(_start, command, restore_signals)


def _start(
    command: Sequence[str], restore_signals: Callable[[], None], environment: dict[bytes, bytes]
) -> subprocess.Popen[bytes]:
    def spawn(arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            arguments, env=environment, close_fds=False, restore_signals=False, preexec_fn=restore_signals
        )

    try:
        return spawn(command)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script without a #! line
            return spawn(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])
        if error.errno == errno.ENOENT:
            raise CommandNotFoundError(
                f"cannot run {command[0]}: the interpreter on its #! line is missing, or the line ends in CRLF"
            ) from error
        raise CommandNotRunnableError(f"cannot run {command[0]}: {error.strerror}") from error


def become(command: Sequence[str]) -> NoReturn:
    """The bare command, in our place."""
    for number, disposition in _given_dispositions().items():
        signal.signal(number, disposition)
    try:
        os.execvpe(command[0], list(command), _given_environment())
    except OSError:  # a script without a #! line; of any other fault the shell tells
        os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], _given_environment())


def leave_descriptors_to_the_job() -> None:
    """Our copy of a pipe would keep its other end from seeing the job close it. We keep only standard error."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor != 2 and os.get_inheritable(descriptor):
                os.close(descriptor)
    fill_standard_streams()


def fill_standard_streams() -> None:
    """Otherwise a file that we open would become a standard stream, and our lines could end up in it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _given_dispositions() -> dict[signal.Signals, signal.Handlers]:
    """Whether our caller left SIGPIPE and SIGXFSZ ignored.

    Python ignores both as it starts, and forgets what they were, so they are read from our parent.
    """
    ignored, parent = 0, os.getppid()
    with contextlib.suppress(OSError, KeyError):
        status = procfs.table(f"/proc/{parent}/status")
        # A script has its own name, and its shell as the first word. A login shell has a dash in front.
        program = os.path.basename(procfs.read(f"/proc/{parent}/cmdline").partition("\0")[0]).lstrip("-")
        if program in _PASS_ON_DISPOSITIONS or status["Name"] in _PASS_ON_DISPOSITIONS:
            ignored = int(status["SigIgn"], 16)
    return {
        number: signal.SIG_IGN if ignored >> (number - 1) & 1 else signal.SIG_DFL
        for number in (signal.SIGPIPE, signal.SIGXFSZ)
    }
