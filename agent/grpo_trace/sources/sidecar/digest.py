"""A segment's sums: time by phase, rewards, requests and memory."""

from collections import defaultdict
from dataclasses import dataclass

from grpo_trace.sources.sidecar import device_times
from grpo_trace.sources.sidecar.scorer_times import ScorerTimer
from grpo_trace.sources.sidecar.step_segments import CallNode, CallPart, Segment, call_tree
from grpo_trace_model.observations import PhaseMemory, PhaseTime, RequestSummary, RewardSummary

_ENDPOINTS_KEPT = 16
OTHER_ENDPOINTS = "other"


@dataclass
class _Sums:
    own: float = 0.0
    waited: float = 0.0
    longest: float = 0.0
    device: float | None = None


def phase_times(segment: Segment, root: CallNode, main_tid: int, idle: float = 0.0) -> tuple[PhaseTime, ...]:
    """The `idle` seconds belong to no phase, nor to the time between phases."""
    sums: dict[str, _Sums] = defaultdict(_Sums)

    def add(node: CallNode, seconds: float) -> None:
        """Counts the time to the node's phase, less what is spent in waits and in the nodes below."""
        own = sums[node.phase]
        own.own += seconds - node.waited
        own.waited += node.waited
        counted_until = 0.0  # the phases of coroutines overlap
        for child in node.children:
            part = child.part
            if part is None or part.call.tid != main_tid or part.call.kind == "request":
                continue
            inside = 0.0
            if part.call.kind == "phase":
                inside = max(part.end - max(part.start, counted_until), 0.0)
                counted_until = max(counted_until, part.end)
            own.own -= inside
            if part.call.kind == "phase" and not part.is_open:
                sums[child.phase].longest = max(sums[child.phase].longest, part.end - part.call.start, 1e-4)
            add(child, inside)

    add(root, segment.end - segment.start - idle)
    is_by_device = device_times.is_timed_throughout(segment)
    if is_by_device:
        for each in sums.values():
            each.own = each.waited = 0.0
    for phase, (seconds, waited) in device_times.by_phase(segment).items():
        sums[phase].device = seconds
        if is_by_device:
            sums[phase].own, sums[phase].waited = seconds - waited - (0.0 if phase else idle), waited
    return tuple(
        PhaseTime(phase, _rounded(s.own), _rounded(s.waited), _rounded(s.longest), s.device and _rounded(s.device))
        for phase, s in sums.items()
    )


def folded_phase_times(segment: Segment, main_tid: int, idle: float) -> tuple[PhaseTime, ...]:
    folded = segment.folded(main_tid)
    return phase_times(folded, call_tree(folded, main_tid), main_tid, idle) if folded else ()


def reward_summaries(segment: Segment) -> tuple[RewardSummary, ...]:
    """Of training alone."""
    summaries = []
    evaluations = _by_name(segment, "phase").get("evaluate", ())
    for name, parts in _by_name(segment, "reward").items():
        in_training = [part for part in parts if not any(each.start <= part.end <= each.end for each in evaluations)]
        if not in_training:
            continue
        values = [value for part in in_training for value in segment.rewards.get(part.call.id, ())]
        numbers = [value for value in values if value is not None]
        mean = sum(number / len(numbers) for number in numbers)
        figures = (float(f"{figure:.6g}") for figure in (mean, min(numbers, default=0), max(numbers, default=0)))
        seconds = _rounded(sum(part.end - part.start for part in in_training))
        summaries.append(RewardSummary(name, seconds, len(numbers), len(values) - len(numbers), *figures))
    return tuple(summaries)


def request_summaries(
    segment: Segment, batches: list[list[CallPart]], timer: ScorerTimer
) -> tuple[RequestSummary, ...]:
    """Paths that differ at every request, as those of images do, are added up as one."""
    endpoints = sorted(_by_name(segment, "request").items(), key=lambda pair: -len(pair[1]))
    rest = [part for _, parts in endpoints[_ENDPOINTS_KEPT:] for part in parts]
    summaries = []
    for endpoint, parts in (*endpoints[:_ENDPOINTS_KEPT], (OTHER_ENDPOINTS, rest)):
        if ended := [part for part in parts if not part.is_open]:
            seconds = [part.end - part.call.start for part in ended]
            failed = sum(part.has_failed for part in ended)
            calls = {part.call.id for part in ended}
            scorer = timer.time(endpoint, [[part for part in batch if part.call.id in calls] for batch in batches])
            total, longest = _rounded(sum(seconds)), _rounded(max(seconds))
            summaries.append(RequestSummary(endpoint, len(ended) - failed, failed, total, longest, scorer))
    return tuple(summaries)


def phase_memory(segment: Segment) -> tuple[PhaseMemory, ...]:
    """In the order of each phase's last end, so that the last entry is the step's."""
    least: dict[str, PhaseMemory] = {}
    for mark in segment.memory:
        now = PhaseMemory(mark.phase, mark.host >> 20, _mib(mark.gpu_allocated), _mib(mark.gpu_reserved))
        before = least.pop(mark.phase, now)
        least[mark.phase] = min(now, before, key=lambda memory: (memory.gpu_allocated or 0, memory.host))
    return tuple(least.values())


def _by_name(segment: Segment, kind: str) -> dict[str, list[CallPart]]:
    found: dict[str, list[CallPart]] = defaultdict(list)
    for part in segment.parts:
        if part.call.kind == kind:
            found[part.call.name].append(part)
    return found


def _mib(count: int | None) -> int | None:
    return None if count is None else count >> 20


def _rounded(seconds: float) -> float:
    return round(max(seconds, 0.0), 4)
