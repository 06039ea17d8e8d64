"""Noticing the end of a process that is not our child, soon enough to read its exit code before its parent reaps it."""

import contextlib
import fcntl
import os
import select
import struct

import psutil

from grpo_trace_collectors import process

# From <linux/pidfd.h>. Of its `pidfd_info` we need the first field, a mask, and the last, the wait status.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_PIDFD_INFO = struct.Struct("Q52xi")


class ExitWatch:
    def __init__(self, pid: int) -> None:
        self.code: int | None = None
        self.descriptors: list[int] = []
        """Readable once it has ended. Empty on a kernel older than 5.3, where `has_ended` has to be polled."""
        self._pid = pid
        self._process: psutil.Process | None = None
        with contextlib.suppress(psutil.Error, OSError, AttributeError):
            self._process = psutil.Process(pid)
            self.descriptors.append(os.pidfd_open(pid))

    def has_ended(self) -> bool:
        if self.descriptors and not _is_readable(self.descriptors[0]):
            return False
        self.code = process.exit_code(self._pid)
        if self.code is None and self.descriptors:
            self.code = _code_of_the_reaped(self.descriptors[0])
        return bool(self.descriptors) or self.code is not None or not (self._process and self._process.is_running())

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())


def _is_readable(descriptor: int) -> bool:
    poller = select.poll()  # an agent with many workers has descriptors beyond what `select` takes
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


def _code_of_the_reaped(pidfd: int) -> int | None:
    """Linux keeps it from 6.15 on. Ray has the kernel reap its workers the moment that they end."""
    try:
        mask, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)))
    except OSError:
        return None
    return os.waitstatus_to_exitcode(status) if mask & _PIDFD_INFO_EXIT else None
