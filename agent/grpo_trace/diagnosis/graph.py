"""The waits between ranks, followed to their ends.

A collective is a vertex of its own, between the ranks that wait in it and those missing from it, so the graph has
no more edges than ranks and groups. So is a send with its receive. On a GPU a rank only enqueues these, so it is also
missing from one that is queued behind another wait or behind a kernel of its own.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

from grpo_trace import frameworks
from grpo_trace.diagnosis.chain import peers
from grpo_trace.diagnosis.code import is_framework, is_synchronizing, is_users, matches
from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace_model.collectives import DEFAULT_GROUP, UNFINISHED_KEPT, GroupProgress

_Fact = TypeVar("_Fact")
_Vertex = TypeVar("_Vertex")


# Until a rank has been quiet this long, its numbers may be behind what it is doing.
_SETTLED_SECONDS = 1.0
# Long enough for a dead or stuck sidecar to have been replaced.
_STALE_SECONDS = 45.0
# With NCCL a rank waits for a collective wherever it next needs the GPU, which looks like any of these.
_MAY_HIDE_A_COLLECTIVE = ("running", "futex", "poll", "unknown")


class CollectiveOp(NamedTuple):
    """One collective of one group."""

    group: str
    sequence: int


UNRECORDED = CollectiveOp("", 0)
"""Any wait for other ranks that the recorder does not show: the rendezvous, a communicator's set-up, gloo's receive."""


class Transfer(NamedTuple):
    """A send and its receive."""

    group: str
    sender: int
    receiver: int


Op = CollectiveOp | Transfer
Vertex = int | Op
Vertices = AbstractSet[Vertex]
_NOTHING: Vertices = frozenset()
_ONLY_UNRECORDED: Vertices = frozenset({UNRECORDED})


class WaitRoot(Struct, frozen=True, gc=False):
    """An end of the graph, and all that it holds up."""

    shape: Literal["rank", "collective", "cycle", "unobserved", "unclear"]
    """A rank that waits for no other; a collective that all have entered; ranks that wait for each other; ranks that
    we do not see; or ranks of which we cannot tell whether they wait."""
    ranks: tuple[int, ...]
    waiting: tuple[int, ...]
    op: Op | None = None
    """The collective or transfer that all have entered, or one from which `ranks` are missing."""

    @property
    def seen_ranks(self) -> tuple[int, ...]:
        return () if self.shape == "unobserved" else self.ranks

    def last_to_stop(self, ranks: Mapping[int, ProcessState]) -> ProcessState | None:
        """The process whose silence stands for the root's: of those in it, or else of those that it holds up."""
        if len(self.ranks) == 1 and self.shape == "rank" and not ranks[self.ranks[0]].ended:
            return ranks[self.ranks[0]]
        for numbers in (self.seen_ranks, self.waiting):
            alive = [ranks[n] for n in numbers if n in ranks and ranks[n].heartbeat and not ranks[n].ended]
            if alive:
                return min(alive, key=lambda process: (process.stands_still, process.silence))
        return None


