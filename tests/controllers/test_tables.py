"""The hook tables of verl and of ms-swift's Ray mode, against the installed source."""

import ast

import pytest

from grpo_trace_probe.integrations import swift_ray
from grpo_trace_probe.integrations.frameworks import verl
from lab.ray_job import ray_python
from tests.probe.test_tables import definition, lacking, packages
from tests.probe.traced import Job
from tests.support.ray import require_ray

HOOKED = """
    import asyncio
    import inspect
    import ray
    from types import SimpleNamespace
    from verl.checkpoint_engine import CheckpointEngineManager
    from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
    from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

    for actor in (ActorRolloutRefWorker, TrainingWorker, RewardLoopWorker):
        pickled = ray.cloudpickle.dumps(ray.remote(actor).__ray_metadata__.modified_class)
        assert b"grpo_trace" not in pickled
        for name, method in vars(actor).items():
            if inspect.isfunction(method):
                assert len(ray.cloudpickle.dumps(method)) < 200, f"{name} is not pickled by its name"

    async def awaited():
        await CheckpointEngineManager.sleep_replicas(SimpleNamespace(replicas=[]))

    asyncio.run(awaited())
    assert CheckpointEngineManager.sleep_replicas(SimpleNamespace(replicas=[])) is None
"""


@pytest.fixture
def verls_packages():
    require_ray()
    (folder,) = ray_python().parents[1].glob("lib/python3*/site-packages")
    return folder


def test_every_row_names_a_function_of_verl(verls_packages):
    assert lacking(verls_packages, verl.ROWS) == []


def test_a_function_whose_decorator_reads_its_callers_frame_is_hooked_under_that(verls_packages):
    for target, hook in verl.ROWS.items():
        decorators = map(ast.unparse, definition(verls_packages, target).decorator_list) if ":" in target else ()
        assert hook.is_under_decorator == ("auto_await" in decorators), target


def test_hooked_actors_are_pickled_without_the_probe_and_hooked_methods_can_be_awaited_or_called(tmp_path):
    require_ray()
    recorded = Job(tmp_path).run(HOOKED, ray_python())
    assert len(recorded.ended("phase", "offload")) == 2


def test_every_row_names_a_function_of_ms_swift():
    assert lacking(packages("4"), swift_ray.ROWS) == []
