"""Lists the open calls, outside the ring. Every shared step is one atomic operation on a list or a dict."""

from __future__ import annotations

from binascii import crc32

from grpo_trace_probe import layout
from grpo_trace_probe.layout import BLOCK, SLOT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from grpo_trace_probe.calls import Call
    from grpo_trace_probe.storage import Storage

# Each class of call has slots of its own, so that a flood of one hides no other.
MAIN_THREAD, OTHER_THREADS, REQUESTS = range(3)
_SHARES = (range(32), range(32, 96), range(96, layout.SLOTS))
_HEAD, _pack = SLOT.size, SLOT.pack


class Slots:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._free = [[layout.SLOTS_AT + slot * layout.SLOT_BYTES for slot in reversed(share)] for share in _SHARES]
        self._waiting: list[dict[int, Call]] = [{} for _ in _SHARES]
        self._held: dict[int, int] = {}

    def add(self, call: Call) -> None:
        try:
            start = self._free[call.share].pop()
        except IndexError:
            self._waiting[call.share][call.id] = call
            self._count_waiting()
            return
        storage, record = self._storage, call.record
        if storage.reserved[start // BLOCK] or storage.reserve(start, start + 1):
            length = len(record)
            storage.bytes[start : start + _HEAD + length] = _pack(length, call.sent, crc32(record)) + record
            self._held[call.id] = start
        else:
            self._free[call.share].append(start)

    def mark_sent(self, call: Call) -> None:
        if start := self._held.get(call.id):
            self._storage.bytes[start + layout.SENT_OFFSET] = True

    def remove(self, call: Call) -> None:
        waiting = self._waiting[call.share]
        if start := self._held.pop(call.id, 0):
            self._storage.bytes[start : start + 2] = b"\0\0"
            self._free[call.share].append(start)
            if waiting:
                self._admit_oldest(waiting)
        elif waiting.pop(call.id, None):
            self._count_waiting()

    def _admit_oldest(self, waiting: dict[int, Call]) -> None:
        """The one request that hangs among thousands must get listed in the end."""
        try:
            call = waiting.pop(next(iter(waiting)))
        except (StopIteration, KeyError, RuntimeError):  # Another thread got there first.
            return
        self.add(call)
        self._count_waiting()
        if call.ended:
            self.remove(call)

    def _count_waiting(self) -> None:
        self._storage.words[layout.UNLISTED_CALLS] = sum(map(len, self._waiting))
