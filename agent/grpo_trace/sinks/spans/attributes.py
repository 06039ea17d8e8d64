"""What a span says. Names follow the OpenTelemetry conventions where one exists, else `grpo.*`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean, pstdev
from typing import NamedTuple
from urllib.parse import urlsplit

from grpo_trace.sinks.exported import role_label
from grpo_trace.sinks.learning_figures import fingerprint, merged, rollout_figures, update_figures
from grpo_trace_model.findings import Finding
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES
from grpo_trace_model.signals import AnySignal, Rollout, RolloutSeen, Sampling, Update, UpdateSeen
from grpo_trace_model.stacks import Stack
from grpo_trace_model.traces import GpuSummary, Span

Value = str | bool | int | float | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]
Attributes = dict[str, Value]

MAX_FRAMES = 200
MAX_REWARD_VALUES = 1024
_MOST_COMPLETIONS = 64
_MOST_REWARDS = 32
_DEFAULT_PORTS = {"http": 80, "https": 443}


def known(attributes: Mapping[str, Value | None]) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


def span_attributes(span: Span, own: int) -> Attributes:
    attributes = known(
        {
            "grpo.span": span.kind,
            "grpo.phase": span.name if span.kind == "phase" else span.phase or None,
            "thread.id": span.thread or None,
            "grpo.device_seconds": None if span.device is None else span.device / 1e6,
            "grpo.dropped_spans": span.dropped or None,
            "grpo.stack.samples": span.samples or None,
            "grpo.collective.calls": span.collectives or None,
            "grpo.collective.last_completed": span.last_collective,
            "grpo.open": span.open or None,
            "error.type": error_type(span) or None,
        }
    )
    if span.kind == "request":
        method, _, url = span.name.partition(" ")
        attributes |= {"http.request.method": method, "url.full": url, **server_attributes(span.name)}
        attributes |= known({"http.response.status_code": span.status or None})
    else:
        attributes.update(time_attributes(own, span.waited))
    if span.kind == "reward":
        attributes.update(_reward(span))
    if span.hot:
        attributes["grpo.stack.hot"] = f"{span.hot.file}:{span.hot.line} in {span.hot.function}"
    if span.gpu:
        attributes.update(_gpu(span.gpu))
    if span.stack:
        attributes["code.stacktrace"] = _traceback(span.stack)
    return attributes


def time_attributes(own: int, waited: int) -> Attributes:
    return {"grpo.own_seconds": max(own, 0) / 1e6, "grpo.waited_seconds": waited / 1e6}


def error_type(span: Span) -> str:
    return span.error or span.failure


def finding_attributes(finding_id: str, finding: Finding | None, rank: int | None) -> Attributes:
    if finding is None:
        return {"grpo.finding.id": finding_id}
    where = finding.location
    return known(
        {
            "grpo.finding.id": finding_id,
            "grpo.finding.kind": finding.kind,
            "grpo.finding.severity": finding.severity,
            "grpo.finding.cause": finding.cause,
            "grpo.finding.summary": finding.summary,
            "grpo.finding.advice": finding.advice,
            **role_label(finding.role),
            "grpo.finding.ranks": finding.ranks or None,
            "grpo.finding.location": f"{where.file}:{where.line} in {where.function}" if where else None,
            "grpo.finding.role": _part_in(finding, rank),
        }
    )


def _part_in(finding: Finding, rank: int | None) -> str | None:
    if rank in finding.ranks:
        return "culprit"
    return "waiting" if rank in finding.waiting else None


def _reward(span: Span) -> Attributes:
    # A NaN in place of a missing value would break the back ends that store arrays as JSON.
    values = tuple(float(value) for value in span.rewards if value is not None and math.isfinite(value))
    return known(
        {
            "grpo.reward.name": span.name,
            "grpo.reward.values": values[:MAX_REWARD_VALUES] or None,
            "grpo.reward.mean": sum(value / len(values) for value in values) if values else None,
            "grpo.reward.count": len(values) if span.rewards else None,
            "grpo.reward.missing": len(span.rewards) - len(values) or None,
        }
    )


def _gpu(gpu: GpuSummary) -> Attributes:
    return known(
        {
            "hw.id": gpu.uuid,
            "hw.gpu.utilization": None if gpu.utilization is None else gpu.utilization / 100,
            "hw.gpu.memory.usage": gpu.memory_used,
            "hw.power": gpu.power_watts,
            "hw.temperature": gpu.temperature,
        }
    )


def _traceback(stack: Stack) -> str:
    lines = [f'  File "{frame.file}", line {frame.line}, in {frame.function}' for frame in stack[:MAX_FRAMES]]
    if len(stack) > MAX_FRAMES:
        lines.append(f"  [{len(stack) - MAX_FRAMES} outer frames left out]")
    return "\n".join(["Stack (most recent call last):", *reversed(lines)])


def server_attributes(name: str) -> dict[str, str | int]:
    """Of a request's name, `POST http://host/path`. Empty where the job called a malformed URL."""
    try:
        parts = urlsplit(name.partition(" ")[2])
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return {}
    return {"server.address": parts.hostname, "server.port": port} if parts.hostname and port else {}


