"""`make gpu-check`: the replay of what it has recorded, its time budget, its packing and its verdicts."""

import os
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil
import pytest
import zstandard

from grpo_trace.demo.expected import alarms_among
from grpo_trace.i18n.finding_text import describe
from lab.gpu_check import checks, packing, schedule
from lab.gpu_check.__main__ import CHECKOUT, NAMES
from lab.gpu_check.scenarios import BY_THE_WATCHDOG, SCENARIOS
from lab.gpu_check.schedule import Wave
from lab.recording import SUFFIX, recorded_reports, replay_recording
from lab.scoring import score

KEPT = Path(__file__).parents[1] / "data" / "gpu_check"

# It leaves a grandchild in a session of its own, as torchrun does, and ignores SIGTERM.
HANGS = """
import pathlib, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
script = "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
subprocess.run([sys.executable, "-c", script], stdout=open(sys.argv[1] + "/orphan", "w"))
time.sleep(600)
"""
PROGRAMS = {
    "hangs": HANGS,
    "crashes": "raise SystemExit('a typo')",
    "skips": f"import sys; open(sys.argv[1] + '/{schedule.RESULT_FILE}', 'w').write('[\"skipped\", \"no card\"]')",
    "passes": "",
}


def kept_recordings():
    for file in sorted(KEPT.glob("*.tar")):
        with tarfile.open(file) as archive:
            for member in archive:
                name = member.name.removesuffix(SUFFIX)
                yield pytest.param(name, archive.extractfile(member).read(), id=f"{file.stem}/{name}")


@pytest.mark.parametrize(("name", "content"), list(kept_recordings()))
def test_a_kept_recording_replays_to_the_right_answer_and_holds_no_path_of_its_machine(name, content, tmp_path):
    (file := tmp_path / "recording").write_bytes(content)
    changes, expected = replay_recording(file), SCENARIOS[name].expected
    assert recorded_reports(file)
    if expected:
        answers = (expected, BY_THE_WATCHDOG.get(name, expected))
        is_right = any(score(answer, changes, None).is_as_expected for answer in answers)
        assert is_right, "\n".join(map(describe, alarms_among(changes)))
    else:
        assert alarms_among(changes) == []
    roots = set(re.findall(r'(?<=[" ])/(\w+)/[\w.]', zstandard.decompress(content).decode()))
    assert roots <= {"job", "venv", "usr", "bin", "dev"}


def test_a_fault_and_a_healthy_job_are_among_the_kept_recordings():
    assert {SCENARIOS[each.values[0]].expected is None for each in kept_recordings()} == {True, False}


def test_every_check_is_scheduled_once_and_every_scenario_has_a_check():
    assert sorted(NAMES) == sorted(checks.CHECKS)
    assert SCENARIOS.keys() <= checks.CHECKS.keys()


def run(waves, work, seconds):
    def command_of(name):
        return [sys.executable, "-c", PROGRAMS[name], str(work / name)]

    results = schedule.run(waves, command_of, os.environ, work, time.monotonic() + seconds)
    return {result.name: (result.status, result.detail) for result in results}


def test_a_hang_is_ended_with_its_orphans_in_time_for_the_next_wave_and_no_other_process_is(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        results = run([Wave(1, ("hangs", "crashes")), Wave(6, ("skips", "passes"))], tmp_path, seconds=30)
        assert bystander.poll() is None
    assert results == {
        "hangs": ("failed", "it ran out of time and was killed"),
        "crashes": ("failed", "exit code 1: a typo"),
        "skips": ("skipped", "no card"),
        "passes": ("passed", ""),
    }
    assert not psutil.pid_exists(int((tmp_path / "hangs" / "orphan").read_text()))


def test_a_check_for_which_no_time_is_left_fails(tmp_path):
    assert run([Wave(1, ("passes",))], tmp_path, 0) == {"passes": ("failed", "not run: the time budget is spent")}


def test_a_small_machine_runs_a_wave_in_parts():
    waves = [Wave(1, ("a", "b", "c")), Wave(2, ("d",))]
    assert schedule.select(waves, "abc", most_at_once=2) == [Wave(1, ("a", "b")), Wave(1, ("c",))]


def test_a_huge_log_is_left_out_and_the_rest_is_packed(tmp_path):
    sizes = {"a/traced/job.log": 200_000, "a/run/findings.jsonl": 10, f"a/a{SUFFIX}": 10, "a/traced/card.py": 10}
    for name, size in sizes.items():
        (tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "work" / name).write_bytes(os.urandom(size))
    assert packing.pack(tmp_path / "work", tmp_path, most_bytes=100_000) == [tmp_path / "work/a/traced/job.log"]
    with tarfile.open(tmp_path / packing.RUNS) as runs, tarfile.open(tmp_path / packing.RECORDINGS) as recordings:
        assert (runs.getnames(), recordings.getnames()) == (["a/run/findings.jsonl"], [f"a{SUFFIX}"])


@pytest.mark.parametrize(("device", "status"), [("cpu", "skipped"), ("cuda", "failed")])
def test_a_missed_fault_that_needs_a_card_is_skipped_in_a_rehearsal_and_fails_on_a_card(device, status, monkeypatch):
    monkeypatch.setenv("LAB_DEVICE", device)
    monkeypatch.setenv(schedule.DEADLINE_VARIABLE, "0")
    monkeypatch.setattr(checks.Check, "run_traced", lambda check: None)
    assert checks.judge(checks.Check("kernel-before-item", Path("/nonexistent")))[0] == status


@pytest.mark.parametrize(
    ("arguments", "words"), [(["--wheels", "/nonexistent"], "make gpu-wheels"), (["nope"], "no check called nope")]
)
def test_it_starts_with_only_the_standard_library_and_explains_bad_input(arguments, words):
    command = [sys.executable, "-S", "-m", "lab.gpu_check", *arguments]
    ended = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert (ended.returncode, words in ended.stderr) == (2, True)
