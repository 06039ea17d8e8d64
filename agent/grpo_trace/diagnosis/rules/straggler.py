"""A rank whose own work is slower than its peers', step after step or at every pass through one phase."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean, median, median_low

from grpo_trace.diagnosis.history import GPU_WORK, PASSES_KEPT, Step
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.phrases import placed
from grpo_trace.diagnosis.scale_limits import batches
from grpo_trace.diagnosis.stages import pipeline_stage
from grpo_trace.diagnosis.verdict import Verdict, message, messages, without
from grpo_trace_model.findings import Message, Wording
from grpo_trace_model.stacks import Frame

# Of the passes through a phase, so many in a row must have the same slow rank for a note. With heavy-tailed times a
# rank is slow in 4 of 10 passes, and so in 12 in a row once in 60,000, but in all that are kept once in 90 million.
_PASSES = 12
_RARE_PASSES = 4
# An alarm may come before that where the rank loses much the same time at every pass, as chance does not.
_STEADY_RATIO, _RARE_STEADY_RATIO = 2.0, 1.2
# Or where its times and its peers' lie far apart.
_FAR_RATIO, _FAR_PASSES = 4, 8
_LEAST_EXCESS_SECONDS = 0.15
_LEAST_RATIO = 1.3
_LEAST_SHARE_LOST = 0.15
_LEAST_PART = 0.1
_SAMPLES_NEEDED = 3
# DDP, ZeRO and FSDP wait for other ranks inside these, unseen, so a victim looks slow there too.
_HIDES_WAITS = ("forward", "logprobs", "optimizer", "backward")
# With NCCL a victim waits wherever it next needs its GPU, which is not in these.
_HOST_WORK = ("dataset", "tool", "reward", "log", "checkpoint")
# Rank 0 does these for all, and the rollout too where a server makes it.
_RANK_0_WORK = ("checkpoint", "weight_sync", "shutdown")
_RANK_0_WORK_ALONE = ("rollout", "evaluate")
# In a process group's description. The second is how torch's DeviceMesh describes a dimension called `pp`.
_WITHOUT_A_RARE_PHASE = Step(0, 0.0, 0.0, whole=True)


@dataclass(frozen=True)
class _Lag:
    rank: int
    phase: str
    own: float
    peers: float
    """Mean seconds a pass."""
    share: float
    steps: list[Mapping[int, Step]]
    is_beyond_chance: bool
    phases: tuple[str, ...]
    """Those whose times were added up."""
    by_device: bool


class _RecentSteps:
    """The ranks' last whole steps, by their numbers."""

    def __init__(self) -> None:
        self.parts: dict[int, dict[int, Step]] = defaultdict(dict)
        self.phases: dict[int, set[tuple[str, ...]]] = defaultdict(set)
        self._disturbed: set[int] = set()
        self._by_host: set[int] = set()
        self._recent_from = math.inf

    def add(self, ranks: list[tuple[int, ProcessState]]) -> None:
        for rank, process in ranks:
            history = process.history
            if history.steps:
                self._recent_from = min(self._recent_from, history.steps[0].number)
            for step in chain(history.rare_steps, history.steps):
                if step.whole:
                    self.parts[step.number][rank] = step
                    self.phases[step.number].add(step.phases)
                    if step.disturbed:
                        self._disturbed.add(step.number)
                    if not step.by_device:
                        self._by_host.add(step.number)

    def common_to(self, ranks: Collection[int]) -> list[int]:
        """The undisturbed steps that all of these have finished, newest first."""
        finished = set()
        for number, parts in self.parts.items():
            if len(parts) < len(ranks) and number < self._recent_from:
                self.parts[number] = dict.fromkeys(ranks, _WITHOUT_A_RARE_PHASE) | parts
            if len(self.parts[number]) == len(ranks) > 1:
                finished.add(number)
        numbers = sorted(finished - self._disturbed, reverse=True)
        # A step that lacks some of its GPU's times is by the host's clock, and cannot be compared with the others.
        return [number for number in numbers if self.is_by_device(number)] or numbers

    def is_by_device(self, number: int) -> bool:
        return number not in self._by_host


