"""Lists the open calls, outside the ring. Every shared step is one atomic operation on a list or a dict."""

from __future__ import annotations

from binascii import crc32

from grpo_trace_probe import layout
from grpo_trace_probe.layout import BLOCK, SLOT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from grpo_trace_probe.calls import Call
    from grpo_trace_probe.storage import Storage

_HEAD, _pack = SLOT.size, SLOT.pack


def shares_of(storage: Storage) -> list[Share]:
    """For the main thread, the other threads, and requests: a flood of one hides no other."""
    shares: list[Share] = []
    shares += (Share(storage, slots, shares) for slots in (range(32), range(32, 96), range(96, layout.SLOTS)))
    return shares


class Share:
    def __init__(self, storage: Storage, slots: range, all_shares: list[Share]) -> None:
        self._storage = storage
        self._bytes, self._reserved = storage.bytes, storage.reserved
        self._all = all_shares
        self._free = [layout.SLOTS_AT + slot * layout.SLOT_BYTES for slot in reversed(slots)]
        self._waiting: dict[int, Call] = {}
        self._held: dict[int, int] = {}

    def add(self, call: Call) -> None:
        try:
            start = self._free.pop()
        except IndexError:
            self._waiting[call.id] = call
            self._count_waiting()
            return
        if self._reserved[start // BLOCK] or self._storage.reserve(start, start + 1):
            record = call.record
            length = len(record)
            self._bytes[start : start + _HEAD + length] = _pack(length, call.sent, crc32(record)) + record
            self._held[call.id] = start
        else:
            self._free.append(start)

    def mark_sent(self, call: Call) -> None:
        if start := self._held.get(call.id):
            self._bytes[start + layout.SENT_OFFSET] = True

    def remove(self, call: Call) -> None:
        if start := self._held.pop(call.id, 0):
            self._bytes[start : start + 2] = b"\0\0"
            self._free.append(start)
            if self._waiting:
                self._admit_oldest()
        elif self._waiting.pop(call.id, None):
            self._count_waiting()

    def _admit_oldest(self) -> None:
        """The one request that hangs among thousands must get listed in the end."""
        try:
            call = self._waiting.pop(next(iter(self._waiting)))
        except (StopIteration, KeyError, RuntimeError):  # Another thread got there first.
            return
        self.add(call)
        self._count_waiting()
        if call.ended:
            self.remove(call)

    def _count_waiting(self) -> None:
        self._storage.words[layout.UNLISTED_CALLS] = sum(len(share._waiting) for share in self._all)
