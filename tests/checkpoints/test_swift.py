"""Real ms-swift under `--restarts`. `python -m benchmarks.resumes` has two ranks and all the faults."""

import json

from benchmarks.resumes import compare
from tests.support.jobs import grpo_trace
from tests.support.swift import cached_model, installation


def test_a_checkpoint_with_a_nan_is_passed_over_and_the_losses_are_those_of_a_resume_by_hand(tmp_path):
    swift = installation()
    (resume,) = compare(swift, cached_model(swift), tmp_path, "nan@4", ranks=1, steps=6)
    assert (resume.checkpoint.name, list(resume.restarted)) == ("checkpoint-2", [3, 4, 5, 6])
    assert resume.restarted == resume.by_hand
    assert all(figures["kl"] > 0 for figures in resume.restarted.values())  # The reference is the first model still.
    report = json.loads(grpo_trace("report", tmp_path / "run", "--json").stdout)
    (nan,) = (finding for finding in report["findings"] if finding["cause"] == "non_finite_weights")
    assert nan["evidence"]["resume_point"]["resume"] == f"--resume_from_checkpoint {resume.checkpoint}"
    assert (report["checkpoint"]["step"], report["checkpoint"]["lost_steps"]) == (6, 0)
