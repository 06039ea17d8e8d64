"""What the sidecars and the agent see of a running job. Durations and ages are seconds."""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.collectives import GroupProgress
from grpo_trace_model.evidence import DeadChild
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.host import Driver, Host
from grpo_trace_model.journal import Exiting, Facts, Logged, Raised
from grpo_trace_model.numbers import Int64, Rank, Seconds, Time
from grpo_trace_model.observation import DEFAULT_ROLE, Observation, ProcessObservation, RankObservation
from grpo_trace_model.process import HostMemory, RunState
from grpo_trace_model.stacks import Frame, Stack, ThreadStack
from grpo_trace_model.workers import ServedCall, Worker


class NodeStarted(Observation, frozen=True, kw_only=True, tag="NodeStarted"):
    """The environment, with secrets removed, and the options that diagnosis obeys."""

    job: str
    host: Host
    command: tuple[str, ...]
    directory: str
    variables: tuple[tuple[str, str], ...] = ()
    version: str = ""
    stall_after: float | None = None
    kill_on_stall: bool = False
    pid: Int64 = 0
    """Of the command."""
    restarts: Int64 = 0
    ignored: tuple[str, ...] = ()
    """The causes of `--ignore`."""
    name: str = ""
    """As `--name` gave it."""


class GpusFound(Observation, frozen=True, kw_only=True, tag="GpusFound"):
    driver: Driver | None
    """None where NVML does not work, for the reason in `problem`."""
    problem: str = ""


class ProcessSeen(ProcessObservation, frozen=True, kw_only=True, tag="ProcessSeen"):
    """A process of the job. A later one for the same pid corrects it."""

    role: Literal["rank", "launcher", "server", "other"]
    command: str
    rank: Rank | None = None
    world_size: Rank | None = None
    attempt: Int64 = 0
    restarts_left: Int64 = 0
    probed: bool = True
    presumed: bool = False
    """It is rank 0 only because it is the command itself; it has not been seen to train."""
    variables: tuple[tuple[str, str], ...] = ()
    """Its distributed and NCCL settings, which a script may have set after we started."""
    rank_role: str = DEFAULT_ROLE
    """The worker group or actor class within which `rank` counts."""
    worker: Worker | None = None
    has_rank: bool = True
    """False for a driver or a worker that is in no world. `rank` then only numbers it within its role."""


class ProcessFacts(ProcessObservation, frozen=True, kw_only=True, tag="ProcessFacts"):
    facts: Facts
    """All that is known so far."""


class Turns(Record, frozen=True):
    """The turns of the longest conversation in a step of multi-turn rollouts."""

    count: Int64
    most_before: Int64
    is_bounded: bool = False
    """They are within the scheduler's own limit."""
    site: Frame | None = None
    source: str = ""


ProgressSign = Literal["stack", "data", "compiler", "woken", "loop", "tasks"]


class Heartbeat(ProcessObservation, frozen=True, kw_only=True, tag="Heartbeat"):
    silence: Seconds
    """Since the last progress of the main thread, or of any thread or process that it waits for."""
    state: RunState = "running"
    step: Int64 | None = None
    phase: str | None = None
    within: str | None = None
    """The phase of `ENCLOSING` that `phase` is inside."""
    outer_phase: str | None = None
    outer_age: Int64 = 0
    """The outermost open phase, once it has lasted a while."""
    in_collective: bool = False
    collectives: tuple[GroupProgress, ...] | None = None
    """None where the recorder cannot be read."""
    failures: Int64 = 0
    """Requests that have failed so far, which tells whether a wait ended in success."""
    turns: Turns | None = None
    """Only while the step has more than any before it."""
    saving: bool = False
    """A checkpoint is being written, on any thread."""
    stands_still: bool = False
    """Nothing moved in all of the time that the source looked. `silence` is only that time, which for a dump is 0."""
    progress: ProgressSign | None = None
    """What showed the last progress, where that was read from outside."""
    calls: tuple[ServedCall, ...] = ()
    """The oldest of the remote calls that it is running."""
    at_rest: bool = False
    """It is a worker with no call of any kind open. One without a rank then sends few heartbeats."""
    since_work: Seconds | None = None
    """Since it finished a remote call that took time, other than a health check."""
    since_exchange: Seconds | None = None
    """Since it finished one that took time, or had new arguments or a new result. A timer's calls may be such."""


class StackSample(ProcessObservation, frozen=True, kw_only=True, tag="StackSample"):
    threads: tuple[ThreadStack, ...]
    """The main thread, and the others that were at work."""
    step: Int64 | None = None
    phase: str | None = None
    within: str | None = None
    in_collective: bool = False
    source: str = ""
    """The text of the main thread's line."""
    phase_changed: bool = False
    """A phase began or ended while the stacks were read, so they may belong to another phase than `phase`."""


class PhaseTime(Record, frozen=True, array_like=True):
    """The main thread's time in one phase, outside the phases nested in it. The phase `` is time between phases."""

    phase: str
    own: Seconds
    waited: Seconds
    longest: Seconds
    """The longest single pass, with what is nested in it; 0 where none ended."""
    device: Seconds | None = None


class RewardSummary(Record, frozen=True, array_like=True):
    name: str
    seconds: Seconds
    count: Int64
    missing: Int64
    """Values that were None or not finite; `count` is of the others."""
    mean: float
    low: float
    high: float


