"""Lets the agent read this process's stacks: by ptrace, by a signal, and after a crash."""

from __future__ import annotations

import faulthandler
import os

from grpo_trace_probe import journal, native
from grpo_trace_probe.cluster_files import SUPERVISOR_LINK
from grpo_trace_probe.descriptors import open_high
from grpo_trace_probe.hooks import Watch, argument
from grpo_trace_probe.wrapping import patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from signal import SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGURG, getsignal

    from grpo_trace_probe.wrapping import Arguments, Keywords
else:
    from _signal import SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGURG, getsignal

_PR_SET_PTRACER = 0x59616D61
_YAMA = "/proc/sys/kernel/yama"
_DEFAULT = 0
_FATAL = (SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT)

_register, _enable, _disable = faulthandler.register, faulthandler.enable, faulthandler.disable
_crashes_are_ours = False
_our_handler: int | None = None
"""While `faulthandler` is enabled because we enabled it."""
_sigurg_is_ours = True
_dump_file = -1


def admit_ptracer() -> None:
    if not os.path.exists(_YAMA):
        return
    link = f"{journal.directory}/{SUPERVISOR_LINK}"
    ptracer = os.readlink(link) if os.path.islink(link) else os.environ.get("GRPO_TRACE_PTRACER", "")
    if ptracer.isdigit():
        native.call("prctl", _PR_SET_PTRACER, int(ptracer), 0, 0, 0)


def claim_crashes() -> None:
    """Takes the fatal signals, unless and until the job wants them."""
    global _crashes_are_ours, _sigurg_is_ours
    patch(faulthandler, "register", HANDLER_SET, "faulthandler:register")
    # The job may have a handler already, or ignore a signal, which a program that it starts would not inherit from us.
    # Where we cannot ask we could not leave safely, so we do not enter.
    _sigurg_is_ours = _handler_of(SIGURG) == _DEFAULT
    if faulthandler.is_enabled() or any(getsignal(number) not in (_DEFAULT, None) for number in _FATAL):
        return
    _crashes_are_ours = True
    really_enabled = faulthandler.is_enabled

    def is_enabled() -> bool:
        """A job that asks before it enables the handler must still get its dump."""
        return not _crashes_are_ours and really_enabled()

    def disable() -> bool:
        global _crashes_are_ours
        was_enabled = is_enabled()
        _hand_over()
        if _our_handler is None:
            _disable()
        else:
            _crashes_are_ours = True
            catch_crashes()
        return was_enabled

    faulthandler.is_enabled, faulthandler.disable = is_enabled, disable  # type: ignore[assignment]
    patch(faulthandler, "enable", Watch(before=_hand_over), "faulthandler:enable")


def open_dump_file() -> None:
    global _dump_file
    if not _sigurg_is_ours:
        return
    _dump_file = open_high(journal.path_of("stacks"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    # Dumping all threads from a signal handler crashes a busy process.
    _register(SIGURG, _dump_file, all_threads=False, chain=True)
    catch_crashes()


def close_dump_file() -> None:
    """In a forked child, whose stacks do not belong in its parent's file."""
    global _dump_file
    if _dump_file < 0:
        return
    release_crashes()
    if _sigurg_is_ours:
        faulthandler.unregister(SIGURG)
    # The job may have closed it and reused its number. Under a native library's handler ours still needs it.
    if _our_handler is None and os.path.dirname(_target_of(_dump_file)) == os.path.realpath(journal.directory):
        os.close(_dump_file)
    _dump_file = -1


def link_standard_error() -> None:
    """For a worker whose runtime takes the fatal signals, and has their dumps written to its own log file."""
    log, link = _target_of(2), journal.path_of("stderr")
    if os.path.isfile(log) and not os.path.lexists(link):
        os.symlink(log, link)


def _target_of(descriptor: int) -> str:
    return os.path.realpath(f"/proc/self/fd/{descriptor}")


def catch_crashes(*_: object) -> None:
    """After the dump, the signal goes on to the handler that was there before."""
    global _our_handler
    if _crashes_are_ours and _dump_file >= 0:
        _enable(_dump_file, all_threads=False)
        if _our_handler is None:
            _our_handler = _handler_of(SIGSEGV)


def release_crashes(*_: object) -> None:
    """Not from under a native library's handler, as a JVM's: disabling would remove that too, and crash the job."""
    global _our_handler
    if _our_handler is not None and all(_handler_of(number) == _our_handler for number in _FATAL):
        _disable()
        _our_handler = None


def _handler_of(number: int) -> int:
    return native.call("PyOS_getsig", number)


def _hand_over(*_: object) -> None:
    """Before the job sets a handler, so that `faulthandler` never takes ours for the one to go back to."""
    global _crashes_are_ours
    if _crashes_are_ours:
        release_crashes()
    _crashes_are_ours = False


def _job_sets_handler(args: Arguments, kwargs: Keywords) -> None:
    global _sigurg_is_ours, _crashes_are_ours
    number = argument(args, kwargs, 0, "signalnum", kwargs.get("signum"))
    if _crashes_are_ours and (number == SIGURG or number in _FATAL):
        release_crashes()
        _crashes_are_ours = _our_handler is not None
    if number == SIGURG and _sigurg_is_ours:
        _sigurg_is_ours = False
        if _dump_file < 0:
            return
        faulthandler.unregister(SIGURG)
        # The agent signals only a process that holds this file. The job may have closed it and reused its number.
        if _target_of(_dump_file) == os.path.realpath(journal.path_of("stacks")):
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), _dump_file, inheritable=False)


HANDLER_SET = Watch(before=_job_sets_handler)
