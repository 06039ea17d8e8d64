"""Plain JSON: the finding's line in `findings.jsonl`, with the event and the run."""

import msgspec

from grpo_trace.alerts.events import Alert


def payload(alert: Alert) -> object:
    return {"event": alert.event, "run": alert.run, **msgspec.structs.asdict(alert.finding)}
