"""A job with OpenTelemetry of its own, set up by the standard variables. Its hooks lie over the probe's."""

import functools
import os
import sys

import pacing
import requests
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

print(sorted(name for name in os.environ if name.startswith("OTEL_")), type(trace.get_tracer_provider()).__name__)
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("theirs")
send = requests.Session.send


@functools.wraps(send)
def send_in_span(session, request, **options):
    if not request.url.endswith("/score"):
        return send(session, request, **options)
    with tracer.start_as_current_span("their request"):
        return send(session, request, **options)


requests.Session.send = send_in_span
pacing.wait_for("begin")
with tracer.start_as_current_span("their step"):
    reply = requests.post(os.environ["SCORER_URL"], data="never")
print(reply.status_code, sorted(reply.request.headers), sys.modules["sitecustomize"].MARK)
pacing.wait_for("finish")
