"""The descriptors that a `poll`, `select` or `epoll` watches."""

import re
import struct
import sys

from grpo_trace_collectors import procfs

POLLS = ("poll", "ppoll")
SELECTS = ("select", "pselect6")
EPOLLS = ("epoll_wait", "epoll_pwait", "epoll_pwait2")
_MOST = 1024


def watches_nothing(call: str, arguments: list[int]) -> bool:
    """Python before 3.11 sleeps that way."""
    if call in SELECTS:
        return arguments[0] & 0xFFFFFFFF == 0 or not any(arguments[1:4])
    return call in POLLS and arguments[1] & 0xFFFFFFFF == 0


def watched(pid: int, call: str, arguments: list[int]) -> list[int]:
    if call in EPOLLS:
        info = procfs.read(f"/proc/{pid}/fdinfo/{arguments[0] & 0xFFFFFFFF}")
        return sorted(map(int, re.findall(r"^tfd:\s*(\d+)", info, re.MULTILINE)))[:_MOST]
    if call in POLLS:
        entries = procfs.memory(pid, arguments[0], 8 * min(arguments[1] & 0xFFFFFFFF, _MOST))
        return [fd for (fd,) in struct.iter_unpack("=i4x", entries[: len(entries) // 8 * 8]) if fd >= 0]
    count = min(arguments[0] & 0xFFFFFFFF, _MOST)
    bits = 0
    for address in filter(None, arguments[1:4]):
        bits |= int.from_bytes(procfs.memory(pid, address, (count + 7) // 8), sys.byteorder)
    return [fd for fd in range(count) if bits >> fd & 1]
