"""A large run's learning signals are read by a second process."""

import multiprocessing
import os
from pathlib import Path
from unittest import mock

import pytest
import zstandard

from grpo_trace.ui.html.build import build_page
from grpo_trace.ui.summary import signals
from grpo_trace.ui.summary.run import summarise
from lab.recording import recorded_reports, replay
from tests.support.recorded import store

DATA = Path(__file__).parents[1] / "data"


def stored(folder, recording):
    reports = recorded_reports(DATA / f"{recording}.jsonl.zst")
    return [store(folder, "job", reports, replay("job", reports))]


def as_a_large_run(read, run):
    with (
        mock.patch.object(signals, "LARGE_BYTES", 0),
        mock.patch.object(os, "sched_getaffinity", return_value={0, 1}),
        mock.patch.object(signals, "forked_map", wraps=signals.forked_map) as fork,
    ):
        result = read(run)
    assert (fork.call_count, multiprocessing.active_children()) == (1, [])
    return result


@pytest.mark.parametrize("recording", ["lab/swift-mixed-groups", "controllers/verl-faults"])
def test_the_page_is_the_same(tmp_path, recording):
    run = stored(tmp_path, recording)
    assert as_a_large_run(build_page, run) == build_page(run)


def test_damage_in_a_signal_is_told(tmp_path):
    run = stored(tmp_path, "lab/swift-mixed-groups")
    [segment] = tmp_path.glob("nodes/*/*.zst")
    text = zstandard.ZstdDecompressor().decompressobj().decompress(segment.read_bytes())
    segment.write_bytes(zstandard.compress(text.replace(b'"update":{"step":2', b'"update":{"step":"x"', 1)))
    assert as_a_large_run(summarise, run).damaged == [str(segment)]
