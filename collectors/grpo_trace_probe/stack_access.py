"""Lets the agent read this process's stacks: by ptrace, by a signal, and after a crash."""

from __future__ import annotations

import faulthandler
import os

from grpo_trace_probe import journal
from grpo_trace_probe.descriptors import open_high
from grpo_trace_probe.hooks import Watch
from grpo_trace_probe.wrapping import patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from signal import SIGURG
else:
    from _signal import SIGURG

_PR_SET_PTRACER = 0x59616D61
_YAMA = "/proc/sys/kernel/yama"

_crashes_are_ours = False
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
    if faulthandler.is_enabled():
        return
    _crashes_are_ours = True
    really_enabled = faulthandler.is_enabled

    def is_enabled() -> bool:
        """A job that asks before it enables the handler must still get its dump."""
        return not _crashes_are_ours and really_enabled()

    faulthandler.is_enabled = is_enabled
    for name in ("enable", "disable"):
        patch(faulthandler, name, Watch(after=_hand_over), f"faulthandler:{name}")


def open_dump_file() -> None:
    global _dump_file
    _dump_file = open_high(journal.path_of("stacks"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    # Dumping all threads from a signal handler crashes a busy process.
    faulthandler.register(SIGURG, _dump_file, all_threads=False, chain=True)
    catch_crashes()


def catch_crashes(*_: object) -> None:
    """After the dump, the signal goes on to the handler that was there before."""
    if _crashes_are_ours and _dump_file >= 0:
        getattr(faulthandler.enable, "__wrapped__", faulthandler.enable)(_dump_file, all_threads=False)


def release_crashes(*_: object) -> None:
    if _crashes_are_ours:
        getattr(faulthandler.disable, "__wrapped__", faulthandler.disable)()


def _hand_over(*_: object) -> None:
    global _crashes_are_ours
    _crashes_are_ours = False
