"""The agent's entry point to OTLP and `/metrics`. Nothing here raises, and only `close` waits."""

import os
import time
from collections.abc import Callable

from grpo_trace.privacy.outbound import Outbound
from grpo_trace.sinks.exported import Exported, exportable
from grpo_trace.sinks.metric_sender import MetricSender
from grpo_trace.sinks.otlp.endpoint import Signal, Target, find_target
from grpo_trace.sinks.otlp.span_sender import SpanSender
from grpo_trace.sinks.otlp.transport import silence_sdk
from grpo_trace.sinks.problems import Problems
from grpo_trace_model.traces import RankTrace


class Telemetry:
    """Call it from one thread. `on_problem` is called from any."""

    def __init__(
        self,
        job_id: str,
        node: str,
        endpoint: str | None,
        on_problem: Callable[[str], None],
        metrics_port: int | None = None,
        outbound: Outbound | None = None,
    ) -> None:
        self._outbound = outbound or Outbound()
        self._problems = Problems(on_problem)
        self._spans: SpanSender | None = None
        self._metrics: MetricSender | None = None
        try:
            silence_sdk()
            if target := self._target("traces", endpoint):
                self._spans = SpanSender(target, job_id, node, self._problems)
            target = self._target("metrics", endpoint)
            if target or metrics_port:
                self._metrics = MetricSender(
                    target, metrics_port, job_id, node, self._problems, lambda: self.dropped_spans
                )
        except Exception as error:  # noqa: BLE001 - the agent goes on without telemetry
            self._problems.misconfigured(f"the SDK did not start ({type(error).__name__})")
        self._senders = [sender for sender in (self._spans, self._metrics) if sender]

    @property
    def dropped_spans(self) -> int:
        return self._spans.dropped if self._spans else 0

    def rename(self, job_id: str, node: str) -> None:
        """From now on spans and series carry these names, which the hub has given."""
        for sender in self._senders:
            sender.rename(job_id, node)

    def put(self, given: Exported) -> None:
        try:
            record = exportable(given, self._outbound)
        except Exception as error:  # noqa: BLE001 - what cannot be filtered does not leave
            self._problems.broke(error)
            return
        if self._spans:
            self._spans.put(record)
        if self._metrics and not isinstance(record, RankTrace):
            self._metrics.put(record)

    def stop_serving(self) -> None:
        if self._metrics:
            self._metrics.stop_serving()

    def close(self, timeout: float) -> None:
        """May outlast `timeout`, for a last scrape that is due."""
        since = time.monotonic()
        senders, self._senders = self._senders, []
        for sender in senders:
            sender.finish()
        for sender in senders:
            sender.wait(since, since + timeout)

    def _target(self, signal: Signal, endpoint: str | None) -> Target | None:
        try:
            return find_target(signal, endpoint, os.environ)
        except ValueError as error:
            self._problems.misconfigured(str(error))
            return None
