"""Sends spans from a thread of its own. The SDK's batch processor is not used: it drops much of a step's burst."""

import threading
from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from grpo_trace.export.endpoint import Target
from grpo_trace.export.outbox import Outbox
from grpo_trace.export.problems import Problems
from grpo_trace.export.sampling import StepSampler
from grpo_trace.export.spans import Origin, convert
from grpo_trace.export.transport import Transport
from grpo_trace.records.findings import Finding
from grpo_trace.records.traces import JobStep, RankTrace

QUEUED_SPANS = 100_000
BATCH_SPANS = 1000
LINGER_SECONDS = 0.5
MESSAGE_BYTES = 3 << 20
"""Well under the 4 MiB that a gRPC receiver takes."""


class SpanSender:
    def __init__(self, target: Target, origin: Origin, problems: Problems) -> None:
        self._target = target
        self._transport = Transport(target)
        self._origin = origin
        self._problems = problems
        self._sampler = StepSampler(origin.job_id)
        self._outbox: Outbox[tuple[JobStep | RankTrace, Finding | None]] = Outbox(QUEUED_SPANS)
        self._lock = threading.Lock()
        self._accepted = self._sent = 0
        self.dropped = 0
        self._thread = threading.Thread(target=self._run, name="otlp-traces", daemon=True)
        self._thread.start()

    def put(self, record: JobStep | RankTrace, finding: Finding | None) -> None:
        if not self._sampler.keeps(record):
            return
        self._accepted += _count(record)
        if dropped := self._outbox.put((record, finding), _count(record)):
            self._drop(dropped, "it is too slow, so spans are dropped")

    def finish(self) -> None:
        self._outbox.close()

    def wait(self, deadline: float) -> None:
        if failure := self._transport.wait_for(self._thread, deadline):
            self._drop(self._accepted - self._sent - self.dropped, failure)

    def _run(self) -> None:
        try:
            exporter = self._transport.span_exporter()
        except Exception as error:  # noqa: BLE001 - a border: the SDK raises anything for a bad variable
            self._problems.failed(self._target, f"a bad OTEL_* setting ({type(error).__name__})")
            return
        while batch := self._outbox.take(BATCH_SPANS, LINGER_SECONDS):
            try:
                self._send(exporter, [span for item in batch for span in convert(self._origin, *item)])
            except Exception as error:  # noqa: BLE001 - a border: one bad batch must not end the export
                self._drop(sum(_count(record) for record, _ in batch), type(error).__name__)
        exporter.shutdown()

    def _send(self, exporter: SpanExporter, spans: Sequence[ReadableSpan]) -> None:
        if encode_spans(spans).ByteSize() <= MESSAGE_BYTES:
            # The exporter has retried by the time it fails. More tries could show each span twice.
            if failure := self._transport.attempt(lambda: exporter.export(spans) is SpanExportResult.SUCCESS):
                self._drop(len(spans), failure)
            else:
                self._sent += len(spans)
        elif len(spans) == 1:
            self._drop(1, "a span is too large")
        else:
            self._send(exporter, spans[: len(spans) // 2])
            self._send(exporter, spans[len(spans) // 2 :])

    def _drop(self, count: int, reason: str) -> None:
        with self._lock:
            self.dropped += count
        if count:
            self._problems.failed(self._target, reason)


def _count(record: JobStep | RankTrace) -> int:
    return 1 + len(record.spans) if isinstance(record, RankTrace) else 1
