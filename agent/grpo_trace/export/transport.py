"""The SDK's OTLP exporters. They return only success or failure, so this also finds out why one failed."""

import logging
import os
import threading
from typing import Any

import requests
from opentelemetry.sdk.metrics.export import MetricExporter
from opentelemetry.sdk.trace.export import SpanExporter

from grpo_trace.export.endpoint import Target
from grpo_trace.export.failures import NO_ANSWER, describe


class _Attempt(threading.local):
    failure = ""


_attempt = _Attempt()


def take_failure() -> str:
    """What went wrong in this thread's last request, if anything."""
    failure, _attempt.failure = _attempt.failure, ""
    return failure


class _Session(requests.Session):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            response = super().send(request, **options)
        except OSError as error:
            _attempt.failure = describe(error)
            raise
        # The SDK takes a redirect for success, and so the web page that Jaeger's UI port gives for any path.
        if response.status_code >= 300:
            _attempt.failure = f"HTTP {response.status_code}"
        elif response.headers.get("Content-Type", "").startswith("text/html") and response.content:
            _attempt.failure = "it answers with a web page, so it is no OTLP port"
        else:
            _attempt.failure = ""
        return response


class _SdkLog(logging.Handler):
    """Swallows the SDK's lines, which can quote headers and URLs. Only a gRPC status is taken from them."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.ERROR:
            return
        for value in record.args or ():
            if type(value).__name__ == "StatusCode":
                name = getattr(value, "name", "")
                _attempt.failure = NO_ANSWER if name == "DEADLINE_EXCEEDED" else f"gRPC {name}"


_SDK_LOG = _SdkLog()


def silence_sdk() -> None:
    """Standard error belongs to the job."""
    logger = logging.getLogger("opentelemetry")
    logger.addHandler(_SDK_LOG)
    logger.propagate = False
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's C core writes there directly.


# Each exporter is imported when it is needed: gRPC costs memory and threads.


def span_exporter(target: Target) -> SpanExporter:
    if target.grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter(target.url)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter(target.url, session=_Session())


def metric_exporter(target: Target) -> MetricExporter:
    if target.grpc:
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        return over_grpc.OTLPMetricExporter(target.url)
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

    return over_http.OTLPMetricExporter(target.url, session=_Session())
