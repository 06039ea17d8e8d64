"""The waits between a job's roles, which carry on from the ends of each role's own graph.

A wait for a result leads to the process that runs its task, or to the one that the task is queued at. A wait that
names no task, such as a poll, leads to whichever other end has the best claim to be what the job waits for.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from grpo_trace.diagnosis import remote_supply, remote_waits
from grpo_trace.diagnosis.graph import WaitGraph, WaitRoot, reachable
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.limits import PROOF_SECONDS, SHORTEST_LIMIT
from grpo_trace.diagnosis.remote_waits import Claim, blocks_its_loop, call_age, remote_wait
from grpo_trace.diagnosis.waits import Wait
from grpo_trace_model.clusters import Shortage
from grpo_trace_model.inspection import RemoteWait, actor_of
from grpo_trace_model.observations import ExceptionSeen

How = Literal["call", "input", "queued", "collective", "guess"]
"""The other process runs the awaited call; runs one whose result is its argument; is busy with another call; is
missing from a collective; or has the best claim."""

_LONGEST_PATH = 6


class Edge(NamedTuple):
    waiter: ProcessState
    awaited: ProcessState
    how: How


@dataclass(eq=False)
class End:
    """A process, or ranks of one role, that no remote wait leads on from."""

    process: ProcessState
    root: WaitRoot
    claim: Claim
    is_moving: bool = False
    shortage: Shortage | None = None
    cycle: tuple[Edge, ...] = ()
    error: ExceptionSeen | None = None
    """Of a worker at rest that has most likely failed to make what the others wait for."""
    dead: ProcessState | None = None
    """An actor that may have been feeding its poll or its queue."""
    path: tuple[Edge, ...] = ()
    """From the outermost waiter to here."""
    waiters: set[ProcessState] = field(default_factory=set)
    wait: Wait | None = None
    """Where the rest of the job says more about its kind than its own chain does."""
    others_silence: float = math.inf
    """The shortest among the workers that have a call open."""

    def silence(self, own: float) -> float:
        """A cycle, or a call that was never made, has lasted only since the last of its waits began."""
        if self.cycle:
            return min(edge.waiter.silence for edge in self.cycle)
        if self.error:
            consumer = self.path[-1].waiter
            return min(consumer.silence, remote_supply.age_of(self.error, consumer))
        if self.claim == Claim.NOT_CALLED:
            return min([own, *(waiter.silence for waiter in self.waiters)])
        # Whoever is to fill its queue, or to take its call, may only just have begun.
        return min(own, self.others_silence) if self.claim == Claim.QUEUEING else own


class RemoteGraph:
    """Empty for a job that makes no remote calls, or in which nobody is silent."""

    def __init__(self, job: JobState) -> None:
        self._job = job
        self._moving_seconds = min(PROOF_SECONDS, job.stall_after or PROOF_SECONDS, _window(job))
        self._edges: dict[ProcessState, dict[ProcessState, How]] = defaultdict(dict)
        self._waiters: dict[ProcessState, dict[ProcessState, How]] = defaultdict(dict)
        self._ends: dict[ProcessState, End] = {}
        self._excused: set[ProcessState] = set()
        self._members = [each for each in job.all_ranks if each.worker and each.heartbeat and not each.ended]
        if not any(each.evidence and not self._moves(each) for each in self._members):
            return
        self._runners = {call.task: each for each in self._members if each.heartbeat for call in each.heartbeat.calls}
        self._actors = {each.worker.actor_id: each for each in self._members if each.worker and each.worker.actor_id}
        self._awaited = {task for each in self._members for task in remote_waits.awaited_tasks(each)}
        for member in self._members:
            member.focus_on(self._awaited)
        roots = dict(self._roots())
        for process, root in roots.items():
            self._follow(process, root)
        self._find_cycles(roots)
        self._weigh_ends()
        self._find_a_failed_producer(roots)

    def leads_on(self, process: ProcessState) -> bool:
        """It is not to be judged: it waits for another role, or stands by."""
        return process in self._excused or (bool(self._edges.get(process)) and process not in self._ends)

    def end_at(self, process: ProcessState) -> End | None:
        return self._ends.get(process)

    def has_failed_its_waiters(self, process: ProcessState) -> bool:
        """Their silence counts, and not its own."""
        return process in self._ends and self._ends[process].error is not None

    def is_at_work(self, role: str) -> bool | None:
        """It moves, or is silent for a reason of its own. None of a role that is not in this graph."""
        if not (self._ends and any(member.role == role for member in self._members)):
            return None
        ends = (end for end in self._ends.values() if end.process.role == role)
        return any(end.claim <= Claim.BUSY and not (end.shortage or self.leads_on(end.process)) for end in ends)

    def _moves(self, process: ProcessState) -> bool:
        return process.silence < self._moving_seconds and not (process.stands_still or process.evidence)

    def _roots(self) -> Iterator[tuple[ProcessState, WaitRoot]]:
        """With the edges inside each role."""
        for role in {member.role for member in self._members}:
            view = self._job.of_role(role)
            for root in WaitGraph(view.ranks, view.world_size, view.out_of_touch).roots():
                process = root.last_to_stop(view.ranks)
                if process is None:
                    continue
                for rank in {*root.waiting, *root.seen_ranks} - {process.rank}:
                    if rank in view.ranks:
                        self._add_edge(view.ranks[rank], process, "collective")
                yield process, root

    def _add_edge(self, waiter: ProcessState, awaited: ProcessState, how: How) -> None:
        self._edges[waiter].setdefault(awaited, how)
        self._waiters[awaited].setdefault(waiter, how)

    def _follow(self, process: ProcessState, root: WaitRoot) -> None:
        chain, claim = process.chain, None
        if root.shape != "rank" or root.ranks != (process.rank,):
            claim = Claim.ABSENT if root.shape == "unobserved" else Claim.OWN_WAIT
        elif process.is_resting and root.waiting:
            claim = Claim.NOT_CALLED
        elif self._moves(process) or chain is None:
            if not process.is_resting and remote_waits.is_working(process) and process.silence < self._moving_seconds:
                self._ends[process] = End(process, root, Claim.BUSY, is_moving=True)
            elif not process.is_resting and not self._moves(process):
                claim = Claim.BUSY
        elif wait := remote_wait(process):
            self._follow_remote_wait(process, root, wait)
        elif shortage := self._shortage_behind_a_poll(process):
            self._ends[process] = End(process, root, Claim.HELD, shortage=shortage)
        elif not (process.is_resting and (chain.end.blocker == "idle" or not chain.end.frames)):
            claim = remote_waits.claim_of(process, chain)
        if claim is not None:
            self._ends[process] = End(process, root, claim)

    def _follow_remote_wait(self, process: ProcessState, root: WaitRoot, wait: RemoteWait) -> None:
        shortage = next((each for each in self._shortages(process) if self._holds_up(each, wait)), None)
        if shortage:
            claim = Claim.HELD if shortage.limit == "held" else Claim.OWN_WAIT
            self._ends[process] = End(process, root, claim, shortage=shortage)
            return
        targets = self._running(wait.tasks, "call") or self._running(wait.inputs, "input") or self._queued_at(wait)
        for awaited, how in targets.items():
            self._add_edge(process, awaited, how)
        if targets:
            return
        is_traced = bool(wait.tasks) and all(actor_of(task) in self._actors for task in wait.tasks)
        is_traced = is_traced or not self._job.visibility.probe  # Then no wait says which task it is for.
        is_in_a_queue = process.chain is not None and remote_waits.is_in_a_queue(process.chain.end)
        is_traced = is_traced or (is_in_a_queue and self._sees_producers(process))
        self._ends[process] = End(process, root, Claim.QUEUEING if is_traced else Claim.UNTRACED)

    def _sees_producers(self, reader: ProcessState) -> bool:
        """Whoever fills a queue may still be starting, or run on a node that is not traced."""
        if any(member.facts.untraced for member in self._members):
            return False
        return any(member is not reader for member in self._members)

    def _running(self, tasks: Iterable[str], how: How) -> dict[ProcessState, How]:
        return {self._runners[task]: how for task in tasks if task in self._runners}

    def _queued_at(self, wait: RemoteWait) -> dict[ProcessState, How]:
        """A plain task is queued at every worker that runs such tasks."""
        actors = set(map(actor_of, wait.tasks + wait.inputs))
        found = [self._actors[actor] for actor in actors if actor in self._actors]
        if "" in actors:
            found += [each for each in self._members if each.worker and each.worker.kind == "tasks"]
        return {each: "queued" for each in found if not each.is_resting or self._moves(each) or blocks_its_loop(each)}

    def _shortages(self, process: ProcessState) -> list[Shortage]:
        """Without those of actors that have begun since the cluster was asked."""
        known = process.evidence.shortages if process.evidence else ()
        return [each for each in known if each.actor_id not in self._actors]

    def _holds_up(self, shortage: Shortage, wait: RemoteWait) -> bool:
        actors = {actor_of(task) for task in wait.tasks + wait.inputs if task not in self._runners}
        if not self._job.visibility.probe:
            return True
        if shortage.actor_id:
            return shortage.actor_id in actors
        return "" in actors if shortage.kind == "task" else not wait.tasks

    def _shortage_behind_a_poll(self, process: ProcessState) -> Shortage | None:
        is_polling = process.chain is not None and remote_waits.polls(process.chain)
        return next((each for each in self._shortages(process) if is_polling and each.kind != "task"), None)

    def _find_cycles(self, roots: Mapping[ProcessState, WaitRoot]) -> None:
        """What reaches no process that waits for none lies in a cycle, or waits for one."""
        edges = {waiter: targets.keys() for waiter, targets in self._edges.items() if waiter not in self._ends}
        waiters = {awaited: each.keys() for awaited, each in self._waiters.items()}
        left = edges.keys() - reachable(waiters.keys() - edges.keys(), waiters)

        def closes_it(process: ProcessState) -> tuple[bool, bool, str, int]:
            """A coroutine that blocks, or else the call that is queued, which was made last.

            Ages would not do: they come with each one's own heartbeat.
            """
            is_queued = "queued" in self._edges[process].values()
            return not blocks_its_loop(process), not is_queued, process.node, process.pid

        for process in sorted(left & roots.keys(), key=closes_it):
            onward = reachable([process], edges)
            if onward <= reachable([process], waiters) and onward.isdisjoint(self._ends):
                cycle = tuple(self._cycle_from(process))
                self._ends[process] = End(process, roots[process], Claim.OWN_WAIT, cycle=cycle)

    def _cycle_from(self, start: ProcessState) -> list[Edge]:
        """The shortest."""
        paths: list[list[Edge]] = [[Edge(start, *each)] for each in self._edges[start].items()]
        seen = {path[0].awaited for path in paths}
        for path in paths:
            last = path[-1].awaited
            if last is start:
                return path
            paths += [[*path, Edge(last, *each)] for each in self._edges[last].items() if each[0] not in seen]
            seen.update(self._edges[last])
        return []

    def _weigh_ends(self) -> None:
        ends = self._without_bystanders(list(self._ends.values()))
        self._excused = self._ends.keys() - {end.process for end in ends}
        best = min(ends, key=_likelihood, default=None)
        deferring = [end for end in ends if best and self._defers(end, best)]
        for end in ends:
            if end.claim == Claim.BUSY and not end.is_moving and self._has_a_busy_peer(end, ends):
                end.wait = "peers_work"
        for end in deferring:
            assert best
            if best.is_moving and self._is_awaited(end.process):
                end.wait = "peers_work"
            else:
                del self._ends[end.process]
                self._add_edge(end.process, best.process, "guess")
        is_moving = any(end.is_moving for end in ends)
        for end in self._ends.values():
            if not end.is_moving:
                if self._is_beside_work(end, is_moving):
                    end.wait = "peers_work"
                self._describe(end)

    def _is_beside_work(self, end: End, is_moving: bool) -> bool:
        """The job goes on without it, or towards what it waits for. The surer a wait for it, the more that takes."""
        process, members = end.process, self._members
        if end.shortage or end.cycle or end.root.shape != "rank" or Claim.BUSY < end.claim < Claim.WAITING:
            return False
        if any(how != "guess" for how in self._waiters.get(process, {}).values()):
            return end.claim >= Claim.WAITING and remote_supply.has_gone_on(process, members, [process])
        if is_moving and process.serves_calls:
            return True
        calls = process.heartbeat.calls if process.heartbeat else ()
        is_awaited_aside = any(call.task in self._awaited for call in calls)
        return remote_supply.has_gone_on(process, members, [process] if is_awaited_aside else members)

    def _find_a_failed_producer(self, roots: Mapping[ProcessState, WaitRoot]) -> None:
        """Where nothing is in flight, and all that is left polls or reads a queue."""
        ends = [end for end in self._ends.values() if end.process not in self._excused]
        starved = [end for end in ends if end.wait != "peers_work" and (_is_only_polling(end) or _reads_a_queue(end))]
        if not ends or starved != ends:
            return
        consumer = min(ends, key=_likelihood)
        failed = remote_supply.failed_producer(consumer.process, self._members, _reads_a_queue(consumer))
        if failed is None or failed.process in self._ends or failed.process not in roots:
            consumer.dead = remote_supply.dead_producer(consumer.process, self._job.all_ranks)
            return
        for each in ends:
            del self._ends[each.process]
            self._add_edge(each.process, failed.process, "guess")
        wait = "unconfirmed" if consumer.wait == "opaque" and failed.has_stopped_the_work else consumer.wait
        if wait is None:
            wait = "deadline" if remote_waits.is_rightly_busy(consumer.process) else "no_deadline"
        end = End(failed.process, roots[failed.process], Claim.OWN_WAIT, error=failed.error, wait=wait)
        self._ends[failed.process] = end
        self._describe(end)

    def _without_bystanders(self, ends: list[End]) -> list[End]:
        """A call that serves for the whole run, or a task in the background, was silent while the job went on."""
        waits = (each for each in self._members if remote_wait(each) and not each.is_resting)
        active = [*(end.process for end in ends if end.claim < Claim.QUEUEING and not end.process.is_resting), *waits]
        silence = min((each.silence for each in active), default=0.0)
        margin = min(SHORTEST_LIMIT, self._job.stall_after or SHORTEST_LIMIT)
        pollers = [end.process for end in ends if end.claim >= Claim.WAITING and not end.process.is_resting]
        polled_for = max((each.silence + margin for each in pollers), default=-1.0)

        def stands_by(end: End) -> bool:
            process = end.process
            if end.claim not in (Claim.BUSY, Claim.WAITING, Claim.QUEUEING, Claim.UNTRACED) or end.is_moving:
                return False
            if self._is_the_only_way(process):
                return False
            if process.is_resting:
                return end.claim in (Claim.QUEUEING, Claim.UNTRACED) or call_age(process) > polled_for
            return process.silence > silence + margin and not remote_waits.is_rightly_busy(process)

        kept = [end for end in ends if not stands_by(end)]
        if any(end.claim < Claim.QUEUEING and not _is_only_polling(end) for end in kept):
            return kept
        # Nothing else explains the silence, so a call that fell silent early may be why the rest ran out of work.
        early = [end for end in ends if end not in kept and not end.process.is_resting]
        latest = min(early, key=lambda end: end.process.silence, default=None)
        return [*kept, latest] if latest else kept

    def _is_awaited(self, process: ProcessState) -> bool:
        return bool(self._waiters.get(process))

    def _is_the_only_way(self, process: ProcessState) -> bool:
        return any(len(self._edges[waiter]) == 1 for waiter in self._waiters.get(process, ()))

    def _defers(self, end: End, best: End) -> bool:
        if end is best or end.claim <= Claim.BUSY:
            return False
        is_alike = end.claim == best.claim and end.process.role == best.process.role and not end.shortage
        if is_alike and _line(end.process) == _line(best.process):
            return False
        # That somebody else waits for something untraced says nothing of a call that is known to hold up the job.
        return not (best.claim == Claim.UNTRACED and end.claim == Claim.WAITING and self._is_awaited(end.process))

    def _has_a_busy_peer(self, end: End, ends: list[End]) -> bool:
        """Whatever waits for it also waits for work that goes on. Where nothing is seen to, any such work counts."""
        is_busy = remote_waits.is_rightly_busy(end.process)
        peers = {
            other.process
            for other in ends
            if other is not end and other.claim == Claim.BUSY
            if other.is_moving or (remote_waits.is_rightly_busy(other.process) and not is_busy)
        }
        waiters = [waiter for waiter in self._waiters.get(end.process, ()) if not waiter.is_resting]
        if not (waiters and peers):
            return bool(peers)
        onward = {waiter: targets.keys() for waiter, targets in self._edges.items()}
        ways = {frozenset(onward[waiter]) for waiter in waiters}
        return all(not peers.isdisjoint(reachable(way, onward)) for way in ways)

    def _describe(self, end: End) -> None:
        """Finds the longest of the shortest paths to it."""
        paths: list[tuple[Edge, ...]] = [()]
        end.waiters = {end.process}
        for path in paths:
            first = path[0].waiter if path else end.process
            for waiter, how in self._waiters.get(first, {}).items():
                if waiter not in end.waiters:
                    end.waiters.add(waiter)
                    paths.append((Edge(waiter, first, how), *path))
        end.waiters.remove(end.process)
        end.path = max(paths, key=lambda path: (len(path), all(edge.how != "guess" for edge in path)))[-_LONGEST_PATH:]
        end.wait = end.wait or _kind_of(end)
        if end.claim == Claim.QUEUEING:
            serving = (each for each in self._members if each.serves_calls and not each.is_resting)
            end.others_silence = min((each.silence for each in serving), default=math.inf)


def _kind_of(end: End) -> Wait | None:
    process, chain = end.process, end.process.chain
    if end.shortage:
        return "opaque" if end.shortage.may_grow else "no_deadline"
    if end.cycle:
        links = (edge.waiter.chain.end for edge in end.cycle if edge.waiter.chain)
        return "deadline" if any(link.is_inside_a_deadline for link in links) else "no_deadline"
    if chain is None or end.root.shape != "rank" or end.claim == Claim.OWN_WAIT:
        return None
    if end.claim == Claim.NOT_CALLED:
        return "no_deadline"
    if chain.end.is_unread:
        return "opaque"
    if end.claim == Claim.UNTRACED or (_is_only_polling(end) and not end.waiters and process.phase is None):
        return "opaque"
    if end.claim == Claim.QUEUEING and chain.end.blocker == "remote":
        return "no_deadline" if remote_waits.is_in_a_queue(chain.end) else "opaque"
    callers = (edge.waiter.chain for edge in end.path if edge.how in ("call", "input", "queued"))
    if any(caller and caller.end.is_inside_a_deadline for caller in callers):
        return "deadline"
    # A loop of sleeps is also how a call waits for an engine that shows us no tokens.
    sleeps = remote_waits.polls(chain) or remote_waits.has_a_sleeping_sibling(chain.end)
    return "first_answer" if sleeps and not remote_waits.is_rightly_busy(process) else None


def _is_only_polling(end: End) -> bool:
    chain = end.process.chain
    return end.claim == Claim.WAITING and chain is not None and remote_waits.polls(chain)


def _reads_a_queue(end: End) -> bool:
    chain = end.process.chain
    return end.claim == Claim.QUEUEING and chain is not None and remote_waits.is_in_a_queue(chain.end)


def _likelihood(end: End) -> tuple[Claim, bool, bool, float]:
    """Work is handed from older calls to younger ones."""
    return end.claim, end.is_moving, end.process.is_resting and _is_only_polling(end), call_age(end.process)


def _line(process: ProcessState) -> object:
    return process.chain.frame if process.chain else None


def _window(job: JobState) -> float:
    return job.visibility.window_seconds if job.visibility.timing == "window" else PROOF_SECONDS
