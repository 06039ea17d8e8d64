"""Ray."""

from __future__ import annotations

from grpo_trace_probe import failures, remote_calls, roles
from grpo_trace_probe.hooks import Watch, version_of
from grpo_trace_probe.integrations import ray_checkpoints, ray_cluster, ray_errors, ray_workers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from grpo_trace_probe.hooks import Rows

_FUNCTIONS = "ray._private.function_manager:FunctionActorManager"

roles.before_joining.append(ray_workers.read_own_rank)
failures.origin_readers.append(ray_errors.origin_of)


def _connected(*_: object) -> None:
    ray_workers.connected()
    ray_cluster.connected()


ROWS: Rows = {
    **ray_cluster.ROWS,
    **ray_checkpoints.ROWS,
    "ray": version_of("ray"),
    "ray._private.worker:connect": Watch(ray_checkpoints.connecting, _connected),
    f"{_FUNCTIONS}.load_actor_class": ray_workers.ActorCreation(),
    f"{_FUNCTIONS}.fetch_and_register_remote_function": Watch(after=ray_workers.task_loaded),
    f"{_FUNCTIONS}._load_function_from_local": Watch(after=ray_workers.task_loaded),
    "ray._private.worker:Worker.get_objects": remote_calls.Get(),
    "ray._private.worker:wait": remote_calls.Get(),
    "ray.util.placement_group:remove_placement_group": Watch(after=ray_workers.group_removed),
    "ray.actor:ActorHandle._actor_method_call": remote_calls.Submit(2),
    "ray.remote_function:RemoteFunction._remote": remote_calls.Submit(1),
}
