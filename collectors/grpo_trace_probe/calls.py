"""Opens and closes calls, and marks progress."""

from __future__ import annotations

from itertools import count
from time import monotonic

from grpo_trace_probe import journal, layout
from grpo_trace_probe.layout import CALL, ENDED, ENDED_TAG, REQUEST, REWARD, SERVING, TOKENS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextvars import Context, ContextVar
else:
    from _contextvars import ContextVar

LONGEST_NAME = 300
_LONGEST_RECORD = layout.SLOT_BYTES - layout.SLOT.size
_MAIN_PLACE = layout.PROGRESS_AT // 8
_GENERATED = (layout.GENERATED_AT - layout.PROGRESS_AT) // 8
_pack_call, _pack_end = CALL.pack, ENDED.pack

_latest: ContextVar[Call | None] = ContextVar("grpo_trace_call", default=None)
"""The call that this thread or task began last, which may have ended."""
_ids = count(1)


class Call:
    """An open call. Making one makes it the innermost of its thread or task."""

    __slots__ = (
        *("writer", "ended", "id", "in_polling", "kind", "name", "recorded_error", "parent", "polling", "progress_at"),
        *("record", "sent", "slots", "start", "status", "subject", "tid"),
    )

    def __init__(
        self,
        writer: journal.Journal,
        parent: Call | None,
        kind: int,
        name: bytes,
        polling: bool = False,
        timeout: float = -1.0,
        callers: bytes = b"",
    ) -> None:
        self.ended = False
        self.status = 0
        self.recorded_error = 0
        """The id of an exception that has been recorded on its way out of an inner call."""
        self.subject: object = None
        """Whatever the hook that opened the call needs at its end."""
        self.writer = writer
        self.parent = parent
        self.kind = kind
        self.name = name
        self.polling: bool = polling
        self.id = number = next(_ids)
        self.sent = kind != REQUEST
        self.start = start = monotonic()
        try:
            tid, place = writer.threads.known
        except AttributeError:
            tid, place = writer.this_thread()
        self.tid: int = tid
        self.progress_at: int = place
        self.in_polling: bool = parent is not None and (parent.polling or parent.in_polling) and parent.tid == tid
        if kind == REQUEST or kind == SERVING:  # noqa: SIM109 - faster
            self.slots = writer.requests
        else:
            self.slots = writer.main_thread if tid == writer.pid else writer.other_threads
        above = 0 if parent is None else parent.id
        self.record = _pack_call(number, above, tid, kind, polling, start, timeout, len(name)) + name
        if callers:
            self.record += callers[: callers.rfind(b"\n", 0, _LONGEST_RECORD - len(self.record)) + 1]
        self.slots.add(self)
        _latest.set(self)
        if kind <= REWARD and not self.in_polling:
            writer.times[place + 1] = start
            if place != _MAIN_PLACE:  # Where there are more threads than places, they share them.
                writer.words[place] = tid

    def mark_sent(self) -> None:
        if not self.sent:
            self.sent = True
            self.slots.mark_sent(self)

    def close(self, progressed: bool, error: bytes = b"", keep: bool = True) -> None:
        writer = self.writer
        if self.ended or writer is not journal.opened:  # A forked child may return through its parent's calls.
            return
        self.ended = True
        end = monotonic()
        # The ring comes first, so that a reader who finds the slot empty finds the event.
        if keep:
            writer.events.append(_pack_end(ENDED_TAG, end, self.status, self.sent, len(error)) + error + self.record)
        self.slots.remove(self)
        if progressed and not self.in_polling:
            place = self.progress_at
            writer.times[place + 1] = end
            if place != _MAIN_PLACE:
                writer.words[place] = self.tid
        inner = _latest.get()
        while inner is not None and inner is not self and inner.ended:
            inner = inner.parent
        if inner is not None and inner.parent is self and inner.name != b"shutdown":
            inner.close(False)  # A signal handler raised between its opening and the code that would close it.


def abandon(call: object) -> None:
    """After a fault on the way to its end. A call that stayed listed would be taken for what the rank waits in."""
    if isinstance(call, Call) and call.writer is journal.opened:
        call.ended = True
        call.slots.remove(call)


def innermost() -> Call | None:
    """The open call that encloses the running code. A task can outlive the calls that it was created in."""
    call = _latest.get()
    while call is not None and call.ended:
        call = call.parent
    return call


def enclosing_in(context: Context, kind: int) -> Call | None:
    """Of the calls that a task's context was made in. It may have ended."""
    call = context.get(_latest)
    while call is not None and call.kind != kind:
        call = call.parent
    return call


def is_inside(*phases: bytes) -> bool:
    call = innermost()
    while call is not None and not (call.kind == layout.PHASE and call.name in phases):
        call = call.parent
    return call is not None


def begin(kind: int, name: str, timeout: float = -1.0, callers: bytes = b"") -> Call | None:
    writer = journal.opened or (journal.get() if kind == layout.LOCK else journal.wake())
    if writer is None:
        return None
    return Call(writer, innermost(), kind, name.encode("utf-8", "replace")[:LONGEST_NAME], False, timeout, callers)


def name_of(error: BaseException) -> bytes:
    return type(error).__name__.encode("utf-8", "replace")[:100]


def progress() -> None:
    """This thread has finished a piece of work."""
    if writer := journal.opened or journal.get():
        tid, place = writer.this_thread()
        call = innermost()
        if call is None or call.tid != tid or not (call.polling or call.in_polling):
            writer.words[place], writer.times[place + 1] = tid, monotonic()


def generated(tokens: int) -> None:
    if tokens <= 0:
        return
    if writer := journal.opened or journal.wake():
        tid, place = writer.this_thread()
        words, times = writer.words, writer.times
        times[place + 1] = times[place + 1 + _GENERATED] = monotonic()
        words[place] = words[place + _GENERATED] = tid
        words[TOKENS] += tokens


def reset_after_fork() -> None:
    call = _latest.get()
    while call is not None:
        call.ended, call = True, call.parent
    _latest.set(None)
