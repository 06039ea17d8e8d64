"""The timeline's own figures: who is to blame, which step it is, and how long it took."""

import re
from pathlib import Path

import pytest

from grpo_trace.ui.html.colours import PhaseColours
from grpo_trace_model.traces import Span
from tests.page.test_figures import Built
from tests.support.pages import drawn, opened
from tests.support.stored_runs import SCORER, START, TRAINER, Node, stall

SWIFT_STALL = Path(__file__).parents[1] / "data/runs/format-1/swift-stall/run-0"
STEP_LABELS = """() => {
    const labels = [];
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = (text, x) => /^step/.test(text) && labels.push([x, text]);
    timeline.paint();
    CanvasRenderingContext2D.prototype.fillText = fillText;
    return labels.sort(([one], [other]) => one - other).map(([, text]) => text);
}"""


def notes(run_dir):
    return [row["note"] for row in Built(run_dir).data["rows"]]


def test_a_rank_that_another_ranks_nan_ended_only_followed(tmp_path):
    node = Node(tmp_path)
    node.train(3)
    node.write(*(node.sample(rank, 40, TRAINER) for rank in node.ranks))
    stall(tmp_path, 1, [], 3, kind="numerics")
    stall(
        tmp_path,
        0,
        [],
        3,
        id="job-2",
        kind="crash",
        ranks=(0, 1),
        severity="critical",
        evidence={"foretold_by": "job-1"},
    )
    assert notes(tmp_path) == ["followed", "culprit"]
    assert re.findall("culprit|followed", Built(tmp_path).text("stacks")) == ["culprit", "followed"]


def test_a_crash_that_a_restart_resolved_is_marked_when_it_happened(tmp_path):
    node = Node(tmp_path)
    node.train(3)
    node.write(*node.step(0, 1, START + 100, {"rollout": (10.0, 0.0)}, attempt=1))
    stall(tmp_path, 1, [0], 3, kind="crash", severity="info", status="resolved", time=START + 100)
    built = Built(tmp_path)
    assert [mark["time"] for mark in built.data["marks"]] == [40]
    assert "in steps that stalled or crashed 10 s" in built.text("time")


def test_only_the_leading_fault_has_a_culprit(tmp_path):
    Node(tmp_path, ranks=range(4)).train(5)
    stall(tmp_path, 0, [1], 2, status="resolved")
    stall(tmp_path, 2, [], 3, id="job-2", status="resolved")
    stall(tmp_path, 0, [], 4, id="job-3", kind="learning", ranks=(0, 1, 2, 3), severity="critical")
    stall(tmp_path, 1, [0], 5, id="job-4")
    assert notes(tmp_path) == ["waiting", "culprit", "see finding 3", ""]


def test_a_real_hang_that_its_alarm_cut_in_two_has_its_whole_length():
    built = Built(SWIFT_STALL)
    for row, is_waiting in zip(built.data["rows"], (1, 0), strict=True):
        [closeup] = [each for each in row["closeups"] if each[2] == 6]
        (began, *_), (ended, *what) = built.segments(closeup)[-2:]
        assert (round(ended - began, 1), what) == (20.3, ["reward", is_waiting])
    assert [round(call[1], 1) for call in closeup[5]] == [20.3, 20.3]


def test_a_hang_that_goes_on_after_its_alarm_has_its_whole_length(tmp_path):
    node = Node(tmp_path, ranks=[0])
    request = Span(3, "request", SCORER, 5_000_000, 30_000_000, 2, open=True)
    node.write(*node.step(0, 1, START, {"rollout": (5.0, 0.0), "reward": (30.0, 0.0)}, spans=(request,), whole=False))
    node.write(node.beat(0, 65, 60, step=1, phase="reward"))
    built = Built(tmp_path)
    [closeup] = built.data["rows"][0]["closeups"]
    assert built.segments(closeup) == [(5, "rollout", 0), (65, "reward", 0)]


def test_a_workers_idle_time_is_not_drawn_as_work(tmp_path):
    node = Node(tmp_path, ranks=[0])
    node.write(*node.step(0, 1, START, {"reward": (1.0, 0.0)}, idle=9.0))
    built = Built(tmp_path)
    [(*_, shares)] = built.data["rows"][0]["blocks"]
    assert (built.phases[:2], shares) == (["reward", "idle"], [0, 100, 0, 1, 900, 0])


def test_each_of_a_hundred_marks_has_a_colour_of_its_own():
    rules = PhaseColours(["rollout", *map(str, range(100))]).style().splitlines()
    assert len({rule.partition(" ")[2] for rule in rules}) == len(rules) == 103


@pytest.mark.server
@pytest.mark.parametrize("width", [360, 1280])
def test_a_long_hang_stands_under_its_own_step(browser, tmp_path, width):
    node = Node(tmp_path)
    node.train(20)
    node.hang(1, 21, seconds=3000)
    stall(tmp_path, 1, [0], 21, time=START + 3000)
    with opened(browser, tmp_path, width) as page:
        assert page.evaluate(STEP_LABELS)[-1] == "step 21"
        page.click("[data-view=whole]")
        assert page.evaluate(STEP_LABELS)[-1] == "step 21"


@pytest.mark.server
@pytest.mark.parametrize("has_spans", [True, False])
def test_the_last_steps_end_where_shutdown_begins(browser, tmp_path, has_spans):
    node = Node(tmp_path, ranks=[0])
    for step in range(1, 11):
        phases = {"rollout": (10.0, 0.0), "shutdown": (300.0 * (step == 10), 0.0)}
        node.write(*node.step(0, step, START + 10 * step, phases)[not has_spans :])
    node.end(410)
    with opened(browser, tmp_path) as page:
        page.click("[data-view=last]")
        drawn(page)
        view = [float(page.get_attribute("#lanes", f"data-{name}")) for name in ("start", "span")]
        assert view == [50, 60]
        assert page.evaluate(STEP_LABELS) == [f"step {step}" for step in range(5, 11)]
