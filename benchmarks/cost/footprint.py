"""The CPU time and memory of a tool's own processes, read from outside."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import psutil


class Reading(NamedTuple):
    time: float
    cpu: dict[psutil.Process, float]


@dataclass(frozen=True)
class Footprint:
    core: float
    """The share of one."""
    rss: float
    pss: float
    """Both in MB. RSS counts a shared page in each process that maps it, and PSS once."""

    def __str__(self) -> str:
        return f"{self.core:.2%} of a core, {self.rss:.0f} MB RSS, {self.pss:.0f} MB PSS"


def role_of(process: psutil.Process) -> str:
    return next((word for word in process.cmdline() if word in ("agent", "sidecar")), "other")


def beside_the_job(top: int, is_job: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    """`top` and its descendants, down to the job. A sidecar's py-spy runs are counted when it reaps them."""
    found, waiting = [], [psutil.Process(top)]
    for process in waiting:
        with contextlib.suppress(psutil.Error):
            if not is_job(process):
                waiting += [] if role_of(process) == "sidecar" else process.children()
                found.append(process)
    return found


def read(processes: Iterable[psutil.Process]) -> Reading:
    return Reading(time.monotonic(), {process: sum(process.cpu_times()[:4]) for process in processes})


def between(first: Reading, last: Reading, role: str | None = None) -> Footprint:
    """The memory is as it is now."""
    sums: Counter[str] = Counter()
    for process in (process for process in first.cpu if role in (None, role_of(process))):
        memory = process.memory_full_info()
        sums.update(cpu=last.cpu[process] - first.cpu[process], rss=memory.rss, pss=memory.pss)
    return Footprint(sums["cpu"] / (last.time - first.time), sums["rss"] / 1e6, sums["pss"] / 1e6)


def end_tree(top: int) -> None:
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(top), *psutil.Process(top).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                process.kill()
