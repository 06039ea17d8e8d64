"""What `attach` reads of a job from outside, and its answer."""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.clusters import Shortage
from grpo_trace_model.findings import Finding, Location
from grpo_trace_model.inspection import Task
from grpo_trace_model.journal import Facts
from grpo_trace_model.observations import GpuSample, GpusFound, NodeStarted, ProcessSeen, ProgressSign
from grpo_trace_model.process import FileLock, KernelWait, ProcessName, RunState
from grpo_trace_model.stacks import Stack

FEWEST_SAMPLES = 3
"""Fewer do not show that a process stands still."""


class ThreadSample(Record, frozen=True):
    tid: int
    name: str = ""
    frames: Stack = ()
    holds_gil: bool = False
    kernel: KernelWait | None = None
    tasks: tuple[Task, ...] = ()
    sleeps: int = 0
    """How often it has gone to sleep since it began."""
    moved_data: bool = False
    """Since the last sample."""
    lock: FileLock | None = None
    """The lock file that it polls."""

    @property
    def stacks(self) -> tuple[Stack, ...]:
        """Its own, and those of its asyncio tasks."""
        return (self.frames, *(task.frames for task in self.tasks))

    @property
    def lock_holders(self) -> tuple[ProcessName, ...]:
        lock = self.lock or (self.kernel.lock if self.kernel else None)
        return lock.holders if lock else ()


class ProcessSample(Record, frozen=True):
    time: float
    state: RunState
    threads: tuple[ThreadSample, ...] = ()
    compiling: bool = False


class SampledProcess(Record, frozen=True, rename={"samples": "sightings"}):
    """One process over the watch."""

    pid: int
    command: str
    samples: tuple[ProcessSample, ...] = ()
    of_server: bool = False
    """It belongs to a rollout server on this node, not to the rank."""
    files: tuple[str, ...] = ()
    has_ended: bool = False
    exit_code: int | None = None
    stacks_problem: str = ""
    tasks_problem: str = ""

    @property
    def seconds(self) -> float:
        """From the first sample to the last."""
        return self.samples[-1].time - self.samples[0].time


class WatchedRank(Record, frozen=True, rename={"processes": "tracks"}):
    """A rank or, while there is none, the job's first process."""

    identity: ProcessSeen
    facts: Facts
    processes: tuple[SampledProcess, ...]
    """Its own, then those of the processes that it may wait for."""

    @property
    def own(self) -> SampledProcess:
        return self.processes[0]


class Watch(Record, frozen=True, rename={"ranks": "subjects"}):
    """Recordings of it are kept, so the names under which it is stored do not change."""

    seconds: float
    node: NodeStarted
    ranks: tuple[WatchedRank, ...]
    sources: dict[str, str]
    """The text of the files that a finding may name."""
    driver: GpusFound | None = None
    """None where the GPU driver did not answer."""
    gpus: tuple[GpuSample, ...] = ()
    exited: tuple[int, ...] = ()
    """Ranks of this node that were gone before the watch."""
    is_numbered_by_age: bool = False
    shortages: tuple[Shortage, ...] = ()


Outcome = Literal["healthy", "stalled", "faulty", "unsure", "paused", "ended", "denied"]
RankState = Literal["moving", "quiet", "waiting", "stopped", "debugger", "ended", "unread", "resting", "calling"]


class RankStatus(Record, frozen=True, omit_defaults=False):
    rank: int | None
    pid: int
    state: RankState
    phase: str | None = None
    location: Location | None = None
    quiet_seconds: float | None = None
    sign: ProgressSign | None = None
    """What its last progress was."""
    role: str | None = None
    """Only in a Ray job."""


class AttachAnswer(Record, frozen=True, omit_defaults=False):
    """What `attach --json` prints."""

    verdict: Outcome
    findings: tuple[Finding, ...]
    watched_seconds: float = 0.0
    ranks: tuple[RankStatus, ...] = ()
    unseen: tuple[str, ...] = ()
