"""What the probe wrote. Times are seconds on the machine's monotonic clock."""

from typing import Literal

from msgspec.structs import asdict

from grpo_trace_model import checkpoints, consistency, signals
from grpo_trace_model.base import Record
from grpo_trace_model.collectives import Group
from grpo_trace_model.numbers import Int64, Seconds, Time
from grpo_trace_model.stacks import Stack
from grpo_trace_model.workers import ClusterHead, Origin, UntracedNodes, Worker

SpanKind = Literal["phase", "reward", "request", "serving", "collective", "lock", "remote"]


def failure_of(error: str, status: int) -> str:
    """How a call failed: by its HTTP status, else by its exception's type. Empty where it did not."""
    return str(status) if status >= 400 else error


class Call(Record, frozen=True):
    """A call that the probe saw begin."""

    id: int
    parent: int
    """The enclosing call on its thread or task; 0 where there is none."""
    tid: int
    kind: SpanKind
    name: str
    """A phase; a reward function; `POST http://host/path` without secrets; a served route; a wait; a lock's path."""
    start: float
    polling: bool = False
    """It waits in a loop for a background thread, so the collectives and requests in it are no progress."""
    timeout: float | None = None
    """Of a request: the longest that it waits for a reply; None is for ever."""
    sent: bool = True
    """False for a request that still waits for a connection."""
    callers: Stack = ()
    """Where a request was awaited, since a suspended coroutine is on no thread's stack. Of a failed
    request: where it was made. Of a reward, a tool turn or a remote call: its `def`."""
    task: str = ""
    """Of a remote call that this process runs, whose name is its method or function: the task's id."""


class JournalState(Record, frozen=True):
    """The present, which an overrun of the event ring never loses."""

    started: float
    rank: int | None = None
    world_size: int | None = None
    """Both as `init_process_group` gave them."""
    trains: bool = False
    """It parsed a trainer's arguments, or ran a backward pass or an optimizer."""
    serves: bool = False
    """It is a rollout server."""
    starting: bool = True
    """Start-up lasts until the first step, or in a script without a known trainer until the rendezvous is over."""
    step: int | None = None
    """The step under way, as the trainer's log will number it."""
    total_steps: int | None = None
    tokens: int = 0
    rows: tuple[int, ...] = ()
    """The dataset rows being fetched now."""
    calls: tuple[Call, ...] = ()
    """Open calls, oldest first."""
    unlisted_calls: int = 0
    """Open calls that found no free slot."""
    progress: tuple[tuple[int, float], ...] = ()
    """Per thread id, when it last finished work."""
    generated: tuple[tuple[int, float], ...] = ()
    """Per thread id, when it last generated a token."""
    main_tid: int = 0
    """The thread that does the work, where that is not the process's first."""
    worked: float = 0.0
    exchanged: float = 0.0
    """The times behind `Heartbeat.since_work` and `since_exchange`, or 0."""

    @property
    def is_saving(self) -> bool:
        """A checkpoint is being written, on any thread."""
        return any(call.kind == "phase" and call.name == "checkpoint" for call in self.calls)


class CallEnded(Record, frozen=True):
    call: Call
    end: float
    error: str = ""
    """The exception's type, where it raised."""
    status: int = 0
    """The HTTP status, where there was a reply."""

    @property
    def failure(self) -> str:
        return failure_of(self.error, self.status)


class RetryAfter(Record, frozen=True):
    """A reply told its client how long to wait. Written before the request's `CallEnded`."""

    tid: Int64
    seconds: Seconds


class StepBegan(Record, frozen=True):
    time: Time
    step: Int64
    tokens: Int64 = 0
    """Generated before it, in all."""
    on_device: bool = False
    """A `DeviceTime` that ends at this time has been written, or is yet to come."""


class Turned(Record, frozen=True):
    """A conversation has reached a turn that none had reached in this step."""

    number: Int64
    is_bounded: bool
    """The scheduler has a limit on turns, and this one is within it."""


class RewardValues(Record, frozen=True):
    """Written before the call's `CallEnded`."""

    call: Int64
    name: str
    values: tuple[float | None, ...]
    """None stands for None and for a number that is not finite."""


class MemoryMark(Record, frozen=True):
    """Bytes in use when a main phase ended."""

    time: float
    phase: str
    host: int
    gpu_allocated: int | None = None
    gpu_reserved: int | None = None


