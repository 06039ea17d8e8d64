"""Plain JSON: the finding's line in `findings.jsonl`, with the event, the run and its description."""

import msgspec

from grpo_trace.sinks.webhooks.events import Alert
from grpo_trace.sinks.webhooks.post import Post


def payload(alert: Alert, secret: str) -> Post:
    job = msgspec.structs.asdict(alert.job) if alert.job else {}
    return Post({"event": alert.event, "run": alert.run, **job, **msgspec.structs.asdict(alert.finding)})