class WaitGraph:
    def __init__(self, ranks: Mapping[int, ProcessState], world_size: int, out_of_touch: Container[str] = ()) -> None:
        self.ranks = ranks
        self._out_of_touch = out_of_touch
        self._latest = max([process.heartbeat.time for process in ranks.values() if process.heartbeat], default=0.0)
        self._world = _all_ranks(world_size)
        self._observed = {rank for rank, process in ranks.items() if self._is_observed(process)}
        self._facts: dict[Hashable, Any] = {}
        self._edges: dict[Vertex, Vertices] = {}
        self._held_up: dict[frozenset[Vertex], tuple[int, ...]] = {}
        self._inferred: set[Op] = set()
        for rank, process in ranks.items():
            self._edges[rank] = self._awaited_by(rank, process)
        self.behind_on_device = self._find_ranks_behind_on_device()
        """Ranks whose GPU has not got as far as an operation that they and all their peers have enqueued."""
        self._add_waits_inside_engine()
        if any(UNRECORDED in targets for targets in self._edges.values()):
            self._edges[UNRECORDED] = self._missing_from_the_unrecorded()
        self._waiters: dict[Vertex, set[Vertex]] = defaultdict(set)
        for vertex, targets in self._edges.items():
            for target in targets:
                self._waiters[target].add(vertex)
        self._add_waits_for_members_held_elsewhere()

    def once(self, find: Callable[..., _Fact], *given: Hashable) -> _Fact:
        """`find(graph, *given)`, for what takes a look at every rank and may be asked for every rank."""
        key = (find, given)
        if key not in self._facts:
            self._facts[key] = find(self, *given)
        fact: _Fact = self._facts[key]
        return fact

    def members(self, op: Op) -> tuple[int, ...]:
        if isinstance(op, Transfer):
            return tuple(sorted({op.sender, op.receiver}))
        groups = self.once(_groups)
        if groups.get(op.group):
            return groups[op.group]
        if op.group == DEFAULT_GROUP:
            return self._world
        if op == UNRECORDED:
            return _ranks_among(self._waiters[UNRECORDED])
        counting = self.once(_counting_in).get(op.group, [])
        if op.group in groups:  # a large one, whose members an unheard node was to tell
            return tuple(sorted({*counting, *(rank for rank in self._world if rank not in self._observed)}))
        return tuple(counting)

    def awaited_op(self, rank: int) -> Op | None:
        """Of several, one that the rank enqueued first."""
        ops = [target for target in self._edges.get(rank, ()) if not isinstance(target, int)]
        oldest = _oldest_ops(rank, self.ranks[rank]) if ops else []
        return min(ops, key=lambda op: (op not in oldest, op), default=None)

    def lacks_a_call(self, op: Op | None) -> bool:
        """It is a collective that a member has not even enqueued. All else may yet overlap and complete."""
        return isinstance(op, CollectiveOp) and op != UNRECORDED and op not in self._inferred

    def roots(self) -> list[WaitRoot]:
        vertices: list[Vertex] = [*self._world, *self._ops()]
        ends = [vertex for vertex in vertices if not self._edges.get(vertex)]
        unobserved = [end for end in ends if isinstance(end, int) and end not in self._observed]
        unclear = [end for end in ends if isinstance(end, int) and end in self._observed and self._is_unclear(end)]
        obscure = {*unobserved, *unclear}
        roots = [self._root_at(end) for end in ends if end not in obscure]
        roots += self._cycles(ends)
        # What cannot be seen is only worth a word where nothing that can be seen explains the wait.
        explained = held_up_by(roots)
        vague: tuple[tuple[Literal["unobserved", "unclear"], list[int]], ...]
        vague = (("unobserved", unobserved), ("unclear", unclear))
        for shape, ranks in vague:
            waiting = set(self._upstream(ranks))
            if ranks and (waiting - explained or (shape == "unclear" and not explained)):
                roots.append(WaitRoot(shape, tuple(ranks), tuple(sorted(waiting))))
                explained |= waiting
        return roots

    def _add_waits_inside_engine(self) -> None:
        """Its tensor-parallel ranks wait for each other outside torch's groups, wherever they next sync."""
        ends = {rank for rank, process in self.ranks.items() if not (self._edges[rank] or process.ended)}
        if waiting := {rank for rank in ends - self.behind_on_device if waits_in_engine(self.ranks[rank])}:
            self._edges.update(dict.fromkeys(waiting, ends - waiting))

    def _find_ranks_behind_on_device(self) -> set[int]:
        """Makes them ends, and missing from what they have enqueued. It takes a peer that has arrived to be sure."""
        if all(self._edges[op] for op in self._edges if not isinstance(op, int)):
            return set()
        is_behind = {rank: _has_reached_no_op(process) for rank, process in self.ranks.items()}
        suspects = {rank for rank in self.ranks if self._edges[rank] and is_behind[rank]}
        arrived = {rank for rank in self.ranks if rank not in suspects and is_behind[rank] is not None}
        behind: dict[int, list[Op]] = {}
        for rank in sorted(suspects):
            ops = _oldest_ops(rank, self.ranks[rank])
            if ops and not any(self._edges.get(op) or arrived.isdisjoint(self.members(op)) for op in ops):
                behind[rank] = ops
        for rank, ops in behind.items():
            self._edges[rank] = _NOTHING
            for op in ops:
                self._edges[op] = self._edges.get(op, _NOTHING) | {rank}
        return set(behind)

    def _add_waits_for_members_held_elsewhere(self) -> None:
        """An operation that all have enqueued is not stuck if one of them also waits for a rank that has not come.

        The order of a rank's calls is not always known, nor which part of an unfinished batch has finished.
        """
        entered = {op for op in self._ops() if not self._edges[op] and op != UNRECORDED}
        if not entered:
            return
        reached: set[Vertex] = {rank for rank in self._world if not self._edges.get(rank)}
        frontier = deque(reached)
        while frontier:
            for waiter in self._waiters.get(frontier.popleft(), set()) - reached:
                reached.add(waiter)
                frontier.append(waiter)
                if isinstance(waiter, int):
                    for op in entered.intersection(_oldest_ops(waiter, self.ranks[waiter])):
                        entered.remove(op)
                        self._edges[op] = {waiter}
                        self._waiters[waiter].add(op)

    def _ops(self) -> list[Op]:
        return sorted(vertex for vertex in self._waiters if not isinstance(vertex, int))

    def _root_at(self, end: Vertex) -> WaitRoot:
        if not isinstance(end, int):
            return WaitRoot("collective", self.members(end), self._upstream([end]), end)
        if end not in self._waiters:
            return WaitRoot("rank", (end,), ())
        waiters = frozenset(self._waiters[end])
        if waiters not in self._held_up:  # thousands may be missing from one collective
            self._held_up[waiters] = self._upstream([end])
        missed = (vertex for vertex in waiters if not isinstance(vertex, int))
        return WaitRoot("rank", (end,), self._held_up[waiters], min(missed, default=None))

    def _awaited_by(self, rank: int, process: ProcessState) -> Vertices:
        beat = process.heartbeat
        if not (beat and process.has_rank) or beat.at_rest or rank not in self._observed:
            return _NOTHING
        if beat.silence < _SETTLED_SECONDS and not beat.stands_still:
            return _NOTHING
        if process.ended or process.is_stopped:
            return _NOTHING
        end = process.chain.end if process.chain else None
        blocker = "collective" if beat.in_collective else "unknown"
        if end:
            blocker = end.blocker
        if blocker in ("request", "retrying", "debugger", "stopped", "cycle", "disk", "idle", "remote"):
            return _NOTHING
        if end and blocker == "file_lock" and end.lock:
            return self._ranks_with(process.node, (holder.pid for holder in end.lock.holders)) - {rank}
        if end and blocker == "polling":
            return _NOTHING if end.process.exceptions or len(self._world) == 1 else _ONLY_UNRECORDED
        is_winding_up = beat.saving or beat.phase == "shutdown"
        may_wait = blocker == "collective" or (blocker in _MAY_HIDE_A_COLLECTIVE and not is_winding_up)
        groups = beat.collectives or ()
        awaited = self.once(WaitGraph._awaited_collectives, groups, may_wait)
        # A receive may be posted long before it is needed, so it explains no other wait that the rank is seen in.
        if may_wait and any(group.sends or group.receives for group in groups):
            awaited = awaited | self._awaited_transfers(rank, groups)
        if awaited:
            return awaited
        if len(self._world) > 1 and (blocker == "collective" or self._waits_on_the_store(process)):
            return _ONLY_UNRECORDED
        return _NOTHING

    def _awaited_collectives(self, groups: tuple[GroupProgress, ...], may_wait: bool) -> Vertices:
        oldest, queued = set(), set()
        for group in groups:
            if group.enqueued <= group.completed:
                continue
            op = CollectiveOp(group.group, group.completed + 1)
            self._add_collective(op)
            # The last numbers of a rank that has exited may be old, so its absence alone shows no wait.
            if not (may_wait or any(map(self._may_yet_come, self._edges[op]))):
                continue
            if not _is_queued(group):
                oldest.add(op)
            elif self.lacks_a_call(op):
                queued.add(op)
        # A rank that has yet to arrive explains more than a collective that is merely queued behind it.
        return ({op for op in oldest if self._edges[op]} or oldest) | queued

    def _add_collective(self, op: CollectiveOp) -> None:
        if op in self._edges:
            return
        self._edges[op] = set(self._missing_from(op))
        if not self._edges[op]:
            self._inferred.add(op)
            self._edges[op] = set(self._queueing_for(op))

    def _awaited_transfers(self, rank: int, groups: tuple[GroupProgress, ...]) -> Vertices:
        awaited: set[Vertex] = set()
        for group in groups:
            for transfer in _transfers(rank, group):
                peer = transfer.receiver if transfer.sender == rank else transfer.sender
                theirs = _progress(self.ranks.get(peer), group.group)
                is_posted = theirs is not None and transfer in _transfers(peer, theirs) and not self._is_away(peer)
                if not is_posted or not group.queued:
                    awaited.add(transfer)
                    self._edges[transfer] = _NOTHING if is_posted and theirs and not theirs.queued else {peer}
        return awaited

    def _may_yet_come(self, vertex: Vertex) -> bool:
        return not (isinstance(vertex, int) and vertex in self.ranks and self.ranks[vertex].ended)

    def _missing_from(self, op: CollectiveOp) -> Iterator[int]:
        for rank in self.members(op):
            progress = _progress(self.ranks.get(rank), op.group)
            if progress is None or progress.enqueued < op.sequence or self._is_away(rank):
                yield rank

    def _queueing_for(self, op: CollectiveOp) -> Iterator[int]:
        for rank in self.members(op):
            progress = _progress(self.ranks[rank], op.group)
            if progress and progress.completed < op.sequence and _is_queued(progress):
                yield rank

    def _is_away(self, rank: int) -> bool:
        return self.ranks[rank].is_stopped or self.ranks[rank].node in self._out_of_touch

    def _waits_on_the_store(self, process: ProcessState) -> bool:
        end = process.chain.end if process.chain else None
        if end is None or end.kernel is None or end.blocker != "socket":
            return False
        is_master = any(process.facts.master.endswith(f":{peer.port}") for peer in end.kernel.connections)
        return is_master or bool(self._ranks_with(process.node, peers(end)) - {process.rank})

    def _ranks_with(self, node: str, pids: Iterable[int]) -> set[Vertex]:
        by_pid = self.once(_by_pid)
        return {by_pid[node, pid] for pid in pids if (node, pid) in by_pid}

    def _is_observed(self, process: ProcessState) -> bool:
        if process.heartbeat is None or process.node in self._out_of_touch:
            return bool(process.ended)
        return bool(process.ended) or self._latest - process.heartbeat.time < _STALE_SECONDS

    def _missing_from_the_unrecorded(self) -> Vertices:
        """A rank that has finished is missed only where no other can be."""
        ends = {rank for rank in self._world if not self._edges.get(rank)}
        finished = {rank for rank, process in self.ranks.items() if process.ended}
        return ends - finished if (ends - finished) & self.ranks.keys() else ends

    def _is_unclear(self, rank: int) -> bool:
        process = self.ranks[rank]
        beat = process.heartbeat
        if not process.has_rank or process.is_resting:
            return False
        if not beat or beat.collectives is not None or len(self._world) == 1 or process.ended or process.is_stopped:
            return False
        if process.facts.backend == "gloo" and beat.phase != "backward":  # its other waits are seen as calls
            return False
        return process.chain is None or process.chain.end.blocker in _MAY_HIDE_A_COLLECTIVE

    def _upstream(self, ends: Iterable[Vertex]) -> tuple[int, ...]:
        ends = set(ends)
        return _ranks_among(reachable(ends, self._waiters) - ends)

    def _cycles(self, ends: Iterable[Vertex]) -> Iterator[WaitRoot]:
        """Whatever reaches no end lies in a cycle or waits for one."""
        left = self.ranks.keys() - reachable(ends, self._waiters)
        while left:
            vertex: Vertex = min(left)
            while True:
                onward, backward = reachable([vertex], self._edges), reachable([vertex], self._waiters)
                if onward <= backward:
                    break
                vertex = min(onward - backward, key=str)
            ranks = _ranks_among(onward)
            # Where a rank's numbers are unknown, the edge to it was a guess, and so is the cycle.
            beats = (self.ranks[rank].heartbeat for rank in ranks)
            known = all(beat and beat.collectives is not None for beat in beats)
            yield WaitRoot("cycle" if known else "unclear", ranks, self._upstream(onward))
            left -= backward


