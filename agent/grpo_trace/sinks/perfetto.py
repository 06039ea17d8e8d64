"""A stored run as a Perfetto trace: a track for each rank, with every rank in full, and counters."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackDescriptor, TrackEvent
from perfetto.trace_builder.proto_builder import StreamingTraceProtoBuilder

from grpo_trace.sinks.exported import Exported, rank_name
from grpo_trace.sinks.replay import Moment
from grpo_trace.sinks.spans.attributes import finding_attributes
from grpo_trace.sinks.spans.convert import Origin, convert, step_name
from grpo_trace.sinks.spans.selection import Part, Selection
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.observations import GpuSample, StepDigest
from grpo_trace_model.signals import UpdateSeen
from grpo_trace_model.traces import RankTrace

# The track and the nesting say these.
_LEFT_OUT = frozenset({"grpo.rank", "grpo.span", "grpo.step", "grpo.phase", "process.pid"})
_OF_AN_UPDATE = ("loss", "kl", "grad_norm")
_OF_A_GPU = {"utilization": "utilisation (%)", "memory_used": "memory (bytes)", "power_watts": "power (W)"}
_FINDINGS_ORDER, _GPUS_ORDER, _COUNTERS_ORDER = -1, 1 << 30, 1
_VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
_ROUNDING = 2000
"""Nanoseconds by which spans that only touch can seem to overlap."""


def write_perfetto(job_id: str, moments: Iterable[Moment], file: IO[bytes]) -> int:
    """Returns how many spans it wrote."""
    trace = _Trace(job_id, file)
    nodes: dict[str, tuple[Origin, Selection]] = {}
    for moment in moments:
        if moment.node not in nodes:
            nodes[moment.node] = Origin.of(job_id, moment.node), Selection(moment.node, in_full=True)
        origin, selection = nodes[moment.node]
        for record in moment.records:
            trace.add_record(moment.node, record)
            for part in selection.take(record):
                trace.add_part(moment.node, origin, part)
    return trace.spans


class _Trace:
    def __init__(self, job_id: str, file: IO[bytes]) -> None:
        self.spans = 0
        self._writer = StreamingTraceProtoBuilder(file)
        self._tracks: dict[tuple[int, str, int], int] = {}
        self._written_until: dict[int, int] = {}
        self._labels: dict[str, str] = {}
        """The last that each finding was shown with."""
        self._job = self._track(0, f"grpo-trace {job_id}")

    def add_part(self, node: str, origin: Origin, part: Part) -> None:
        if not isinstance(part.body, RankTrace):
            return
        rank = self._rank(node, part.body)
        own, *children = convert(origin, part)
        self.spans += 1 + len(children)
        for lane, time, span in edges(own, children, self._written_until.get(rank, 0)):
            # Perfetto shows tracks of one name as one.
            track = self._track(rank, "other threads and requests", lane=lane) if lane else rank
            if span is None:
                self._event(time, track, type=TrackEvent.TYPE_SLICE_END)
                self._written_until[rank] = max(self._written_until.get(rank, 0), time)
                continue
            name = step_name(part.step) if span is own else span.name
            self._event(time, track, span.attributes, type=TrackEvent.TYPE_SLICE_BEGIN, name=name)

    def add_record(self, node: str, record: Exported) -> None:
        match record:
            case Finding():
                self._add_finding(record)
            case UpdateSeen():
                figures = {name: getattr(record.update, name) for name in _OF_AN_UPDATE}
                self._counters(self._rank(node, record), record.time, figures)
            case StepDigest():
                rewards = {f"reward {reward.name}": reward.mean for reward in record.rewards if reward.count}
                self._counters(self._rank(node, record), record.time, rewards)
            case GpuSample():
                gpu = self._track(self._job, f"GPU {record.gpu.index} on {node}", _GPUS_ORDER)
                readings = {name: getattr(record.gpu, field) for field, name in _OF_A_GPU.items()}
                self._counters(gpu, record.time, readings)

    def _add_finding(self, finding: Finding) -> None:
        label = f"{finding.cause} ({finding.severity if finding.status == 'open' else finding.status})"
        if self._labels.get(finding.id) != label:
            self._labels[finding.id] = label
            track = self._track(self._job, "findings", _FINDINGS_ORDER)
            details = finding_attributes(finding.id, finding, None)
            self._event(_nanoseconds(finding.time), track, details, type=TrackEvent.TYPE_INSTANT, name=label)

    def _rank(self, node: str, seen: RankObservation) -> int:
        return self._track(self._job, f"{rank_name(seen)} on {node}", seen.rank)

    def _counters(self, parent: int, time: float, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            if value is not None:
                track = self._track(parent, name, _COUNTERS_ORDER, is_counter=True)
                self._event(_nanoseconds(time), track, type=TrackEvent.TYPE_COUNTER, double_counter_value=value)

    def _track(self, parent: int, name: str, order: int = 0, lane: int = 0, is_counter: bool = False) -> int:
        key = (parent, name, lane)
        if key not in self._tracks:
            self._tracks[key] = len(self._tracks) + 1
            packet = self._writer.create_packet()
            track = TrackDescriptor(
                uuid=self._tracks[key], parent_uuid=parent or None, name=name, sibling_order_rank=order
            )
            if is_counter:
                track.counter.SetInParent()
            else:
                track.child_ordering = TrackDescriptor.EXPLICIT
            packet.track_descriptor.CopyFrom(track)
            self._writer.write_packet(packet)
        return self._tracks[key]

    def _event(self, time: int, track: int, details: Mapping[str, Any] | None = None, **fields: object) -> None:
        packet = self._writer.create_packet()
        packet.timestamp, packet.trusted_packet_sequence_id = time, 1
        notes = [{"name": name, **_value(value)} for name, value in (details or {}).items() if name not in _LEFT_OUT]
        packet.track_event.CopyFrom(TrackEvent(track_uuid=track, debug_annotations=notes, **fields))
        self._writer.write_packet(packet)


def _value(value: object) -> dict[str, object]:
    if isinstance(value, tuple):
        return {"array_values": [_value(each) for each in value]}
    return {_VALUE_FIELDS[type(value)]: value}


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000


class Edge(NamedTuple):
    lane: int
    time: int
    begins: ReadableSpan | None
    """None for the end of the lane's innermost slice."""


