"""Prometheus Alertmanager's API v2.

It knows an alert by its labels, so they hold only what never changes in a finding. Routes need the severity there too:
an escalation is a second alert, and the first fires on beside it, since ending it would send an all-clear.
"""

import time

from grpo_trace.sinks.webhooks.events import Alert
from grpo_trace.sinks.webhooks.post import Post
from grpo_trace.sinks.webhooks.text import details, timestamp
from grpo_trace.store.findings import job_of_finding

# An alert that lapses is announced as resolved, so that of a dead job must last the night.
_ALARM_LASTS = 12 * 3600
_TEST_LASTS = 300


def payload(alert: Alert, secret: str) -> Post:
    finding, texts = alert.finding, details(alert)
    labels = {  # named as in the metrics, so that one silence covers a job
        "alertname": f"Grpo{finding.kind.title()}",
        "grpo_job_id": job_of_finding(finding),
        "grpo_finding_id": finding.id,
    }
    parts = ("name", "where", "why", "next", "done", "restart", "more")
    description = "\n".join(texts[name] for name in parts if name in texts)
    if alert.event == "resolved":
        # Of two ends that are both ahead by its clock, it keeps the later. An alert of no length replaces the old one.
        ends = [alert.since, max(finding.time, alert.since)]
    else:
        ends = [time.time() + (_TEST_LASTS if alert.severities == ("info",) else _ALARM_LASTS)]
    common = {"annotations": {**texts, "description": description}, "startsAt": timestamp(alert.since)}
    return Post(
        [
            {"labels": {**labels, "severity": severity}, **common, "endsAt": timestamp(end)}
            for end in ends
            for severity in alert.severities
        ]
    )
