"""Lets the agent read this process's stacks: by ptrace, by a signal, and after a crash."""

from __future__ import annotations

import faulthandler
import os

from grpo_trace_probe import journal
from grpo_trace_probe.descriptors import open_high
from grpo_trace_probe.hooks import Watch, argument
from grpo_trace_probe.wrapping import patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from signal import SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGURG

    from grpo_trace_probe.wrapping import Arguments, Keywords
else:
    from _signal import SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGURG

_PR_SET_PTRACER = 0x59616D61
_YAMA = "/proc/sys/kernel/yama"

_register = faulthandler.register
_crashes_are_ours = False
_sigurg_is_ours = True
_dump_file = -1


def admit_ptracer() -> None:
    ptracer = os.environ.get("GRPO_TRACE_PTRACER", "")
    if ptracer.isdigit() and os.path.exists(_YAMA):
        prctl(_PR_SET_PTRACER, int(ptracer))


def prctl(option: int, value: int) -> None:
    """Without the `ctypes` package, whose import would add half to the probe's start."""
    ffi = __import__("_ctypes")
    ffi.call_function(ffi.dlsym(ffi.dlopen(None), "prctl"), (option, value, 0, 0, 0))


def claim_crashes() -> None:
    """Takes the fatal signals, unless and until the job wants them."""
    global _crashes_are_ours
    patch(faulthandler, "register", HANDLER_SET, "faulthandler:register")
    if faulthandler.is_enabled():
        return
    _crashes_are_ours = True
    really_enabled = faulthandler.is_enabled

    def is_enabled() -> bool:
        """A job that asks before it enables the handler must still get its dump."""
        return not _crashes_are_ours and really_enabled()

    faulthandler.is_enabled = is_enabled
    for name in ("enable", "disable"):
        patch(faulthandler, name, Watch(before=_hand_over), f"faulthandler:{name}")


def open_dump_file() -> None:
    global _dump_file
    if not _sigurg_is_ours:
        return
    _dump_file = open_high(journal.path_of("stacks"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    # Dumping all threads from a signal handler crashes a busy process.
    _register(SIGURG, _dump_file, all_threads=False, chain=True)
    catch_crashes()


def catch_crashes(*_: object) -> None:
    """After the dump, the signal goes on to the handler that was there before."""
    if _crashes_are_ours and _dump_file >= 0:
        getattr(faulthandler.enable, "__wrapped__", faulthandler.enable)(_dump_file, all_threads=False)


def release_crashes(*_: object) -> None:
    if _crashes_are_ours:
        getattr(faulthandler.disable, "__wrapped__", faulthandler.disable)()


def _hand_over(*_: object) -> None:
    """Before the job sets a handler, so that `faulthandler` never takes ours for the one to go back to."""
    global _crashes_are_ours
    release_crashes()
    _crashes_are_ours = False


def _job_sets_handler(args: Arguments, kwargs: Keywords) -> None:
    global _sigurg_is_ours, _dump_file
    number = argument(args, kwargs, 0, "signalnum", kwargs.get("signum"))
    if number in (SIGURG, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT):
        _hand_over()
    if number == SIGURG and _sigurg_is_ours and _dump_file >= 0:
        _sigurg_is_ours = False
        faulthandler.unregister(SIGURG)
        descriptor, _dump_file = _dump_file, -1
        # The agent signals only a process that holds this file. The job may have closed it and reused its number.
        if os.path.realpath(f"/proc/self/fd/{descriptor}") == os.path.realpath(journal.path_of("stacks")):
            os.close(descriptor)


HANDLER_SET = Watch(before=_job_sets_handler)
