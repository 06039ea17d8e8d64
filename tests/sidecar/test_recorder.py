import pytest

from grpo_trace.sidecar.recorder import is_blind
from grpo_trace_collectors.records.collectives import Group, GroupProgress

ON_GPUS, ON_CPUS = Group("0", (0, 1), "nccl"), Group("1", (0, 1), "gloo")


@pytest.mark.parametrize(
    ("groups", "progress", "expected"),
    [
        ((ON_GPUS,), (), True),
        ((ON_GPUS, ON_CPUS), (GroupProgress("0", 0, 0), GroupProgress("1", 7, 7)), True),
        ((ON_GPUS, ON_CPUS), (GroupProgress("0", 7, 6), GroupProgress("1", 0, 0)), False),
        ((ON_CPUS,), (), False),
        ((Group("0", (0,), "nccl"),), (), False),
    ],
)
def test_a_recorder_that_shows_no_collective_of_ranks_on_gpus_is_not_believed(groups, progress, expected):
    assert is_blind(progress, groups) is expected