def judge(job: JobState) -> Iterator[Verdict | None]:
    stages: dict[int, dict[int, ProcessState]] = defaultdict(dict)
    for batch in batches(job.ranks.items()):
        for rank, process in batch:
            stages[pipeline_stage(rank, process)][rank] = process
        yield None
    lags: list[_Lag] = []
    for ranks in stages.values():
        recent = _RecentSteps()
        for batch in batches(ranks.items()):
            recent.add(batch)
            yield None
        phases = {number: set().union(*recent.phases[number]) for number in recent.common_to(ranks)}
        compared = set().union(*phases.values())
        by_device = any(map(recent.is_by_device, phases))
        # Between phases, a host that waits for its GPU or for another stage cannot be told from one that works.
        if not by_device and ("nccl" in next(iter(ranks.values())).facts.backend or len(stages) > 1):
            compared.discard("")
        for phase in sorted(compared):
            lags += _lags(recent, phases, (phase,))
            yield None
        # A slow GPU loses a part of its time in each of these.
        if by_device and len(together := tuple(phase for phase in GPU_WORK if phase in compared)) > 1:
            lags += [lag for lag in _lags(recent, phases, together) if len(_slow_phases(lag)) > 1]
            yield None
    lags = _causes_by_device(lags) if any(lag.by_device for lag in lags) else _causes_by_host(lags)
    if lags:
        worst = max(lags, key=lambda lag: (len(lag.phases), lag.share))
        ranks_alike = tuple(sorted(lag.rank for lag in lags if lag.phases == worst.phases))
        yield _verdict(job, worst, ranks_alike)


def _causes_by_host(lags: list[_Lag]) -> list[_Lag]:
    if on_the_host := [lag for lag in lags if lag.phase in _HOST_WORK]:
        return on_the_host
    if plain := [lag for lag in lags if lag.phase not in _HIDES_WAITS]:
        # Where each is slow in another phase, one of them is waiting for its GPU, and so for the other.
        return plain if len({lag.phase for lag in plain}) == 1 or len({lag.rank for lag in plain}) == 1 else []
    if not lags:
        return []
    # Of these, only the earliest can be a cause, and only where nobody was slow ahead of it.
    first = min(_HIDES_WAITS.index(lag.phase) for lag in lags)
    earliest = [lag for lag in lags if lag.phase == _HIDES_WAITS[first]]
    return list(_waited_for(earliest, _HIDES_WAITS[first + 1 :]))


def _causes_by_device(lags: list[_Lag]) -> list[_Lag]:
    """Native and compiled code can wait unseen, which looks like work. So the peers must have been seen to wait."""
    by_steps: dict[tuple[int, tuple[str, ...], int], list[_Lag]] = defaultdict(list)
    for lag in lags:
        if lag.by_device and lag.phase not in _HOST_WORK:
            by_steps[min(lag.steps[0]), lag.phases, len(lag.steps)].append(lag)
    waited_for = [lag for alike in by_steps.values() for lag in _waited_for(alike, ())]
    return [lag for lag in lags if lag.phase in _HOST_WORK] or waited_for


