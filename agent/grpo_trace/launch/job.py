"""Starting the user's command with the probe in its environment, and otherwise as a shell would."""

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import grpo_trace_probe
from grpo_trace.errors import CommandNotFoundError, CommandNotRunnableError
from grpo_trace_probe.redact import redact_text

_BOOT = Path(grpo_trace_probe.__file__).with_name("boot")


def check_command(command: Sequence[str]) -> None:
    program = command[0]
    if shutil.which(program):
        return
    shown = redact_text(program)
    if os.sep in program and os.path.exists(program):
        raise CommandNotRunnableError(f"{shown} is not an executable file")
    hint = "; set variables in front of grpo-trace, or start the command with env" if "=" in program else ""
    raise CommandNotFoundError(f"command not found: {shown}{hint}")


def traced_environment(journals: Path, keep_text: bool) -> dict[bytes, bytes]:
    # From /proc, because Python adds LC_CTYPE to its own environment in the C locale.
    pairs = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    environment = {name: value for name, _, value in pairs if name}
    environment[b"PYTHONPATH"] = b":".join(filter(None, [bytes(_BOOT), environment.get(b"PYTHONPATH")]))
    environment[b"GRPO_TRACE_JOURNALS"] = bytes(journals)
    environment[b"GRPO_TRACE_PTRACER"] = b"%d" % os.getpid()
    environment.pop(b"GRPO_TRACE_KEEP_TEXT", None)
    if keep_text:
        environment[b"GRPO_TRACE_KEEP_TEXT"] = b"1"
    return environment


def start(command: Sequence[str], environment: dict[bytes, bytes], blocked: Iterable[int]) -> subprocess.Popen[bytes]:
    """The job inherits our streams, other descriptors and process group, and the signal mask that we were given."""

    def spawn(arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            arguments,
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, blocked),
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
