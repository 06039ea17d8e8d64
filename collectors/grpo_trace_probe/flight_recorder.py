"""Turns on torch's Flight Recorder, and serves it on a socket from threads that need no GIL."""

from __future__ import annotations

import _socket
import os
import re
import sys

from grpo_trace_probe import descriptors, events, journal, native, own_threads
from grpo_trace_probe.error_boundary import attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_NEW_VARIABLE, _OLD_VARIABLE = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"
_ENTRIES = "2000"
_LOG_LINE = rb"(\[rank\d+\]:)?(\[W\d* ?[^\[\]\n]*\][^\n]*?)?Server (listening to UNIX|shutting down|exited).*\n"
_CPU_COUNT = "_ZNSt6thread20hardware_concurrencyEv"
_SMALLEST_POOL = 8
"""The server starts one worker for each CPU of the host but one, and no fewer than this."""
_THREADS = _SMALLEST_POOL + 2  # One listens, and the pool adds one for a request that comes before any worker is idle.
_SIGPIPE = 13

_served_in = 0
_servers: list[Any] = []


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
    _servers.clear()  # A parent's.
    server_class = getattr(sys.modules["torch"]._C._distributed_c10d, "_WorkerServer", None)
    if server_class is None:
        events.hook_off("torch._C._distributed_c10d:_WorkerServer", "not found in this version")
        return
    if limit := own_threads.limit_in_the_way(_THREADS, own_threads.default_stack_bytes()):
        events.hook_off("Flight Recorder", f"{limit} leaves too little room for the threads of torch's server")
        return
    held = descriptors.hold_closed_streams()
    try:
        own_threads.without_signals(lambda: _start_with_few_threads(server_class))
    finally:
        for descriptor in held:
            os.close(descriptor)


def _start_with_few_threads(server_class: Callable[[str], object]) -> None:
    """The pool's size has no setting, so while the server starts, libtorch is told that the host has one CPU."""
    import ctypes

    from grpo_trace_probe.relocations import Library

    if not own_threads.can_start(_THREADS):  # The server would abort the process.
        events.hook_off("Flight Recorder", "the process cannot start the threads of torch's server")
        return
    libtorch = Library("libtorch_cpu.so")
    if libtorch.functions[_CPU_COUNT]() - 1 <= _SMALLEST_POOL:
        _start(server_class)
        return
    # This function takes no argument, needs no GIL and returns 1.
    with libtorch.redirecting(_CPU_COUNT, ctypes.pythonapi.Py_IsInitialized):
        _start(server_class)


def _start(server_class: Callable[[str], object]) -> None:
    import ctypes

    path = journal.path_of("recorder")
    if os.path.lexists(path):
        os.unlink(path)
    address = descriptors.socket_address(path)
    # The server makes the whole process ignore SIGPIPE. Its own threads block that signal, so they do not need this.
    libc, on_sigpipe = ctypes.CDLL(None), (ctypes.c_long * 32)()
    libc.sigaction(_SIGPIPE, None, on_sigpipe)
    try:
        # Its destructor aborts a forked child, which has none of its threads.
        _without_log_line(lambda: _servers.append(native.keep_for_ever(server_class(address))))
    finally:
        libc.sigaction(_SIGPIPE, on_sigpipe, None)
    _wait_for_pool(address)
    descriptors.close_listener_in_children(address)
    if own_threads.FORK_WARNS:
        os.register_at_fork(before=lambda: attempt("Flight Recorder", _stop_if_unused))


def _stop_if_unused() -> None:
    """After `destroy_process_group` the server's threads may be the process's only ones."""
    global _served_in
    if _servers and _served_in == os.getpid() and not sys.modules["torch.distributed"].is_initialized():
        _served_in = 0
        _without_log_line(_servers.pop().shutdown)
        os.unlink(journal.path_of("recorder"))


def _wait_for_pool(address: str) -> None:
    """The server's own thread makes the pool, before it answers anything."""
    client = _socket.socket(_socket.AF_UNIX)
    try:
        client.settimeout(30)
        client.connect(address)
        client.sendall(b"GET / HTTP/1.1\r\nHost: rank\r\nConnection: close\r\n\r\n", _socket.MSG_NOSIGNAL)
        client.recv(1024)
    finally:
        client.close()


def _without_log_line(action: Callable[[], object]) -> None:
    try:
        stderr = os.dup(2)
    except OSError:
        action()
        return
    # Not `os.memfd_create`, which many of conda's builds of Python lack.
    with open(stderr, "wb") as real, open(journal.path_of("caught"), "w+b") as caught:
        os.unlink(caught.name)
        os.dup2(caught.fileno(), 2)
        try:
            action()
        finally:
            os.dup2(stderr, 2)
            caught.seek(0)
            real.write(re.sub(_LOG_LINE, b"", caught.read()))
