"""The evidence that is collected on a process that has gone quiet. Ages are seconds before the observation's time."""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.clusters import Shortage
from grpo_trace_model.collectives import Recorder
from grpo_trace_model.inspection import DeviceProgress, PythonWait, Task
from grpo_trace_model.journal import Raised, SpanKind
from grpo_trace_model.numbers import Int64, Seconds
from grpo_trace_model.observation import ProcessObservation
from grpo_trace_model.process import FileLock, KernelWait, RunState
from grpo_trace_model.stacks import Stack, ThreadStack

PortAnswer = Literal["accepts", "refuses", "silent", "unresolved"]


class OpenCall(Record, frozen=True):
    tid: Int64
    kind: SpanKind
    name: str
    age: Seconds
    polling: bool = False
    timeout: float | None = None
    sent: bool = True
    callers: Stack = ()
    lock: FileLock | None = None
    task: str = ""


class FailedRequests(Record, frozen=True):
    """One thread's requests to one endpoint that have failed since the last one that succeeded."""

    tid: Int64
    endpoint: str
    outcomes: tuple[tuple[str, Int64], ...]
    """Each status or exception type, and how often. Without the probe only the retry loop shows, and both are empty."""
    first_age: Seconds
    last_age: Seconds
    callers: Stack = ()
    has_succeeded: bool = False
    """The endpoint has answered this process before."""
    retry_after: Seconds | None = None
    """What the last reply asked for."""


class Timer(Record, frozen=True):
    """A thread's wait has a time limit, as a sleep has."""

    tid: Int64
    has_expired: bool = False
    """In this silence the limit has passed, and the same wait has begun again."""
    has_ended_before: bool = False
    """The job was seen at this line earlier, and got past it."""


class PastException(Record, frozen=True):
    raised: Raised
    age: Seconds


class DeadChild(Record, frozen=True):
    pid: Int64
    """0 for a worker that raised and lives on."""
    code: Int64 | None
    age: Seconds = 0.0
    frames: Stack = ()
    rows: tuple[Int64, ...] = ()
    source: str = ""
    error: str = ""


class ProcessEvidence(Record, frozen=True):
    pid: Int64
    command: str = ""
    state: RunState = "sleeping"
    probed: bool = False
    serves: bool = False
    threads: tuple[ThreadStack, ...] = ()
    stacks_problem: str = ""
    gil_held: bool = False
    """The probe's own thread could not run."""
    kernel: tuple[KernelWait, ...] = ()
    waits: tuple[PythonWait, ...] = ()
    tasks: tuple[Task, ...] = ()
    calls: tuple[OpenCall, ...] = ()
    failing: tuple[FailedRequests, ...] = ()
    helpers: tuple[Int64, ...] = ()
    """Threads that were started in the phase under way, or that generate tokens."""
    helper_children: tuple[Int64, ...] = ()
    """Child processes that were started in the phase under way; of a server or launcher, all."""
    exceptions: tuple[PastException, ...] = ()
    dead_children: tuple[DeadChild, ...] = ()
    rows: tuple[Int64, ...] = ()
    files: tuple[str, ...] = ()
    device: DeviceProgress | None = None
    timers: tuple[Timer, ...] = ()
    computing: tuple[Int64, ...] = ()
    """Threads that have used the CPU lately, or whose native threads or children have."""
    may_receive: tuple[Int64, ...] = ()
    """Threads whose event loop woke with a connection open. Without the probe, a timer and data look alike."""


class SourceLine(Record, frozen=True, array_like=True):
    file: str
    line: Int64
    text: str


class Evidence(ProcessObservation, frozen=True, kw_only=True, tag="Evidence"):
    processes: tuple[ProcessEvidence, ...]
    """The quiet process, then those that it waits for."""
    recorder: Recorder | None = None
    sources: tuple[SourceLine, ...] = ()
    port: PortAnswer | None = None
    """What a bare connect to the server at the end of the chain got."""
    rank_condition: str = ""
    """The test on the rank, such as `rank == 0`, without which the process would not be at this line."""
    shortages: tuple[Shortage, ...] = ()
    """What its cluster cannot place."""