def _lags(recent: _RecentSteps, phases: dict[int, set[str]], added: tuple[str, ...]) -> Iterator[_Lag]:
    numbers = [number for number, passed in phases.items() if not passed.isdisjoint(added)]
    is_periodic = added[0] in ("log", "checkpoint", "evaluate") and _are_apart(numbers[:_PASSES])
    needed = _RARE_PASSES if is_periodic else _PASSES
    if len(numbers) < needed:
        return
    passes: list[Mapping[int, Step]] = [recent.parts[number] for number in numbers[:PASSES_KEPT]]
    suspects: dict[int, list[float]] = {rank: [] for rank in passes[0]}
    streaks, usual = {}, []
    for count, step in enumerate(passes, 1):
        times = {rank: sum(map(part.work, added)) for rank, part in step.items()}
        # The lower median is a healthy rank's time as long as at most half are slow.
        usual.append(theirs := median_low(times.values()))
        suspects = {
            rank: [*own, mine]
            for rank, own in suspects.items()
            if (mine := times[rank]) > _LEAST_RATIO * theirs and mine - theirs > _LEAST_EXCESS_SECONDS
        }
        if not suspects:
            break
        if count >= needed:
            streaks.update(suspects)
    for rank, own in streaks.items():
        count = min(len(own), _PASSES)
        newest, oldest = recent.parts[next(iter(phases))][rank], passes[count - 1][rank]
        share = (sum(own[:count]) - sum(usual[:count])) / max(newest.end - oldest.start, 1e-3)
        if share >= _LEAST_SHARE_LOST:
            is_sure = len(own) == PASSES_KEPT or _is_steady(own[:count], usual[:count])
            phase = max(added, key=passes[0][rank].work)
            means = fmean(own[:count]), fmean(usual[:count])
            yield _Lag(rank, phase, *means, share, passes[:count], is_sure, added, recent.is_by_device(numbers[0]))


def _slow_phases(lag: _Lag) -> list[str]:
    """Those in which the rank loses a fair part of its time."""
    slow = []
    for phase in lag.phases:
        own = fmean(step[lag.rank].work(phase) for step in lag.steps)
        usual = fmean(median_low(part.work(phase) for part in step.values()) for step in lag.steps)
        if own - usual > _LEAST_PART * (lag.own - lag.peers):
            slow.append(phase)
    return slow


def _are_apart(numbers: list[int]) -> bool:
    return numbers[0] - numbers[-1] >= 2 * (len(numbers) - 1)


def _is_steady(own: list[float], usual: list[float]) -> bool:
    """Its quickest pass is slower than its peers' slowest: by far, or with much the same loss in each."""
    if len(own) >= _FAR_PASSES and min(own) > _FAR_RATIO * max(usual):
        return True
    lost = [mine - theirs for mine, theirs in zip(own, usual, strict=True)]
    ratio = _STEADY_RATIO if len(lost) == _PASSES else _RARE_STEADY_RATIO
    return min(own) > _LEAST_RATIO * max(usual) and max(lost) < ratio * min(lost)


def _waited_for(lags: list[_Lag], later: tuple[str, ...]) -> Iterator[_Lag]:
    """Of one phase. The time that a rank loses shows on its peers as a wait, in a collective or in a later phase."""

    def waiting(part: Step) -> float:
        return part.waited + sum(map(part.work, later))

    waits = [sorted(map(waiting, step.values())) for step in lags[0].steps]
    for lag in lags:
        own = [waiting(step[lag.rank]) for step in lag.steps]
        gaps = [_median_without(mine, everyones) - mine for mine, everyones in zip(own, waits, strict=True)]
        if fmean(gaps) > (lag.own - lag.peers) / 2:
            yield lag


