"""Cuts a rank's calls into segments of time: one for each step, or more where a stall or a death interrupts it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import msgspec

from grpo_trace_model.gpu import GpuState
from grpo_trace_model.journal import Call, CallEnded, DeviceTime, MemoryMark, failure_of
from grpo_trace_model.phases import ENCLOSING
from grpo_trace_model.stacks import Stack

STARTUP = -1
"""The id of the call that stands for start-up, which the probe does not record as one."""
_TRACED = ("phase", "reward", "request")


@dataclass(frozen=True)
class CallPart:
    """The part of a call that lies within one segment."""

    call: Call
    start: float
    end: float
    is_open: bool
    error: str = ""
    status: int = 0

    @property
    def has_failed(self) -> bool:
        return bool(failure_of(self.error, self.status))


@dataclass
class Segment:
    """Times are on the monotonic clock."""

    step: int | None
    start: float
    end: float
    parts: list[CallPart]
    """Parents before their children."""
    rewards: dict[int, tuple[float | None, ...]]
    device: list[DeviceTime]
    memory: list[MemoryMark]
    stacks: list[tuple[float, dict[int, Stack]]]
    gpus: list[tuple[float, GpuState]]
    sequences: list[tuple[float, int]]
    """Readings of the default group's last completed collective."""

    @property
    def traced_parts(self) -> list[CallPart]:
        """Those that become spans."""
        return [part for part in self.parts if part.call.kind in _TRACED]

    def rename_thread(self, tid: int, main_tid: int) -> None:
        """For a thread that does the main thread's work."""
        self.parts = [
            replace(part, call=msgspec.structs.replace(part.call, tid=main_tid)) if part.call.tid == tid else part
            for part in self.parts
        ]
        self.stacks = [(time, {**threads, main_tid: threads[tid]}) for time, threads in self.stacks if tid in threads]

    def seconds_at_rest(self) -> float:
        """With no call open, on any thread."""
        seconds, busy_until = 0.0, self.start
        for part in self.parts:
            seconds += max(part.start - busy_until, 0.0)
            busy_until = max(busy_until, part.end)
        return seconds + self.end - busy_until

    def folded(self, main_tid: int) -> "Segment | None":
        """With each phase inside an enclosing one named after that one. None where there is no such phase."""
        phases = [part for part in self.parts if part.call.kind == "phase" and part.call.tid == main_tid]
        names: dict[int, str] = {}
        outer = None
        for part in phases:
            if outer and part.start < outer.end:
                names[part.call.id] = outer.call.name
            elif part.call.name in ENCLOSING:
                outer = part
        if not names:
            return None
        parts = [
            replace(part, call=msgspec.structs.replace(part.call, name=names.get(part.call.id, part.call.name)))
            for part in self.parts
        ]
        device = [msgspec.structs.replace(each, phase=names.get(each.call, each.phase)) for each in self.device]
        return replace(self, parts=parts, device=device)

    def trimmed(self) -> "Segment":
        """From the start of its first span to the end of its last."""
        parts = self.traced_parts
        return replace(self, start=parts[0].start, end=max(part.end for part in parts)) if parts else self


@dataclass
class Backlog:
    """What has been read and not yet cut."""

    start: float
    main_tid: int
    step: int | None = None
    startup_end: float | None = None
    ended: list[CallEnded] = field(default_factory=list)
    rewards: dict[int, tuple[float | None, ...]] = field(default_factory=dict)
    device: list[DeviceTime] = field(default_factory=list)
    memory: list[MemoryMark] = field(default_factory=list)
    stacks: list[tuple[float, dict[int, Stack]]] = field(default_factory=list)
    gpus: list[tuple[float, GpuState]] = field(default_factory=list)
    sequences: list[tuple[float, int]] = field(default_factory=list)

    def cut(self, end: float, open_calls: Iterable[Call]) -> Segment:
        parts = {call.id: self._part_of(call, end) for call in open_calls if call.start < end}
        for ended in self.ended:
            if ended.call.start < end:
                parts[ended.call.id] = self._part_of(ended.call, end, ended)
        ordered = sorted(parts.values(), key=lambda part: (part.call.start, part.call.id))
        if self.step is None and (self.startup_end is None or self.startup_end > self.start):
            call = Call(STARTUP, 0, self.main_tid, "phase", "startup", self.start)
            ordered.insert(0, self._part_of(call, end, CallEnded(call, self.startup_end) if self.startup_end else None))
        finished = [part.call.id for part in ordered if not part.is_open]
        segment = Segment(
            self.step,
            self.start,
            end,
            ordered,
            {call: self.rewards.pop(call) for call in finished if call in self.rewards},
            [each for each in self.device if each.end <= end],
            [mark for mark in self.memory if mark.time <= end],
            [sample for sample in self.stacks if sample[0] <= end],
            [reading for reading in self.gpus if reading[0] <= end],
            [reading for reading in self.sequences if reading[0] <= end],
        )
        self.start = end
        self.ended = [ended for ended in self.ended if ended.end > end]
        del self.memory[: len(segment.memory)], self.stacks[: len(segment.stacks)]
        del self.gpus[: len(segment.gpus)], self.sequences[: len(segment.sequences)]
        # What belongs to calls that an overrun lost would pile up.
        oldest = min((ended.call.id for ended in self.ended), default=max(parts, default=0))
        self.rewards = {call: values for call, values in self.rewards.items() if call >= oldest}
        del self.device[: len(segment.device)]
        return segment

    def _part_of(self, call: Call, end: float, ended: CallEnded | None = None) -> CallPart:
        start = max(call.start, self.start)
        if ended is None or ended.end > end:
            return CallPart(call, start, end, is_open=True)
        return CallPart(call, start, max(ended.end, start), False, ended.error, ended.status)


@dataclass(eq=False)
class CallNode:
    part: CallPart | None
    """None at the root."""
    phase: str
    children: list["CallNode"] = field(default_factory=list)
    waited: float = 0.0
    collectives: int = 0
    device: float | None = None
    """The GPU's time, with that of the nodes below."""

    def holds(self, time: float) -> bool:
        return self.part is None or self.part.start <= time <= self.part.end


def call_tree(segment: Segment, main_tid: int) -> CallNode:
    """The time in collectives is added to the phases around them, and gets no node."""
    root = CallNode(None, "")
    nodes: dict[int, CallNode] = {}
    waits: set[int] = set()
    on_main: list[CallNode] = [root]
    for part in segment.parts:
        call = part.call
        while not on_main[-1].holds(part.start):
            on_main.pop()
        parent = nodes.get(call.parent)
        if parent is None and call.tid == main_tid:
            parent = nodes[STARTUP] if STARTUP in nodes and nodes[STARTUP].holds(part.start) else root
        # A pool's thread or another event loop works for whatever the main thread is in. A phase there runs beside it.
        parent = parent or (root if call.kind == "phase" else on_main[-1])
        if call.kind in _TRACED:
            node = nodes[call.id] = CallNode(part, call.name if call.kind == "phase" else parent.phase)
            parent.children.append(node)
            if call.kind == "reward" or (call.kind == "phase" and call.tid == main_tid):
                on_main.append(node)
            continue
        nodes[call.id] = parent
        is_same_thread = call.tid == (parent.part.call.tid if parent.part else main_tid)
        if call.kind == "collective" and is_same_thread:
            if call.parent not in waits:
                parent.waited += part.end - part.start
                parent.collectives += not part.is_open
            waits.add(call.id)
    return root
