"""What ms-swift's Ray mode needs on a CPU, beside `megatron_start`. Every process of the job imports it first.

With SLOW_ENGINE, an engine takes 150 s more to start, and its third rollout takes 5 minutes.
With REPEATABLE, it generates one completion at a time, so that timing does not decide which draws each gets.
"""

import functools
import importlib.util
import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import Any


def _no_dashboard(ray: Any) -> None:
    ray.init = functools.partial(ray.init, include_dashboard=False)


def _shared_memory(adapter: Any) -> None:
    """ms-swift's own way for NPUs, in place of CUDA's IPC."""
    adapter._is_ipc_supported = lambda: False


def _no_offload(model_worker: Any) -> None:
    """On a CPU it would free the only copy of the weights."""
    for kind in (model_worker.MegatronModelWorker, model_worker.TrainableModelWorker):
        kind.offload_to_cpu = kind.reload_to_gpu = lambda self, **_: None


def _change_engine(module: Any) -> None:
    engine, rollouts = module.RayVllmEngine, itertools.count(1)
    start, generate = engine.__init__, engine.generate_batch

    def start_slowly(*args: Any, **kwargs: Any) -> None:
        time.sleep(150)
        start(*args, **kwargs)

    def generate_slowly(*args: Any, **kwargs: Any) -> Any:
        time.sleep(300 if next(rollouts) == 3 else 0)
        return generate(*args, **kwargs)

    def generate_in_turn(self: Any, requests: list[Any], config: Any = None) -> list[Any]:
        return [generate(self, [request], config)[0] for request in requests]

    if "REPEATABLE" in os.environ:
        engine.generate_batch = generate_in_turn
    if "SLOW_ENGINE" in os.environ:
        engine.__init__, engine.generate_batch = start_slowly, generate_slowly


_CHANGES: dict[str, Callable[[Any], None]] = {
    "ray": _no_dashboard,
    "swift.ray.megatron.rollout.adapter": _shared_memory,
    "swift.ray.megatron.model_worker": _no_offload,
    "swift.ray.megatron.rollout.ray_vllm_engine": _change_engine,
}


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        change = _CHANGES.pop(name, None)
        if change is None:
            return None
        spec: Any = importlib.util.find_spec(name)
        _CHANGES[name] = change  # Some code only asks whether a module is there.
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), change(module))
        return spec


sys.meta_path.insert(0, _Finder())
