"""Spans and metrics over OTLP.

`spans` and `metrics` turn records into OpenTelemetry's terms and send nothing. The two senders own the threads and the
network, and `telemetry` is the agent's one door to them. `endpoint` and `address` import only the standard library,
because the launcher uses them before the job starts.
"""
