"""The state of a job, built from its observations. The rules, the hub, `top` and the report all read this one.

Of each kind of observation the newest counts, whatever order they arrive in.
"""

import copy
import math
from collections import defaultdict, deque
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import msgspec

from grpo_trace.diagnosis.chain import Chain, follow
from grpo_trace.diagnosis.checkpoints.state import CheckpointState
from grpo_trace.diagnosis.consistency.state import ConsistencyState
from grpo_trace.diagnosis.history import GpuHistory, PhaseHistory, RankHistory
from grpo_trace.diagnosis.learning.effects import Effects
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.logs.state import LogState
from grpo_trace.diagnosis.restarts.state import RestartState
from grpo_trace.diagnosis.rule_errors import RuleErrors
from grpo_trace.diagnosis.worker_numbers import WorkerNumbers
from grpo_trace_model import observations as seen
from grpo_trace_model.evidence import Evidence
from grpo_trace_model.findings import Finding
from grpo_trace_model.journal import Facts
from grpo_trace_model.nodes import ContactLost, HubLost, NodePlaced, Placement
from grpo_trace_model.observation import DEFAULT_ROLE, Observation, ProcessObservation, RankObservation
from grpo_trace_model.restarts import JobRestarted, RestartPrepared, RestartRefused
from grpo_trace_model.signals import UpdateSeen
from grpo_trace_model.stacks import Frame
from grpo_trace_model.visibility import SIDECAR, Visibility
from grpo_trace_model.workers import Worker

_Seen = TypeVar("_Seen", bound=Observation)
_FRESH_SECONDS = 6
_EXCEPTIONS_KEPT = 16
_REMOVALS_KEPT = 64
_UNWINDING_SECONDS = 2
# An agent that died is back within this time, and until then its last report stands.
_RESTART_SECONDS = 5
_WIND_DOWN_SECONDS = 60
_REPLACED_SECONDS = 120
LOST_SECONDS = 30
"""A node reports every few seconds. One that has been silent for this long is not being heard."""
# Most of what the hub hears is of these kinds. They name no attempt, and concern only one process or GPU.
PASSING_KINDS = frozenset({seen.Heartbeat, seen.StackSample, Evidence, seen.GpuSample, seen.ChildMemory})
_WITH_A_STEP = (seen.Heartbeat, seen.ExceptionSeen, seen.ExitSnapshot)


def _newer(old: _Seen | None, new: _Seen) -> _Seen:
    return new if old is None or new.time >= old.time else old


