"""The memory limits that cgroups, of version 2 or 1, put on a process."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from grpo_trace_collectors import procfs


class Limit(NamedTuple):
    used: int
    limit: int


class _Files(NamedTuple):
    limit: str
    usage: str
    events: str
    stat_prefix: str


_V2 = _Files("memory.max", "memory.current", "memory.events", "")
_V1 = _Files("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control", "total_")


class MemoryCgroup(NamedTuple):
    folders: list[Path]
    """The process's own, then its ancestors."""
    files: _Files

    def tightest(self, machine_memory: int) -> Limit | None:
        """The limit with the least room left. One that the machine cannot reach is none."""
        limits = []
        for folder in self.folders:
            # Without a limit, the file is missing or says `max`.
            with suppress(OSError, ValueError):
                limit = int((folder / self.files.limit).read_text())
                if limit < machine_memory:
                    stat = counters(folder / "memory.stat")
                    # These lists leave out shared memory, which cannot be dropped as cache can.
                    cache = sum(stat.get(f"{self.files.stat_prefix}{age}_file", 0) for age in ("active", "inactive"))
                    limits.append(Limit(max(int((folder / self.files.usage).read_text()) - cache, 0), limit))
        return min(limits, key=lambda one: one.limit - one.used, default=None)

    def oom_kills(self) -> int | None:
        """A kill is counted in the victim's own cgroup, whichever limit was hit."""
        for folder in self.folders:
            with suppress(OSError, KeyError):
                return counters(folder / self.files.events)["oom_kill"]
        return None


def counters(path: Path) -> dict[str, int]:
    return {key: int(value) for key, value in map(str.split, path.read_text().splitlines())}


def memory_cgroup(pid: int) -> MemoryCgroup | None:
    """For a process that is gone, our own, which a job that we started shares."""
    for process in (str(pid), "self"):
        with suppress(OSError):
            return locate(procfs.read(f"/proc/{process}/cgroup"), procfs.read("/proc/self/mountinfo"))
    return None


def locate(membership: str, mounts: str) -> MemoryCgroup | None:
    """From the text of /proc/pid/cgroup and of mountinfo."""
    rows = [line.split(":", 2) for line in membership.splitlines()]
    paths = {controller: path for _, controllers, path in rows for controller in controllers.split(",")}
    legacy = "memory" in paths
    path = paths.get("memory" if legacy else "")
    for line in mounts.splitlines():
        mount, _, source = line.partition(" - ")
        kind, options = source.split()[0], source.split()[-1].split(",")
        if path and (kind == "cgroup" and "memory" in options if legacy else kind == "cgroup2"):
            root, point = (Path(_unescaped(field)) for field in mount.split()[3:5])
            # A container may have only its own cgroup mounted, and still be told the host's path to it.
            if Path(path).is_relative_to(root):
                inside = Path(path).relative_to(root)
                return MemoryCgroup([point / part for part in (inside, *inside.parents)], _V1 if legacy else _V2)
    return None


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
