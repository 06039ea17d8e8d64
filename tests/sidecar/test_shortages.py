"""What a cluster can never place, against what only waits its turn."""

import pytest

from grpo_trace.sources.shortages import shortages
from grpo_trace_model.clusters import ClusterState, Demand

NODE = {"CPU": 64.0, "GPU": 8.0}
OURS, THEIRS = "01", "02"


def group(count, strategy="PACK", gpus=1.0, **more):
    return Demand("group", ({"GPU": gpus},) * count, strategy=strategy, **{"job_id": OURS, "id": "aa", **more})


def task(**resources):
    return Demand("task", (resources,))


def lacking(*demands, nodes=(NODE, NODE), **more):
    found = shortages(ClusterState(nodes, demands, **more), OURS)
    return [(each.kind, each.limit, each.resource, each.asked, each.total) for each in found]


@pytest.mark.parametrize(
    ("demands", "expected"),
    [
        ([group(17)], ("group", "cluster", "GPU", 17, 16)),
        ([group(9, "STRICT_PACK")], ("group", "node", "GPU", 9, 8)),
        ([group(3, "STRICT_SPREAD")], ("group", "nodes", "GPU", 3, 2)),
        ([group(3, gpus=5.0)], ("group", "nodes", "GPU", 3, 2)),
        ([task(CPU=1.0, sandbox=1.0)], ("task", "cluster", "sandbox", 1, 0)),
        ([task(GPU=1.0), group(16, is_placed=True)], ("task", "held", "GPU", 1, 16)),
    ],
)
def test_the_resource_that_is_lacking_is_named_with_its_amounts(demands, expected):
    assert lacking(*demands) == [expected]


@pytest.mark.parametrize(
    "demands",
    [
        [group(16)],
        [group(48, gpus=1 / 3)],
        [task(GPU=8.0)],
        [group(8), group(16, is_placed=True, job_id=THEIRS, id="bb")],
        [group(17, job_id=THEIRS)],
        [task(GPU=9.0), task(GPU=1.0)],
    ],
    ids=["fits exactly", "fractions", "behind tasks", "behind another job", "another job's", "perhaps another job's"],
)
def test_what_waits_its_turn_lacks_nothing(demands):
    assert lacking(*demands) == []


def test_an_actor_in_a_group_that_cannot_be_placed_lacks_what_its_group_does():
    actor = Demand("actor", ({"GPU_group_aa": 1.0},), job_id=OURS, id="cc", class_name="Worker", group_id="aa")
    *_, found = shortages(ClusterState((NODE,), (group(9), actor)), OURS)
    assert (found.kind, found.asked, found.total, found.actor_id) == ("group", 9, 8, "cc")


def test_an_actor_in_a_full_bundle_is_measured_against_that_bundle():
    def actor(name, is_placed):
        return Demand("actor", ({"GPU_group_0_aa": 1.0},), is_placed, OURS, name, "Worker", "aa")

    demands = group(2, is_placed=True), actor("cc", True), actor("dd", False)
    [found] = shortages(ClusterState(({**NODE, "GPU_group_0_aa": 1.0},), demands), OURS)
    assert (found.resource, found.limit, found.total, found.is_in_group) == ("GPU", "held", 1, True)


def test_an_autoscaler_helps_only_with_nodes_that_have_the_resource():
    def may_grow(kind):
        return shortages(ClusterState((NODE,), (group(9),), can_add=(kind,)), OURS)[0].may_grow

    assert (may_grow(NODE), may_grow({"CPU": 64.0})) == (True, False)
