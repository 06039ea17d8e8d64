"""Putting a whole run, `grpo-trace` included, under a limit. Each gives the words that go in front of the command."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from lab.scenario import Confinement


def own_memory_cgroup() -> Path | None:
    """Where a child cgroup with a memory limit can be made: under cgroup v1, as root."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = Path("/sys/fs/cgroup/memory" + path)
        if controllers == "memory" and os.access(folder, os.W_OK):
            return folder
    return None


def memory_limit(size: int) -> Confinement:
    @contextlib.contextmanager
    def confine(work: Path) -> Iterator[tuple[str, ...]]:
        parent = own_memory_cgroup()
        assert parent
        cgroup = parent / f"grpo-trace-lab-{os.getpid()}-{work.name}"
        cgroup.mkdir()
        try:
            (cgroup / "memory.limit_in_bytes").write_text(str(size))
            yield "sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(cgroup)
        finally:
            with contextlib.suppress(OSError):
                cgroup.rmdir()

    return confine


def container_memory_limit(size: int) -> Confinement:
    """The cgroup also appears as the root one, where programs look for a container's limit."""

    @contextlib.contextmanager
    def confine(work: Path) -> Iterator[tuple[str, ...]]:
        with memory_limit(size)(work) as prefix:
            as_root = 'mount --bind "$0" /sys/fs/cgroup/memory && exec "$@"'
            yield *prefix, "unshare", "--mount", "--cgroup", "sh", "-c", as_root, prefix[-1]

    return confine


@contextlib.contextmanager
def small_shm(work: Path) -> Iterator[tuple[str, ...]]:
    """In a mount namespace of its own, so the machine's /dev/shm is untouched."""
    yield "unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs /dev/shm && exec "$@"', "sh"