def _median_without(value: float, ordered: list[float]) -> float:
    gap, count = bisect_left(ordered, value), len(ordered) - 1
    return fmean(ordered[place + (place >= gap)] for place in ((count - 1) // 2, count // 2))


def _hot_line(process: ProcessState, lag: _Lag) -> tuple[Frame | None, str]:
    since = lag.steps[-1][lag.rank].number
    lines = Counter(
        (sampled.frame, sampled.source)
        for sampled in process.history.lines
        if sampled.has_stack and (sampled.phase or "") == lag.phase and not sampled.in_collective
        if (sampled.step or 0) >= since
    )
    return lines.most_common(1)[0][0] if lines.total() >= _SAMPLES_NEEDED else (None, "")


def _reason(job: JobState, lag: _Lag) -> tuple[str, Message | None, tuple[Message, ...]]:
    """The cause, its sentence, and the usual reasons that do not apply."""
    gpu = job.gpu_of(lag.rank)
    if gpu and (throttles := gpu.state.throttles):
        reasons = ", ".join(sorted(throttles))
        return "straggler_throttled", message("straggler.throttled", uuid=gpu.state.uuid, reasons=reasons), ()
    own = sum(step[lag.rank].tokens for step in lag.steps)
    peers = median(sum(step[rank].tokens for step in lag.steps) for rank in lag.steps[0] if rank != lag.rank)
    if peers and own > _LEAST_RATIO * peers and lag.phase in ("rollout", *_HIDES_WAITS):
        return "straggler_more_tokens", message("straggler.tokens", ratio=own / peers), ()
    ruled_out = messages(
        message("ruled_out.chance") if lag.is_beyond_chance else None,
        message("ruled_out.throttle") if gpu else None,
        message("ruled_out.tokens") if peers else None,
    )
    return "straggler", None, ruled_out


def _may_wait_for_each_other(job: JobState, lag: _Lag, ranks: tuple[int, ...]) -> bool:
    """All members of a process group seem slow, as they would if one held up the rest in collectives unseen."""
    if not lag.by_device or lag.phase in _HOST_WORK:
        return False
    slow = set(ranks)
    groups = (group.ranks for rank in ranks for group in job.ranks[rank].facts.groups)
    return any(len(members) > 1 and slow.issuperset(members) for members in groups)


def _verdict(job: JobState, lag: _Lag, ranks: tuple[int, ...]) -> Verdict:
    process = job.ranks[lag.rank]
    if any(each.kind == "straggler" and each.is_alarm and lag.rank in each.ranks for each in job.open_findings):
        lag = replace(lag, is_beyond_chance=True)
    is_unclear = _may_wait_for_each_other(job, lag, ranks)
    is_whole_gpu = len(lag.phases) > 1
    has_line = not (is_unclear or is_whole_gpu)
    frame, source = _hot_line(process, lag) if has_line else (None, "")
    cause, reason, ruled_out = _reason(job, lag)
    is_by_design = ranks == (0,) and (
        lag.phase in _RANK_0_WORK or (lag.phase in _RANK_0_WORK_ALONE and lag.peers < lag.own / 10)
    )
    # The alarm waits for its line, unless stacks cannot be had.
    is_ready = frame is not None or not has_line or not process.sample or job.ended is not None
    is_told = cause == "straggler_throttled" and any(
        finding.cause == "gpu_slowdown" and lag.rank in finding.ranks for finding in job.open_findings
    )
    is_sure = lag.is_beyond_chance or cause == "straggler_throttled"
    may_be_chance = not (is_sure or is_by_design or cause in job.ignored)
    times = {"own": lag.own, "peers": lag.peers, "passes": len(lag.steps)}
    why = message("straggler.why_gpu", **times) if is_whole_gpu else message("straggler.why", **times)
    summary = message("straggler.summary", ranks=ranks, share=lag.share)
    advice = message("advice.leaders_work" if is_by_design else f"advice.{cause}")
    if cause == "straggler" and not has_line:
        advice = message("advice.slow_gpu")
    if is_unclear:
        summary, reason = message("straggler.not_sure", ranks=ranks, share=lag.share), message("straggler.one_group")
    step, phase = lag.steps[-1][lag.rank].number, None if is_whole_gpu else lag.phase or None
    return Verdict(
        "straggler",
        cause,
        "warning" if is_sure and is_ready and not (is_by_design or is_told) else "info",
        Wording(
            placed(summary, step, phase),
            messages(why, reason, message("straggler.may_be_chance") if may_be_chance else None),
            ruled_out,
            (advice,),
        ),
        () if is_unclear else ranks,
        without(job.ranks, ranks),
        phase,
        step,
        frame,
        source,
        {"own_seconds": lag.own, "peer_seconds": lag.peers, "lost_seconds": lag.own - lag.peers, "share": lag.share},
        lingers=max(30.0, 2 * (lag.steps[0][lag.rank].end - lag.steps[-1][lag.rank].start)),
        wants_samples=has_line and frame is None and not is_by_design,
    )
