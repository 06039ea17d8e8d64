"""Compilers at work among a process's descendants."""

import re
import time
from contextlib import suppress

from grpo_trace_collectors import process, procfs

# The kernel keeps 15 characters of a name, which leaves only the start of `x86_64-linux-gnu-g++`.
_COMPILER = re.compile(
    r"(cc1(plus)?|cc|c\+\+|gcc|g\+\+|clang(\+\+)?|lto1|collect2|as|ld(\.\w+)?|lld|mold|rustc|ninja|make|cmake"
    r"|nvcc|cicc|ptxas.*|cudafe\+\+|fatbinary|nvlink|hipcc|(x86_64|aarch64)-.*)(-[\d.]+)?"
)
# An idle pool of compile workers still wakes now and then.
_LEAST_SHARE_OF_A_CORE = 0.02


class Compilers:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._seconds: dict[tuple[int, int], float] = {}
        self._looked: float | None = None

    def worked(self) -> bool:
        before, self._seconds = self._seconds, {}
        looked, self._looked = self._looked, time.monotonic()
        for pid in process.descendants(self._pid):
            with suppress(OSError):
                stat = procfs.stat(pid)
                if _COMPILER.fullmatch(stat.name) or _is_compile_worker(pid):
                    # A build tool's reaped children are the compilers that came and went between two looks.
                    self._seconds[pid, stat.started] = stat.cpu_seconds + stat.reaped_cpu_seconds
        if looked is None:
            return False
        least = _LEAST_SHARE_OF_A_CORE * (self._looked - looked)
        return any(seconds - before.get(key, 0.0) > least for key, seconds in self._seconds.items())


def _is_compile_worker(pid: int) -> bool:
    command = procfs.read(f"/proc/{pid}/cmdline")
    return "_inductor/compile_worker" in command or "_inductor.compile_worker" in command
