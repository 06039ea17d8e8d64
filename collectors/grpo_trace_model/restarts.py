"""`--restarts`: the hub's decision, and each node's part in carrying it out.

A launch is one run of the user's command, counted from 0. Restart N ends launch N - 1 and begins launch N.
"""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.checkpoints import Checkpoint
from grpo_trace_model.numbers import Int64, Time
from grpo_trace_model.observation import Observation

Prospect = Literal["yes", "once_the_server_is_up", "on_another_node", "no", "not_needed"]
"""Whether a restart can help."""

Refusal = Literal[
    "signal",
    "finished",
    "cannot_help",
    "faulty_gpu",
    "repeats",
    "no_progress",
    "used_up",
    "not_on_every_node",
    "node_lost",
    "node_left",
    "hub_lost",
    "not_ended",
    "checkpoint_unseen",
    "cannot_resume",
]


class Restart(Record, frozen=True, omit_defaults=False):
    """One that is planned or made, or with a `refusal` one that is not."""

    number: Int64
    most: Int64
    decided: Time
    attempt: Int64
    """The one that it begins."""
    finding: str = ""
    cause: str = "unknown"
    step: Int64 | None = None
    """Of the failure."""
    checkpoint: Checkpoint | None = None
    tries: Int64 = 1
    """The restarts in a row from this checkpoint, with this one."""
    kept_share: float | None = None
    """Of the run's wall time so far, what went into training that is kept."""
    refusal: Refusal | None = None
    nodes: tuple[str, ...] = ()
    """Those that the refusal is about."""
    unloadable: str = ""
    """The path of a newer checkpoint, which is passed over because the last attempt failed to load it."""


class Resumption(Record, frozen=True, omit_defaults=False):
    """A restart as it turned out, whether we made it or the job's own launcher did."""

    attempt: Int64
    time: Time
    by: Literal["grpo-trace", "launcher"]
    cause: str
    finding: str
    failed_at: Int64 | None
    from_step: Int64 | None
    """The last step that was kept; 0 for a new beginning."""
    checkpoint: str | None
    lost_steps: Int64
    """Those that had been finished, and are trained again."""


class RestartPlan(Record, frozen=True):
    restart: Restart
    resume_points: tuple[Checkpoint, ...] = ()
    node_count: Int64 = 1
    url: str = ""
    """Of the server that the job failed on."""


class RestartOrder(Record, frozen=True):
    """It stands until the next, so a node that missed it gets it again."""

    action: Literal["prepare", "launch", "leave"]
    plan: RestartPlan


class RestartPrepared(Observation, frozen=True, kw_only=True, tag="RestartPrepared"):
    """The node follows this plan. Once it is ready, its processes are gone and it sees the plan's checkpoints."""

    plan: RestartPlan
    is_ready: bool = False
    kept_share: float | None = None
    """A hub that has started anew has not seen the whole run, so the nodes tell it."""


class JobRestarted(Observation, frozen=True, kw_only=True, tag="JobRestarted"):
    plan: RestartPlan
    pid: Int64
    started_tick: Int64 = 0


class RestartRefused(Observation, frozen=True, kw_only=True, tag="RestartRefused"):
    restart: Restart


AnyOfRestarts = RestartPrepared | JobRestarted | RestartRefused
