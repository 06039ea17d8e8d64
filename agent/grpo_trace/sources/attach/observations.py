"""A watch as observations. This reads nothing, so a watch that was kept gives the same ones again."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from grpo_trace.diagnosis.code import is_users
from grpo_trace.sources.attach.evidence import RankEvidence, evidence_of
from grpo_trace.sources.attach.remote_calls import is_at_rest
from grpo_trace.sources.attach.source_code import SourceCode
from grpo_trace_model import observations as seen
from grpo_trace_model.evidence import Evidence, SourceLine
from grpo_trace_model.observation import Observation
from grpo_trace_model.visibility import Visibility, key_without_pid
from grpo_trace_model.watch import FEWEST_SAMPLES, ProcessSample, SampledProcess, Watch
from grpo_trace_model.workers import ServedCall

# The last sample comes a little before or after the end of the watch.
_WHOLE = 0.9
_ENOUGH = 0.5
_MOSTLY = 0.7


def observe(watch: Watch) -> tuple[Visibility, list[Observation]]:
    """What could be seen, and what was. The last observations are `window_seconds` after the first."""
    source = SourceCode(watch.sources)
    read = [evidence_of(rank, source) for rank in watch.ranks if _was_read(rank.own)]
    seconds = _window(watch, read)
    visibility = Visibility(
        timing="window",
        window_seconds=seconds,
        is_window_cut_short=seconds < _ENOUGH * watch.seconds,
        reach="this_node",
        processes=True,
        probe=False,
        collective_numbers=False,
    )
    observations = list(_of_the_node(watch, seconds))
    for evidence in read:
        observations += _of_a_rank(evidence, source, watch, seconds)
    return visibility, observations


def _was_read(own: SampledProcess) -> bool:
    return len(own.samples) >= FEWEST_SAMPLES and not (own.has_ended or own.stacks_problem)


def _window(watch: Watch, read: Sequence[RankEvidence]) -> float:
    """For how long every rank that did not move was watched."""
    span = min((each.rank.own.seconds for each in read if not each.last_progress), default=watch.seconds)
    return watch.seconds if span >= _WHOLE * watch.seconds else round(span, 1)


def _of_the_node(watch: Watch, seconds: float) -> Iterator[Observation]:
    began = watch.node.time
    yield watch.node
    if watch.driver:
        yield watch.driver
    yield from watch.gpus
    for rank in watch.ranks:
        yield rank.identity
        yield seen.ProcessFacts(time=began, pid=rank.identity.pid, facts=rank.facts)
        if rank.own.has_ended:
            yield seen.ProcessEnded(time=began + seconds, pid=rank.identity.pid, code=None)
    for number in watch.exited:
        yield replace(watch.ranks[0].identity, pid=key_without_pid(number), rank=number)
        yield seen.ProcessEnded(time=began, pid=key_without_pid(number), code=None)


def _of_a_rank(evidence: RankEvidence, source: SourceCode, watch: Watch, seconds: float) -> Iterator[Observation]:
    began, worker = watch.node.time, evidence.rank.identity.worker
    pid, samples, progress = evidence.rank.identity.pid, evidence.rank.own.samples, evidence.last_progress
    first = seen.Heartbeat(
        time=began,
        pid=pid,
        silence=0.0,
        state=samples[0].state,
        phase=evidence.phase,
        within=evidence.within,
        in_collective=evidence.chain.end.blocker == "collective",
        collectives=(),  # the stacks have settled whether it waits, which None would leave open
        calls=tuple(
            ServedCall("", "", call.age, call.tid) for call in evidence.processes[0].calls if call.kind == "remote"
        ),
        at_rest=worker is not None and worker.kind != "driver" and _rests(samples),
    )
    yield first
    yield replace(
        first,
        time=began + seconds,
        silence=max(samples[-1].time - progress.time, 0.0) if progress else seconds,
        state=samples[-1].state,
        stands_still=progress is None,
        progress=progress.sign if progress else None,
    )
    frame = evidence.chain.frame
    frames = [each for each in evidence.chain.end.frames if is_users(each) or each == frame]
    yield Evidence(
        time=began + seconds,
        pid=pid,
        processes=tuple(evidence.processes),
        sources=(SourceLine(frame.file, frame.line, source.shown(frame)),) if frame else (),
        rank_condition=next(filter(None, map(source.rank_condition, frames)), ""),
        shortages=watch.shortages,
    )


def _rests(samples: Sequence[ProcessSample]) -> bool:
    """One that is polled is now and then seen in a call."""
    resting = sum(is_at_rest(sample.threads) for sample in samples)
    return samples[-1].state != "stopped" and resting >= _MOSTLY * len(samples)
