"""The second process of `report` and `list`."""

import subprocess
import sys

import pytest

from grpo_trace.ui.forking import forked_map


def test_results_and_errors_arrive_in_order_without_a_semaphore(monkeypatch):
    monkeypatch.delattr("_multiprocessing.SemLock")
    results = forked_map(int, ["1", "2", "x"])
    assert (next(results), next(results)) == (1, 2)
    with pytest.raises(ValueError, match="'x'"):
        next(results)


def test_it_ends_quietly_when_its_parent_is_killed():
    source = "import os; from grpo_trace.ui.forking import forked_map\n"
    source += "results = forked_map(bytes, [1 << 20]); os.kill(os.getpid(), 9)"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=60)  # until its pipes close
    assert (done.returncode, done.stderr) == (-9, b"")
