"""Ray puts the name that a job gives to a task into its worker's title."""

import pytest

from grpo_trace.privacy.outbound import Outbound
from grpo_trace_model.process import ProcessName


@pytest.mark.parametrize(
    ("title", "public"),
    [
        ("ray::grade_jane_doe", "ray::[removed]"),
        ("ray::grade/jane_doe", "ray::[removed]"),
        ("VLLM::EngineCore", "VLLM::EngineCore"),
    ],
)
def test_a_tasks_name_does_not_leave_in_a_title(title, public):
    assert Outbound().public(ProcessName(7, title)).command == public
