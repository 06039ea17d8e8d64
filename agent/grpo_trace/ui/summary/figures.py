"""What a report says of a run. This is also the object that `--json` prints."""

from dataclasses import dataclass, field
from itertools import groupby

from grpo_trace.diagnosis.learning.progress import Progress
from grpo_trace.store import layout
from grpo_trace_model.checkpoints import Way
from grpo_trace_model.description import Description
from grpo_trace_model.findings import Finding
from grpo_trace_model.host import Driver, Host
from grpo_trace_model.restarts import Restart, Resumption

BETWEEN_PHASES = "other"
IDLE = "idle"
"""A worker's time with no call to run."""


@dataclass(slots=True)
class Seconds:
    own: float = 0.0
    waited: float = 0.0

    def add(self, own: float, waited: float) -> None:
        self.own += own
        self.waited += waited


@dataclass
class RankSummary:
    rank: int
    steps: int = 0
    """Finished."""
    last_step: int | None = None
    last_phase: str | None = None
    tokens: int = 0
    startup: dict[str, Seconds] = field(default_factory=dict)
    phases: dict[str, Seconds] = field(default_factory=dict)
    """From the first step on."""
    node: str = ""
    role: str | None = None
    """None in a job with one world."""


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

    @property
    def description(self) -> Description:
        return Description(self.name, self.model, self.dataset, self.output_dir, self.settings)

    def ranks_by_role(self) -> dict[str | None, list[RankSummary]]:
        return {role: list(ranks) for role, ranks in groupby(self.ranks, lambda rank: rank.role)}
