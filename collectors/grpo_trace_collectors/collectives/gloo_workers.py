"""Whether a rank's gloo ring can have changed, which is far cheaper to learn than the ring."""

import functools
import socket
import struct
import time

from grpo_trace_collectors import procfs


def server_pid(connection: socket.socket) -> int:
    return int(struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])


def wakeups(pid: int) -> int | None:
    """How often the threads that run every gloo collective have gone to sleep. None where that says nothing."""
    total = 0
    try:
        for tid in _workers(pid, tuple(procfs.threads(pid)), int(time.monotonic() // 15)):
            status = procfs.table(f"/proc/{pid}/task/{tid}/status")
            if not status["State"].startswith("S"):
                return None
            total += int(status.get("voluntary_ctxt_switches", 0))
    except OSError:
        return None
    return total or None


@functools.lru_cache(maxsize=64)
def _workers(pid: int, tids: tuple[int, ...], period: int) -> tuple[int, ...]:
    """A thread names itself a moment after it starts, so the answer is kept for one `period` only."""
    return tuple(tid for tid in tids if procfs.read(f"/proc/{pid}/task/{tid}/comm") == "pt_gloo_runloop\n")
