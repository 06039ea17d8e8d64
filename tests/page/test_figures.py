"""What the page holds, read from its data without a browser."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grpo_trace.i18n.catalog import templates
from grpo_trace.store import layout
from grpo_trace.store.evidence import save_evidence
from grpo_trace.ui import html as page
from grpo_trace.ui.html import flames, plots, timeline
from grpo_trace.ui.html.build import build_page
from grpo_trace.ui.html.rows import flatten
from grpo_trace.ui.summary.curves import Curve
from grpo_trace_model import observations as seen
from grpo_trace_model.evidence import Evidence, PastException, ProcessEvidence
from grpo_trace_model.journal import Facts, Raised
from grpo_trace_model.stacks import Frame, ThreadStack
from grpo_trace_model.traces import RankTrace, Span
from tests.support.stored_runs import IN_GATHER, IN_REWARD, START, TRAINER, Node, hung_job, stall
from tests.support.views import page_data, page_text


class Built:
    def __init__(self, run_dir):
        self.source = build_page([run_dir])
        self.data = page_data(self.source)
        self.phases = [name for name, _ in self.data["phases"]]

    def text(self, section):
        return page_text(self.source, section)

    def segments(self, closeup):
        flat = closeup[4]
        return [(flat[at], self.phases[flat[at + 1]], flat[at + 2]) for at in range(0, len(flat), 3)]


def test_waits_are_apart_from_work_and_a_hang_under_way_is_drawn_from_heartbeats(tmp_path):
    hung_job(tmp_path)
    built = Built(tmp_path)
    waiting, culprit = built.data["rows"]
    assert [(row["label"], row["blame"]) for row in (waiting, culprit)] == [
        ("rank 0", "waiting"),
        ("rank 1", "culprit"),
    ]
    step = [(5, "rollout", 0), (7, "rollout", 1), (9, "reward", 0), (10, "backward", 0)]
    assert built.segments(culprit["closeups"][0]) == step
    assert [built.segments(row["closeups"][-1]) for row in (waiting, culprit)] == [
        [(67, "reward", 1)],
        [(67, "reward", 0)],
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 10**6)] * 3, st.integers(0, 9), st.sampled_from("abc")), max_size=9))
def test_segments_cover_a_step_exactly_once_whatever_its_spans(parts):
    spans = tuple(
        Span(number, "phase", name, start, duration, parent, waited=waited)
        for number, (start, duration, waited, parent, name) in enumerate(parts, 1)
    )
    about = {"time": 1.0, "pid": 1, "rank": 0, "step": 1, "start": 0.0}
    segments = flatten(RankTrace(spans=spans, **about), seen.StepDigest(phases=(), **about))
    assert [each.start for each in segments] == pytest.approx([0, *(each.end for each in segments[:-1])], abs=2e-5)
    assert segments[-1].end == pytest.approx(1, abs=2e-5)


def test_a_large_job_shows_its_outliers_and_a_summary_of_each_node(tmp_path, monkeypatch):
    def rollout(rank, step):
        return 4.0 if rank == 30 else 7.0 if (rank, step) == (50, 9) else 2.0

    monkeypatch.setattr(timeline, "_RANGES_HELD", 0)
    monkeypatch.setattr(timeline, "_SPAN_BYTES_HELD", 72 * 1000)
    hung_job(tmp_path, nodes=9, per_node=8, steps=40, culprit=69, rollout=rollout)
    built = Built(tmp_path)
    ranks, nodes = ([row for row in built.data["rows"] if row["is_node"] == is_node] for is_node in (False, True))
    assert [(row["label"], row["note"]) for row in ranks] == [
        ("rank 69", "culprit · node-8"),
        ("rank 30", "1.40\N{MULTIPLICATION SIGN} the usual work"),
        ("rank 50", "slow at step 9"),
        ("rank 0", "waiting · node-0"),
        ("busiest rank", "of each step"),
    ]
    assert [closeup[2] for closeup in ranks[2]["closeups"]] == [9, 38, 39, 40, 41]
    assert [closeup[3] for closeup in ranks[4]["closeups"]] == [30] * 8 + [50] + [30] * 31
    assert [row["note"] for row in nodes][-1] == "ranks 64-71"
    blocks = nodes[0]["blocks"]
    assert len(blocks) <= 16
    assert [block[0] for block in blocks] == [10, *(block[1] for block in blocks[:-1])]
    assert blocks[0][4] == [0, 200, 500, 1, 200, 0, 2, 100, 0]
    assert "rank 69 culprit reward.py:41 reply = post(url)" in built.text("stacks")
    assert "ranks 0-68, 70-71 waiting" in built.text("stacks")


def test_a_rank_that_a_restart_moved_to_another_node_has_one_row_in_order(tmp_path):
    for name, attempt in (("new", 1), ("old", 0)):
        node = Node(tmp_path, name, [0], start=START + 100 * attempt)
        node.write(*node.step(0, 1, node.start, {"rollout": (5.0, 0.0)}, attempt=attempt), node.beat(0, 9, phase=name))
    built = Built(tmp_path)
    [row] = built.data["rows"]
    assert (row["note"], [block[0] for block in row["blocks"]]) == ("new", [0, 100])
    assert built.segments(row["closeups"][-1]) == [(4, "new", 0)]


def test_the_cost_of_a_step_leaves_out_the_one_that_stalled(tmp_path):
    node = Node(tmp_path)
    node.write(seen.ProcessFacts(time=START, pid=100, facts=Facts(versions=(("ms-swift", "4.6.0"),))))
    node.train(10, rollout=lambda rank, step: 7.0 if rank else 5.0)
    node.write(*(each for rank in (0, 1) for each in node.step(rank, 11, START + 110, {"reward": (600.0, 0.0)})))
    stall(tmp_path, 1, [0], 11)
    text = Built(tmp_path).text("time")
    assert "time per step 10 s over 10 steps; median 10 s waiting for other ranks 10%" in text
    assert "idle 30% 60 s of 3 min" in text
    assert "stalled or crashed 10 min" in text
    assert "35% The rollout takes 7.0 s per step, without vLLM." in text
    assert "would save 3.5 s per step. --use_vllm" in text
    assert "10% A step waits 2.0 s for POST http://scorer:8000/v1/score" in text
    assert "20% The others wait for rank 1, which had the most work in rollout in 10 of 10 steps" in text


@pytest.mark.parametrize(
    ("rollout", "advice"),
    [
        (lambda rank, step: 7.0 if rank == step % 2 else 5.0, "work is uneven in rollout"),
        (lambda rank, step: 5.0 + rank / 100, "Even the last rank to arrive waits in rollout"),
    ],
)
def test_no_rank_is_blamed_for_waits_that_it_does_not_explain(tmp_path, rollout, advice):
    Node(tmp_path).train(10, rollout=rollout)
    text = Built(tmp_path).text("time")
    assert advice in text
    assert "had the most work" not in text
    assert "--" not in text  # the flags are ms-swift's


def test_the_stacks_of_a_resolved_stall_are_those_saved_at_the_time(tmp_path):
    node = Node(tmp_path)
    then = {0: node.sample(0, 50, IN_GATHER), 1: node.sample(1, 50, IN_REWARD)}
    save_evidence(layout.evidence_folder(tmp_path, "node", "job-1"), then, [])
    node.write(node.sample(0, 500, TRAINER), node.sample(1, 500, TRAINER))
    stall(tmp_path, 1, [0], 4, status="resolved")
    assert "at finding 1. Ranks at the same place are grouped. rank 1 culprit reward.py:41" in Built(tmp_path).text(
        "stacks"
    )


def test_a_crashed_rank_is_shown_where_it_raised(tmp_path):
    node = Node(tmp_path)
    raised = Raised(0.0, 101, "fatal", "KeyError", "solution", IN_REWARD[1:])
    node.write(seen.ExceptionSeen(time=START + 5, pid=101, raised=raised), node.sample(1, 6, TRAINER))
    stall(tmp_path, 1, [], 1, kind="crash")
    assert "rank 1 culprit reward.py:41 reply = post(url) KeyError: solution" in Built(tmp_path).text("stacks")


def test_the_findings_line_is_shown_where_the_rank_only_waits_for_what_failed_there(tmp_path):
    node = Node(tmp_path)
    failure = PastException(Raised(0.0, 5, "thread", "KeyError", "solution", IN_REWARD[1:2]), 60.0)
    process = ProcessEvidence(101, threads=(ThreadStack(101, TRAINER),), exceptions=(failure,))
    node.write(Evidence(time=START + 70, pid=101, processes=(process,)))
    stall(tmp_path, 1, [], 1)
    assert "reward.py:41 reply = post(url) KeyError: solution score reward.py:41" in Built(tmp_path).text("stacks")


def test_a_flame_counts_time_and_not_samples_and_trimming_loses_none(tmp_path, monkeypatch):
    monkeypatch.setattr(flames, "_STACKS_HELD", 20)
    node = Node(tmp_path)
    rare = [(Frame("/job/reward.py", line, "score"), *TRAINER) for line in range(41)]
    node.write(*(node.sample(0, 4 * count, IN_GATHER, phase="reward", in_collective=True) for count in range(6)))
    node.write(*(node.sample(1, count / 2, stack, phase="reward") for count, stack in enumerate(rare)))
    found = Built(tmp_path).data["flames"]
    [graph] = found["graphs"]
    boxes = {found["frames"][frame][0]: (seconds, waited) for _, frame, seconds, waited in graph["boxes"]}
    assert (graph["phase"], graph["samples"], graph["seconds"]) == ("reward", 47, 50)
    assert (boxes["stage_8"], boxes["all_gather"]) == ((50, 25), (25, 25))
    assert len(graph["boxes"]) < 30


def test_a_flame_gives_a_long_wait_the_time_in_which_it_was_not_sampled(tmp_path):
    node = Node(tmp_path)
    node.write(*(node.sample(0, time, IN_GATHER, phase="reward") for time in (0, 10, 30)))
    node.write(node.sample(0, 48, TRAINER, phase="forward"))
    seconds = {graph["phase"]: graph["seconds"] for graph in Built(tmp_path).data["flames"]["graphs"]}
    assert seconds == {"reward": 48, "forward": 5}


def test_a_long_curve_keeps_its_one_spike_and_whose_it_was():
    curve = Curve()
    for step in range(5000):
        curve.add(step, 0, 0, 1.0)
    curve.add(3333, 0, 7, 90.0)
    points = plots.line("", curve).points
    first, last, *_, high, _, rank = max(points, key=lambda point: point[4])
    assert (len(points) <= 600, first <= 3333 <= last, high, rank) == (True, True, 90, 7)


def test_every_word_of_the_page_is_used():
    source = "".join(path.read_text() for path in Path(page.__file__).parent.glob("assets/*.*"))
    said = set(re.findall(r'words\(["\']([\w.]+)["\'][,)]', source))
    said |= {f"page.script.{key}" for key in re.findall(r'say\("(\w+)"', source)}
    assert said - templates("en").keys() == set()
    scripts = [key.rpartition(".")[2] for key in templates("en") if key.startswith("page.script.")]
    assert [key for key in scripts if f'"{key}"' not in source] == []
