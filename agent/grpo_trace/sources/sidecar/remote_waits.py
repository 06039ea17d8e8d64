"""What a sidecar does about a process's remote calls, beyond reading its chain of waits."""

import math
import threading

from grpo_trace.diagnosis.chain import Chain
from grpo_trace.diagnosis.limits import SHORTEST_LIMIT
from grpo_trace.diagnosis.remote_waits import polls
from grpo_trace.sources.cluster_state import read_cluster
from grpo_trace.sources.shortages import shortages
from grpo_trace.sources.sidecar.events import EventReader
from grpo_trace.sources.sidecar.traced_process import TracedProcess
from grpo_trace_model.base import Unavailable
from grpo_trace_model.clusters import ClusterAddress, Shortage
from grpo_trace_model.inspection import RemoteWait, actor_of
from grpo_trace_model.workers import Worker

_ANSWER_SECONDS = 30.0
_LONGEST_GAP_SECONDS = 120.0
# An actor that has rested for less is between two calls.
_REST_SECONDS = 2.0


class RemoteWaits:
    def __init__(self, traced: TracedProcess, events: EventReader, stall_after: float | None) -> None:
        self._traced, self._events = traced, events
        self._patience = min(stall_after or SHORTEST_LIMIT, SHORTEST_LIMIT) / 3
        self._last_wait: RemoteWait | None = None
        self._had_no_work = 0.0
        self._asked = -math.inf
        self._is_asking = False
        self._placed: frozenset[str] = frozenset()
        self._answer: tuple[float, tuple[Shortage, ...]] = (-math.inf, ())

    @property
    def may_work_in_background(self) -> bool:
        """An actor's call may have left a task or a thread behind. A look after its last call rules that out."""
        return self._events.facts.has_background_work is True and self._last_call > self._had_no_work

    def is_worth_a_look(self, now: float) -> bool:
        return self.may_work_in_background and now - self._last_call >= _REST_SECONDS

    @property
    def _last_call(self) -> float:
        return self._traced.progress_of(self._traced.pid)

    def has_got_a_result(self, chain: Chain, time: float) -> bool:
        """Since the last chain. The probe cannot tell of an awaited reference, as it does of `ray.get`."""
        own, earlier = chain.links[0].process, self._last_wait
        if chain.end.blocker == "idle":
            self._had_no_work = time
        # A wait with a time limit may have been given up, and begun again with a new call.
        is_untimed_await = chain.end.task is not None and chain.end.timer is None
        self._last_wait = chain.end.remote if is_untimed_await else None
        awaited = {task for each in own.tasks if each.remote for task in each.remote.tasks}
        return earlier is not None and bool(own.tasks) and not awaited.issuperset(earlier.tasks)

    def shortages(self, since: float) -> tuple[Shortage, ...]:
        asked, found = self._answer
        return found if asked >= since else ()

    def ask_cluster(self, cluster: ClusterAddress, worker: Worker, chain: Chain, now: float, silence: float) -> None:
        """If the process may wait for what has never been placed. That costs a second, and the answer comes later."""
        gap = min(max(2 * self._patience, silence / 2), _LONGEST_GAP_SECONDS)
        if self._is_asking or silence < self._patience or now - self._asked < gap:
            return
        if wait := chain.end.remote:
            is_due = not (wait.tasks and self._placed.issuperset(map(actor_of, wait.tasks + wait.inputs)))
        else:
            is_due = worker.kind == "driver" and polls(chain)
        if is_due:
            self._asked, self._is_asking = now, True
            threading.Thread(target=self._read, args=(cluster, worker.job_id, now), name="cluster", daemon=True).start()

    def _read(self, cluster: ClusterAddress, job_id: str, now: float) -> None:
        state = read_cluster(cluster, self._traced.pid, _ANSWER_SECONDS)
        self._is_asking = False
        if not isinstance(state, Unavailable):
            self._placed = frozenset(demand.id for demand in state.demands if demand.is_placed and demand.id)
            self._answer = now, shortages(state, job_id)
