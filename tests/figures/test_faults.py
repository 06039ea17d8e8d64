"""The figures of runs that hung or crashed, and the times of day that people are sent to a log with."""

import time

import pytest

from grpo_trace.i18n.formats import clock, date_and_time
from grpo_trace.store.run import open_run
from grpo_trace.ui.html.build import build_page
from grpo_trace.ui.summary.run import summarise
from grpo_trace.ui.text.report import render
from grpo_trace.ui.top.training import TrainingFollower
from grpo_trace_model import observations as seen
from grpo_trace_model.evidence import Evidence, OpenCall, ProcessEvidence
from tests.support.stored import store_recording
from tests.support.stored_runs import IN_GATHER, IN_REWARD, SCORER, START, Node, hung_job, stall
from tests.support.views import page_data, page_text, words


def test_a_real_hang_has_its_request_in_the_table_and_its_step_is_not_finished(tmp_path):
    run = summarise([store_recording("scorer-silent", tmp_path)])
    [endpoint], [times] = run.requests, run.times
    assert (endpoint.succeeded, endpoint.unanswered, round(endpoint.unanswered_seconds)) == (11, 1, 41)
    assert (run.steps, times.steps, round(times.left_out.interrupted)) == (5, 5, 42)
    for text in (words(render(run)), page_text(build_page([tmp_path]), "scorers")):
        assert "13 ms 1, for 41 s" in text


@pytest.mark.parametrize("ending", ["none", "a reply", "a timeout"])
def test_a_request_is_unanswered_until_it_ends(tmp_path, ending):
    node = Node(tmp_path)
    waiting = ProcessEvidence(101, calls=(OpenCall(101, "request", SCORER, 30.0),))
    node.write(Evidence(time=START + 40, pid=101, processes=(waiting,)), node.beat(1, 50, 40))
    if ending == "a reply":
        node.write(node.beat(1, 52, 1))
    elif ending == "a timeout":
        requests = (seen.RequestSummary(SCORER, 0, 1, 41.0, 41.0),)
        node.write(*node.step(1, 1, START + 10, {"reward": (41.0, 0.0)}, requests=requests))
    found = [(each.unanswered, each.unanswered_seconds) for each in summarise([tmp_path]).requests if each.unanswered]
    assert found == ([(1, 40)] if ending == "none" else [])


def test_a_hang_that_goes_on_has_its_whole_length(tmp_path):
    hung_job(tmp_path)
    assert "Left out: 67 s in steps that stalled or crashed." in render(summarise([tmp_path]))


def test_a_step_that_crashed_is_left_out_though_the_launcher_restarted_the_job(tmp_path):
    run = summarise([store_recording("elastic-restart", tmp_path)])
    assert (run.steps, run.attempts) == (6, 2)
    assert run.times[0].left_out.interrupted > 0


def test_a_crash_at_start_up_is_in_no_step(tmp_path):
    node = Node(tmp_path)
    node.write(node.beat(0, 9, 9.0, phase="startup"))
    stall(tmp_path, 0, [], None, kind="crash", phase="startup")
    assert "Time in steps" not in render(summarise([tmp_path]))


@pytest.mark.parametrize("open_call", [IN_REWARD[1:2], ()], ids=["in a reward", "nowhere"])
def test_a_killed_ranks_older_sample_is_not_marked_as_its_line(tmp_path, open_call):
    node = Node(tmp_path)
    last = {"frames": open_call, "frames_from": "call" if open_call else "nowhere"}
    node.write(node.sample(1, 2, IN_GATHER), seen.ExitSnapshot(time=START + 5, pid=101, **last))
    stall(tmp_path, 1, [], 1, kind="crash", **({} if open_call else {"location": None}))
    page = build_page([tmp_path])
    if open_call:
        assert "culprit reward.py:41 reply = post(url) The call that was open" in page_text(page, "stacks")
    else:
        assert f"culprit A routine sample from {clock(START + 2)}. It does not show" in page_text(page, "stacks")
        assert ' named"' not in page


def test_a_healthy_page_has_stacks_and_its_flames_have_only_sure_samples_and_measured_shares(tmp_path):
    node = Node(tmp_path)
    node.train(3)
    node.write(node.sample(0, 5, IN_GATHER, phase="reward"), node.sample(0, 18, IN_REWARD, step=1, phase="reward"))
    node.write(node.sample(0, 22, IN_REWARD, step=2, phase="rollout", phase_changed=True))
    node.write(node.sample(0, 45, (), step=3, phase="shutdown"))
    page = build_page([tmp_path])
    assert "rank 0 reward.py:41" in page_text(page, "stacks")
    graphs = [(graph["phase"], graph["samples"], graph["share"]) for graph in page_data(page)["flames"]["graphs"]]
    assert graphs == [("reward", 1, "20%"), ("startup", 1, "")]


@pytest.fixture
def zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("zone", "written"),
    [
        ("UTC0", "08:00:00 UTC"),
        ("CST-8", "16:00:00 UTC+8"),
        ("CST6", "02:00:00 UTC-6"),
        ("NST3:30", "04:30:00 UTC-3:30"),
    ],
    indirect=["zone"],
)
def test_a_time_of_day_has_its_zone(tmp_path, zone, written):
    assert (clock(START), date_and_time(START)) == (written, f"2027-01-15 {written}")
    Node(tmp_path).train(1)
    assert f"from 2027-01-15 {written}" in words(render(summarise([tmp_path])))
    assert f"Times are in {written.split()[1]}." in page_text(build_page([tmp_path]), "timeline")


@pytest.mark.parametrize(("name", "steps"), [("sigkill", 3), ("exception", 3), ("scorer-silent", 5)])
def test_no_rank_has_finished_the_step_that_a_fault_ended(tmp_path, name, steps):
    run = summarise([store_recording(name, tmp_path)])
    assert {run.steps, *(rank.finished_steps for rank in run.ranks)} == {steps}


def test_top_and_the_report_round_a_steps_time_alike(tmp_path):
    node = Node(tmp_path, ranks=[0])
    for step in range(1, 6):
        node.write(*node.step(0, step, START + step, {"rollout": (0.96052, 0.0)}))
    in_top = TrainingFollower().read(open_run([tmp_path]).nodes, []).seconds_a_step
    assert in_top == summarise([tmp_path]).times[0].seconds == 0.9605