def held_up_by(roots: Iterable[WaitRoot]) -> set[int]:
    """Many roots share one long tuple."""
    return set().union(*{id(root.waiting): root.waiting for root in roots}.values())


def shortest_silence(graph: WaitGraph) -> float:
    """Of the ranks that are alive."""
    return min((process.silence for process in graph.ranks.values() if not process.ended), default=math.inf)


@lru_cache(maxsize=1)  # the findings then share these numbers too
def _all_ranks(world_size: int) -> tuple[int, ...]:
    return tuple(range(world_size))


def _groups(graph: WaitGraph) -> dict[str, tuple[int, ...]]:
    members: dict[str, tuple[int, ...]] = {}
    for process in graph.ranks.values():
        recorder = process.evidence.recorder if process.evidence else None
        for group in process.facts.groups + (recorder.groups if recorder else ()):
            if group.ranks or group.group not in members:
                members[group.group] = group.ranks
    return members


def _counting_in(graph: WaitGraph) -> dict[str, list[int]]:
    """By group, the ranks that have numbers for it."""
    ranks = defaultdict(list)
    for rank, process in graph.ranks.items():
        for progress in (process.heartbeat.collectives if process.heartbeat else None) or ():
            ranks[progress.group].append(rank)
    return ranks


def _by_pid(graph: WaitGraph) -> dict[tuple[str, int], int]:
    return {(process.node, process.pid): rank for rank, process in graph.ranks.items()}


