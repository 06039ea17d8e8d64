"""Memory that climbs from step to step, and will reach its limit before the run ends."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from statistics import fmean

from grpo_trace.diagnosis.crowds import batches
from grpo_trace.diagnosis.history import MIB, GpuHistory, Step
from grpo_trace.diagnosis.phrases import placed
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace.diagnosis.view import JobView, ProcessView
from grpo_trace.records.findings import Wording
from grpo_trace.records.observations import PhaseMemory

_LEAST_STEPS = 30
# In readings. Those of child processes come every few seconds, and not at every step.
_WINDOWS = (12, 30, 120, 450)
_PARTS = 6
_LEAST_CLIMB_MIB = 48
_UNKNOWN_LENGTH_SECONDS = 3600

Point = tuple[int, int]
"""A step, and MiB."""
_mib = itemgetter(1)


@dataclass(frozen=True)
class _Climb:
    process: ProcessView
    cause: str
    per_step: float
    first_step: int
    last_step: int
    phase: str | None = None
    worker: int | None = None
    between: tuple[str, str] | None = None
    """The ends of phases between which it grows."""


def judge(job: JobView) -> Iterator[Verdict | None]:
    pools: dict[tuple[str, str], list[_Climb]] = defaultdict(list)
    named = [(finding.cause, set(finding.ranks)) for finding in job.open_findings if finding.kind == "memory"]
    for batch in batches(job.ranks.items()):
        for rank, process in batch:
            steps = [step for step in process.history.steps if step.whole and step.marked]
            if len(steps) < _LEAST_STEPS:
                continue
            known = {cause for cause, ranks in named if rank in ranks}
            pools[process.node, ""] += _host_climbs(process, steps, known)
            if (gpu := job.gpu_of(rank)) and (climb := _gpu_climb(gpu, process, steps, known)):
                pools[process.node, gpu.state.uuid].append(climb)
        yield None
    by_cause: dict[str, list[tuple[float, _Climb]]] = defaultdict(list)
    for (node, uuid), climbs in pools.items():
        free = _free_mib(job, node, uuid)
        if climbs and free is not None:
            left = max(free, 0) / sum(climb.per_step for climb in climbs)
            fastest = max(climb.per_step for climb in climbs)
            for climb in climbs:
                if climb.per_step > fastest / 4 and left < _steps_to_go(climb):
                    by_cause[climb.cause].append((left, climb))
    for found in by_cause.values():
        left, worst = min(found, key=lambda pair: (pair[0], -pair[1].per_step))
        yield _verdict(worst, int(left), tuple(sorted({climb.process.rank or 0 for _, climb in found})))


def _steady_growth(points: Sequence[Point], is_known: bool) -> tuple[float, int] | None:
    """MiB a step and the first step, where the floor rises all through a window and is not levelling off.

    A climb that is known already need only go on, or noise would end and reopen its finding.
    """
    for size in (size for size in _WINDOWS if size <= len(points)):
        window = points[-size:]
        if window[-1][0] - window[0][0] + 1 < _LEAST_STEPS:
            continue
        # A long batch raises the peaks; only a leak raises the floor.
        floors = [min(window[start : start + size // _PARTS], key=_mib) for start in range(0, size, size // _PARTS)]
        if floors[-1][1] - floors[0][1] < _LEAST_CLIMB_MIB:
            continue
        rises = [(b[1] - a[1]) / max(b[0] - a[0], 1) for a, b in pairwise(floors)]
        is_levelling = sum(rises[-2:]) < 0.75 * sum(rises[:2]) or window[-1][1] <= floors[-1][1]
        is_steady = min(rises) > 0.3 * fmean(rises) and not is_levelling
        if is_steady or (is_known and sum(rises[-3:]) > 0):
            return (floors[-1][1] - floors[0][1]) / (floors[-1][0] - floors[0][0]), window[0][0]
    return None


def _own_climb(
    process: ProcessView, steps: list[Step], known: set[str], cause: str, read: Callable[[PhaseMemory], int | None]
) -> _Climb | None:
    points = [(step.number, used) for step in steps if step.last_mark and (used := read(step.last_mark)) is not None]
    growth = _steady_growth(points, cause in known)
    if growth is None:
        return None
    gains: dict[tuple[str, str], list[int]] = defaultdict(list)
    marks = [mark for step in steps if step.number >= growth[1] for mark in step.marks]
    for before, after in pairwise(marks):
        gains[before.phase, after.phase].append((read(after) or 0) - (read(before) or 0))
    # Other phases borrow and give back; the one that leaks gains just what the step does.
    between = min(gains, key=lambda ends: abs(fmean(gains[ends]) - growth[0]))
    if len(gains) < 2 or abs(fmean(gains[between]) - growth[0]) > growth[0] / 2:
        return _Climb(process, cause, growth[0], growth[1], points[-1][0])
    # In a plain script much lies between two phases.
    phase = between[1] if process.facts.trainer else None
    return _Climb(process, cause, growth[0], growth[1], points[-1][0], phase, between=between)


def _host_climbs(process: ProcessView, steps: list[Step], known: set[str]) -> Iterator[_Climb]:
    if climb := _own_climb(process, steps, known, "host_memory_leak", lambda mark: mark.host):
        yield climb
    readings = process.history.child_memory
    if growth := _steady_growth([(reading.step, reading.total) for reading in readings], "host_memory_leak" in known):
        last = readings[-1]
        yield _Climb(process, "host_memory_leak", growth[0], growth[1], last.step, "dataset", last.largest_pid)


def _gpu_climb(gpu: GpuHistory, process: ProcessView, steps: list[Step], known: set[str]) -> _Climb | None:
    own = _own_climb(process, steps, known, "gpu_memory_leak", lambda mark: mark.gpu_allocated)
    own = own or _own_climb(process, steps, known, "gpu_fragmentation", lambda mark: mark.gpu_reserved)
    if own or len(gpu.ranks) > 1:
        return own
    points = [
        (step.number, used - reserved)
        for step in steps
        if step.last_mark and (reserved := step.last_mark.gpu_reserved) is not None
        if (used := gpu.mib_used_at(step.end)) is not None
    ]
    growth = _steady_growth(points, "gpu_memory_outside_torch" in known)
    return _Climb(process, "gpu_memory_outside_torch", growth[0], growth[1], points[-1][0]) if growth else None


def _free_mib(job: JobView, node: str, uuid: str) -> float | None:
    if uuid:
        gpu = job.nodes[node].gpus[uuid].state
        return (gpu.memory_total - gpu.memory_used) / MIB if gpu.memory_total and gpu.memory_used is not None else None
    samples = job.nodes[node].memory
    return (samples[-1].memory.limit - samples[-1].memory.used) / MIB if samples else None


def _steps_to_go(climb: _Climb) -> float:
    history = climb.process.history
    if history.total_steps:
        return history.total_steps - climb.last_step
    steps = [step for step in history.steps if step.number >= climb.first_step]
    return _UNKNOWN_LENGTH_SECONDS * len(steps) / max(steps[-1].end - steps[0].start, 1e-3)


def _verdict(climb: _Climb, left: int, ranks: tuple[int, ...]) -> Verdict:
    per_step = int(climb.per_step * MIB)
    summary = message("memory.summary", what=message(f"memory.{climb.cause}", ranks=ranks), growth=per_step, left=left)
    return Verdict(
        "memory",
        climb.cause,
        # torch's cache also grows with ever longer batches, and is given back before memory runs out.
        "info" if climb.cause == "gpu_fragmentation" else "warning",
        Wording(
            placed(summary, climb.last_step, climb.phase),
            messages(
                message("memory.why", first=climb.first_step, last=climb.last_step),
                message("memory.worker", pid=climb.worker) if climb.worker else None,
                message("memory.phase", after=climb.between[0], until=climb.between[1]) if climb.between else None,
            ),
            messages(
                message("ruled_out.long_batch"),
                message("ruled_out.fragmentation") if climb.cause == "gpu_memory_leak" else None,
            ),
            (message("advice.worker_leak" if climb.worker else f"advice.{climb.cause}"),),
        ),
        ranks,
        phase=climb.phase,
        step=climb.last_step,
        evidence={
            "bytes_per_step": per_step,
            "steps_left": left,
            "since_step": climb.first_step,
            "worker": climb.worker,
        },
        topic=climb.cause,
        lingers=max(30.0, 10 * (climb.process.history.steps[-1].end - climb.process.history.steps[-1].start)),
    )
