"""The processes of a job that is made of remote calls, as on Ray."""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.numbers import Int64, Rank, Seconds

DRIVER = "driver"
"""The role of a driver."""
WITHOUT_A_RANK = "-unranked"
"""Ends the role of workers that have no rank, while others of their class have one."""


class Worker(Record, frozen=True):
    """A driver, an actor, or a process that runs plain tasks. The ids are the runtime's, in hex."""

    kind: Literal["driver", "actor", "tasks"]
    class_name: str = ""
    name: str = ""
    """The actor's. It is the job's text."""
    actor_id: str = ""
    worker_id: str = ""
    job_id: str = ""
    node_id: str = ""
    rank: Rank | None = None
    world_size: Rank | None = None
    """`RANK` and `WORLD_SIZE`, where the actor was given its own or has set them."""
    file: str = ""
    """Of the actor's class, or the driver's script."""
    concurrency: Int64 = 0
    """How many calls the actor runs at once."""


class ClusterHead(Record, frozen=True):
    """The cluster that a process joins."""

    address: str
    variable: str = ""
    path: str = ""
    """The variable or the file that gave the address. With neither, it was an argument."""
    has_answered: bool = False
    type: str = ""
    """Of the exception with which the process gave up."""


class UntracedNodes(Record, frozen=True):
    """Those of a driver's cluster that were started without `grpo-trace`, as it joined."""

    nodes: tuple[str, ...]
    """The addresses of the first few."""
    is_whole_cluster: bool = False


class ServedCall(Record, frozen=True):
    """An actor's method, or a task, that is running."""

    task: str
    name: str
    age: Seconds
    tid: Int64


class Origin(Record, frozen=True):
    """The worker whose failure an exception passes on."""

    failure: Literal["raised", "died", "out_of_memory"]
    actor_id: str = ""
    pid: Int64 = 0
    """Either is left out where the error does not give it."""
