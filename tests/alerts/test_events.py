import pytest
from msgspec.structs import replace

from grpo_trace.alerts.events import Ledger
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
    ledger, told = Ledger(), []
    for change in changes.split():
        severity, _, status = change.partition("/")
        told.append(ledger.note(replace(STALL, severity=severity, status=status or "open")) or "-")
    assert told == events.split()


def test_each_finding_has_its_own_events():
    ledger = Ledger()
    assert [ledger.note(STALL), ledger.note(replace(STALL, id="f2"))] == ["opened", "opened"]
