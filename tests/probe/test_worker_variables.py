"""The variables that a Ray worker starts with, where its job or its actor sets some."""

import os
import re
import sys

import pytest

from grpo_trace.agent.supervisor.python_path import BOOT
from grpo_trace_probe.integrations import ray_cluster

ELSEWHERE = "/another/node/grpo_trace_probe/boot"


def after_ray_has_set(given, monkeypatch, **inherited):
    monkeypatch.setattr(sys, "argv", ["/ray/_private/workers/setup_worker.py"])
    monkeypatch.setattr(os, "environ", dict(inherited))
    hook = ray_cluster.ROWS["ray._private.utils:update_envs"]
    state = hook.begin((given,), {})
    for name, value in given.items():
        os.environ[name] = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], ""), value)
    hook.end(state, None)
    return os.environ


@pytest.mark.parametrize(
    ("inherited", "given", "bare"),
    [
        (f"{BOOT}/.", "/x", "/x"),
        (f"{BOOT}/.", f"/working/dir:/x:{BOOT}/.", "/working/dir:/x"),  # Ray appends the node's own value
        (f"{BOOT}/.", "/x:${PYTHONPATH}", "/x:"),
        (f"{BOOT}:/mine", "/x:${PYTHONPATH}", "/x:/mine"),
        (f"{BOOT}/.", f"{ELSEWHERE}:/drivers", "/drivers"),
        (f"{BOOT}/.", f"{ELSEWHERE}/.:/x", ":/x"),
    ],
)
def test_the_probe_comes_before_the_path_that_the_worker_would_have_bare(inherited, given, bare, monkeypatch):
    assert after_ray_has_set({"PYTHONPATH": given}, monkeypatch, PYTHONPATH=inherited)["PYTHONPATH"] == f"{BOOT}:{bare}"


def test_a_copy_of_the_drivers_environment_leaves_the_worker_its_own_nodes_folder(monkeypatch):
    given = {"GRPO_TRACE_JOURNALS": "/drivers/journals", "RANK": "1"}
    after = after_ray_has_set(given, monkeypatch, GRPO_TRACE_JOURNALS="/nodes/journals")
    assert after == {"GRPO_TRACE_JOURNALS": "/nodes/journals", "RANK": "1"}
