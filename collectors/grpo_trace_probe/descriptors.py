"""Keeps the probe's file descriptors out of the job's way."""

from __future__ import annotations

import fcntl
import os

# A job that closes every descriptor and opens its own gets low numbers, so it will not get one that we still write to.
_HIGH = 200


def open_high(path: str, flags: int) -> int:
    return move_high(os.open(path, flags, 0o600))


def move_high(descriptor: int) -> int:
    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH)
    except OSError:
        return descriptor
    os.close(descriptor)
    return moved


def hold_closed_streams() -> list[int]:
    """Occupies the standard streams that are closed, so that nothing opened meanwhile becomes one."""
    held = []
    while (descriptor := os.open("/", os.O_RDONLY)) < 3:
        held.append(descriptor)
    os.close(descriptor)
    return held


def socket_address(path: str) -> str:
    """A name for the path that fits in a Unix socket's 107 bytes. A long one keeps its folder open for good."""
    if len(os.fsencode(path)) <= 107:
        return path
    folder, name = os.path.split(path)
    return f"/proc/self/fd/{open_high(folder, os.O_PATH)}/{name}"
