"""What a Ray cluster has, and what it has yet to place."""

from typing import Literal

from grpo_trace_model.base import Record

Resources = dict[str, float]
DemandKind = Literal["actor", "task", "group"]


class ClusterAddress(Record, frozen=True):
    python: str
    """An interpreter that has the cluster's own Ray."""
    address: str


class Demand(Record, frozen=True):
    """An actor or a placement group, or all tasks that ask for the same."""

    kind: DemandKind
    bundles: tuple[Resources, ...]
    is_placed: bool = False
    job_id: str = ""
    """Unknown of tasks."""
    id: str = ""
    class_name: str = ""
    group_id: str = ""
    """The placement group that an actor is to run in."""
    strategy: str = ""
    node_id: str = ""
    pid: int = 0


class ClusterState(Record, frozen=True):
    nodes: tuple[Resources, ...]
    demands: tuple[Demand, ...]
    can_add: tuple[Resources, ...] = ()
    """The kinds of node of which the autoscaler may start more."""


class Shortage(Record, frozen=True):
    """Why something cannot be placed, however many tasks end."""

    kind: DemandKind
    limit: Literal["cluster", "node", "nodes", "held"]
    """The cluster has too little; no node has enough; there are too few such nodes; or the job's own actors and
    placement groups hold too much."""
    resource: str
    asked: float
    total: float
    """For `node`, of the largest. For `nodes`, both this and `asked` count bundles."""
    held: float = 0.0
    actor_id: str = ""
    """Also of an actor that waits for such a placement group."""
    class_name: str = ""
    is_in_group: bool = False
    """The amounts are those of its placement group, and not the cluster's."""
    may_grow: bool = False
    """The autoscaler may add a node that has the resource."""
