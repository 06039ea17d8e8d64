"""The process's Python threads at one moment, and what a thread can wait for."""

from __future__ import annotations

import gc
import sys
import time
from itertools import chain, starmap, tee

from grpo_trace_probe import frames, unpatched

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType
    from typing import Any, TypeVar

    T = TypeVar("T")

_all_frames = sys._current_frames
"""The real one: the job gets one that leaves our thread out."""


class Thread:
    def __init__(self, ident: int, tid: int, innermost: FrameType, owner: Any) -> None:
        self.ident = ident
        self.tid = tid
        self.owner = owner
        """Its `threading.Thread`, if it has one."""
        self.name = str(getattr(owner, "_name", ""))
        self.frames = frames.walk(innermost)

    def frames_in(self, module: str, *functions: str) -> list[FrameType]:
        return [frame for frame in self.frames if frame.f_code.co_name in functions and module_of(frame) == module]


class Wait:
    """One thread's wait, on its way to becoming a `PythonWait`."""

    def __init__(
        self,
        on: str,
        subject: object,
        *,
        threads: Iterable[int] = (),
        pids: Iterable[int] = (),
        certain: bool = True,
        open_to_anyone: bool = False,
    ) -> None:
        self.on = on
        self.subject = subject
        self.name = type(subject).__name__
        self.threads = set(threads)
        self.pids = set(pids)
        self.certain = certain and not open_to_anyone
        self.open_to_anyone = open_to_anyone
        """Any thread that has the object can end the wait; those are looked for last."""
        self.tid = 0
        self.function = ""
        self.remote: dict[str, object] | None = None

    def fields(self) -> dict[str, object]:
        return {
            "tid": self.tid,
            "on": self.on,
            "name": self.name,
            "threads": sorted(self.threads),
            "pids": sorted(self.pids),
            "certain": self.certain,
            "remote": self.remote,
        }


def module_of(frame: FrameType) -> str:
    """`multiprocess` is a fork of `multiprocessing` that `datasets` uses."""
    package, dot, rest = str(frame.f_globals.get("__name__")).partition(".")
    return ("multiprocessing" if package == "multiprocess" else package) + dot + rest


def snapshot() -> list[Thread]:
    tids = without_collection(_native_ids)
    owners = dict(getattr(sys.modules.get("threading"), "_active", {}))
    current = without_collection(_all_frames)
    del current[unpatched.get_ident()]  # Or this frame holds itself, and with it the job's frames, until a collection.
    found = [Thread(ident, tids[ident], frame, owners.get(ident)) for ident, frame in current.items() if ident in tids]
    return [thread for thread in found if thread.frames or thread.owner]  # The rest are ours.


def without_collection(read: Callable[[], T]) -> T:
    """Python 3.11 can deadlock if a garbage collection starts while it lists its threads."""
    if not gc.isenabled():
        return read()
    gc.disable()
    try:
        return read()
    finally:
        gc.enable()


def _native_ids() -> dict[int, int]:
    """A thread's CPU clock encodes its id, also for threads that `threading` does not know.

    Asking for the clock of a thread that has ended can crash, so the listing and the asking are one chain of C
    iterators, during which the GIL is never released.
    """
    idents, again = tee(chain.from_iterable(starmap(_all_frames, [()])))
    clocks = dict(zip(idents, map(time.pthread_getcpuclockid, again)))
    return {ident: ~(clock >> 3) for ident, clock in clocks.items()}
