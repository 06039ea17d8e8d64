"""What stands last on the terminal."""

import time

import pytest
from msgspec.structs import replace

from grpo_trace.agent.closing_lines import repeat_the_verdict
from grpo_trace.sinks.finding_sinks import FindingSinks
from grpo_trace.sources.run_settings import Endpoints, Options, Settings
from grpo_trace.store.findings import FindingsWriter
from grpo_trace_model.observations import JobEnded
from tests.export.records import STALL

SLOW = replace(STALL, severity="info")
OTHER = replace(STALL, id="job-9", kind="learning", time=STALL.time - 1)
ONE = "grpo-trace: the job is over. The verdict:"


@pytest.fixture
def last_lines(tmp_path, capfd):
    def printed(before, code, after=()):
        settings = Settings("job", Options(), [], str(tmp_path), 0, 0, 0.0, time.time() - time.monotonic())
        sinks = FindingSinks(tmp_path, FindingsWriter(tmp_path, "job", ""), "job", "node", Endpoints(), None, print)
        for finding in before:
            sinks.publish(finding)
        ended = JobEnded(time=settings.clock(), code=code)
        for finding in after:
            sinks.publish(finding)
        sinks.close()
        capfd.readouterr()
        repeat_the_verdict(sinks, ended, settings)
        return capfd.readouterr().err.strip().splitlines()

    return printed


@pytest.mark.parametrize(("finding", "code", "word"), [(STALL, 1, "STALL"), (STALL, 0, "STALL"), (SLOW, -15, "SLOW")])
def test_the_verdict_is_repeated_in_brief(last_lines, finding, code, word):
    heading, first, *rest = last_lines([finding], code)
    assert (heading, first.split()[0], rest[0].split()[0], rest[-1].split()[0]) == (ONE, word, "where", "more")
    assert not [line for line in rest if line.startswith("  ruled")]


@pytest.mark.parametrize(
    ("findings", "code"),
    [
        ([], 1),
        ([SLOW], 0),
        ([STALL, replace(STALL, status="resolved")], 1),
        ([replace(SLOW, kind="crash", cause="terminated")], -2),
    ],
    ids=["nothing known", "a slow job that finished", "resolved", "Ctrl-C"],
)
def test_nothing_is_added_without_a_verdict(last_lines, findings, code):
    assert last_lines(findings, code) == []


def test_a_verdict_that_stands_last_already_is_not_doubled(last_lines):
    assert last_lines([], 1, after=[STALL]) == []


def test_of_several_the_most_important_comes_last(last_lines):
    heading, first, *_ = last_lines([], 1, after=[STALL, OTHER])
    assert (heading.endswith("of its 2 open alarms:"), first.split()[0]) == (True, "STALL")
