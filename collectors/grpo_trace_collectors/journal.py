"""Reads what a process's probe wrote, whether that process runs, holds the GIL, is stopped or is dead."""

import contextlib
import os
from binascii import crc32
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

from grpo_trace_collectors.journal_format import decode_event, decode_state
from grpo_trace_model.journal import Event, Facts, JournalState, Overrun
from grpo_trace_probe import layout
from grpo_trace_probe.layout import CELL, MESSAGE

_NO_SEQUENCE_REACHES = 1 << 56
_UNUSED_HALF = bytes(layout.BLOCK // 2)


class JournalReader:
    """Call `state` and then `events`, and a call that has begun is in at least one of them."""

    def __init__(self, directory: Path, pid: int) -> None:
        self._path = directory / f"{pid}.journal"
        self._left_over: list[Event] = []
        self._open(cursor=0)

    def state(self) -> JournalState:
        self._follow()
        return decode_state(b"".join([self._read(0, layout.SLOTS_AT), *self._used_slots()]))

    def events(self) -> list[Event]:
        self._follow()
        events, self._left_over = self._left_over, []
        return events + self._new_events()

    def close(self) -> None:
        self._file.close()

    def _used_slots(self) -> Iterator[bytes]:
        """Block by block. Most are never written, and reading them would be most of an idle sidecar's work."""
        for pool in layout.SLOT_POOLS:
            for slot in pool[:: layout.BLOCK // layout.SLOT_BYTES]:
                block = self._read(layout.SLOTS_AT + slot * layout.SLOT_BYTES, layout.BLOCK)
                yield block
                if block.endswith(_UNUSED_HALF):
                    break

    def _open(self, cursor: int) -> None:
        self._file = self._path.open("rb", buffering=0)
        self._facts = _RingReader(0)
        self._events = _RingReader(cursor)

    def _follow(self) -> None:
        """A process that calls `exec` starts a new journal under the same name."""
        old = self._file
        try:
            if self._path.stat().st_ino == os.fstat(old.fileno()).st_ino:
                return
            self._left_over += self._new_events()
            self._open(self._events.cursor)
        except FileNotFoundError:
            return
        old.close()

    def _new_events(self) -> list[Event]:
        words = memoryview(self._read(0, 8 * layout.ROWS)).cast("q")
        if words[layout.MAGIC] != layout.SIGNATURE:
            return []
        first = words[layout.FIRST_SEQUENCE]
        messages: list[bytes] = []
        lost = 0
        if self._facts.is_behind(words[layout.LAST_FACT]):
            ring = self._read(layout.FACTS_AT, layout.EVENTS_AT - layout.FACTS_AT)
            messages, _ = self._facts.take(ring, first, layout.FACT_CELLS)
        if self._events.is_behind(words[layout.LAST_EVENT]):
            cells = min(max(words[layout.EVENT_CELLS_IN_USE], 1), layout.EVENT_CELLS)
            ring = self._read(layout.EVENTS_AT, cells * layout.CELL + layout.LONGEST_MESSAGE)
            recent, lost = self._events.take(ring, first, cells)
            messages += recent
        events = list(map(decode_event, messages))
        return [Overrun(lost), *events] if lost else events

    def _read(self, start: int, size: int) -> bytes:
        # Not mapped: a file that somebody has truncated would be SIGBUS.
        return os.pread(self._file.fileno(), size, start).ljust(size, b"\0")


def read_state(journals: Path, pid: int) -> JournalState | None:
    try:
        with contextlib.closing(JournalReader(journals, pid)) as journal:
            return journal.state()
    except OSError:
        return None


def read_activity_mark(journals: Path, pid: int) -> int:
    """It changes with any progress or event, and costs far less than `read_state`."""
    try:
        with open(f"{journals}/{pid}.journal", "rb", buffering=0) as file:
            return crc32(file.read(layout.GENERATED_AT))
    except OSError:
        return 0


def read_facts(journals: Path, pid: int) -> Facts:
    try:
        with contextlib.closing(JournalReader(journals, pid)) as journal:
            facts = [event for event in journal.events() if isinstance(event, Facts)]
    except OSError:
        return Facts()
    return reduce(Facts.merged_with, facts, Facts())


class _RingReader:
    """Takes the new messages out of a copy of a ring."""

    def __init__(self, cursor: int) -> None:
        self.cursor = cursor
        self._last_written = 0
        # Cells that were taken and not yet written. They must not hold back later messages: their thread may be
        # waiting for the GIL behind one that hangs.
        self._gaps: list[range] = []

    def is_behind(self, last_written: int) -> bool:
        changed = last_written != self._last_written
        self._last_written = last_written
        return changed

    def take(self, ring: bytes, first: int, cells: int) -> tuple[list[bytes], int]:
        """The unread messages, oldest first, and how many cells were overwritten before they could be read."""
        self.cursor = max(self.cursor, first)
        oldest = self._gaps[0].start if self._gaps else self.cursor
        numbers = memoryview(ring).cast("Q")[: cells * CELL // 8 : CELL // 8].tolist()
        candidates = [(number, cell) for cell, number in enumerate(numbers) if oldest <= number < _NO_SEQUENCE_REACHES]
        messages = []
        for number, cell in sorted(candidates):
            if number >= self.cursor or any(number in gap for gap in self._gaps):
                _, length, checksum = MESSAGE.unpack_from(ring, cell * CELL)
                start = cell * CELL + MESSAGE.size
                message = ring[start : start + length]
                if message and crc32(message, number & 0xFFFFFFFF) == checksum:
                    messages.append(message)
                    self._mark_read(number, number + (MESSAGE.size + length + CELL - 1) // CELL)
        lost = [gap for gap in self._gaps if gap.start < self.cursor - cells]
        self._gaps = self._gaps[len(lost) :]
        return messages, sum(map(len, lost))

    def _mark_read(self, start: int, end: int) -> None:
        if start < self.cursor:
            before = [range(gap.start, min(gap.stop, start)) for gap in self._gaps]
            after = [range(max(gap.start, end), gap.stop) for gap in self._gaps]
            self._gaps = [gap for gap in before + after if gap]
            return
        if start > self.cursor:
            self._gaps.append(range(self.cursor, start))
        self.cursor = end
