"""The bounded past that the rules compare the present with.

The hub holds it for every rank, so it is kept small. It is the same in a job of any size, and so are the findings.
"""

from array import array
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from grpo_trace.diagnosis.code import locate
from grpo_trace.diagnosis.memory_curve import MemoryCurve
from grpo_trace.diagnosis.scale_limits import STEPS_KEPT, shared
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.observation import DEFAULT_ROLE
from grpo_trace_model.observations import ChildMemory, GpuSample, PhaseMemory, PhaseTime, StackSample, StepDigest
from grpo_trace_model.stacks import Frame

MIB = 1 << 20
SLOW_READINGS = 3
FIRST_PASSES = 3
OFFLOADS_KEPT = 3
PASSES_KEPT = 20
_SAMPLES_KEPT = 100
_ENDPOINTS_KEPT = 200
# In the other phases, time on the GPU is mostly a wait in the gather that ends them.
GPU_WORK = ("logprobs", "forward", "backward", "optimizer")

_pack = msgspec.msgpack.Encoder().encode
_unpack_marks = msgspec.msgpack.Decoder(tuple[PhaseMemory, ...]).decode

PhaseKey = tuple[str, bool]
"""A phase, and whether it runs within a step: loading a dataset says nothing of fetching a batch."""


def phase_key(phase: str | None, step: int | None) -> PhaseKey:
    return phase or "", step is not None


def _own_work(time: PhaseTime) -> float:
    """A host that took longer over a phase than its GPU did was waiting for work that it had enqueued before."""
    if not time.device:
        return time.own
    if time.phase in GPU_WORK:
        return max(time.device - time.waited, min(time.own, time.device))
    return min(time.own, time.device)


class Step(msgspec.Struct, gc=False):
    """One rank's step, with its segments added up."""

    number: int
    start: float
    end: float
    whole: bool = False
    disturbed: bool = False
    """A finding cut it, so its times are not those of a healthy step."""
    phases: tuple[str, ...] = ()
    seconds: "array[float] | tuple[()]" = ()
    waited: float = 0.0
    tokens: int = 0
    packed_marks: bytes = b""
    """The memory at the ends of its phases."""
    by_device: bool = False
    """Its times are by the GPU's clock, with the GPU's waits for other ranks taken out."""

    @property
    def marks(self) -> tuple[PhaseMemory, ...]:
        return _unpack_marks(self.packed_marks) if self.packed_marks else ()

    def work(self, phase: str) -> float:
        """Own seconds, by the GPU's clock where that is known."""
        return self.seconds[self.phases.index(phase)] if phase in self.phases else 0.0

    def add(self, digest: StepDigest) -> None:
        self.end, self.whole = digest.time, self.whole or digest.whole
        self.disturbed = self.disturbed or bool(digest.finding)
        self.tokens += digest.tokens
        self.by_device = digest.by_device
        if digest.memory:
            self.packed_marks = _pack(digest.memory)
        work = dict(zip(self.phases, self.seconds, strict=True))
        for time in digest.outer_phases:
            own = time.own if digest.by_device else _own_work(time)
            work[time.phase] = work.get(time.phase, 0.0) + own
            self.waited += time.waited + max(time.own - own, 0.0)
        self.phases, self.seconds = shared(tuple(work)), array("d", list(work.values()))


class SampledLine(msgspec.Struct, frozen=True, gc=False):
    """All that the rules want of a stack sample."""

    frame: Frame | None
    """The main thread's line that a finding would name."""
    source: str
    step: int | None
    phase: str | None
    in_collective: bool
    has_stack: bool


# Ranks are seen at the same lines in the same steps.
_sampled_line = lru_cache(maxsize=1024)(SampledLine)


def main_line(sample: StackSample) -> Frame | None:
    """A sample's first thread is the main one."""
    return locate([thread.frames for thread in sample.threads[:1]])


@dataclass
class Replies:
    count: int = 0
    longest: float = 0.0