class PhaseSummary(NamedTuple):
    phase: str
    seconds: float
    """Work and wait, as the mean over the ranks."""
    attributes: Attributes


def node_attributes(node: str, digests: Sequence[StepDigest]) -> Attributes:
    requests = [each for digest in digests for each in digest.requests]
    return {
        "grpo.span": "node",
        "grpo.node": node,
        **role_label(digests[0].rank_role),
        "grpo.ranks": tuple(sorted({digest.rank for digest in digests})),
        "grpo.tokens": sum(digest.tokens for digest in digests),
        "grpo.requests": sum(each.succeeded + each.failed for each in requests),
        "grpo.request.errors": sum(each.failed for each in requests),
        "grpo.request.longest_seconds": max((each.longest for each in requests), default=0.0),
    }


def summarise_phases(digests: Sequence[StepDigest]) -> Iterator[PhaseSummary]:
    """In the order in which they began, and then the time between phases."""
    ranks = sorted({digest.rank for digest in digests})
    own: defaultdict[str, dict[int, float]] = defaultdict(lambda: dict.fromkeys(ranks, 0.0))
    waited: defaultdict[str, float] = defaultdict(float)
    for digest in digests:
        for time in digest.phases:
            own[time.phase][digest.rank] += time.own
            waited[time.phase] += time.waited / len(ranks)
    for phase in sorted(own, key=lambda phase: not phase):
        work = own[phase]
        attributes: Attributes = {
            "grpo.span": "summary",
            "grpo.phase": phase or BETWEEN_PHASES,
            "grpo.own_seconds": fmean(work.values()),
            "grpo.waited_seconds": waited[phase],
            "grpo.least_own_seconds": min(work.values()),
            "grpo.most_own_seconds": max(work.values()),
            "grpo.slowest_rank": max(work, key=work.__getitem__),
        }
        yield PhaseSummary(phase or BETWEEN_PHASES, fmean(work.values()) + waited[phase], attributes)


def signal_attributes(signals: Sequence[AnySignal]) -> Attributes:
    """Of several ranks, the figures are merged. Of a rank's rounds of dynamic sampling, the last one counts."""
    rollouts = list({each.rank: each.rollout for each in signals if isinstance(each, RolloutSeen)}.values())
    updates = [each.update for each in signals if isinstance(each, UpdateSeen)]
    attributes: Attributes = {**merged([*map(rollout_figures, rollouts), *map(update_figures, updates)])}
    attributes |= _rewards(rollouts) | _non_finite(updates)
    if len(rollouts) == 1:
        attributes |= _samples(rollouts[0])
    return attributes


def _rewards(rollouts: Sequence[Rollout]) -> Attributes:
    by_name: defaultdict[str, list[float]] = defaultdict(list)
    for rollout in rollouts:
        for column in rollout.rewards[:_MOST_REWARDS]:
            by_name[column.name] += [value for value in column.values if value is not None]
    attributes: Attributes = {}
    for name, values in by_name.items():
        if values:
            attributes[f"grpo.rewards.{name}.mean"] = fmean(values)
            attributes[f"grpo.rewards.{name}.std"] = pstdev(values)
    return attributes


def _samples(rollout: Rollout) -> Attributes:
    sampling = rollout.sampling or Sampling()
    return known(
        {
            "grpo.prompt.hashes": _hashes(rollout.prompts),
            "grpo.completion.hashes": _hashes(rollout.completions),
            "grpo.completion.lengths": rollout.lengths[:_MOST_COMPLETIONS] or None,
            "grpo.rng.fingerprint": fingerprint(rollout),
            "grpo.sampling.engine": sampling.engine or None,
            # As text, since a seed can be beyond a signed 64-bit integer.
            "grpo.sampling.engine_seed": None if sampling.engine_seed is None else str(sampling.engine_seed),
            "grpo.sampling.request_seed": None if sampling.request_seed is None else str(sampling.request_seed),
        }
    )


def _non_finite(updates: Sequence[Update]) -> Attributes:
    places = []
    for found in chain.from_iterable(update.non_finite for update in updates):
        if found.real:
            places.append(f"{found.tensor} (real)")
        if found.padded:
            places.append(f"{found.tensor} (padded)")
    return known(
        {
            "grpo.update.outcome": updates[0].outcome if updates else None,
            "grpo.non_finite": tuple(dict.fromkeys(places)) or None,
            "grpo.non_finite.block": next((update.bad_block for update in updates if update.bad_block), None),
        }
    )


def _hashes(hashes: Sequence[int]) -> tuple[str, ...] | None:
    return tuple(f"{each:x}" for each in hashes[:_MOST_COMPLETIONS]) or None
