"""What a report says of a run. This is also the object that `--json` prints."""

from dataclasses import dataclass, field
from itertools import groupby

from grpo_trace.diagnosis.learning.progress import Progress
from grpo_trace.store import layout
from grpo_trace_model.checkpoints import Way
from grpo_trace_model.description import Description
from grpo_trace_model.findings import Finding
from grpo_trace_model.host import Driver, Host
from grpo_trace_model.phases import BETWEEN_PHASES, IDLE
from grpo_trace_model.restarts import Restart, Resumption


@dataclass(slots=True)
class Seconds:
    own: float = 0.0
    waited: float = 0.0

    def add(self, own: float, waited: float) -> None:
        self.own += own
        self.waited += waited

    @property
    def total(self) -> float:
        return self.own + self.waited


@dataclass
class RankSummary:
    rank: int
    steps: int = 0
    """With one that a fault ended. One that it ran twice counts twice, as it does in `phases`."""
    last_step: int | None = None
    last_phase: str | None = None
    tokens: int = 0
    startup: dict[str, Seconds] = field(default_factory=dict)
    phases: dict[str, Seconds] = field(default_factory=dict)
    """From the first step on."""
    node: str = ""
    role: str | None = None
    """None in a job with one world."""
    normal: dict[str, Seconds] = field(default_factory=dict)
    """The part of `phases` that lies in normal steps."""
    finished_steps: int = 0
    """Without one that a fault ended."""


@dataclass(frozen=True)
class PhaseCost:
    """The seconds are means over the ranks: of a normal step, or of start-up."""

    phase: str
    share: float
    own: float
    waited: float
    idle: float
    """An estimate of the GPU's."""
    by_step: dict[int, float] = field(default_factory=dict)
    """Work and waiting together. A step without the phase is left out."""


@dataclass(frozen=True)
class LeftOut:
    """A rank's mean seconds that are in no normal step."""

    warm_up: float = 0.0
    interrupted: float = 0.0
    shutdown: float = 0.0


@dataclass(frozen=True)
class RoleTimes:
    role: str | None
    """None in a job with one world."""
    ranks: int
    steps: int
    """The normal ones, which all else is taken from."""
    seconds: float | None
    """Their mean length, with evaluations and saves."""
    median: float | None
    phases: list[PhaseCost]
    """The longest first."""
    by_step: dict[int, float]
    startup: list[PhaseCost]
    left_out: LeftOut

    @property
    def has_work(self) -> bool:
        """In a job with many roles, the times of one that shows no phase would say nothing."""
        return self.role is None or any(each.phase not in (BETWEEN_PHASES, IDLE) for each in self.phases + self.startup)


@dataclass(frozen=True)
class Advice:
    topic: str
    role: str | None
    phase: str
    seconds: float
    """What it would save of a normal step."""
    share: float
    basis: str
    """`about`, `at_most`, or `halved` where that is half of the time that the change acts on."""
    text: str
    flags: list[str]


@dataclass
class NodeSummary:
    node: str
    ranks: list[int] = field(default_factory=list)
    last_seen: float = 0.0
    ended: bool = False
    exit_code: int | None = None


@dataclass
class Reward:
    name: str
    count: int = 0
    missing: int = 0
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    seconds: float = 0.0
    by_step: dict[int, float] = field(default_factory=dict)
    """The mean over all ranks."""


@dataclass
class Endpoint:
    endpoint: str
    succeeded: int = 0
    failed: int = 0
    seconds: float = 0.0
    longest: float = 0.0
    unanswered: int = 0
    """Still open in a stall when their process was last seen. They are in none of the other figures."""
    unanswered_seconds: float = 0.0
    """The age of the oldest."""


@dataclass
class Signal:
    name: str
    low: float
    high: float
    """On any rank, at any step."""
    by_step: dict[int, float]
    """The mean over all ranks. Of a log-ratio the highest, since that is what overflows."""


@dataclass(frozen=True)
class Learning(Progress):
    signals: list[Signal] = field(default_factory=list)
    non_finite: dict[str, list[int]] = field(default_factory=dict)
    """By tensor, the steps at which some rank had a NaN or an infinity in it."""


@dataclass
class Environment:
    command: tuple[str, ...] = ()
    directory: str = ""
    hosts: list[Host] = field(default_factory=list)
    driver: Driver | None = None
    gpus: dict[str, str] = field(default_factory=dict)
    """Names by UUID."""
    versions: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


@dataclass
class LastGood:
    path: str
    step: int | None
    resume: str
    """The flags that resume from it."""
    has_optimizer: bool | None
    lost_steps: int | None
    lost_seconds: float | None
    way: Way


@dataclass
class RunSummary:
    findings: list[Finding]
    """Open before resolved, and then the most severe first."""
    run: str
    format: int = layout.FORMAT_VERSION
    started: float | None = None
    last_seen: float | None = None
    ended: bool = False
    exit_code: int | None = None
    killed: bool = False
    attempts: int = 1
    ranks: list[RankSummary] = field(default_factory=list)
    rewards: list[Reward] = field(default_factory=list)
    requests: list[Endpoint] = field(default_factory=list)
    environment: Environment = field(default_factory=Environment)
    notices: list[str] = field(default_factory=list)
    earlier_jobs: int = 0
    """Jobs that used this directory before. All else is the last job's, apart from their findings."""
    earlier_findings: list[Finding] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    nodes: list[NodeSummary] = field(default_factory=list)
    unseen_ranks: list[int] = field(default_factory=list)
    """Ranks of the job that are in none of the directories."""
    learning: Learning = field(default_factory=Learning)
    restarts: list[Resumption] = field(default_factory=list)
    gave_up: Restart | None = None
    kept_share: float | None = None
    checkpoint: LastGood | None = None
    name: str = ""
    model: str | None = None
    dataset: str | None = None
    output_dir: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """The main ones."""
    steps: int = 0
    """Finished, by the role that leads them. One that ran twice counts once."""
    times: list[RoleTimes] = field(default_factory=list)
    """That role's first."""
    advice: list[Advice] = field(default_factory=list)

    @property
    def description(self) -> Description:
        return Description(self.name, self.model, self.dataset, self.output_dir, self.settings)

    def ranks_by_role(self) -> dict[str | None, list[RankSummary]]:
        return {role: list(ranks) for role, ranks in groupby(self.ranks, lambda rank: rank.role)}
