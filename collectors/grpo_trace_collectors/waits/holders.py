"""Which other processes have a pipe, socket or file open. Only a walk over their descriptors can tell."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from grpo_trace_collectors import descriptors, process, procfs

End = Literal["reading", "writing", "any"]

_LONGEST_SEARCH = 0.5
_REMEMBERED_FOR = 60.0


class Holder(NamedTuple):
    pid: int
    fd: int


class _Answer(NamedTuple):
    holders: list[Holder]
    expires: float


_answers: dict[tuple[int, str, End], _Answer] = {}
# Each request to a server opens a new socket, but the same process holds it.
_recent_strangers: deque[int] = deque(maxlen=8)


class Search:
    """One look at the machine on behalf of a process, which is itself never an answer."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._tables: dict[int, dict[str, list[int]]] = {}
        self._seconds_left = _LONGEST_SEARCH

    def other_end(self, target: str, end: End = "any") -> tuple[int, ...]:
        """All holders among the parent and descendants, or else the first stranger."""
        now = time.monotonic()
        key = (self._pid, target, end)
        answer = _answers.get(key)
        if answer is None or answer.expires < now or not all(_still_holds(holder, target) for holder in answer.holders):
            for stale in [key for key, old in list(_answers.items()) if old.expires < now]:
                _answers.pop(stale, None)
            answer = _answers[key] = _Answer(self._find(target, end), now + _REMEMBERED_FOR)
        return tuple(sorted({holder.pid for holder in answer.holders}))

    def everywhere(self, target: str) -> list[Holder]:
        return list(self._among(dict.fromkeys([*self._kin, *self._everyone()]), target, "any"))

    def _find(self, target: str, end: End) -> list[Holder]:
        holder = next(self._among(list(_recent_strangers), target, end), None) if target.startswith("socket:") else None
        if holder is None:
            if kin := list(self._among(self._kin, target, end)):
                return kin
            holder = next(self._among(self._everyone(), target, end), None)
        if holder is None:
            return []
        if holder.pid not in _recent_strangers:
            _recent_strangers.appendleft(holder.pid)
        return [holder]

    @cached_property
    def _kin(self) -> list[int]:
        try:
            return [procfs.stat(self._pid).parent, *process.descendants(self._pid)]
        except OSError:
            return []

    def _everyone(self) -> list[int]:
        """Nearest in number first: a job's processes and its servers start at about the same time."""
        return sorted(
            (int(entry) for entry in os.listdir("/proc") if entry.isdigit()), key=lambda pid: abs(pid - self._pid)
        )

    def _among(self, pids: Iterable[int], target: str, end: End) -> Iterator[Holder]:
        for pid in pids:
            if pid != self._pid:
                for fd in self._table(pid).get(target, ()):
                    if _is_end(Holder(pid, fd), end):
                        yield Holder(pid, fd)

    def _table(self, pid: int) -> dict[str, list[int]]:
        if pid not in self._tables and self._seconds_left > 0:
            # CPU time, so that a loaded machine gets the same answer as an idle one.
            start = time.thread_time()
            table = self._tables[pid] = {}
            for fd, target in descriptors.targets(pid).items():
                table.setdefault(target, []).append(fd)
            self._seconds_left -= time.thread_time() - start
        return self._tables.get(pid, {})


def _still_holds(holder: Holder, target: str) -> bool:
    with suppress(OSError):
        return descriptors.target(*holder) == target
    return False


def _is_end(holder: Holder, end: End) -> bool:
    if end == "any":
        return True
    with suppress(OSError):
        cursor = descriptors.cursor(*holder)
        return cursor.reads if end == "reading" else cursor.writes
    return False
