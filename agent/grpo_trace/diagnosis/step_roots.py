"""The root span of each step's trace, which all ranks share and which must be sent exactly once."""

from dataclasses import dataclass, field

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.scale_limits import steps_to_keep
from grpo_trace_model.hub_protocol import StepKey
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.traces import JobStep

# Ranks that do not keep step with each other must not hold roots back without end.
_FEWEST_PENDING, _MOST_PENDING = 8, 1000
_CONTROLLED_KEPT = 4


@dataclass
class _Pending:
    start: float
    end: float
    finding: str = ""
    is_controlled: bool = False
    done: set[tuple[str, int]] = field(default_factory=set)


class StepRoots:
    def __init__(self) -> None:
        self._pending: dict[tuple[int, int | None], _Pending] = {}
        self._sent: dict[tuple[int, int | None], None] = {}
        self._sent_before: StepKey = (-1, -1)
        self.last: StepKey | None = None
        self.controlled: tuple[JobStep, ...] = ()
        """The latest that a controller has finished."""

    def carry_on_from(self, last: StepKey | None) -> None:
        """An earlier hub has given the roots up to this one."""
        if last and (self.last is None or last > self.last):
            self.last = self._sent_before = last
            self._pending = {key: pending for key, pending in self._pending.items() if _ordered(key) > last}

    def discard(self) -> None:
        """For an agent, whose hub gives the roots."""
        self._pending.clear()

    def add(self, digest: StepDigest, is_controllers: bool = False) -> None:
        """Where a job has a controller, a step lasts as long as it does there."""
        key = (digest.attempt, digest.step)
        if is_controllers and digest.whole and digest.step is not None:
            self.controlled = (*self.controlled, JobStep(*key, digest.start, digest.time))[-_CONTROLLED_KEPT:]
        if digest.follows or key in self._sent or _ordered(key) <= self._sent_before:
            return
        pending = self._pending.get(key) or self._pending.setdefault(key, _Pending(digest.start, digest.time))
        if is_controllers and not pending.is_controlled:
            pending.start, pending.end, pending.is_controlled = digest.start, digest.time, True
        elif is_controllers or not pending.is_controlled:
            pending.start, pending.end = min(pending.start, digest.start), max(pending.end, digest.time)
        pending.finding = pending.finding or digest.finding
        if digest.whole or digest.finding:
            pending.done.add((digest.rank_role, digest.rank))

    def due(self, job: JobState) -> tuple[JobStep, ...]:
        """The steps that every rank has finished, or at which a finding has cut them."""
        if not self._pending:
            return ()
        reporting = _reporting(job)
        overdue = set(list(self._pending)[: -steps_to_keep(2 * len(job.ranks), _FEWEST_PENDING, _MOST_PENDING)])
        oldest_attempt = min((job.of_role(role).attempt for role in job.roles), default=job.attempt)
        steps = []
        for key, pending in list(self._pending.items()):
            is_over = job.ended is not None or key[0] < oldest_attempt or key in overdue
            if is_over or (reporting and pending.done >= reporting):
                groups = job.learning_of_rollouts.count_groups(*key)
                steps.append(JobStep(*key, pending.start, pending.end, pending.finding, *groups))
                del self._pending[key]
                self._sent[key] = None
                self.last = max(self.last or _ordered(key), _ordered(key))
        for key in list(self._sent)[:-_MOST_PENDING]:
            del self._sent[key]
        return tuple(steps)


def _reporting(job: JobState) -> set[tuple[str, int]]:
    """A role that takes no steps, such as a reward model, holds up no root of the roles that do."""
    stepping = {role: ranks for role, ranks in job.roles.items() if any(p.counts_steps for p in ranks.values())}
    away = job.out_of_touch
    return {
        (role, rank)
        for role, ranks in (stepping or job.roles).items()
        for rank, process in ranks.items()
        if process.identity and process.identity.probed and process.node not in away
    }


def _ordered(key: tuple[int, int | None]) -> StepKey:
    return key[0], -1 if key[1] is None else key[1]
