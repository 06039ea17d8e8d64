"""One pass over a stored run, node after node.

It builds the job's state. Whatever is summed up over time subscribes to the kinds of observation that it needs, and
no other kind is decoded.
"""

import contextlib
import gc
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.worker_numbers import WorkerNumbers
from grpo_trace.store.bundle import origin
from grpo_trace.store.run import StoredRun, open_run
from grpo_trace.store.segments import size_of
from grpo_trace.store.skimming import Decode, skimming
from grpo_trace.ui.summary.batcher import Batcher
from grpo_trace.ui.verdict import by_importance
from grpo_trace_model import observations as seen
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import Report
from grpo_trace_model.observation import Observation, ProcessObservation, RankObservation
from grpo_trace_model.restarts import JobRestarted

RankKey = tuple[str, int]
"""A role, and a number within it."""
_Kind = TypeVar("_Kind", bound=Observation)


def implied_identity(job: JobState, node: str, digest: seen.StepDigest) -> seen.ProcessSeen | None:
    """A digest names its rank too. That serves where the rank began in a segment that was dropped or skipped."""
    process = job.processes.get((node, digest.pid))
    if process and process.identity and process.identity.attempt >= digest.attempt:
        return None
    return seen.ProcessSeen(
        time=digest.start,
        pid=digest.pid,
        role="rank",
        command="",
        rank=digest.rank,
        rank_role=digest.rank_role,
        attempt=digest.attempt,
        has_rank=digest.has_rank,
    )


class StoredRank(NamedTuple):
    identity: seen.ProcessSeen
    """As a rank. The process itself ceases to be one if its launcher dies."""
    process: ProcessState


class RunReader:
    def __init__(self, run: list[Path] | StoredRun) -> None:
        self.run = run if isinstance(run, StoredRun) else open_run(run)
        self.job = JobState(keeps_history=False)
        self.ranks: dict[RankKey, StoredRank] = {}
        """The last process of each rank. Unlike `job.ranks`, it has those that a restart with fewer ranks left out."""
        self._places: dict[ProcessState, RankKey] = {}
        self._numbers = WorkerNumbers()
        self.damaged = set(self.run.damaged)
        self.unknown_kinds: set[str] = set()
        """Of observations that were skipped, since only a later release has them."""
        self.node = ""
        self.segment = Path()
        """The node and the segment that are being read."""
        findings = by_importance(self.run.findings(self.damaged.add))
        self.findings = [each for each in findings if not self.run.is_earlier(each)]
        self.earlier_findings = [each for each in findings if self.run.is_earlier(each)]
        self._handlers: dict[type[Observation], list[Callable[[Any], None]]] = defaultdict(list)
        self._batcher = Batcher()
        # Batches go first, since a new process may take the place of the one that they are from.
        self.on(seen.ProcessSeen, lambda _: self._batcher.flush())
        self.track(seen.NodeStarted, seen.GpusFound, seen.GpuSample, seen.JobEnded, JobRestarted)
        self.track(seen.ProcessSeen, seen.ProcessFacts, seen.Heartbeat, seen.ProcessEnded)
        self.on(seen.ProcessSeen, self._add_rank)
        self.on(seen.StepDigest, self._identify)

    @property
    def has_roles(self) -> bool:
        """In a job with one world, a rank's role is not shown."""
        return len({role for role, _ in self.ranks}) > 1

    def track(self, *kinds: type[Observation]) -> None:
        """Observations of these kinds go into the job's state."""
        for kind in kinds:
            self.on(kind, lambda observation: self.job.observe(self.node, observation))

    def on(self, kind: type[_Kind], handler: Callable[[_Kind], None]) -> None:
        """Handlers are called in the order in which they subscribed."""
        self._handlers[kind].append(handler)

    def on_batch(self, kind: type[RankObservation], handler: Callable[[Any], None]) -> None:
        """The handler is given a `Batch`, some time after those of `on` have had its records."""
        if kind not in self._batcher.pending:
            self.on(kind, self._batcher.pending.setdefault(kind, []).append)
        self._batcher.on(kind, handler)

    def process_of(self, observation: ProcessObservation) -> ProcessState:
        """For a kind that is tracked."""
        return self.job.processes[self.node, observation.pid]

    def attempt_of(self, rank: RankKey) -> int:
        """The latest in which it has been seen so far, or -1."""
        return self.ranks[rank].identity.attempt if rank in self.ranks else -1

    def damaged_files(self) -> list[str]:
        return sorted(str(origin(path)) for path in self.damaged)

    def read(self) -> None:
        with self.run.reading() as advance:
            self._read(skimming(self._handlers), advance)

    def read_only(self, *kinds: type[Observation]) -> None:
        """Shows no progress, and leaves the job's state incomplete."""
        self._read(skimming((seen.ProcessSeen, *kinds)), lambda _: None)

    def _read(self, decode: Decode, advance: Callable[[float], None]) -> None:
        with _without_garbage_collection():
            for node in self.run.nodes:
                for segment in node.segments:
                    self.node, self.segment = node.name, segment
                    reports = node.read(segment, self.damaged.add, self.unknown_kinds.add, decode)
                    for report in map(node.align, reports):
                        self._handle(report)
                    self._batcher.flush()
                    advance(size_of(segment))
                if self.job.attempt:  # its restarts were known already, so they dropped none of its processes
                    self.job.forget_ended_processes()
        self._drop_presumed_roles()

    def _handle(self, report: Report) -> None:
        handlers = self._handlers
        self.job.hear(self.node, report.time)
        for observation in self._numbers.all_renumbered(self.node, report.observations):
            for handler in handlers[type(observation)]:
                handler(observation)
        self._batcher.flush_if_full()

    def _drop_presumed_roles(self) -> None:
        """A driver passes for rank 0 until its workers appear. That makes no role beside theirs."""
        real = {
            role
            for (role, _), (identity, process) in self.ranks.items()
            if not identity.presumed or process.rank is not None
        }
        if real:
            self.ranks = {key: rank for key, rank in self.ranks.items() if key[0] in real}

    def _add_rank(self, identity: seen.ProcessSeen) -> None:
        self._drop_earlier_place(identity)
        # A restart can move a rank to a node that was read earlier.
        if identity.rank is not None and identity.attempt >= self.attempt_of((identity.rank_role, identity.rank)):
            self.ranks[identity.rank_role, identity.rank] = StoredRank(identity, self.process_of(identity))

    def _drop_earlier_place(self, identity: seen.ProcessSeen) -> None:
        """A driver first passes for rank 0, and an actor may learn its rank and its role only later."""
        if identity.rank is None:
            return
        process = self.process_of(identity)
        earlier = self._places.pop(process, None)
        if identity.worker and earlier in self.ranks and self.ranks[earlier].process is process:
            del self.ranks[earlier]
        self._places[process] = identity.rank_role, identity.rank

    def culprits_of(self, finding: Finding) -> list[RankKey]:
        """Once the run has been read."""
        ranks = [(finding.role or self.job.role, rank) for rank in finding.ranks]
        workers = (self.job.processes.get(worker) for worker in finding.workers)
        return ranks + [self._places[process] for process in workers if process in self._places]

    def _identify(self, digest: seen.StepDigest) -> None:
        known = self.ranks.get((digest.rank_role, digest.rank))
        if known is None or digest.attempt > known.identity.attempt:
            identity = implied_identity(self.job, self.node, digest)
            if identity:
                for handler in self._handlers[seen.ProcessSeen]:
                    handler(identity)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Millions of records are made, and none is in a cycle. The collector would only go over the kept ones in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
