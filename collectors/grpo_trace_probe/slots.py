"""Lists the open calls, outside the ring. Every shared step is one atomic operation on a list or a dict."""

from __future__ import annotations

from binascii import crc32

from grpo_trace_probe import layout
from grpo_trace_probe.layout import SLOT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from grpo_trace_probe.calls import Call
    from grpo_trace_probe.storage import Storage

_pack = SLOT.pack


def shares_of(storage: Storage) -> list[Share]:
    """For the main thread, the other threads, and requests: a flood of one hides no other."""
    shares: list[Share] = []
    shares += (Share(storage, slots, shares) for slots in (range(32), range(32, 96), range(96, layout.SLOTS)))
    return shares


class _Slot:
    def __init__(self, start: int) -> None:
        self.start = start
        self.body = start + SLOT.size
        self.length = slice(start, start + 2)


class Share:
    def __init__(self, storage: Storage, slots: range, all_shares: list[Share]) -> None:
        self._storage = storage
        self._bytes = storage.bytes
        self._all = all_shares
        self._unused = list(reversed(slots))
        self._free: list[_Slot] = []
        self._waiting: dict[int, Call] = {}
        self._held: dict[int, _Slot] = {}

    def add(self, call: Call) -> None:
        try:
            slot = self._free.pop()
        except IndexError:
            self._add_to_unused(call)
            return
        record = call.record
        length = len(record)
        self._bytes[slot.start : slot.body + length] = _pack(length, call.sent, crc32(record)) + record
        self._held[call.id] = slot

    def _add_to_unused(self, call: Call) -> None:
        try:
            number = self._unused.pop()
        except IndexError:
            self._waiting[call.id] = call
            self._count_waiting()
            return
        slot = _Slot(layout.SLOTS_AT + number * layout.SLOT_BYTES)
        if self._storage.reserve(slot.start, slot.body):
            self._free.append(slot)
            self.add(call)
        else:
            self._unused.append(number)

    def mark_sent(self, call: Call) -> None:
        if slot := self._held.get(call.id):
            self._bytes[slot.start + layout.SENT_OFFSET] = True

    def remove(self, call: Call) -> None:
        if (slot := self._held.pop(call.id, None)) is not None:
            self._bytes[slot.length] = b"\0\0"
            self._free.append(slot)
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
