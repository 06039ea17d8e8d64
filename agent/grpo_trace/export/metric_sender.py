"""Records metrics on a thread of its own. The SDK's reader sends them from another, so a slow endpoint loses none."""

import os
import threading
from collections.abc import Callable
from typing import Any

from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import Resource

from grpo_trace.export.endpoint import Target
from grpo_trace.export.metrics import Measured, Metrics
from grpo_trace.export.outbox import Outbox
from grpo_trace.export.problems import Problems
from grpo_trace.export.transport import Transport

QUEUED_RECORDS = 10_000
INTERVAL_MILLISECONDS = 10_000
"""The SDK's minute would hide a stall that is reported after 30 s."""


class MetricSender:
    def __init__(
        self, target: Target, resource: Resource, problems: Problems, dropped_spans: Callable[[], int]
    ) -> None:
        self._target = target
        self._transport = Transport(target)
        self._resource = resource
        self._problems = problems
        self._dropped_spans = dropped_spans
        self._dropped = 0
        self._outbox: Outbox[Measured] = Outbox(QUEUED_RECORDS)
        self._thread = threading.Thread(target=self._run, name="otlp-metrics", daemon=True)
        self._thread.start()

    def put(self, record: Measured) -> None:
        if dropped := self._outbox.put(record):
            self._dropped += dropped
            self._problems.failed(self._target, "readings come too fast, so some are dropped")

    def finish(self) -> None:
        self._outbox.close()

    def wait(self, deadline: float) -> None:
        if failure := self._transport.wait_for(self._thread, deadline):
            self._problems.failed(self._target, failure)

    def _run(self) -> None:
        try:
            interval = None if os.environ.get("OTEL_METRIC_EXPORT_INTERVAL") else INTERVAL_MILLISECONDS
            reader = PeriodicExportingMetricReader(_Watched(self._transport, self._problems), interval)
            provider = MeterProvider([reader], self._resource, shutdown_on_exit=False)
            meter = provider.get_meter("grpo_trace")
            metrics = Metrics(meter)
            meter.create_observable_counter(
                "grpo.export.dropped", [lambda _: self._drops()], "{record}", "Spans and readings that were not sent"
            )
        except Exception as error:  # noqa: BLE001 - a border: the SDK raises anything for a bad variable
            self._problems.failed(self._target, f"a bad OTEL_* setting ({type(error).__name__})")
            return
        while batch := self._outbox.take():
            try:
                metrics.record(batch[0])
            except Exception as error:  # noqa: BLE001 - a border: one bad record must not end the export
                self._dropped += 1
                self._problems.broke(error)
        try:
            metrics.flush()
            provider.shutdown()
        except Exception as error:  # noqa: BLE001 - a border: the SDK raises a plain Exception when this times out
            self._problems.failed(self._target, type(error).__name__)

    def _drops(self) -> list[Observation]:
        return [
            Observation(self._dropped_spans(), {"grpo.signal": "traces"}),
            Observation(self._dropped, {"grpo.signal": "metrics"}),
        ]


class _Watched(MetricExporter):
    """The reader ignores an export's result; this tells of a failure."""

    def __init__(self, transport: Transport, problems: Problems) -> None:
        self._transport = transport
        self._problems = problems
        self._exporter = transport.metric_exporter()
        # The SDK's reader takes the OTEL_* preferences from these two attributes as well.
        super().__init__(self._exporter._preferred_temporality, self._exporter._preferred_aggregation)

    def export(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **options: Any) -> MetricExportResult:
        def send() -> bool:
            return self._exporter.export(metrics_data, timeout_millis, **options) is MetricExportResult.SUCCESS

        if failure := self._transport.attempt(send):
            self._problems.failed(self._transport.target, failure)
        return MetricExportResult.FAILURE if failure else MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self._exporter.force_flush(timeout_millis)

    def shutdown(self, timeout_millis: float = 30_000, **options: Any) -> None:
        self._exporter.shutdown(timeout_millis, **options)