@dataclass(eq=False, slots=True)
class ProcessState:
    node: str
    pid: int
    identity: seen.ProcessSeen | None = None
    facts: Facts = field(default_factory=Facts)
    heartbeat: seen.Heartbeat | None = None
    phase_began: float = 0.0
    """The phase of the last heartbeat began no later than this."""
    fatal: seen.ExceptionSeen | None = None
    exceptions: deque[seen.ExceptionSeen] = field(default_factory=lambda: deque(maxlen=_EXCEPTIONS_KEPT))
    """The latest that did not end it."""
    exit_snapshot: seen.ExitSnapshot | None = None
    ended: seen.ProcessEnded | None = None
    checkpoint: seen.CheckpointSaved | None = None
    stopped_since: float | None = None
    sample: seen.StackSample | None = None
    history: RankHistory = field(default_factory=RankHistory)
    evidence: Evidence | None = None
    """Only what was gathered during the present silence."""
    last_evidence: Evidence | None = None
    follows: bool = False
    """It is a worker that counts no steps, and has been given the controller's."""
    is_charged: bool = False
    """It is a worker whose death or exception has cost the job something. `worker_failures` sets this and the next."""
    passes_on: "ProcessState | None" = None
    """The worker whose failure this driver has died of."""
    removed_a_group_at: tuple[float, ...] = ()
    _chain: Chain | None = None
    _awaited: frozenset[str] = frozenset()
    _last_quiet: seen.Heartbeat | None = None

    @property
    def rank(self) -> int | None:
        return self.identity.rank if self.identity else None

    @property
    def role(self) -> str:
        return self.identity.rank_role if self.identity else DEFAULT_ROLE

    @property
    def has_rank(self) -> bool:
        return self.identity is None or self.identity.has_rank

    @property
    def worker(self) -> Worker | None:
        return self.identity.worker if self.identity else None

    @property
    def serves_calls(self) -> bool:
        """It is an actor, or runs tasks."""
        return self.worker is not None and self.worker.kind != "driver"

    @property
    def counts_steps(self) -> bool:
        return self.step is not None and not self.follows

    @property
    def is_resting(self) -> bool:
        return self.heartbeat is not None and self.heartbeat.at_rest

    @property
    def silence(self) -> float:
        """As last reported. It is never extrapolated: a silent sidecar is no sign of a silent rank."""
        return self.heartbeat.silence if self.heartbeat else 0.0

    @property
    def heard(self) -> float:
        """The time of its last heartbeat."""
        return self.heartbeat.time if self.heartbeat else 0.0

    @property
    def stands_still(self) -> bool:
        return self.heartbeat is not None and self.heartbeat.stands_still

    @property
    def phase(self) -> str | None:
        return self.heartbeat.phase if self.heartbeat else None

    @property
    def step(self) -> int | None:
        return self.heartbeat.step if self.heartbeat else None

    @property
    def last_moment(self) -> seen.ExceptionSeen | seen.ExitSnapshot | seen.Heartbeat | None:
        """Where it failed or ended, or else where it was last seen."""
        return self.fatal or self.exit_snapshot or self.heartbeat

    @property
    def is_stopped(self) -> bool:
        return self.stopped_since is not None

    @property
    def chain(self) -> Chain | None:
        if self.evidence is None:
            return None
        if self._chain is None:
            self._chain = follow(self.evidence.processes, self._awaited)
        return self._chain

    def focus_on(self, awaited: AbstractSet[str]) -> None:
        """Its chain is to begin at those of its calls that somebody waits for."""
        own = frozenset(call.task for call in (self.heartbeat.calls if self.heartbeat else ()) if call.task in awaited)
        if own != self._awaited:
            self._awaited, self._chain = own, None

    @property
    def has_failed(self) -> bool:
        """A worker's exit code says nothing: its runtime ends it in many ways when it is done with it."""
        return self.is_charged if self.serves_calls else self.fatal is not None or bool(self.ended and self.ended.code)

    def source_of(self, frame: Frame | None) -> str:
        lines = self.evidence.sources if self.evidence and frame else ()
        return next((line.text for line in lines if frame and (line.file, line.line) == (frame.file, frame.line)), "")

    def just_before(self, failure: float) -> "ProcessState":
        """A copy as it stood before a failure, whose unwinding looks like progress."""
        earlier = copy.copy(self)
        if self.has_failed:
            earlier.ended = None
        if self._last_quiet and failure - self._last_quiet.time < 2 * _UNWINDING_SECONDS:
            earlier.heartbeat = self._last_quiet
            earlier._update_evidence()
        return earlier

    def observe(self, observation: ProcessObservation) -> None:
        match observation:
            case seen.Heartbeat():
                self._observe_heartbeat(observation)
            case Evidence() if self.worker and self.evidence and follow(observation.processes).end.is_unread:
                pass  # the last look of this silence says more
            case Evidence():
                self.last_evidence = _newer(self.last_evidence, observation)
                self._chain = None
                self._update_evidence()
            case seen.StackSample():
                self.sample = observation
            case seen.ProcessSeen():
                self.identity = _newer(self.identity, observation)
            case seen.ProcessFacts():
                if observation.facts.groups_removed != self.facts.groups_removed:
                    self.removed_a_group_at = (*self.removed_a_group_at[-_REMOVALS_KEPT:], observation.time)
                self.facts = observation.facts
            case seen.ExceptionSeen() if observation.raised.fate == "fatal":
                self.fatal = self.fatal or observation
            case seen.ExceptionSeen():
                self.exceptions.append(observation)
            case seen.ExitSnapshot():
                self.exit_snapshot = observation
            case seen.ProcessEnded() if self.ended is None or self.ended.code is None:
                self.ended = observation
                exiting = self.exit_snapshot.exiting if self.exit_snapshot else None
                if observation.code is None and exiting and self.serves_calls:  # no parent will tell the code
                    self.ended = seen.ProcessEnded(time=observation.time, pid=self.pid, code=exiting.code)
            case seen.CheckpointSaved():
                self.checkpoint = _newer(self.checkpoint, observation)

    def _observe_heartbeat(self, beat: seen.Heartbeat) -> None:
        last = self.heartbeat
        if last and last.silence > beat.silence + _UNWINDING_SECONDS:
            self._last_quiet = last
        if last and beat.time < last.time:
            return
        self.heartbeat = beat
        if beat.state != "stopped":
            self.stopped_since = None
        elif not self.stopped_since:
            self.stopped_since = beat.time
        # Entering a phase is progress, so the phase has lasted at least as long as the silence.
        began = beat.time - beat.silence
        if beat.outer_phase == beat.phase:
            began = min(began, beat.time - beat.outer_age)
        if last is None or last.phase != beat.phase or last.step != beat.step or began < self.phase_began:
            self.phase_began = began
        self._update_evidence()

    def _update_evidence(self) -> None:
        last, beat = self.last_evidence, self.heartbeat
        self.evidence = last if last and beat and last.time >= beat.time - beat.silence else None


