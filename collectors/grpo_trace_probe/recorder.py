"""Turns on torch's Flight Recorder, and serves it on a socket from threads that need no GIL."""

from __future__ import annotations

import os
import re
import sys

from grpo_trace_probe import journal, notes
from grpo_trace_probe.descriptors import socket_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_NEW_VARIABLE, _OLD_VARIABLE = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"
_ENTRIES = "2000"
_LOG_LINE = rb"(\[rank\d+\]:)?(\[W\d* ?[^\[\]\n]*\][^\n]*?)?Server listening to UNIX.*\n"

_served_in = 0


def enable() -> None:
    """Before the first group is made. Setting both variables, or the old one on a new torch, draws a warning."""
    if _NEW_VARIABLE not in os.environ and _OLD_VARIABLE not in os.environ:
        version = tuple(map(int, str(sys.modules["torch"].__version__).split(".")[:2]))
        os.environ[_NEW_VARIABLE if version >= (2, 8) else _OLD_VARIABLE] = _ENTRIES


def serve() -> None:
    global _served_in
    if _served_in == os.getpid():
        return
    _served_in = os.getpid()
    server_class = getattr(sys.modules["torch"]._C._distributed_c10d, "_WorkerServer", None)
    if server_class is None:
        notes.hook_off("torch._C._distributed_c10d:_WorkerServer", "not found in this version")
        return
    import ctypes

    path = journal.path_of("recorder")
    if os.path.lexists(path):
        os.unlink(path)
    address = socket_address(path)
    # It is never freed: its destructor aborts a forked child, which has none of its threads.
    _without_log_line(lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(server_class(address))))


def _without_log_line(action: Callable[[], object]) -> None:
    try:
        stderr = os.dup(2)
    except OSError:
        action()
        return
    # Not `os.memfd_create`, which many of conda's builds of Python lack.
    with open(stderr, "wb") as real, open(journal.path_of("stderr"), "w+b") as caught:
        os.unlink(caught.name)
        os.dup2(caught.fileno(), 2)
        try:
            action()
        finally:
            os.dup2(stderr, 2)
            caught.seek(0)
            real.write(re.sub(_LOG_LINE, b"", caught.read()))