LATE_FACTOR = 3


class ScorerTime(Record, frozen=True, array_like=True):
    """The requests that rewards and tools made to one endpoint in training."""

    count: Int64
    late: Int64
    """Those that took over `LATE_FACTOR` times the usual time."""
    busy: Seconds
    """The time in which any of them was open."""
    serial: Seconds
    """How much less that would be if those that went one after another had been sent together."""
    tail: Seconds
    """How much less it would be if the late ones had taken the usual time."""
    usual: Seconds
    """The median of the recent ones; 0 while there are too few."""

    def followed_by(self, later: "ScorerTime") -> "ScorerTime":
        counts = self.count + later.count, self.late + later.late
        seconds = self.busy + later.busy, self.serial + later.serial, self.tail + later.tail
        return ScorerTime(*counts, *seconds, later.usual)


class RequestSummary(Record, frozen=True, array_like=True):
    endpoint: str
    """`POST http://host/path`."""
    succeeded: Int64
    failed: Int64
    seconds: Seconds
    longest: Seconds
    scorer: ScorerTime | None = None


class PhaseMemory(Record, frozen=True, array_like=True):
    """The fewest MiB in use at an end of a phase."""

    phase: str
    host: Int64
    gpu_allocated: Int64 | None = None
    gpu_reserved: Int64 | None = None


class StepDigest(RankObservation, frozen=True, kw_only=True, tag="StepDigest"):
    """The sums of a `RankTrace`, small enough for the hub."""

    step: Int64 | None
    start: Time
    phases: tuple[PhaseTime, ...]
    whole: bool = True
    """False where more of the step may follow."""
    finding: str = ""
    rewards: tuple[RewardSummary, ...] = ()
    requests: tuple[RequestSummary, ...] = ()
    memory: tuple[PhaseMemory, ...] = ()
    tokens: Int64 = 0
    total_steps: Int64 | None = None
    by_device: bool = False
    """The phases' `own` and `waited` are by the GPU's clock, and so have the waits that the host does not see."""
    idle: Seconds = 0.0
    """A worker's time with no call open. It is in none of `phases`."""
    follows: bool = False
    """The process counts no steps, and the step is the controller's."""
    folded: tuple[PhaseTime, ...] = ()
    """`outer_phases`, where they differ from `phases`."""

    @property
    def outer_phases(self) -> tuple[PhaseTime, ...]:
        """As a trainer's log counts them: an evaluation, a resampling and the shutdown include the phases in them."""
        return self.folded or self.phases


class ChildMemory(ProcessObservation, frozen=True, kw_only=True, tag="ChildMemory"):
    """MiB that the children of a rank hold, such as its DataLoader workers."""

    step: Int64
    total: Int64
    largest_pid: Int64
    largest: Int64


class GpuSample(Observation, frozen=True, kw_only=True, tag="GpuSample"):
    gpu: GpuState
    ranks: tuple[Rank, ...] = ()
    rank_role: str = DEFAULT_ROLE
    """A card that several roles share counts as the first one's."""


class HostSample(Observation, frozen=True, kw_only=True, tag="HostSample"):
    memory: HostMemory


class ExceptionSeen(ProcessObservation, frozen=True, kw_only=True, tag="ExceptionSeen"):
    raised: Raised
    step: Int64 | None = None
    phase: str | None = None
    within: str | None = None
    source: str = ""
    """The text of the line that a finding would name."""
    in_collective: bool = False
    worker: DeadChild | None = None
    """The child process whose death the exception reports."""


class WarningLogged(ProcessObservation, frozen=True, kw_only=True, tag="WarningLogged"):
    logged: Logged


class CheckpointSaved(ProcessObservation, frozen=True, kw_only=True, tag="CheckpointSaved"):
    path: str
    step: Int64 | None = None


FramesFrom = Literal["crash", "exit", "sample", "call", "nowhere"]


class ExitSnapshot(ProcessObservation, frozen=True, kw_only=True, tag="LastWords"):
    """Where a process was when it ended, at `time`."""

    step: Int64 | None = None
    phase: str | None = None
    within: str | None = None
    frames: Stack = ()
    frames_from: FramesFrom = "nowhere"
    """The dump of a fatal signal, an exit call, the last stack sample, or the start of the open call."""
    frames_age: Seconds = 0.0
    source: str = ""
    exiting: Exiting | None = None
    in_collective: bool = False
    calls: tuple[ServedCall, ...] = ()


class ProcessEnded(ProcessObservation, frozen=True, kw_only=True, tag="ProcessEnded"):
    code: Int64 | None
    """Negative for a signal; None until its parent tells, in a later record."""


class JobSignalled(Observation, frozen=True, kw_only=True, tag="JobSignalled"):
    """A signal from outside reached `grpo-trace` itself."""

    signal: Int64
    sender: str = ""
    """Empty for the terminal."""


class JobEnded(Observation, frozen=True, kw_only=True, tag="JobEnded"):
    code: Int64 | None
    """The command's; negative for a signal; None where the supervisor did not live to see it."""
    killed: bool = False
    """By `--on-stall kill` or `--restarts`."""
    may_restart: bool = False
    """The supervisor waits for the decision. If there is no restart, the end is told again without this."""


class Notice(Observation, frozen=True, kw_only=True, tag="Notice"):
    """Something that we cannot see or do in this run. The user is told once."""

    topic: str
    detail: str = ""
