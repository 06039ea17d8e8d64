"""A segment's spans, with the stack samples, GPU readings and collective numbers of their time summed up on them."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import TypeVar

from grpo_trace.diagnosis.code import locate
from grpo_trace.sources.sidecar.step_segments import CallNode, CallPart, Segment
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.stacks import Stack
from grpo_trace_model.traces import GpuSummary, Span

REQUESTS_KEPT = 8
"""Under one span: this many each of the open, the failed and the slowest."""
_REWARDS_KEPT = 64
"""The same where each sample is scored by itself."""
_Reading = TypeVar("_Reading")


def build_spans(
    segment: Segment, root: CallNode, main_tid: int, stacks: Mapping[int, Stack], continued: Mapping[int, int]
) -> tuple[tuple[Span, ...], dict[int, int]]:
    """`continued` and the second result map the calls that a cut left open to their spans."""
    spans: list[Span] = []
    left_open: dict[int, int] = {}

    def add(node: CallNode, part: CallPart, parent: int) -> None:
        call, kept, number = part.call, _kept(node), len(spans) + 1
        assert call.kind in ("phase", "reward", "request")
        is_request = call.kind == "request"

        def during(readings: list[tuple[float, _Reading]]) -> list[_Reading]:
            return [] if is_request else [reading for time, reading in readings if node.holds(time)]

        lines = Counter(locate([threads[call.tid]]) for threads in during(segment.stacks) if call.tid in threads)
        stack = call.callers if is_request and call.callers else stacks.get(call.tid, ())
        spans.append(
            Span(
                number,
                call.kind,
                call.name,
                _microseconds(part.start - segment.start),
                _microseconds(part.end - segment.start) - _microseconds(part.start - segment.start),
                parent,
                phase="" if call.kind == "phase" else node.phase,
                thread=0 if call.tid == main_tid else call.tid,
                waited=_microseconds(node.waited),
                device=None if node.device is None else _microseconds(node.device),
                error=part.error,
                status=part.status,
                rewards=tuple(value and float(f"{value:.6g}") for value in segment.rewards.get(call.id, ())),
                dropped=len(node.children) - len(kept),
                samples=lines.total(),
                hot=lines.most_common(1)[0][0] if lines else None,
                collectives=node.collectives,
                last_collective=max(during(segment.sequences), default=None),
                gpu=_gpu_summary(during(segment.gpus)),
                open=part.is_open,
                stack=stack if part.is_open else (),
                continues=continued.get(call.id, 0),
            )
        )
        if part.is_open:
            left_open[call.id] = number
        for child, child_part in kept:
            add(child, child_part, number)

    for top, top_part in _kept(root):
        add(top, top_part, 0)
    return tuple(spans), left_open


def _kept(node: CallNode) -> list[tuple[CallNode, CallPart]]:
    children = [(child, child.part) for child in node.children if child.part]
    requests = [(child, part) for child, part in children if part.call.kind == "request"]
    rewards = [(child, part) for child, part in children if child.phase == "reward" and part.call.kind != "request"]
    dropped = _surplus(requests, REQUESTS_KEPT) | _surplus(rewards, _REWARDS_KEPT)
    return [(child, part) for child, part in children if child not in dropped]


def _surplus(children: list[tuple[CallNode, CallPart]], kept: int) -> set[CallNode]:
    children = sorted(children, key=lambda child: child[1].start - child[1].end)
    still_open = [child for child, part in children if part.is_open]
    failed = [child for child, part in children if part.has_failed]
    return {child for child, _ in children[kept:]}.difference(still_open[:kept], failed[:kept])


def _gpu_summary(readings: list[GpuState]) -> GpuSummary | None:
    if not readings:
        return None
    utilization = [gpu.utilization for gpu in readings if gpu.utilization is not None]
    return GpuSummary(
        readings[-1].uuid,
        round(fmean(utilization)) if utilization else None,
        max((gpu.memory_used for gpu in readings if gpu.memory_used is not None), default=None),
        max((gpu.power_watts for gpu in readings if gpu.power_watts is not None), default=None),
        max((gpu.temperature for gpu in readings if gpu.temperature is not None), default=None),
    )


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