class _Open(NamedTuple):
    span_id: int
    thread: object
    end: int


def edges(rank: ReadableSpan, children: Sequence[ReadableSpan], not_before: int) -> Iterator[Edge]:
    """Puts spans on lanes in which they nest perfectly, as the slices of one Perfetto track must.

    Lane 0 has the rank's span and its main thread. Other threads and concurrent requests take the first free one.
    """
    start = max(rank.start_time or 0, not_before)
    end = max(rank.end_time or 0, start)
    lanes = [[_opened(rank, end)]]
    yield Edge(0, start, rank)
    for span in sorted(children, key=lambda span: (span.start_time or 0, -(span.end_time or 0))):
        begin = min(max(span.start_time or 0, start), end)
        own = _opened(span, min(max(span.end_time or 0, begin), end))
        parent = (span.parent.span_id if span.parent else 0, own.thread)
        for number, lane in enumerate(lanes):
            while len(lane) > (number == 0) and lane[-1].end <= begin + _ROUNDING and lane[-1][:2] != parent:
                yield Edge(number, min(lane.pop().end, begin), None)
        if all(lanes):
            lanes.append([])
        below_parent = [number for number, lane in enumerate(lanes) if _holds(lane, parent, own)]
        number = below_parent[0] if below_parent else lanes.index([])
        lane = lanes[number]
        lane.append(own._replace(end=min(own.end, lane[-1].end)) if lane else own)
        yield Edge(number, min(begin, lane[-1].end), span)
    for number, lane in enumerate(lanes):
        yield from (Edge(number, each.end, None) for each in reversed(lane))


def _holds(lane: Sequence[_Open], parent: tuple[int, object], child: _Open) -> bool:
    return bool(lane) and lane[-1][:2] == parent and child.end <= lane[-1].end + _ROUNDING


def _opened(span: ReadableSpan, end: int) -> _Open:
    return _Open(span.context.span_id if span.context else 0, (span.attributes or {}).get("thread.id"), end)
