"""Turns a journal's bytes into records. Whatever is torn or absurd is skipped."""

import math
import struct
from binascii import crc32
from functools import lru_cache
from typing import cast, get_args

import msgspec

from grpo_trace_model.journal import Call, CallEnded, Event, HookOff, JournalState, MemoryMark, SpanKind
from grpo_trace_model.numbers import MOST_RANKS
from grpo_trace_model.stacks import Frame, Stack
from grpo_trace_probe import layout

_DAMAGE = (struct.error, ValueError, IndexError, KeyError, msgspec.DecodeError, RecursionError)
_LONGEST_NAME = 20
_LATEST = 1 << 32
_NOTES = {kind.__name__.encode(): msgspec.json.Decoder(kind) for kind in get_args(Event)}


def decode_state(data: bytes) -> JournalState:
    words = memoryview(data)[: layout.HEADER_BYTES].cast("q")
    if words[layout.MAGIC] != layout.SIGNATURE:
        return JournalState(started=0.0)

    def if_known(word: int, most: float = math.inf) -> int | None:
        return words[word] - 1 if 0 < words[word] <= most else None

    def seconds(word: int) -> float:
        return float(min(max(words[word] / 1e9, 0.0), _LATEST))

    return JournalState(
        started=seconds(layout.STARTED_NS),
        rank=if_known(layout.RANK, MOST_RANKS),
        world_size=if_known(layout.WORLD_SIZE, MOST_RANKS),
        trains=bool(words[layout.TRAINS]),
        serves=bool(words[layout.SERVES]),
        starting=not words[layout.RUNNING],
        step=if_known(layout.STEP),
        total_steps=if_known(layout.TOTAL_STEPS),
        tokens=words[layout.TOKENS],
        rows=tuple(words[layout.ROWS :][: max(words[layout.ROW_COUNT], 0)]),
        calls=_open_calls(data),
        unlisted_calls=words[layout.UNLISTED_CALLS],
        progress=_times(data, layout.PROGRESS_AT),
        generated=_times(data, layout.GENERATED_AT),
        main_tid=max(words[layout.MAIN_THREAD], 0),
        worked=seconds(layout.WORKED_NS),
        exchanged=seconds(layout.EXCHANGED_NS),
    )


def decode_event(message: bytes) -> Event:
    """It has the right checksum, so one that cannot be read was written so by a hook, which the user is told."""
    name = b"a call"
    try:
        if message[0] == layout.ENDED_TAG:
            _, end, status, sent, length = layout.ENDED.unpack_from(message)
            rest = message[layout.ENDED.size :]
            return CallEnded(_call(rest[length:], sent), _moment(end), _text(rest[:length]), status)
        if message[0] == layout.MEMORY_TAG:
            _, time, host, *on_device = layout.MEMORY.unpack_from(message)
            allocated, reserved = (None if size < 0 else size for size in on_device)
            return MemoryMark(_moment(time), _text(message[layout.MEMORY.size :]), host, allocated, reserved)
        name, _, fields = message[1:].partition(b" ")
        return cast(Event, _NOTES[name].decode(fields))
    except _DAMAGE as error:
        return HookOff(f"a record of {_text(name[:_LONGEST_NAME])} was skipped", type(error).__name__)


def _open_calls(data: bytes) -> tuple[Call, ...]:
    calls = {}
    lengths = memoryview(data)[layout.SLOTS_AT :].cast("H")[:: layout.SLOT_BYTES // 2].tolist()
    for start in [layout.SLOTS_AT + slot * layout.SLOT_BYTES for slot, length in enumerate(lengths) if length]:
        length, sent, checksum = layout.SLOT.unpack_from(data, start)
        record = data[start + layout.SLOT.size : start + layout.SLOT.size + length]
        if crc32(record) == checksum:
            try:
                call = _call(record, sent)
            except _DAMAGE:
                continue
            calls[call.id] = call
    return tuple(calls[key] for key in sorted(calls))


def _call(record: bytes, sent: bool) -> Call:
    number, parent, tid, kind, polling, start, timeout, length = layout.CALL.unpack_from(record)
    rest = record[layout.CALL.size :]
    name, task = _text(rest[:length]), ""
    if kind == layout.REMOTE:
        name, _, task = name.partition("\0")
    return Call(
        id=number,
        parent=parent,
        tid=tid,
        kind=cast(SpanKind, layout.KINDS[kind]),
        name=name,
        start=_moment(start),
        polling=polling,
        timeout=timeout if 0 <= timeout < math.inf else None,
        sent=sent,
        callers=_stack(rest[length:]),
        task=task,
    )


@lru_cache(maxsize=256)
def _stack(lines: bytes) -> Stack:
    parts = (line.split("\0") for line in _text(lines).split("\n"))
    return tuple(Frame(part[0], int(part[1]), part[2]) for part in parts if len(part) == 3)


def _times(data: bytes, start: int) -> tuple[tuple[int, float], ...]:
    size = layout.THREAD.size
    used = len(data[start : start + layout.THREADS * size].rstrip(b"\0"))
    entries = layout.THREAD.iter_unpack(data[start : start + math.ceil(used / size) * size])
    # A thread that has re-entered Python from C has an entry for each time; the latest wins.
    return tuple(dict(sorted(entry for entry in entries if 0 < entry[0] < 1 << 32 and 0 < entry[1] < _LATEST)).items())


def _moment(time: float) -> float:
    if not 0 <= time < _LATEST:
        raise ValueError(time)
    return time


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")
