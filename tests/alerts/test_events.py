import pytest
from msgspec.structs import replace

from grpo_trace.sinks.webhooks.events import SentAlerts
from grpo_trace.sinks.webhooks.text import chat_text
from tests.export.records import STALL


@pytest.mark.parametrize(
    ("changes", "events"),
    [
        ("warning warning critical critical critical/resolved critical/resolved", "opened - escalated - resolved -"),
        ("info info info/resolved", "- - -"),
        ("info critical", "- opened"),
        ("critical warning critical", "opened - -"),
        ("warning info info/resolved", "opened - resolved"),
        ("warning warning/resolved warning warning/resolved", "opened resolved opened resolved"),
        ("warning/resolved warning/resolved", "resolved -"),
    ],
)
def test_an_alarm_is_told_when_it_opens_rises_and_ends(changes, events):
    sent, told = SentAlerts("run"), []
    for change in changes.split():
        severity, _, status = change.partition("/")
        alert = sent.note(replace(STALL, severity=severity, status=status or "open"))
        told.append(alert.event if alert else "-")
    assert told == events.split()


def test_each_finding_has_its_own_events():
    sent = SentAlerts("run")
    assert [sent.note(STALL).event, sent.note(replace(STALL, id="f2")).event] == ["opened", "opened"]


def test_a_webhook_for_critical_alarms_opens_at_the_escalation_and_is_silent_on_warnings():
    sent, critical = SentAlerts("run", "critical"), replace(STALL, severity="critical")
    assert [sent.note(replace(STALL, id="f2", status=status)) for status in ("open", "resolved")] == [None, None]
    assert sent.note(STALL) is None
    assert [sent.note(replace(critical, status=status)).event for status in ("open", "resolved")] == [
        "opened",
        "resolved",
    ]


def test_the_end_of_the_job_is_told_once_and_in_words():
    sent, critical = SentAlerts("run"), replace(STALL, severity="critical")
    assert "has ended the job" not in chat_text(sent.note(critical), 4000)
    alert = sent.note(replace(critical, ended_job=True))
    title, *lines = chat_text(alert, 4000).splitlines()
    assert (alert.event, title) == ("killed", "⛔ grpo-trace: STALL (job ended)")
    assert "done: grpo-trace has ended the job, as --on-stall kill asks." in lines
    assert sent.note(replace(critical, ended_job=True, time=critical.time + 1)) is None
