"""Metrics of each rank's present: its step, its state, its silence and its collectives."""

from collections import defaultdict

from grpo_trace.sinks.exported import rank_labels
from grpo_trace.sinks.metrics.instruments import Instruments, LabelLimit, Labels
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import RankId
from grpo_trace_model.observations import Heartbeat, ProcessSeen
from grpo_trace_model.peer_comparison import Standing
from grpo_trace_model.phases import BETWEEN_PHASES, IDLE, SHUTDOWN

MAX_GROUPS = 16
# What a rank is doing, as the number that `grpo.rank.state` gives. Dashboards depend on the numbers: only append.
STATES = (
    BETWEEN_PHASES,
    "waiting",
    "stalled",
    "stopped",
    "ended",
    "startup",
    "plugin_import",
    "rendezvous",
    "model_load",
    "resume",
    "dataset",
    "rollout",
    "tool",
    "weight_sync",
    "offload",
    "reward",
    "resample",
    "logprobs",
    "forward",
    "backward",
    "optimizer",
    "log",
    "evaluate",
    "checkpoint",
    SHUTDOWN,
    "update",
    IDLE,
)


def state_of(beat: Heartbeat, is_culprit: bool, is_held_up: bool) -> int:
    """The last two are what open findings of stalls say of the rank."""
    if beat.state in ("stopped", "traced"):
        return STATES.index("stopped")
    if is_culprit:
        return STATES.index("stalled")
    if beat.at_rest:
        return STATES.index(IDLE)
    if is_held_up or beat.in_collective:
        return STATES.index("waiting")
    return STATES.index(beat.phase if beat.phase in STATES else BETWEEN_PHASES)


class RankMetrics:
    def __init__(self, make: Instruments) -> None:
        self._step = make.gauge("grpo.rank.step", "{step}", "The step under way")
        self._state = make.gauge("grpo.rank.state", "", "The rank's phase, or that it waits or is stalled, as a number")
        self._silence = make.gauge("grpo.rank.silence", "s", "Time since the rank last made progress")
        self._enqueued = make.gauge("grpo.collective.enqueued", "{collective}", "The last collective enqueued")
        self._completed = make.gauge("grpo.collective.completed", "{collective}", "The last collective completed")
        self._lag = make.gauge(
            "grpo.collective.lag", "{collective}", "Collectives in which ranks of any node wait for this one"
        )
        self._node = make.shared["grpo.node"]
        self._ranks: dict[int, RankId] = {}
        self._groups: defaultdict[RankId, LabelLimit] = defaultdict(lambda: LabelLimit(MAX_GROUPS))
        self._members: dict[tuple[RankId, str], Labels] = {}
        self._stalls: dict[str, Finding] = {}

    def seen(self, process: ProcessSeen) -> None:
        rank = None
        if process.role == "rank" and process.rank is not None:
            rank = RankId(process.rank_role, process.rank)
        if self._ranks.get(process.pid) != rank:
            self.ended(process.pid)
        if rank is not None:
            self._ranks[process.pid] = rank

    def ended(self, pid: int) -> None:
        """How far it got stays true; its silence does not."""
        rank = self._ranks.pop(pid, None)
        if rank is not None and rank not in self._ranks.values():
            self._silence.set(None, rank_labels(rank))
            self._state.set(STATES.index("ended"), rank_labels(rank))

    def heartbeat(self, beat: Heartbeat) -> None:
        rank = self._ranks.get(beat.pid)
        if rank is None:
            return
        stalls = [stall for stall in self._stalls.values() if stall.concerns(rank.role)]
        is_culprit = any(rank.number in stall.ranks or (self._node, beat.pid) in stall.workers for stall in stalls)
        is_held_up = any(rank.number in stall.waiting for stall in stalls)
        self._state.set(state_of(beat, is_culprit, is_held_up), rank_labels(rank))
        self._silence.set(0.0 if beat.at_rest else beat.silence, rank_labels(rank))
        if beat.step is not None:
            self._step.set(beat.step, rank_labels(rank))
        for progress in beat.collectives or ():
            if self._groups[rank].admits(progress.group):
                labels: Labels = {**rank_labels(rank), "grpo.collective.group": progress.group}
                self._members[rank, progress.group] = labels
                self._enqueued.set(progress.enqueued, labels)
                self._completed.set(progress.completed, labels)

    def standing(self, standing: Standing) -> None:
        lags = {(RankId(lag.role, lag.rank), lag.group): lag.collectives for lag in standing.lags}
        for member, labels in self._members.items():
            self._lag.set(lags.get(member, 0), labels)

    def finding(self, finding: Finding) -> None:
        self._stalls.pop(finding.id, None)
        if finding.kind == "stall" and finding.is_alarm and finding.status == "open":
            self._stalls[finding.id] = finding