def waits_in_engine(process: ProcessState) -> bool:
    """For its GPU: it spins, or sleeps on an event."""
    end = process.chain.end if process.chain else None
    if end is None or process.facts.backend == "gloo":
        return False
    if end.blocker != "running" and not is_synchronizing(end.frames):
        return False
    frame = next((frame for frame in end.frames if is_users(frame) or is_framework(frame)), None)
    return frame is not None and is_framework(frame) and matches(frameworks.SPINS_FOR_PEERS_FRAME, frame)


def _transfers(rank: int, group: GroupProgress) -> list[Transfer]:
    sends = [Transfer(group.group, rank, peer) for peer in group.sends]
    return sends + [Transfer(group.group, peer, rank) for peer in group.receives]


def _is_queued(group: GroupProgress) -> bool:
    """Its first unfinished collective comes after another group's operation, or after its own send or receive."""
    return group.queued or bool(group.sends or group.receives)


def _oldest_ops(rank: int, process: ProcessState) -> list[Op]:
    """Its unfinished operations that are not known to be queued behind another."""
    ops: list[Op] = []
    for group in (process.heartbeat.collectives if process.heartbeat else None) or ():
        if group.is_pending and not group.queued:
            ops += _transfers(rank, group) or [CollectiveOp(group.group, group.completed + 1)]
    return ops


