"""Connects verl to the engine of `verl_server`, as its own classes connect it to vLLM."""

from collections.abc import Iterable
from typing import Any

import ray
import verl_faults
from stage import RANK
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica
from verl_server import Server

_NAME = "server"


class Replica(RolloutReplica):  # type: ignore[misc]
    async def launch_servers(self) -> None:
        server = ray.remote(Server).options(name=_NAME, num_cpus=0)
        self._server_address = _NAME
        self._server_handle = server.remote(self.model_config.path, self.config.response_length)
        self.servers = [self._server_handle]
        await self.wake_up()


class Adapter(BaseRollout):  # type: ignore[misc]
    """In each training worker. All of them gather the weights, and the first sends them."""

    async def update_weights(self, weights: Iterable[tuple[str, Any]], global_steps: int, **_: object) -> None:
        state = {name: tensor.float().clone() for name, tensor in weights}
        verl_faults.watch_model(global_steps + 1)
        verl_faults.watch_updates(global_steps + 1)
        if RANK == 0:
            await ray.get_actor(_NAME).load.remote(state, global_steps)

    async def resume(self, tags: object) -> None:
        pass

    async def release(self) -> None:
        pass
