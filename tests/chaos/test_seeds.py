"""A few seeds of the chaos test, which `benchmarks/chaos.py` runs in full."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chaos.campaign import harms, run_seed
from tests.chaos.plan import FAULTS, SIGNALS, VICTIMS, Job, Plan, plan_of
from tests.chaos.streams import steady

SEEDS = (882, 1699, 2003)
CLEAN = {
    "losses": None,
    "stdout": [["loss 0x1.8p-1\n"]],
    "stderr": [["done\n"]],
    "codes": [0],
    "stopped": [],
    "unattended": False,
    "processes": [],
    "files": [],
    "ours": [],
    "hub_stderr": [],
    "alerts": [],
    "hub_code": None,
    "hub_was_killed": False,
    "reports": [{"findings": [], "ended": True, "damaged": []}],
    "signs_of_life": [[0, 20, 21, 22]] * 2,
}
STALL = {"kind": "stall", "severity": "warning", "cause": "unknown", "ranks": [1], "summary": "", "time": 60}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Together, since a run mostly waits."""
    folder = tmp_path_factory.mktemp("chaos")
    with ThreadPoolExecutor(len(SEEDS)) as pool:
        return dict(zip(SEEDS, pool.map(lambda seed: run_seed(seed, folder), SEEDS), strict=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_job_is_unharmed(results, seed):
    assert results[seed]["harms"] == []
    # A fault after the last step races the job's end.
    assert set(results[seed]["missed"]) <= {each.fault for each in plan_of(seed).strikes if each.moment == "last step"}


def test_these_seeds_have_every_victim_every_signal_and_every_other_fault():
    faults = {fault for seed in SEEDS for fault in plan_of(seed).faults}
    verbs, _, objects = zip(*(fault.partition(" ") for fault in faults), strict=True)
    assert (set(SIGNALS) - set(verbs), set(VICTIMS) - set(objects)) == (set(), set())
    assert all(fault.partition(" ")[2] in VICTIMS for fault in set(FAULTS) - faults)


def test_the_campaign_has_every_fault_and_twenty_runs_of_ms_swift():
    plans = list(map(plan_of, range(1, 201)))
    assert {fault for plan in plans for fault in plan.faults} == set(FAULTS)
    assert sum(plan.job.launcher == "swift" for plan in plans) == 20


@pytest.mark.parametrize(
    ("change", "harm"),
    [
        ({"stdout": [["loss 0x1.9p-1\n"]]}, "not the same stdout"),
        ({"stderr": [["done\n", "Traceback\n"]]}, "not the same stderr"),
        ({"codes": [1]}, "not the same codes"),
        ({"stopped": [7]}, "were stopped"),
        ({"processes": ["sidecar, stopped"]}, "a process is left"),
        ({"files": ["/dev/shm/grpo-trace-x"]}, "a file is left"),
        ({"reports": [{"error": "no run"}]}, "does not open"),
        ({"reports": [None]}, "lacks the job's end"),
        ({"hub_code": 1}, "the hub ended by itself"),
        ({"alerts": [STALL]}, "a false alarm"),
        ({"ours": ["CRASH  rank 0 died"]}, "a false alarm"),
    ],
)
def test_each_kind_of_harm_is_noticed(change, harm):
    plan = Plan(Job("forking", 1, "succeeds"))
    assert list(harms(plan, CLEAN, CLEAN)) == []
    [noticed] = harms(plan, CLEAN | change, CLEAN)
    assert harm in noticed


def test_times_and_process_ids_are_masked_and_losses_are_not():
    assert steady(["W0612 14:01:02.123 4711 x", "(pid: 12)"]) == steady(["(pid: 345)", "W0613 09:00:00.5 9 x"])
    assert steady(["loss 0x1.88797e0000000p-1"]) != steady(["loss 0x1.88797f0000000p-1"])