class DeviceTime(Record, frozen=True):
    """How long the GPU took over what the main thread did between two changes of phase. It may arrive much later."""

    call: Int64
    """The innermost phase; 0 between phases."""
    seconds: Seconds
    waited: Seconds = 0.0
    """Of those, the GPU waited for other ranks. It is an estimate where there were many waits, and may be too high."""
    phase: str = ""
    start: Time = 0.0
    end: Time = 0.0
    """On the host."""


class Raised(Record, frozen=True):
    time: Time
    tid: Int64
    fate: Literal["fatal", "thread", "future", "task", "phase", "handling", "call"]
    """It ended the process, a thread, a future or a task; it left a phase or a remote call; or it is being handled."""
    type: str
    message: str
    frames: Stack
    origin: Origin | None = None
    call: str = ""
    """The remote call that it left."""


class Logged(Record, frozen=True):
    """A logged warning or error. Its text is kept only with `--keep-text`."""

    time: Time
    logger: str
    level: str
    file: str
    line: Int64
    text: str = ""


class ChildExited(Record, frozen=True):
    """A child that this process reaped."""

    time: Time
    pid: Int64
    code: Int64
    """Negative for a signal."""


class Exiting(Record, frozen=True):
    """The process asked to end, by `sys.exit` with a code that is not 0, by `os._exit` or by its own SIGKILL."""

    time: Time
    code: Int64
    frames: Stack


class Saved(Record, frozen=True):
    """A checkpoint was written whole."""

    time: Time
    path: str
    step: Int64 | None = None


class GroupTimeout(Record, frozen=True):
    group: str
    seconds: float


class Facts(Record, frozen=True):
    """What the process has learned of itself. A later record adds to the earlier ones."""

    versions: tuple[tuple[str, str], ...] = ()
    """Such as `python`, `torch`, `cuda`, `nccl`, `ms-swift`, `transformers`, `trl`, `vllm`, `deepspeed`."""
    trainer: str = ""
    """The class of a trainer that a table knows."""
    rewards: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    """Files that were imported whole."""
    backend: str = ""
    master: str = ""
    """The rendezvous address, as `host:port`."""
    gpu_uuid: str = ""
    groups: tuple[Group, ...] = ()
    given_rank: int | None = None
    """`RANK`, where `LOCAL_RANK` is set too. It names a worker that died before anyone read its environment."""
    blamed: int | None = None
    """Of torchrun: the rank that it calls the root cause."""
    role: str = ""
    """`GRPO_TRACE_ROLE`, as it stood when the process announced itself as a rank."""
    timeouts: tuple[GroupTimeout, ...] = ()
    """Of its process groups. One that the job has changed has an entry for each value."""
    background_save: Int64 | None = None
    """The step of the latest checkpoint that was left to go on in the background. `Saved` says when it is whole."""
    worker: Worker | None = None
    head: ClusterHead | None = None
    untraced: UntracedNodes | None = None
    is_controller: bool | None = None
    """It leads the job's steps, and other processes do their work."""
    starts_node: bool | None = None
    """It starts a node of a cluster, and is no job."""
    has_background_work: bool | None = None
    """One of its remote calls has left a thread or a task behind."""
    has_loaded_state: bool | None = None
    """A user's own loop has loaded what looks like a checkpoint, though it cannot be seen to resume from it."""
    groups_removed: Int64 | None = None
    """How many placement groups it has removed. The runtime kills their workers."""

    def merged_with(self, later: "Facts") -> "Facts":
        fields = asdict(self)
        for name, value in asdict(later).items():
            if isinstance(value, tuple):
                fields[name] = tuple(dict.fromkeys(fields[name] + value))
            elif value not in ("", None):
                fields[name] = value
        return Facts(**fields)


class HookOff(Record, frozen=True):
    target: str
    reason: str


class Overrun(Record, frozen=True):
    """The writer lapped the reader."""

    lost: Int64


Event = (
    CallEnded
    | RetryAfter
    | StepBegan
    | Turned
    | RewardValues
    | MemoryMark
    | DeviceTime
    | Raised
    | Logged
    | ChildExited
    | Exiting
    | Saved
    | Facts
    | HookOff
    | Overrun
    | signals.Event
    | consistency.Event
    | checkpoints.Event
)
