"""Real stack samples of a process whose phases are about as short as the time that a sample takes."""

import sys
import time

import pytest

from grpo_trace.sources.sidecar.recorder import RecorderReader
from grpo_trace.sources.sidecar.schedule import Plan
from grpo_trace.sources.sidecar.snapshot import SnapshotReader
from grpo_trace.sources.sidecar.traced_process import TracedProcess
from tests.probe.traced import Job
from tests.support.waiting import wait_for

PROGRAM = """
    import random, sys, time

    def rollout():
        time.sleep(random.uniform(0.06, 0.3))

    def reward():
        time.sleep(0.06)

    while True:
        with sys.grpo_trace_phase("rollout"):
            rollout()
            with sys.grpo_trace_phase("reward"):
                reward()
            rollout()
"""


@pytest.fixture
def traced(tmp_path):
    job = Job(tmp_path)
    job.start([sys.executable, job.script(PROGRAM)])
    process = TracedProcess(job.journals, job.process.pid)
    wait_for(lambda: process.read() and process.phases, "a phase")
    yield process
    process.close()
    job.stop()


def test_a_sample_has_the_stack_of_its_phase_unless_it_says_that_the_phase_changed(traced):
    reader = SnapshotReader(traced, RecorderReader(traced), is_launcher=False)
    sure, unsure = [], []

    def sample():
        snapshot = reader.take(Plan(), 0.0)
        traced.read()
        found = snapshot.as_sample(0.0, traced)
        function = found.threads[0].frames[0].function if found.threads and found.threads[0].frames else ""
        if function in ("rollout", "reward"):
            (unsure if found.phase_changed else sure).append((function, found.phase))
        return len(sure) >= 25 and unsure

    wait_for(sample, "samples of both kinds", timeout=120)
    assert [pair for pair in sure if pair[0] != pair[1]] == []


def test_a_whole_phase_within_the_time_of_a_sample_is_a_change(traced):
    while traced.phase != "rollout":
        traced.read()
    began, outer = time.monotonic(), traced.phases[0]

    def has_passed_through_reward():
        return any(getattr(event, "call", outer).name == "reward" for event in traced.read())

    wait_for(has_passed_through_reward, "the nested phase")
    end = time.monotonic()
    traced.read()
    assert traced.may_have_changed_phase(began, end)
    assert not traced.may_have_changed_phase(end, end)
