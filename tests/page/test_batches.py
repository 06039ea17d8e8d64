"""Summing up in batches gives what summing up one by one would."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grpo_trace.store import layout
from grpo_trace.store.alignment import append_alignment
from grpo_trace.ui.summary import batcher
from grpo_trace.ui.summary.columns import floats, ints
from grpo_trace.ui.summary.curves import Curve
from grpo_trace.ui.summary.run import summarise
from grpo_trace_model.nodes import Alignment
from tests.page.test_figures import Built
from tests.support.pages import add_signals
from tests.support.stored_runs import JOB, START, Node, hung_job

STEPS = st.sampled_from([-(2**63), 0, 1, 2, 300, 70_000, 2**63 - 1])
ROWS = st.lists(st.tuples(STEPS, st.integers(0, 3), st.none() | st.integers(-3, 3)), max_size=12)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), ROWS), max_size=4))
def test_a_curve_is_the_same_in_batches(batches):
    singly, at_once = Curve(), Curve()
    for attempt, rows in batches:
        steps, ranks, values = ([row[column] for row in rows] for column in range(3))
        at_once.add_all(ints(steps), attempt, ints(ranks), floats(values))
        for step, rank, value in rows:
            if value is not None:
                singly.add(step, attempt, rank, value)
    assert at_once == singly


@pytest.mark.parametrize("limit", ["_BATCH_SIZE", "_ADDED_AT_ONCE"])
@pytest.mark.parametrize("is_recorded", [True, False])
def test_the_page_does_not_depend_on_where_batches_end(tmp_path, monkeypatch, is_recorded, limit):
    run_dir = Path(__file__).parents[1] / "data/runs/format-1/swift-stall/run-0" if is_recorded else tmp_path
    if not is_recorded:
        nodes = hung_job(tmp_path, nodes=3, per_node=22, steps=6, rollout=lambda rank, step: 1 + rank * step % 11 / 2)
        add_signals(nodes[0], 6)
    whole = Built(run_dir)
    monkeypatch.setattr(batcher, limit, 1)
    by_report = Built(run_dir)
    assert (by_report.data["rows"], by_report.data["plots"]) == (whole.data["rows"], whole.data["plots"])
    assert by_report.text("time") == whole.text("time")


def test_steps_are_summed_up_though_the_hubs_clock_puts_them_before_1970(tmp_path):
    Node(tmp_path).train(6)
    append_alignment(layout.node_folder(tmp_path, "node"), JOB, Alignment(JOB, "node", -START - 1000))
    [times] = summarise([tmp_path]).times
    assert (times.steps, times.seconds) == (6, 10)
