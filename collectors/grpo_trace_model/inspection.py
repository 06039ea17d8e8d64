"""What only the inside of a process can tell: which Python object a thread waits on, and who can release it."""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.clusters import ClusterAddress
from grpo_trace_model.journal import Raised
from grpo_trace_model.numbers import Int64
from grpo_trace_model.stacks import Stack, ThreadStack


class RemoteWait(Record, frozen=True):
    """A wait for results of Ray's tasks, some of which may have ended. A task's id ends in its actor's."""

    tasks: tuple[str, ...] = ()
    """Empty in a wait for a placement group."""
    inputs: tuple[str, ...] = ()
    """The tasks whose results are arguments of those."""
    timeout: float | None = None
    age: float | None = None
    """Known only of `ray.get`."""
    finished: tuple[str, ...] = ()
    """The latest tasks that the waiting process has itself run."""


def actor_of(task: str) -> str:
    """Empty for a task that runs on no actor."""
    actor = task[-32:]
    return "" if actor.startswith("f" * 24) else actor


class PythonWait(Record, frozen=True):
    tid: Int64
    on: Literal["future", "thread", "lock", "queue", "event", "process", "event_loop", "remote"]
    name: str = ""
    """The expression in the source, or the object's type."""
    threads: tuple[Int64, ...] = ()
    pids: tuple[Int64, ...] = ()
    """The threads and child processes that can end the wait."""
    certain: bool = True
    """False where those merely have access to the object, as the possible producers of a queue do."""
    remote: RemoteWait | None = None


class Deadline(Record, frozen=True):
    """A time limit on a thread, as Python knows it."""

    tid: Int64
    kind: Literal["call", "caller", "timer"]
    """The `timeout` of the wait itself; that of a function further out; or a timer of asyncio or `signal.alarm`."""
    seconds: float
    """Of a timer, what is left. Otherwise the whole `timeout`."""
    subject: int = 0
    """Tells one object that is waited on from another."""


class Task(Record, frozen=True):
    """An asyncio task that is not done and awaits no other task: the end of a chain of awaits."""

    tid: Int64
    """The thread that runs its loop."""
    name: str
    frames: Stack
    """Its own awaits, then those of the tasks that await it."""
    awaited: bool = True
    """False for a background task, on which nothing that blocks a thread depends."""
    remote: RemoteWait | None = None
    calls: tuple[str, ...] = ()
    """In an actor, the task ids of the calls that started it and those like it."""
    age: float | None = None
    """Of the latest of those calls."""
    on_condition: bool = False
    """It waits on a condition variable, as a buffer's reader does."""


class Unreached(Record, frozen=True):
    group: str
    collectives: Int64


class DeviceProgress(Record, frozen=True):
    """CUDA events recorded just ahead of each collective: how many, and how many the GPU has got past."""

    recorded: Int64
    reached: Int64
    busy: bool = False
    """Its default stream has unfinished work."""
    unreached: tuple[Unreached, ...] | None = None
    """What it has not got to, with DDP's own collectives. None where only the totals are known."""


class Inspection(Record, frozen=True):
    threads: tuple[ThreadStack, ...] = ()
    waits: tuple[PythonWait, ...] = ()
    tasks: tuple[Task, ...] = ()
    deadlines: tuple[Deadline, ...] = ()
    handling: tuple[Raised, ...] = ()
    device: DeviceProgress | None = None
    cluster: ClusterAddress | None = None
