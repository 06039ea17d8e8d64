"""A live run's metrics. The SDK's readers take them on threads of their own, so a slow endpoint holds up nothing."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from opentelemetry.metrics import NoOpMeter
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    MetricReader,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import Resource

from grpo_trace.sinks.exported import Exported
from grpo_trace.sinks.ids import node_resource
from grpo_trace.sinks.metrics.instruments import Instruments
from grpo_trace.sinks.metrics.recorder import AgentMetrics, Metrics
from grpo_trace.sinks.otlp.endpoint import Target
from grpo_trace.sinks.otlp.transport import Transport, bad_setting
from grpo_trace.sinks.problems import Problems
from grpo_trace_model.messages import AgentHealth
from grpo_trace_model.observations import JobEnded

if TYPE_CHECKING:
    from grpo_trace.sinks.prometheus import ScrapeServer

INTERVAL_MILLISECONDS = 10_000
"""The SDK's minute would hide a stall that is reported after 30 s."""


class MetricSender:
    """One set of instruments, which is pushed to `target`, served at `port`, or both."""

    def __init__(
        self,
        target: Target | None,
        port: int | None,
        job_id: str,
        node: str,
        problems: Problems,
        dropped_spans: Callable[[], int],
    ) -> None:
        self._transport = Transport(target) if target else None
        self._problems = problems
        self._dropped_spans = dropped_spans
        self._resource = node_resource(job_id, node)
        self._job_ended: float | None = None
        self._server = self._listen(port) if port else None
        self._pusher = self._push_reader()
        self._last_push = threading.Thread(target=self._push_last, name="otlp-metrics", daemon=True)
        readers = [self._pusher, self._server.reader if self._server else None]
        make = Instruments([reader for reader in readers if reader], job_id, node)
        self._metrics, self._agent = Metrics(make), AgentMetrics(make)
        if self._server:
            self._server.start()
            if isinstance(make.meter, NoOpMeter):
                problems.cannot_serve(self._server.port, "OTEL_SDK_DISABLED is set")

    def rename(self, job_id: str, node: str) -> None:
        self._metrics.rename(job_id, node)
        self._resource = node_resource(job_id, node)

    def put(self, record: Exported) -> None:
        if isinstance(record, JobEnded) and not record.may_restart:
            self._job_ended = time.monotonic()
        try:
            self._agent.count(1, self._dropped_spans())
            if isinstance(record, AgentHealth):
                self._agent.health(record)
            else:
                self._metrics.record(record)
        except Exception as error:  # noqa: BLE001 - one bad record must not end the export
            self._agent.count_dropped_reading()
            self._problems.broke(error)

    def stop_serving(self) -> None:
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()

    def finish(self) -> None:
        self._job_ended = self._job_ended or time.monotonic()
        try:
            self._agent.count(0, self._dropped_spans())
            self._metrics.finish()
            if self._server:
                self._server.mark_final()
            self._last_push.start()
        except Exception as error:  # noqa: BLE001 - there may be no thread to be had
            self._problems.broke(error)

    def wait(self, since: float, deadline: float) -> None:
        if self._transport and (failure := self._transport.wait_for(self._last_push, since, deadline)):
            self._problems.failed(self._transport.target, failure)
        if self._server:
            self._server.close_after_last_scrape(self._job_ended or 0.0)

    def _listen(self, port: int) -> "ScrapeServer | None":
        from grpo_trace.sinks.prometheus import ScrapeServer  # most runs that export do not serve

        try:
            return ScrapeServer(port, self._problems)
        except (OSError, TypeError) as error:  # the latter is for a host that cannot be encoded
            number = getattr(error, "errno", None) or 0
            reason = os.strerror(number) if number > 0 else "OTEL_EXPORTER_PROMETHEUS_HOST names no address"
            self._problems.cannot_serve(port, reason)
            return None

    def _push_last(self) -> None:
        try:
            if self._pusher:
                self._pusher.shutdown()
        except Exception as error:  # noqa: BLE001 - the SDK raises a plain Exception when this times out
            self._problems.broke(error)

    def _push_reader(self) -> MetricReader | None:
        if not self._transport:
            return None
        try:
            interval = None if os.environ.get("OTEL_METRIC_EXPORT_INTERVAL") else INTERVAL_MILLISECONDS
            exporter = _ReportingExporter(self._transport, self._problems, lambda: self._resource)
            return PeriodicExportingMetricReader(exporter, interval)
        except Exception as error:  # noqa: BLE001 - the SDK raises anything for a bad variable
            self._problems.failed(self._transport.target, bad_setting(error))
            return None


class _ReportingExporter(MetricExporter):
    """The reader ignores an export's result; this reports a failure. It also gives the resource its present names."""

    def __init__(self, transport: Transport, problems: Problems, resource: Callable[[], Resource]) -> None:
        self._resource = resource
        self._transport = transport
        self._problems = problems
        super().__init__(*transport.preferences())

    def export(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **options: Any) -> MetricExportResult:
        named = MetricsData([replace(each, resource=self._resource()) for each in metrics_data.resource_metrics])
        if failure := self._transport.send(named):
            self._problems.failed(self._transport.target, failure)
        return MetricExportResult.FAILURE if failure else MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return True  # nothing is buffered

    def shutdown(self, timeout_millis: float = 30_000, **options: Any) -> None:
        self._transport.exporter.shutdown(timeout_millis, **options)