@dataclass
class RankHistory:
    steps: deque[Step] = field(default_factory=lambda: deque(maxlen=STEPS_KEPT))
    rare_steps: list[Step] = field(default_factory=list)
    """Earlier ones with phases that few steps have, such as a save."""
    host: MemoryCurve = field(default_factory=MemoryCurve)
    children: MemoryCurve = field(default_factory=MemoryCurve)
    gpu_allocated: MemoryCurve = field(default_factory=MemoryCurve)
    gpu_reserved: MemoryCurve = field(default_factory=MemoryCurve)
    largest_child: int | None = None
    offloads: tuple[int, ...] = ()
    """MiB left in tensors after each of the last few."""
    lines: deque[SampledLine] = field(default_factory=lambda: deque(maxlen=_SAMPLES_KEPT))
    replies: dict[str, Replies] = field(default_factory=dict)
    total_steps: int | None = None
    has_rewarded: bool = False

    @property
    def last_line(self) -> tuple[Frame | None, str]:
        """With its text."""
        return (self.lines[-1].frame, self.lines[-1].source) if self.lines else (None, "")

    @property
    def step_seconds(self) -> float:
        """The mean of late."""
        elapsed = self.steps[-1].end - self.steps[0].start if self.steps else 0.0
        return max(elapsed / max(len(self.steps), 1), 1e-3)

    def add_child_memory(self, reading: ChildMemory) -> None:
        self.children.add(reading.step, reading.total)
        self.largest_child = reading.largest_pid

    def add_sample(self, sample: StackSample) -> None:
        line, has_stack = main_line(sample), bool(sample.threads)
        phase = sample.within or sample.phase
        self.lines.append(_sampled_line(line, sample.source, sample.step, phase, sample.in_collective, has_stack))

    def add_step(self, digest: StepDigest) -> None:
        self.total_steps = digest.total_steps or self.total_steps
        self.has_rewarded = self.has_rewarded or bool(digest.rewards)
        for summary in digest.requests:
            if summary.succeeded and (summary.endpoint in self.replies or len(self.replies) < _ENDPOINTS_KEPT):
                replies = self.replies.setdefault(shared(summary.endpoint), Replies())
                replies.count += summary.succeeded
                replies.longest = max(replies.longest, summary.longest)
        if digest.step is None:
            return
        if not self.steps or self.steps[-1].number != digest.step:
            if len(self.steps) == STEPS_KEPT:
                self._retire(self.steps[0])
            self.steps.append(Step(digest.step, digest.start, digest.time))
        self.steps[-1].add(digest)
        if digest.memory:
            self._add_memory(digest.step, digest.memory)

    def _retire(self, step: Step) -> None:
        if [other.phases for other in self.steps].count(step.phases) > PASSES_KEPT:
            return
        step.packed_marks = b""
        self.rare_steps.append(step)
        if len(self.rare_steps) > STEPS_KEPT:
            [(commonest, _)] = Counter([rare.phases for rare in self.rare_steps]).most_common(1)
            del self.rare_steps[[rare.phases for rare in self.rare_steps].index(commonest)]

    def _add_memory(self, step: int, marks: tuple[PhaseMemory, ...]) -> None:
        last = marks[-1]
        self.host.add(step, last.host)
        if last.gpu_allocated is not None:
            self.gpu_allocated.add(step, last.gpu_allocated)
        if last.gpu_reserved is not None:
            self.gpu_reserved.add(step, last.gpu_reserved)
        for mark in marks:
            if mark.phase == "offload" and mark.gpu_allocated is not None:
                self.offloads = (*self.offloads, mark.gpu_allocated)[-OFFLOADS_KEPT:]


@dataclass
class PhaseHistory:
    """Over all ranks and attempts."""

    longest: dict[PhaseKey, float] = field(default_factory=dict)
    """The longest pass through each phase that has ended at least once."""
    steps: dict[PhaseKey, set[int]] = field(default_factory=dict)
    """The first few steps in which each phase has ended."""

    def is_new(self, key: PhaseKey) -> bool:
        return len(self.steps.get(key, ())) < FIRST_PASSES

    def add(self, digest: StepDigest) -> None:
        # No part of start-up tells how long another will take, though two may share a name.
        if digest.step is None:
            return
        for time in digest.phases:
            is_between_phases = not time.phase and digest.whole
            if not (time.longest or is_between_phases):
                continue
            key = (time.phase, True)
            if time.longest > self.longest.get(key, -1):
                self.longest[key] = time.longest
            if self.is_new(key):
                self.steps.setdefault(key, set()).add(digest.step)


@dataclass
class GpuHistory:
    first: GpuState
    ranks: tuple[int, ...] = ()
    role: str = DEFAULT_ROLE
    recent: deque[GpuSample] = field(default_factory=lambda: deque(maxlen=SLOW_READINGS))
    xids: dict[int, float] = field(default_factory=dict)
    """When each was first seen."""
    earlier_ecc_errors: int | None = None
    """The count when it could first be read."""
    is_unremarkable: bool = True
    """It has had no Xid, and its last reading has nothing that could be a fault."""
    outside_torch: MemoryCurve = field(default_factory=MemoryCurve)
    _reserved: tuple[int, int] | None = None
    """Its rank's last step, and the MiB that torch had reserved at the end of it."""

    @property
    def state(self) -> GpuState:
        return self.recent[-1].gpu

    def add_step(self, digest: StepDigest) -> None:
        """What ranks that share a card have reserved is not known at one moment."""
        if (self.role, self.ranks) == (digest.rank_role, (digest.rank,)) and digest.step is not None and digest.memory:
            reserved = digest.memory[-1].gpu_reserved
            self._reserved = None if reserved is None else (digest.step, reserved)

    def add(self, sample: GpuSample) -> None:
        gpu = sample.gpu
        self.recent.append(sample)
        if sample.ranks:
            self.role, self.ranks = sample.rank_role, sample.ranks
        for code in gpu.xids:
            self.xids.setdefault(code, sample.time)
        if self.earlier_ecc_errors is None:
            self.earlier_ecc_errors = gpu.ecc_uncorrected
        signs = self.xids or gpu.throttles or gpu.lost or gpu.ecc_uncorrected or gpu.remap_pending or gpu.remap_failed
        self.is_unremarkable = not signs
        if self._reserved and gpu.memory_used is not None:
            step, reserved = self._reserved
            self.outside_torch.add(step, gpu.memory_used // MIB - reserved)
