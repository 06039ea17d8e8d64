"""When `--restarts` ends a job whose ranks wait in NCCL for a node that is lost."""

import pytest
from msgspec.structs import replace

from grpo_trace.diagnosis.restarts.state import LastHub
from grpo_trace_model.nodes import HubLost
from tests.diagnosis.simulation import Simulation
from tests.diagnosis.test_nodes import TwoNodes


def trained(job, restarts=3):
    job.train(10)
    for node in job.diagnosis.job.nodes.values():
        node.start = node.start and replace(node.start, restarts=restarts)
    return job


def seconds_to_the_kill(job):
    began = job.spend(4000, {}, every=10)
    return job.killed_at and job.killed_at - began


def without_its_hub(job, how):
    state = job.diagnosis.job
    state.hub_lost, state.restarts.last_hub = (
        HubLost(time=job.now, address="b:1", how=how, node="b"),
        LastHub(2, job.now),
    )
    return job


@pytest.mark.parametrize("how", ["closed", "silent", "cut"])
def test_the_hub_ends_it_when_it_would_end_any_wait_without_a_deadline(how):
    job = trained(TwoNodes(kill=True))
    job.lose_b(how)
    assert seconds_to_the_kill(job) == 600


@pytest.mark.parametrize(("how", "seconds"), [("silent", 600), ("closed", 1820)])
def test_a_node_that_has_lost_the_hubs_node_ends_it_too(how, seconds):
    job = without_its_hub(trained(Simulation(2, world_size=4, kill=True)), how)
    assert seconds_to_the_kill(job) == seconds


def test_without_the_flag_that_is_never_done():
    job = without_its_hub(trained(Simulation(2, world_size=4, kill=True), restarts=0), "closed")
    assert seconds_to_the_kill(job) is None


def test_ranks_that_have_outlived_their_agent_may_be_at_work_and_are_not_given_up():
    job = trained(TwoNodes(kill=True))
    job.lose_b("closed")
    job.train(10)
    assert seconds_to_the_kill(job) is None
