"""What sidecar, agent and hub say to each other. Each message is one line of JSON, and so is each stored report."""

from collections.abc import Callable
from typing import Any, Final

import msgspec

from grpo_trace_model import observations as seen
from grpo_trace_model.base import Record
from grpo_trace_model.batches import AnyOfBatches
from grpo_trace_model.checkpoints import AnyOfCheckpoints
from grpo_trace_model.consistency import AnyConsistency
from grpo_trace_model.evidence import Evidence
from grpo_trace_model.findings import Finding
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.journal import Facts
from grpo_trace_model.nodes import Alignment, AnyOfNodes, renumbered, shifted
from grpo_trace_model.numbers import Int64, Rank, Time
from grpo_trace_model.observation import DEFAULT_ROLE, Observation
from grpo_trace_model.peer_comparison import Standing
from grpo_trace_model.restarts import AnyOfRestarts, RestartOrder, Resumption
from grpo_trace_model.signals import AnySignal, EvaluationSeen
from grpo_trace_model.traces import JobStep, RankTrace

PROTOCOL_VERSION: Final = 1
UNREADABLE: Final = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""All that a decoder raises."""

AnyObservation = (
    seen.NodeStarted
    | seen.GpusFound
    | seen.ProcessSeen
    | seen.ProcessFacts
    | seen.Heartbeat
    | seen.StackSample
    | seen.StepDigest
    | seen.ChildMemory
    | seen.GpuSample
    | seen.HostSample
    | seen.ExceptionSeen
    | seen.WarningLogged
    | seen.CheckpointSaved
    | seen.ExitSnapshot
    | seen.ProcessEnded
    | seen.JobSignalled
    | seen.JobEnded
    | seen.Notice
    | Evidence
    | RankTrace
    | AnySignal
    | EvaluationSeen
    | AnyConsistency
    | AnyOfNodes
    | AnyOfBatches
    | AnyOfRestarts
    | AnyOfCheckpoints
)


class Report(Record, frozen=True):
    """What an agent has seen since its last report."""

    node: str
    sequence: Int64
    time: Time
    observations: tuple[Observation, ...]
    version: Int64 = PROTOCOL_VERSION


class Reply(Record, frozen=True):
    findings: tuple[Finding, ...] = ()
    """Those that are new or have changed."""
    steps: tuple[JobStep, ...] = ()
    sample: tuple[Rank, ...] = ()
    """Ranks whose stacks are wanted more often for a while."""
    kill: str = ""
    """The id of the finding for which the job is to be ended."""
    problems: tuple[str, ...] = ()
    standing: Standing = Standing()
    controlled: tuple[JobStep, ...] = ()
    """The latest steps of the job's controller, on the hub's clock."""
    launch: Int64 = 0
    """How many restarts the hub knows of. An order to kill is not meant for a later launch."""
    restart: RestartOrder | None = None


class AgentHealth(Record, frozen=True):
    """What an agent says of itself, for its metrics. It is not stored."""

    sidecars: int = 0
    """Running now."""
    sidecar_restarts: int = 0
    hub_connected: bool = True
    """False only while the job's hub should be there and does not answer."""
    reports_waiting: int = 0
    """Held for the hub."""
    reports_dropped: int = 0
    """Lost to the hub or the run directory because a backlog was full."""
    restarts: tuple[Resumption, ...] = ()
    kept_share: float | None = None


class Assignment(Record, frozen=True):
    """What a sidecar is to watch."""

    pid: int
    rank: int | None
    attempt: int = 0
    traced_until: float = 0.0
    """An earlier sidecar has sent the spans up to this time."""
    last_beat: seen.Heartbeat | None = None
    """An earlier sidecar's. Progress seen from outside is in no journal, and died with that one."""
    facts: Facts = msgspec.field(default_factory=Facts)
    role: str = DEFAULT_ROLE
    is_worker: bool = False
    """It runs remote calls, and rests between them."""
    has_rank: bool = True

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that every `RankObservation` of it has."""
        place = {"rank_role": self.role, "rank": self.rank, "has_rank": self.has_rank}
        return {"pid": self.pid, **place, "attempt": self.attempt}


class Order(Record, frozen=True, tag=True):
    """From the agent to a sidecar."""


class Cut(Order, frozen=True):
    """Send the open spans as they stand, and save the recorder's dump in `folder`."""

    finding: str
    folder: str


class SampleOften(Order, frozen=True):
    seconds: float


class ShowGpu(Order, frozen=True):
    gpu: GpuState


class FollowSteps(Order, frozen=True):
    """For a worker that counts no steps: cut its spans by these."""

    steps: tuple[JobStep, ...]


class Stop(Order, frozen=True):
    pass


class _RawReport(Report, frozen=True):
    observations: tuple[msgspec.Raw, ...]  # type: ignore[assignment]


class _KnownReport(Report, frozen=True):
    observations: tuple[AnyObservation, ...]


class _Tagged(Record, frozen=True):
    type: str


_ENCODER = msgspec.json.Encoder()
_OBSERVATION: msgspec.json.Decoder[Any] = msgspec.json.Decoder(AnyObservation)
_REPORT = msgspec.json.Decoder(_KnownReport)
_KNOWN_KINDS = {kind.__struct_config__.tag for kind in AnyObservation.__args__}


def encode(message: Record) -> bytes:
    return _ENCODER.encode(message) + b"\n"


def decode_observation(line: bytes | msgspec.Raw) -> Observation:
    observation: Observation = _OBSERVATION.decode(line)
    return observation


def decode_order(line: bytes) -> Order:
    order: Order = msgspec.json.decode(line, type=Cut | SampleOften | ShowGpu | FollowSteps | Stop)
    return order


def decode_report(line: bytes | msgspec.Raw, on_skip: Callable[[str], None] = lambda _: None) -> Report:
    """An observation that cannot be read costs no other. `on_skip` is given its kind if that is unknown, or else ``."""
    try:
        return Report(*msgspec.structs.astuple(_REPORT.decode(line)))
    except msgspec.ValidationError:
        raw = msgspec.json.decode(line, type=_RawReport)
    observations = []
    for item in raw.observations:
        kind = ""
        try:
            kind = msgspec.json.decode(item, type=_Tagged).type
            observations.append(decode_observation(item))
        except UNREADABLE:
            on_skip("" if kind in _KNOWN_KINDS else kind)
    return Report(raw.node, raw.sequence, raw.time, tuple(observations), raw.version)


def aligned(report: Report, alignment: Alignment) -> Report:
    """With the hub's name for the node, on the hub's clock, and with the job's numbers of attempts."""
    offset, attempts = alignment.clock_offset, {own: job for own, job in alignment.attempts if own != job}
    observations = report.observations
    if offset or attempts:
        observations = tuple(renumbered(shifted(each, offset), attempts) for each in observations)
    return Report(alignment.node, report.sequence, round(report.time + offset, 6), observations, report.version)
