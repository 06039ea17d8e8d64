"""The report of a job that hangs at start-up, reproduced on real ms-swift and read as its user would."""

import pytest

from grpo_trace.i18n.finding_text import describe
from grpo_trace.store.findings import read_findings
from lab import runner
from lab.scenarios import SCENARIOS
from tests.support.swift import installation

pytestmark = pytest.mark.swift


@pytest.mark.parametrize(
    ("name", "major"), [("start-up-hang", "4"), pytest.param("start-up-hang-3", "3", marks=pytest.mark.slow)]
)
def test_the_held_rank_and_its_stage_are_named_and_the_scorer_is_cleared(name, major, tmp_path, monkeypatch):
    swift = installation(major)
    monkeypatch.setenv("GRPO_TRACE_TEST_SWIFT3", str(swift.executable.parents[1]))
    outcome = runner.run(SCENARIOS[name], tmp_path, tmp_path / "run", SCENARIOS[name].stall_after)

    [alarm] = [finding for finding in read_findings(outcome.run_dir) if finding.is_alarm]
    assert (alarm.cause, alarm.phase, alarm.step) == ("rendezvous_blocked", "rendezvous", None)
    assert (alarm.ranks, alarm.waiting) == ((1,), (0,))
    assert (alarm.location.function, alarm.source) == ("set_device", "device_ready.wait()")
    versions = alarm.evidence["environment"]["versions"]
    assert versions["ms-swift"] == swift.version
    text = " ".join(describe(alarm).split())
    for words in (
        "Rank 0 is in init_process_group, which rank 1 has not reached",
        "in _init_device",
        "the scorer is not involved",
        "ranks 0-1 imported the plugins",
        "--ddp_timeout",
        "CUDA",
        f"kernel {alarm.evidence['environment']['host']['kernel']}",
        f"torch {versions['torch']}",
    ):
        assert words in text
