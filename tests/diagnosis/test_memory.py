"""Climbing memory, from synthetic readings."""

import random

import pytest

from grpo_trace.records import observations as seen
from grpo_trace_collectors.records.gpu import GpuState
from grpo_trace_collectors.records.process import HostMemory
from tests.diagnosis.simulation import Simulation

MIB = 1 << 20
CARD = 80_000


def run(steps, host=None, allocated=None, reserved=None, outside=None, total_steps=10_000, seconds=10, offload=None):
    """Each curve gives the MiB that rank 1 adds at a step; it adds them during the reward."""
    job = Simulation(2)

    def extra(curve, rank, step):
        return int(curve(step)) if curve and rank == 1 else 0

    def marks(rank, step, phase, borrowed=0):
        tensors = 20_000 + extra(allocated, rank, step) + borrowed
        held = 40_000 + extra(allocated, rank, step) + extra(reserved, rank, step)
        return seen.PhaseMemory(phase, 4000 + extra(host, rank, step), tensors, held)

    def digest(rank, step):
        kept = (seen.PhaseMemory("offload", 4000, 500 + extra(offload, rank, step), 40_000),) if offload else ()
        rest = marks(rank, step, "reward"), marks(rank, step, "forward", 9000), marks(rank, step, "optimizer")
        return {"memory": (*kept, marks(rank, step - 1, "rollout"), *rest), "total_steps": total_steps}

    for step in range(1, steps + 1):
        readings = [seen.HostSample(time=job.now, memory=HostMemory((8000 + extra(host, 1, step)) * MIB, 64_000 * MIB))]
        for rank in job.ranks:
            used = marks(rank, step, "").gpu_reserved + extra(outside, rank, step)
            gpu = GpuState(f"GPU-{rank}", rank, memory_used=used * MIB, memory_total=CARD * MIB)
            readings.append(seen.GpuSample(time=job.now + seconds, gpu=gpu, ranks=(rank,)))
        job.observe(*readings)
        job.train(seconds=seconds, more=digest)
    return job


def test_a_steady_climb_is_an_alarm_at_its_thirtieth_step_with_its_rank_phase_growth_and_steps_left():
    [finding] = run(40, host=lambda step: 100 * step).findings
    assert (finding.cause, finding.ranks, finding.phase, finding.step) == ("host_memory_leak", (1,), "reward", 30)
    assert (finding.evidence["bytes_per_step"], finding.evidence["steps_left"]) == (100 * MIB, 530)


@pytest.mark.parametrize(
    ("curve", "cause"),
    [("allocated", "gpu_memory_leak"), ("reserved", "gpu_fragmentation"), ("outside", "gpu_memory_outside_torch")],
)
def test_a_leak_is_told_from_fragmentation_and_from_another_process(curve, cause):
    [finding] = run(40, **{curve: lambda step: 50 * step}).findings
    assert (finding.cause, finding.ranks) == (cause, (1,))


def test_a_leak_under_noisy_batches_is_one_finding():
    noise = [random.Random(step).randrange(300) for step in range(201)]
    job = run(200, allocated=lambda step: 20 * step + noise[step])
    assert [(finding.cause, finding.status) for finding in job.findings] == [("gpu_memory_leak", "open")]


@pytest.mark.parametrize(
    "curve",
    [
        lambda step: 8000 * (1 - 0.95**step),
        lambda step: 300 * min(step, 25),
        lambda step: 20_000 * (step >= 50),
        lambda step: 20_000 * (step % 17 == 0),
        lambda step: random.Random(step).randrange(10_000),
        lambda step: 200 * (step % 20),
    ],
    ids=["levels off", "warm-up", "one jump", "long batches", "noise", "sawtooth"],
)
def test_healthy_curves_raise_no_alarm(curve):
    assert run(200, host=curve, allocated=curve).findings == []


def test_a_climb_that_the_run_will_outlast_is_no_alarm():
    assert run(60, host=lambda step: 100 * step, total_steps=500).findings == []


@pytest.mark.parametrize(("seconds", "alarms"), [(5, 1), (10, 0)])
def test_without_a_known_length_the_limit_must_lie_within_an_hour(seconds, alarms):
    assert len(run(40, host=lambda step: 100 * step, total_steps=None, seconds=seconds).alarms) == alarms


def test_a_rank_that_frees_less_at_offload_is_named():
    [finding] = run(5, offload=lambda step: 6000).findings
    assert (finding.cause, finding.ranks, finding.evidence["excess_bytes"]) == ("offload_imbalance", (1,), 6000 * MIB)
