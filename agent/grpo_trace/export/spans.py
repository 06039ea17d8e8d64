"""Records in, OpenTelemetry spans out. Pure, so a stored run converts as a live one does."""

from collections.abc import Sequence
from dataclasses import dataclass

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from grpo_trace.export import ids
from grpo_trace.export.attributes import error_type, finding_attributes, known, span_attributes, time_attributes
from grpo_trace.records.findings import Finding
from grpo_trace.records.traces import JobStep, RankTrace, Span

SCOPE = InstrumentationScope("grpo_trace")


@dataclass(frozen=True)
class Origin:
    job_id: str
    resource: Resource


def convert(origin: Origin, record: JobStep | RankTrace, finding: Finding | None) -> list[ReadableSpan]:
    """`finding` is the one that the record names, where it is known."""
    if isinstance(record, JobStep):
        return [_root_span(origin, record, finding)]
    rank = _Rank(origin, record, finding)
    own = _own_times(record.spans)
    return [rank.span(), *(rank.child(span, own[span.id]) for span in record.spans)]


def _root_span(origin: Origin, step: JobStep, finding: Finding | None) -> ReadableSpan:
    attributes = known({"grpo.span": "step", "grpo.step": step.step, "grpo.attempt": step.attempt})
    if step.finding:
        attributes |= finding_attributes(step.finding, finding, None)
    key = (origin.job_id, step.attempt, step.step)
    return ReadableSpan(
        name="startup" if step.step is None else f"step {step.step}",
        context=_context(ids.trace_id(*key), ids.root_span_id(*key)),
        resource=origin.resource,
        attributes=attributes,
        status=_hung(finding) if step.finding else Status(),
        start_time=_nanoseconds(step.start),
        end_time=_nanoseconds(max(step.start, step.end)),
        instrumentation_scope=SCOPE,
    )


class _Rank:
    def __init__(self, origin: Origin, trace: RankTrace, finding: Finding | None) -> None:
        self._origin = origin
        self._trace = trace
        self._finding = finding
        self._trace_id = ids.trace_id(origin.job_id, trace.attempt, trace.step)
        self._start = _nanoseconds(trace.start)
        self._present = {span.id for span in trace.spans}
        self._shared = known(
            {"grpo.rank": trace.rank, "grpo.step": trace.step, "grpo.attempt": trace.attempt, "process.pid": trace.pid}
        )
        self._cut = finding_attributes(trace.finding, finding, trace.rank) if trace.finding else {}

    def span(self) -> ReadableSpan:
        trace = self._trace
        end = _nanoseconds(max(trace.start, trace.time))
        waited = sum(span.waited for span in trace.spans if span.thread == 0)
        times = time_attributes((end - self._start) // 1000 - waited, waited)
        return ReadableSpan(
            name=f"rank {trace.rank}",
            context=self._context(trace.start, 0),
            parent=_context(self._trace_id, ids.root_span_id(self._origin.job_id, trace.attempt, trace.step)),
            resource=self._origin.resource,
            attributes={"grpo.span": "rank", **self._shared, **times, **self._cut},
            links=self._links(0),
            status=_hung(self._finding) if trace.finding else Status(),
            start_time=self._start,
            end_time=end,
            instrumentation_scope=SCOPE,
        )

    def child(self, span: Span, own: int) -> ReadableSpan:
        attributes = self._shared | span_attributes(span, own)
        status = Status(StatusCode.ERROR, error) if (error := error_type(span)) else Status()
        if span.open and self._cut:
            attributes |= self._cut
            attributes.setdefault("error.type", self._finding.kind if self._finding else "_OTHER")
            status = _hung(self._finding)
        start = self._start + span.start * 1000
        return ReadableSpan(
            name=span.name,
            context=self._context(self._trace.start, span.id),
            # A viewer would show the child of an absent span as a second root.
            parent=self._context(self._trace.start, span.parent if span.parent in self._present else 0),
            resource=self._origin.resource,
            attributes=attributes,
            links=self._links(span.continues) if span.continues else (),
            kind=SpanKind.CLIENT if span.kind == "request" else SpanKind.INTERNAL,
            status=status,
            start_time=start,
            end_time=start + max(span.duration, 0) * 1000,
            instrumentation_scope=SCOPE,
        )

    def _links(self, span: int) -> tuple[Link, ...]:
        cut = self._trace.continues
        return () if cut is None else (Link(self._context(cut, span)),)

    def _context(self, start: float, span: int) -> SpanContext:
        return _context(self._trace_id, ids.span_id(self._origin.job_id, self._trace, start, span))


def _own_times(spans: Sequence[Span]) -> dict[int, int]:
    """Each span's duration less its waits and the phases nested in it: time belongs to a thread's innermost phase."""
    by_id = {span.id: span for span in spans}
    own = {span.id: span.duration - span.waited for span in spans}
    for span in spans:
        outer = span
        for _ in spans:  # Bounded, so that a damaged record cannot loop.
            if outer.parent not in by_id or (outer := by_id[outer.parent]).thread != span.thread:
                break
            own[outer.id] -= span.duration if span.kind == "phase" else span.waited
            if outer.kind == "phase":
                break
    return own


def _hung(finding: Finding | None) -> Status:
    return Status(StatusCode.ERROR, finding.summary if finding else "cut by a finding")


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000
