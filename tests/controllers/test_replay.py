"""Runs of real verl and ms-swift on Ray, with faults in turn."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from grpo_trace.demo.expected import alarms_among
from grpo_trace.diagnosis.hub import Hub
from grpo_trace.i18n import rendered
from grpo_trace.ui.summary.run import summarise
from grpo_trace.ui.text.report import render
from grpo_trace_model.observations import StepDigest
from lab.faults_in_turn import SERIES
from lab.recording import SUFFIX, recorded_reports, replay_recording
from tests.support.recorded import store

RECORDING = Path(__file__).parents[1] / "data" / "controllers" / f"verl-faults{SUFFIX}"
OVERLOADED = RECORDING.with_name(f"verl-overloaded{SUFFIX}")
FAULTS = SERIES["verl"].faults


@pytest.fixture(scope="module")
def reports():
    return recorded_reports(RECORDING)


@pytest.fixture(scope="module")
def replies(reports):
    hub = Hub("job")
    return [hub.receive(report) for report in reports]


@pytest.fixture(scope="module")
def alarms(replies):
    return alarms_among(rendered(finding) for reply in replies for finding in reply.findings)


@pytest.fixture(scope="module")
def overloaded():
    """The findings of a run on an overloaded machine. The heartbeats of its long start are left out."""
    return replay_recording(OVERLOADED)


def test_a_hung_server_whose_probe_never_answers_is_named_as_not_sure(overloaded):
    """It might have been awaiting another actor."""
    [note] = {each.id: rendered(each) for each in overloaded if each.step == 2}.values()
    assert (note.kind, note.role, note.severity) == ("stall", FAULTS[0].role, "info")
    assert note.why.startswith("Not sure")


def test_each_fault_gets_one_alarm_with_its_role_rank_step_and_line(alarms):
    assert [fault.name for fault, alarm in zip(FAULTS, alarms, strict=True) if not fault.is_told_by(alarm)] == []


def test_a_note_on_learning_is_given_once_though_two_roles_share_the_signals(overloaded):
    notes = {(each.id, each.role) for each in overloaded if each.cause == "loss_near_zero"}
    assert [role for _, role in notes] == ["actor_rollout_ref"]


def test_each_step_has_one_root_with_the_controllers_times_and_its_groups(reports, replies):
    digests = [each for report in reports for each in report.observations if isinstance(each, StepDigest)]
    (second,) = (each for each in digests if (each.rank_role, each.step) == ("TaskRunnerV1", 2))
    roots = [step for reply in replies for step in reply.steps if step.step]
    assert sorted(root.step for root in roots) == list(range(1, 9))
    assert [(root.start, root.end, root.groups) for root in roots if root.step == 2] == [(second.start, second.time, 4)]


def test_the_report_times_the_controllers_normal_steps(reports, replies, tmp_path):
    findings = [rendered(finding) for reply in replies for finding in reply.findings]
    run = summarise([store(tmp_path, "job", reports, findings)])
    assert (run.times[0].role, run.steps, list(run.times[0].by_step)) == ("TaskRunnerV1", 7, [2, 6, 7])
    assert [(each.role, each.topic) for each in run.advice] == [
        ("TaskRunnerV1", "engine"),
        ("TaskRunnerV1", "evaluate"),
    ]
    assert [reward.count for reward in run.rewards] == [8 * 16]
    about = render(run).partition("\nRun\n")[2].partition("\n\n")[0].splitlines()
    assert any(line.startswith("  roles     ") for line in about)
    assert [line for line in about if len(line) > 120 and "checkpoint" not in line] == []


def test_a_reward_worker_whose_scorer_is_slow_gets_advice(overloaded, tmp_path):
    # As a note, the hang of step 2 would count as normal time, and dwarf the scorer's.
    findings = [replace(each, severity="warning") if each.step == 2 else each for each in overloaded]
    run = summarise([store(tmp_path, "job", recorded_reports(OVERLOADED), findings)])
    assert ("RewardLoopWorker", "scorer") in [(each.role, each.topic) for each in run.advice]


def test_ms_swifts_hung_scorer_and_its_failed_method_get_one_alarm_each():
    assert SERIES["swift-ray"].is_told_by(replay_recording(RECORDING.with_name(f"swift-ray-faults{SUFFIX}")))
