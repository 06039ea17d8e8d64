"""Stacks that `faulthandler` writes to a file: at a crash, or on SIGURG where ptrace is denied."""

import os
import re
import signal
import time
from collections.abc import Iterable
from pathlib import Path

from grpo_trace_collectors import descriptors, procfs, syscalls
from grpo_trace_collectors.failure import unavailable
from grpo_trace_collectors.stacks.frames import stack, working_directory
from grpo_trace_model.base import Unavailable
from grpo_trace_model.stacks import Stack, Stacks, ThreadStack

_LARGEST_FILE = 256 << 10
_LONGER_THAN_A_TICK = 0.015
_FATAL = "Fatal Python error:"
_FATAL_SIGNALS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating point exception": signal.SIGFPE,
    "Floating-point exception": signal.SIGFPE,
}
_MOST_READ = 4 << 20
_OWN_STACK = re.compile(r"(?:Stack|Current thread .*) \(most recent call first\):\n((?:  .*\n)*)")
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?\?\?) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")


def sample_by_signal(pid: int, dump_file: Path, timeout: float, tids: Iterable[int] = ()) -> Stacks | Unavailable:
    """The main thread, then `tids`.

    A signal ends a native `poll` or `sleep` early with EINTR, so name only threads that run Python.
    """
    deadline = time.monotonic() + timeout
    threads = []
    try:
        if procfs.stat(pid).state == "dead":
            return Unavailable("gone")
        fd = _handler_descriptor(pid, dump_file)
        if fd is None:
            return Unavailable("missing", "the process does not write its stacks on SIGURG")
        _trim(dump_file)
        directory = working_directory(pid)
        for tid in dict.fromkeys((pid, *tids)):
            try:
                active = procfs.stat(pid, tid).state == "running"
                text = _ask(pid, tid, fd, dump_file, deadline)
            except (FileNotFoundError, ProcessLookupError):
                continue
            if frames := _own_stack(text, directory):
                threads.append(ThreadStack(tid, frames, active=active))
    except OSError as error:
        # After a timeout no other thread is asked, since a late answer would be taken for that thread's.
        if not threads:
            return unavailable(error)
    return Stacks("signal", tuple(threads)) if threads else Unavailable("failed", "no thread could answer")


def _has_sigurg(status: dict[str, str], *masks: str) -> bool:
    return any(int(status.get(mask, "0"), 16) >> (signal.SIGURG - 1) & 1 for mask in masks)


def _handler_descriptor(pid: int, dump_file: Path) -> int | None:
    """Had the job closed the file, the handler would write into whatever now has its number."""
    if not _has_sigurg(procfs.table(f"/proc/{pid}/status"), "SigCgt"):
        return None
    path = os.path.realpath(dump_file)
    return next((fd for fd, target in descriptors.targets(pid).items() if target == path), None)


def _trim(dump_file: Path) -> None:
    if dump_file.stat().st_size > _LARGEST_FILE and _FATAL not in _read_from(dump_file, 0):
        os.truncate(dump_file, 0)


def _ask(pid: int, tid: int, fd: int, dump_file: Path, deadline: float) -> str:
    """What the thread wrote; nothing for one that cannot run a handler now, or that Python does not know."""
    status_file = f"/proc/{pid}/task/{tid}/status"
    status = procfs.table(status_file)
    if status["State"][0] not in "RS" or _has_sigurg(status, "SigBlk", "SigPnd"):
        return ""
    if time.monotonic() > deadline:
        raise TimeoutError("no time was left")
    cursor = descriptors.cursor(pid, fd)
    start = dump_file.stat().st_size if cursor.appends else cursor.position
    syscalls.invoke("tgkill", pid, tid, signal.SIGURG)
    written, cpu_then = None, 0.0
    while time.monotonic() < deadline:
        time.sleep(0.001)
        if _has_sigurg(procfs.table(status_file), "SigPnd"):
            continue
        stat = procfs.stat(pid, tid)
        text = _read_from(dump_file, start)
        if text != written:
            written, cpu_then = text, stat.cpu_seconds
        # The handler never sleeps, but it can be kept off the CPU halfway: only a thread that has run on is done.
        if stat.state == "sleeping" or stat.cpu_seconds - cpu_then > _LONGER_THAN_A_TICK:
            return text
    raise TimeoutError(f"thread {tid} did not answer")


def read_crash(dump_file: Path) -> Stack:
    """The frames of the thread that crashed; none where nothing did, or a thread without Python frames."""
    report = _crash_report(dump_file)
    return _own_stack(report, "") if report else ()


def read_crash_signal(dump_file: Path) -> int | None:
    return _FATAL_SIGNALS.get(_crash_report(dump_file).partition("\n")[0].strip())


def _crash_report(dump_file: Path) -> str:
    try:
        _, crashed, report = _read_from(dump_file, 0).rpartition(_FATAL)
    except OSError:
        return ""
    return report if crashed else ""


def _read_from(dump_file: Path, offset: int) -> str:
    with dump_file.open("rb") as file:
        file.seek(max(offset, os.fstat(file.fileno()).st_size - _MOST_READ))
        return file.read().decode(errors="replace")


def _own_stack(text: str, directory: str) -> Stack:
    """Of the thread that wrote the text."""
    block = _OWN_STACK.search(text)
    frames = _FRAME.findall(block[1]) if block else []
    return stack(
        ((_unescaped(file), int(line) if line.isdigit() else 0, _unescaped(name)) for file, line, name in frames),
        directory,
    )


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1][1:], 16)), text)
