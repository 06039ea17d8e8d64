"""`grpo-trace demo` in a clone. tests/end_to_end/test_installation.py runs it from a wheel."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from grpo_trace.cli.demo import play
from grpo_trace.demo import silent_scorer
from grpo_trace.demo.definition import Demo
from grpo_trace.store.findings import write_findings
from lab.needs import missing
from lab.recording import SUFFIX, replay_recording
from lab.scenarios import SCENARIOS
from tests.support.programs import skip_for_want
from tests.support.stored import RECORDINGS

KEPT_RUN = Path(__file__).parents[1] / "data/runs/format-1/swift-stall/run-0"


def demo(*arguments, cwd, **variables):
    command = [sys.executable, "-m", "grpo_trace", "demo", *arguments]
    return subprocess.run(command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True)


@pytest.mark.swift
@pytest.mark.slow
def test_the_demo_names_the_rank_phase_line_and_url_and_then_where_the_time_went(tmp_path):
    if wanted := missing(SCENARIOS["scorer-silent"]):
        skip_for_want(f"needs {wanted}")
    result = demo(cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    finding = " ".join(result.stderr.partition("\nSLOW")[2].split())
    assert finding.startswith("step 6, reward: rank 1 has waited")
    for words in (
        "rank 0 is waiting for rank 1",
        "reward.py:17 in __call__",
        "/v1/score was sent",
        "Pass timeout=",
        "alarm after 120 s",
    ):
        assert words in finding
    assert "step 5: reward" in result.stderr
    assert result.stdout.index("SLOW") < result.stdout.index("Time in steps") < result.stdout.index("Scorer")


def test_the_demo_lists_every_scenario_and_suggests_the_nearest_to_a_mistyped_one(tmp_path):
    listed = [line.split()[0] for line in demo("--list", cwd=tmp_path).stdout.splitlines() if line.startswith("  ")]
    assert listed == list(SCENARIOS)
    mistyped = demo("segfalt", cwd=tmp_path)
    assert (mistyped.returncode, mistyped.stderr.count("\n")) == (2, 1)
    assert "did you mean segfault?" in mistyped.stderr


def test_a_fault_of_the_lab_is_shown_from_any_folder(tmp_path):
    result = demo("segfault", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "SIGSEGV" in result.stdout


def test_the_users_own_package_called_lab_is_not_imported(tmp_path):
    (tmp_path / "lab").mkdir()
    for name in ("__init__.py", "demo.py"):
        (tmp_path / "lab" / name).write_text("raise SystemExit('the wrong lab')")
    result = demo("--list", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert result.returncode == 0, result.stderr
    assert "segfault" in result.stdout


def exit_code_of(tmp_path, expected, findings, job_exit_code=0):
    def run(work, run_dir, options, on_poll):
        shutil.copytree(KEPT_RUN, run_dir)
        write_findings(run_dir, findings, is_damaged=False)
        return job_exit_code

    return play(Demo("a recorded run", expected, run), tmp_path, tmp_path / "run")


@pytest.fixture(scope="module")
def note():
    changes = replay_recording(RECORDINGS / f"{silent_scorer.NAME}{SUFFIX}")
    return next(finding for finding in changes if silent_scorer.EXPECTED.counts(finding))


def test_the_demo_succeeds_with_the_right_finding(tmp_path, note):
    assert exit_code_of(tmp_path, silent_scorer.EXPECTED, [note]) == 0


@pytest.mark.parametrize(
    "wrong", [{"ranks": (0,)}, {"source": "pass"}, {"cause": "unknown"}, {"kind": "crash"}], ids=str
)
def test_the_demo_fails_if_the_ranks_line_or_cause_are_wrong(tmp_path, note, wrong):
    alarm = msgspec.structs.replace(note, severity="warning", **wrong)
    assert exit_code_of(tmp_path, silent_scorer.EXPECTED, [alarm]) == 1


def test_the_demo_fails_without_a_finding(tmp_path):
    assert exit_code_of(tmp_path, silent_scorer.EXPECTED, []) == 1


def test_the_demo_fails_if_a_second_alarm_comes_with_the_right_one(tmp_path, note):
    second = msgspec.structs.replace(note, id="other-1", severity="warning", ranks=(0,))
    assert exit_code_of(tmp_path, silent_scorer.EXPECTED, [note, second]) == 1


def test_the_demo_fails_with_a_note_where_an_alarm_is_due(tmp_path, note):
    assert exit_code_of(tmp_path, replace(silent_scorer.EXPECTED, is_note=False), [note]) == 1


@pytest.mark.parametrize(("severity", "job_exit_code", "wanted"), [("info", 0, 0), ("warning", 0, 1), ("info", 3, 1)])
def test_a_healthy_demo_fails_on_an_alarm_or_a_failed_job(tmp_path, note, severity, job_exit_code, wanted):
    assert exit_code_of(tmp_path, None, [msgspec.structs.replace(note, severity=severity)], job_exit_code) == wanted