@dataclass
class NodeState:
    start: seen.NodeStarted | None = None
    driver: seen.GpusFound | None = None
    memory: deque[seen.HostSample] = field(default_factory=lambda: deque(maxlen=20))
    gpus: dict[str, GpuHistory] = field(default_factory=dict)
    placed: NodePlaced | None = None
    placed_at: float = math.inf
    world_size: int | None = None
    """As its ranks of the present attempt have it."""
    last_digest: seen.StepDigest | None = None
    """The last that said how many steps the job has."""
    heard: float = -math.inf
    lost: ContactLost | None = None
    ended: seen.JobEnded | None = None

    @property
    def placement(self) -> Placement:
        return self.placed.placement if self.placed else Placement()

    @property
    def gone_at(self) -> float:
        return min((going.time for going in (self.ended, self.lost) if going), default=math.inf)


@dataclass
class RoleState:
    """What is kept apart for each role, since its ranks compare only with each other."""

    attempt: int = 0
    phases: PhaseHistory = field(default_factory=PhaseHistory)
    learning: LearningState = field(default_factory=LearningState)
    effects: Effects = field(default_factory=Effects)
    consistency: ConsistencyState = field(default_factory=ConsistencyState)
    before_failure: dict[int, ProcessState] | None = None


@dataclass
class JobState:
    """`ranks`, and all that is known by a rank's number, are those of `role`. `of_role` gives another role's."""

    keeps_history: bool = True
    """Only the rules compare the present with the past. A reader of a stored run is faster without it."""
    visibility: Visibility = SIDECAR
    now: float = 0.0
    attempt: int = 0
    role: str = DEFAULT_ROLE
    stall_after: float | None = None
    kill_on_stall: bool = False
    ignored: frozenset[str] = frozenset()
    """The causes that `--ignore` names on any node."""
    nodes: dict[str, NodeState] = field(default_factory=dict)
    processes: dict[tuple[str, int], ProcessState] = field(default_factory=dict)
    _by_role: defaultdict[str, RoleState] = field(default_factory=lambda: defaultdict(RoleState))
    logs: LogState = field(default_factory=LogState)
    checkpoints: CheckpointState = field(default_factory=CheckpointState)
    signalled: seen.JobSignalled | None = None
    ended: seen.JobEnded | None = None
    """Once it has on every node that can be heard. The first that failed stands for all."""
    failed_end: seen.JobEnded | None = None
    """The first node of this attempt whose command failed. The others may hang on."""
    hub_lost: HubLost | None = None
    """Only in the view of an agent that is cut off."""
    open_findings: tuple[Finding, ...] = ()
    is_being_killed: bool = False
    problems: RuleErrors = field(default_factory=RuleErrors)
    controller: ProcessState | None = None
    trained_role: str | None = None
    """The role that trains on the controller's rollouts. The two share their history of learning."""
    restarts: RestartState = field(default_factory=RestartState)
    numbers: WorkerNumbers = field(default_factory=WorkerNumbers)
    _next_forgetting: float = 0.0

    @cached_property
    def roles(self) -> dict[str, dict[int, ProcessState]]:
        """Each role's ranks of its present attempt, ended or not."""
        roles: dict[str, dict[int, ProcessState]] = {}
        members = list(filter(self.is_current_rank, self.processes.values()))
        worlds = {process.role for process in members if process.has_rank}
        # Of two with one number the later counts, unless the job has failed of the earlier.
        for process in sorted(members, key=lambda process: process.is_charged):
            if process.has_rank or process.role not in worlds:
                roles.setdefault(process.role, {})[process.rank or 0] = process
        return {role: dict(sorted(ranks.items())) for role, ranks in roles.items()}

    def of_role(self, role: str) -> "JobState":
        """The job at this moment, as the rules see it when they judge that role. It is for reading only."""
        view = replace(self, role=role, attempt=self._by_role[role].attempt)
        view.open_findings = tuple(finding for finding in self.open_findings if finding.concerns(role))
        view.roles = self.roles
        return view

    @property
    def ranks(self) -> dict[int, ProcessState]:
        return self.roles.get(self.role, {})

    def ranks_meant_by(self, finding: Finding) -> dict[int, ProcessState]:
        """Those among which its `ranks` and `waiting` count."""
        return self.roles.get(finding.role or self.role, {})

    @cached_property
    def all_ranks(self) -> list[ProcessState]:
        return [process for ranks in self.roles.values() for process in ranks.values()]

    @cached_property
    def ranks_by_node(self) -> dict[str, list[ProcessState]]:
        """Of all roles."""
        nodes: dict[str, list[ProcessState]] = {}
        for process in self.all_ranks:
            nodes.setdefault(process.node, []).append(process)
        return nodes

    @property
    def phases(self) -> PhaseHistory:
        return self._by_role[self.role].phases

    @property
    def learning(self) -> LearningState:
        return self._by_role[self.role].learning

    @property
    def learning_of_rollouts(self) -> LearningState:
        return self._by_role[self.controller.role if self.controller else self.role].learning

    @property
    def effects(self) -> Effects:
        return self._by_role[self.role].effects

    @property
    def consistency(self) -> ConsistencyState:
        return self._by_role[self.role].consistency

    @property
    def before_failure(self) -> dict[int, ProcessState] | None:
        """The ranks as they stood when the first of this attempt failed."""
        return self._by_role[self.role].before_failure

    @property
    def failed_ranks(self) -> list[ProcessState]:
        return [p for p in self.ranks.values() if (p.fatal or p.ended) and p.has_failed]

    @property
    def stall_alarms(self) -> list[Finding]:
        return [finding for finding in self.open_findings if finding.kind == "stall" and finding.is_alarm]

    def is_current_rank(self, process: ProcessState) -> bool:
        identity = process.identity
        if identity is None or identity.rank is None:
            return False
        return identity.attempt == self._by_role[identity.rank_role].attempt

    @property
    def is_winding_down(self) -> bool:
        return self.signalled is not None and self.now - self.signalled.time < _WIND_DOWN_SECONDS

    @property
    def out_of_touch(self) -> frozenset[str]:
        """The nodes whose last reports no longer stand for their ranks."""
        lost = ((name, node.lost) for name, node in self.nodes.items() if node.lost)
        return frozenset(name for name, loss in lost if self.now - loss.time >= _RESTART_SECONDS)

    @property
    def launchers(self) -> list[ProcessState]:
        """The job's other processes, the command among them."""
        return [p for p in self.processes.values() if p.identity and p.identity.rank is None]

    @cached_property
    def world_size(self) -> int:
        sizes = (process.identity.world_size or 0 for process in self.ranks.values() if process.identity)
        return max(max(sizes, default=0), max(self.ranks, default=-1) + 1)

    @property
    def sees_every_rank(self) -> bool:
        ranks = self.ranks.values()
        fresh = (
            p.ended or p.is_resting or (p.heartbeat and self.now - p.heartbeat.time < _FRESH_SECONDS) for p in ranks
        )
        return len(ranks) == self.world_size and all(fresh)

    @property
    def gpus(self) -> list[GpuHistory]:
        """Apart from those of other roles."""
        gpus = (gpu for node in self.nodes.values() for gpu in node.gpus.values())
        return [gpu for gpu in gpus if gpu.role == self.role or not gpu.ranks]

    def gpu_of(self, rank: int) -> GpuHistory | None:
        gpus = self.nodes[self.ranks[rank].node].gpus.values() if rank in self.ranks else self.gpus
        return next((gpu for gpu in gpus if gpu.role == self.role and rank in gpu.ranks), None)

    @property
    def total_steps(self) -> int | None:
        digests = [node.last_digest for node in self.nodes.values() if node.last_digest]
        return max(digests, key=lambda digest: digest.time).total_steps if digests else None

    @property
    def first_end(self) -> seen.JobEnded | None:
        """Of the first node whose command failed, or else of the first that ended. Others may still run."""
        ends = [node.ended for node in self.nodes.values() if node.ended]
        return min(ends, key=lambda end: (not end.code, end.time), default=None)

    @property
    def is_over(self) -> bool:
        """Like `ended`, for a reader that no hub tells of lost nodes: one that fell silent before the end is lost."""
        ends = [node.heard for node in self.nodes.values() if node.ended and not node.ended.may_restart]
        if not ends:
            return False
        lost_before = max(ends) - LOST_SECONDS
        return all(node.ended or node.heard < lost_before for node in self.nodes.values())

    def hear(self, node_name: str, time: float) -> NodeState:
        """Notes that the node was alive at that time."""
        node = self.nodes.get(node_name)
        if node is None:
            node = self.nodes[node_name] = NodeState()
            self.ended = None
        if time > node.heard:
            node.heard = time
        if node.lost and time > node.lost.time:
            node.lost = None
            self._update_end()
        return node

    def observe(self, node_name: str, observation: Observation) -> None:
        if type(observation) is ContactLost:
            self._lose(observation)
            return
        node = self.hear(node_name, observation.time)
        if type(observation) not in PASSING_KINDS:
            observation = self.numbers.renumbered(node_name, observation)
        if self.keeps_history and type(observation) not in PASSING_KINDS:
            if type(observation) is UpdateSeen and self.trained_role is None:
                self._share_learning(observation.rank_role)
            role = self._by_role[self._role_of(node_name, observation)]
            for state in (role.learning, role.effects, role.consistency, self.logs):
                state.observe(observation)
            self.checkpoints.observe(node_name, observation)
        match observation:
            case ProcessObservation():
                self._observe_process(node_name, observation)
            case seen.GpuSample(gpu=gpu):
                if gpu.uuid not in node.gpus:
                    node.gpus[gpu.uuid] = GpuHistory(gpu)
                node.gpus[gpu.uuid].add(observation)
            case seen.NodeStarted():
                node.start = observation
                self.stall_after = max(filter(None, (self.stall_after, observation.stall_after)), default=None)
                self.kill_on_stall = self.kill_on_stall or observation.kill_on_stall
                self.ignored = self.ignored.union(observation.ignored)
            case NodePlaced():
                node.placed, node.placed_at = observation, min(node.placed_at, observation.time)
            case seen.GpusFound():
                node.driver = observation
            case seen.HostSample():
                node.memory.append(observation)
            case seen.JobSignalled():
                self.signalled = observation
            case seen.JobEnded():
                node.ended = observation
                self.is_being_killed = self.is_being_killed or observation.killed
                self.failed_end = self.failed_end or (observation if observation.code else None)
                self._update_end()
            case JobRestarted() if self.restarts.is_new(node_name, observation):
                self.restarts.observe(node_name, observation)
                self._begin_launch(node_name, observation)
            case RestartPrepared() | RestartRefused():
                self.restarts.observe(node_name, observation)
            case seen.Notice(topic="nested" | "no_restarts"):
                self.restarts.is_off = True

    def _begin_launch(self, node: str, restarted: JobRestarted) -> None:
        """All of the node's processes are gone, and its new command is the first of every role's next attempt."""
        attempt = restarted.plan.restart.attempt
        command = seen.ProcessSeen(time=restarted.time, pid=restarted.pid, role="launcher", command="", attempt=attempt)
        self.processes = {key: process for key, process in self.processes.items() if process.node != node}
        for name in {self.role, *self._by_role}:
            self._begin_attempt(name, attempt)
            role = self._by_role[name]
            for state in (role.learning, role.effects, role.consistency):
                state.observe(command)
        self.regroup()
        if self.controller and self.controller.node == node:
            self.controller = None
        self.nodes[node].ended = None
        ends = [each.ended for each in self.nodes.values() if each.ended]
        self.is_being_killed = any(end.killed for end in ends)
        self.failed_end = next((end for end in ends if end.code), None)
        self._update_end()

    def _share_learning(self, name: str) -> None:
        if self.controller and self.controller.role != name:
            controllers, trained = self._by_role[self.controller.role], self._by_role[name]
            trained.learning, trained.effects, self.trained_role = controllers.learning, controllers.effects, name

    def _in_controllers_step(self, process: ProcessState, observation: ProcessObservation) -> ProcessObservation:
        """A worker that is stuck stays in its step, even if the controller goes on without it."""
        if not (self.controller and process.serves_calls) or not isinstance(observation, _WITH_A_STEP):
            return observation
        if observation.step is not None:
            process.follows = False
            return observation
        process.follows = True
        is_stuck = process.silence > _FRESH_SECONDS and not process.is_resting
        return msgspec.structs.replace(observation, step=process.step if is_stuck else self.controller.step)

    def _role_of(self, node: str, observation: Observation) -> str:
        if isinstance(observation, RankObservation | seen.ProcessSeen):
            return self.role if observation.rank is None else observation.rank_role
        if isinstance(observation, ProcessObservation):
            process = self.processes.get((node, observation.pid))
            if process and process.rank is not None:
                return process.role
        return self.role

    def _lose(self, loss: ContactLost) -> None:
        node = self.nodes.get(loss.node)
        if node and node.heard <= loss.time:
            node.lost = loss
            self._update_end()

    def _update_end(self) -> None:
        is_over = all(node.ended or node.lost for node in self.nodes.values())
        ends = [node.ended for node in self.nodes.values() if node.ended] if is_over else []
        self.ended = (self.failed_end or max(ends, key=lambda end: end.time)) if ends else None

    def _observe_process(self, node: str, observation: ProcessObservation) -> None:
        key = (node, observation.pid)
        if type(observation) is seen.ProcessSeen:
            self._begin_attempt(self._role_of(node, observation), observation.attempt)
            known = self.processes.get(key)
            if known and known.ended and known.ended.time < observation.time and known.identity:
                del self.processes[key]  # the pid has been used again
        process = self.processes.get(key) or self.processes.setdefault(key, ProcessState(*key))
        process.observe(self._in_controllers_step(process, observation))
        if process.facts.is_controller:
            self.controller = process
        if type(observation) is seen.ProcessSeen:
            self.regroup()
            if observation.worker:
                self._forget_replaced_workers(observation.time)
            if process.role != self.role and not self._has_ranks():
                self.role = next(iter(self.roles), self.role)
            if process.role == self.role and self.is_current_rank(process) and (observation.world_size or 0) > 1:
                self.nodes[node].world_size = observation.world_size
        elif type(observation) is seen.StepDigest and observation.total_steps:
            self.nodes[node].last_digest = observation
        if self.keeps_history:
            self._add_to_history(process, observation)

    def regroup(self) -> None:
        """After a change of who is in which role."""
        for stale in ("roles", "all_ranks", "ranks_by_node", "world_size"):
            vars(self).pop(stale, None)

    def _forget_replaced_workers(self, now: float) -> None:
        """A job may start a process for every task."""
        if now < self._next_forgetting:
            return
        self._next_forgetting = now + _REPLACED_SECONDS
        listed = set(self.all_ranks)
        for key, process in list(self.processes.items()):
            if (
                process.worker
                and process.ended
                and process not in listed
                and now - process.ended.time > _REPLACED_SECONDS
            ):
                del self.processes[key]

    def _has_ranks(self) -> bool:
        """Stops at the first, where `ranks` would sort the whole job again for each new process."""
        return any(each.role == self.role and self.is_current_rank(each) for each in self.processes.values())

    def _add_to_history(self, process: ProcessState, observation: ProcessObservation) -> None:
        if type(observation) is seen.StackSample:
            process.history.add_sample(observation)
        elif type(observation) is seen.ChildMemory:
            process.history.add_child_memory(observation)
        elif type(observation) is seen.StepDigest:
            process.history.add_step(observation)
            self._by_role[observation.rank_role].phases.add(observation)
            for gpu in self.nodes[process.node].gpus.values():
                gpu.add_step(observation)
        if (process.fatal or process.ended) and process.has_failed:
            self._note_failure(process, observation.time)

    def _note_failure(self, process: ProcessState, time: float) -> None:
        role = self._by_role[process.role]
        if role.before_failure is not None:
            return
        ranks = self.roles.get(process.role, {})
        if ranks.get(process.rank or 0) is process:
            self.set_first_failure(process.role, time)

    def set_first_failure(self, name: str, time: float | None) -> None:
        """Only the first time counts, until None says that the role has got over it."""
        role = self._by_role[name]
        if time is None:
            role.before_failure = None
        elif role.before_failure is None:
            role.before_failure = {rank: other.just_before(time) for rank, other in self.roles[name].items()}

    def _begin_attempt(self, name: str, attempt: int) -> None:
        """Attempts are numbered for the whole job, and each role is in the latest that it has begun."""
        role = self._by_role[name]
        if attempt <= role.attempt:
            return
        role.attempt, role.before_failure = attempt, None
        if attempt > self.attempt:
            self.attempt, self.signalled, self.failed_end = attempt, None, None
        if name == self.role:
            for node in self.nodes.values():
                node.world_size = None
        self.forget_ended_processes()

    def forget_ended_processes(self) -> None:
        """Apart from the ranks of the present attempt."""
        self.processes = {key: p for key, p in self.processes.items() if not p.ended or self.is_current_rank(p)}
