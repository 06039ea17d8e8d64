"""Records in, OpenTelemetry spans out. Pure, so a stored run converts as a live one does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from grpo_trace.sinks import ids
from grpo_trace.sinks.exported import rank_labels, rank_name
from grpo_trace.sinks.ids import node_resource
from grpo_trace.sinks.spans.attributes import (
    Attributes,
    error_type,
    finding_attributes,
    known,
    node_attributes,
    signal_attributes,
    span_attributes,
    summarise_phases,
    time_attributes,
)
from grpo_trace.sinks.spans.selection import LateSignal, NodeSummary, Part
from grpo_trace_model.signals import AnySignal, RolloutSeen
from grpo_trace_model.traces import JobStep, RankTrace, Span

SCOPE = InstrumentationScope("grpo_trace")


@dataclass(frozen=True)
class Origin:
    job_id: str
    resource: Resource

    @classmethod
    def of(cls, job_id: str, node: str) -> "Origin":
        return cls(job_id, node_resource(job_id, node))


def convert(origin: Origin, part: Part) -> list[ReadableSpan]:
    step = _Step(origin, part)
    match body := part.body:
        case JobStep():
            return [step.root(body)]
        case NodeSummary():
            return list(step.summary(body))
        case LateSignal():
            return [_Rank(step, body.trace).late(body.signal)]
    rank, own = _Rank(step, body), _own_times(body.spans)
    return [rank.span(), *(rank.child(span, own[span.id]) for span in body.spans)]


def step_name(step: int | None) -> str:
    return "startup" if step is None else f"step {step}"


class _Step:
    def __init__(self, origin: Origin, part: Part) -> None:
        self.origin, self.part = origin, part
        self.root_id = ids.root_span_id(origin.job_id, part.attempt, part.step)
        self.hung = Status(StatusCode.ERROR, part.finding.summary if part.finding else "cut by a finding")
        self.status = self.hung if part.finding_id else Status()
        self._trace_id = ids.trace_id(origin.job_id, part.attempt, part.step)
        self._shared = known({"grpo.step": part.step, "grpo.attempt": part.attempt})

    def root(self, step: JobStep) -> ReadableSpan:
        attributes: Attributes = {"grpo.span": "step", **self.finding(None)}
        if step.groups:
            attributes["grpo.groups"] = step.groups
            attributes |= {"grpo.groups.flat": step.flat_groups, "grpo.groups.identical": step.identical_groups}
        start, end = _micros(step.start), _micros(step.end)
        return self.span(step_name(step.step), self.root_id, 0, start, end, attributes, self.status)

    def summary(self, summary: NodeSummary) -> Iterator[ReadableSpan]:
        """The phases lie end to end, each as long as its mean over the ranks."""
        start = min(digest.start for digest in summary.digests)
        identify = partial(ids.summary_span_id, self.origin.job_id, summary.node, start)
        attributes = node_attributes(summary.node, summary.digests) | signal_attributes(self.part.signals)
        at, end = _micros(start), _micros(max(digest.time for digest in summary.digests))
        name = f"node {summary.node}"
        yield self.span(name, identify(None), self.root_id, at, end, attributes | self.finding(None), self.status)
        for phase in summarise_phases(summary.digests):
            begin, at = at, min(at + _micros(phase.seconds), end)
            yield self.span(f"{phase.phase} (mean)", identify(phase.phase), identify(None), begin, at, phase.attributes)

    def finding(self, rank: int | None) -> Attributes:
        return finding_attributes(self.part.finding_id, self.part.finding, rank) if self.part.finding_id else {}

    def span(
        self,
        name: str,
        span_id: int,
        parent: int,
        start: int,
        end: int,
        attributes: Attributes,
        status: Status | None = None,
        continues: int = 0,
    ) -> ReadableSpan:
        return ReadableSpan(
            name=name,
            context=self._context(span_id),
            parent=self._context(parent) if parent else None,
            resource=self.origin.resource,
            attributes=self._shared | attributes,
            links=(Link(self._context(continues)),) if continues else (),
            kind=SpanKind.CLIENT if attributes["grpo.span"] == "request" else SpanKind.INTERNAL,
            status=status or Status(),
            start_time=start * 1000,
            end_time=max(start, end) * 1000,
            instrumentation_scope=SCOPE,
        )

    def _context(self, span_id: int) -> SpanContext:
        return SpanContext(self._trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


class _Rank:
    def __init__(self, step: _Step, trace: RankTrace) -> None:
        self._step, self._trace = step, trace
        self._start, self._end = _micros(trace.start), _micros(max(trace.start, trace.time))
        self._present = {span.id for span in trace.spans}
        self._shared: Attributes = {**rank_labels(trace.rank_id), "process.pid": trace.pid}
        self._cut = step.finding(trace.rank)

    def span(self) -> ReadableSpan:
        step, name = self._step, rank_name(self._trace)
        waited = sum(span.waited for span in self._trace.spans if span.thread == 0)
        attributes = self._shared | time_attributes(self._end - self._start - waited, waited) | self._cut
        attributes |= {"grpo.span": "rank", **signal_attributes(step.part.signals)}
        return step.span(
            name, self._id(0), step.root_id, self._start, self._end, attributes, step.status, self._earlier(0)
        )

    def child(self, span: Span, own: int) -> ReadableSpan:
        attributes = self._shared | span_attributes(span, own)
        error = error_type(span)
        status = Status(StatusCode.ERROR, error) if error else None
        if span.open and self._cut:
            finding, status = self._step.part.finding, self._step.hung
            attributes |= self._cut
            attributes.setdefault("error.type", finding.kind if finding else "_OTHER")
        start = self._start + span.start
        # A viewer would show the child of an absent span as a second root.
        parent = self._id(span.parent if span.parent in self._present else 0)
        earlier = self._earlier(span.continues) if span.continues else 0
        return self._step.span(
            span.name, self._id(span.id), parent, start, start + span.duration, attributes, status, earlier
        )

    def late(self, signal: AnySignal) -> ReadableSpan:
        name, number = ("rollout", signal.rollout.number) if isinstance(signal, RolloutSeen) else ("update", 0)
        attributes: Attributes = {"grpo.span": "signals", **self._shared, **signal_attributes([signal])}
        return self._step.span(f"{name} signals", self._id(-1 - number), self._id(0), self._end, self._end, attributes)

    def _id(self, span: int) -> int:
        return ids.span_id(self._step.origin.job_id, self._trace, self._trace.start, span)

    def _earlier(self, span: int) -> int:
        """That span in the segment that this one carries on, or 0."""
        cut = self._trace.continues
        return 0 if cut is None else ids.span_id(self._step.origin.job_id, self._trace, cut, span)


def _own_times(spans: Sequence[Span]) -> dict[int, int]:
    """Each span's duration less its waits and the phases nested in it: time belongs to a thread's innermost phase."""
    by_id = {span.id: span for span in spans}
    own = {span.id: span.duration - span.waited for span in spans}
    for span in spans:
        outer = span
        for _ in spans:  # Bounded, so that a damaged record cannot loop.
            if outer.parent not in by_id or by_id[outer.parent].thread != span.thread:
                break
            outer = by_id[outer.parent]
            own[outer.id] -= span.duration if span.kind == "phase" else span.waited
            if outer.kind == "phase":
                break
    return own


def _micros(seconds: float) -> int:
    return round(seconds * 1e6)
