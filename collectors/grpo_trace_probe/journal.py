"""This process's journal."""

from __future__ import annotations

import _thread
import os
import time
from itertools import count

from grpo_trace_probe import descriptors, layout, unpatched
from grpo_trace_probe.storage import Ring, Storage, slot_pools_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

directory = ""
is_asleep = False
"""The process has the hooks, as after a fork, but may be a sandbox. Nothing is recorded or opened until `wake`."""
on_wake: list[Callable[[], None]] = []
opened: Journal | None = None
_opening: dict[int, object] = {}


class Journal:
    def __init__(self, cells: int) -> None:
        self.pid = self.main_tid = os.getpid()
        self._storage = storage = Storage(path_of("journal"))
        self.bytes = storage.bytes
        self.words, self.times = storage.words, storage.times
        self.main_thread, self.other_threads, self.requests = slot_pools_of(storage)
        self.threads = unpatched.local()
        self._owners = [0] * layout.THREADS
        self._turns = count()

        # Numbers start from the clock, so a reader's cursor stays valid when `exec` replaces the journal.
        now = time.monotonic_ns()
        self._first = now // 1000
        self.events = Ring(storage, layout.EVENTS_AT, cells, self._first, layout.LAST_EVENT)
        self._facts = Ring(storage, layout.FACTS_AT, layout.FACT_CELLS, self._first, layout.LAST_FACT)
        self.words[layout.PROGRESS_AT // 8] = self.pid
        self.words[layout.STARTED_NS] = now
        self.words[layout.FIRST_SEQUENCE] = self._first
        self.words[layout.EVENT_CELLS_IN_USE] = cells
        self.words[layout.MAGIC] = layout.SIGNATURE
        storage.publish(path_of("journal"))

    def grow(self) -> None:
        """Gives a rank the whole ring, and takes the room now: a disk that fills later must not hide its last error."""
        self._storage.reserve(0, layout.FILE_BYTES)
        self.events.cells = self.words[layout.EVENT_CELLS_IN_USE] = layout.EVENT_CELLS

    def set_main_thread(self, tid: int) -> None:
        """For a process whose first thread only hands the work to this one. Its phases are then the process's."""
        self.main_tid = self.words[layout.MAIN_THREAD] = tid

    def keep(self, message: bytes) -> None:
        """Writes a message where it is not overwritten, while there is room."""
        used = self.words[layout.LAST_FACT] - self._first
        has_room = used < layout.FACT_CELLS // 2 and len(message) < layout.BLOCK - 16
        (self._facts if has_room else self.events).append(message)

    def this_thread(self) -> tuple[int, int]:
        """The thread's id, and the word that holds it. The next word holds the time of its progress."""
        try:
            known: tuple[int, int] = self.threads.known
        except AttributeError:
            tid = _thread.get_native_id()
            known = self.threads.known = tid, (layout.PROGRESS_AT + self._place_for(tid) * layout.THREAD.size) // 8
        return known

    def _place_for(self, tid: int) -> int:
        place = 0
        if tid != self.pid:
            for _ in range(8):
                place = 1 + next(self._turns) % (layout.THREADS - 1)
                if not self._owners[place] or not os.path.exists(f"/proc/self/task/{self._owners[place]}"):
                    break
        self._owners[place] = tid
        return place


def path_of(suffix: str) -> str:
    return f"{directory}/{os.getpid()}.{suffix}"


def begin(folder: str) -> None:
    global directory, opened
    directory = os.path.abspath(folder)
    opened = Journal(layout.EVENT_CELLS)


def get() -> Journal | None:
    """The journal, which a forked child opens on first use. None while asleep, on failure, or while being opened."""
    global opened
    if opened is None and directory and not is_asleep:
        claim = object()
        if _opening.setdefault(os.getpid(), claim) is claim:
            try:
                opened = Journal(layout.FORKED_EVENT_CELLS)
            except OSError:
                return None
    return opened


def wake() -> Journal | None:
    """The journal, for a process that has shown that it does the job's work."""
    global is_asleep
    if is_asleep:
        is_asleep = False
        for action in on_wake:
            action()
    return get()


def set_word(word: int, value: int) -> None:
    if journal := opened or get():
        journal.words[word] = value


def reset_after_fork() -> None:
    global opened
    descriptors.reset_after_fork()
    opened = None
    _opening.clear()