def _has_reached_no_op(process: ProcessState) -> bool | None:
    """Each unfinished call has a mark ahead of it, and a GPU that waits in one has passed that mark. None: unknown."""
    evidence, beat = process.evidence, process.heartbeat
    device = evidence.processes[0].device if evidence else None
    if evidence is None or device is None or beat is None:
        return None
    recent = [entry for entry in (evidence.recorder.recent if evidence.recorder else ()) if not entry.finished]
    unfinished = Counter(entry.group for entry in recent if entry.point_to_point)
    if unfinished and len(recent) >= UNFINISHED_KEPT:
        return None
    unfinished += Counter({group.group: group.enqueued - group.completed for group in beat.collectives or ()})
    if device.unreached is None:
        return 0 < unfinished.total() <= device.recorded - device.reached
    return bool(unfinished) and unfinished <= Counter({each.group: each.collectives for each in device.unreached})


def _progress(process: ProcessState | None, group: str) -> GroupProgress | None:
    groups = process.heartbeat.collectives if process and process.heartbeat else None
    for progress in groups or ():
        if progress.group == group:
            return progress
    return None


def _ranks_among(vertices: Iterable[Vertex]) -> tuple[int, ...]:
    return tuple(sorted([vertex for vertex in vertices if isinstance(vertex, int)]))


def reachable(starts: Iterable[_Vertex], edges: Mapping[_Vertex, AbstractSet[_Vertex]]) -> set[_Vertex]:
    reached = set(starts)
    frontier = list(reached)
    while frontier:
        if onward := edges.get(frontier.pop()):
            frontier += onward - reached
            reached |= onward
    return reached
