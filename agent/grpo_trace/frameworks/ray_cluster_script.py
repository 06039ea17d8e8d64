"""Prints a `ClusterState` as JSON. The job's own Python runs this, with the cluster's address as its argument.

It reads the cluster's tables as `ray status` does. It starts no driver, so the cluster gains no job.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any


def main(address: str) -> None:
    raylet, tables = map(importlib.import_module, ("ray._raylet", "ray.core.generated.gcs_pb2"))
    state = importlib.import_module("ray._private.state").GlobalState()
    options = raylet.GcsClientOptions.create(address, None, allow_cluster_id_nil=True, fetch_cluster_id_if_nil=False)
    state._initialize_global_state(options)
    nodes = list(state.total_resources_per_node().values())
    accessor = raylet.GlobalStateAccessor(options)
    accessor.connect()
    actors = [
        _actor(tables.ActorTableData.FromString(row), name == "ALIVE")
        for name in ("PENDING_CREATION", "ALIVE")
        for row in accessor.get_actor_table(None, name)
    ]
    groups = map(tables.PlacementGroupTableData.FromString, accessor.get_placement_group_table())
    load = tables.ResourceUsageBatchData.FromString(accessor.get_all_resource_usage()).resource_load_by_shape
    # An actor is in this queue too, with one CPU more if it has asked for none.
    asked = [actor["bundles"][0] for actor in actors if not actor["is_placed"]]
    of_actors = asked + [{"CPU": 1.0, **resources} for resources in asked]
    shapes = (dict(demand.shape) for demand in load.resource_demands)
    tasks = [{"kind": "task", "bundles": [shape]} for shape in shapes if shape not in of_actors]
    demands = actors + tasks + [_group(group) for group in groups if group.state != group.REMOVED]
    answer = {"nodes": nodes, "demands": demands, "can_add": _can_add(state, nodes)}
    print(json.dumps(answer), flush=True)


def _actor(actor: Any, is_placed: bool) -> dict[str, Any]:
    return {
        "kind": "actor",
        "bundles": [dict(actor.required_resources)],
        "is_placed": is_placed,
        "job_id": actor.job_id.hex(),
        "id": actor.actor_id.hex(),
        "class_name": actor.class_name,
        "group_id": actor.placement_group_id.hex(),
        "node_id": actor.address.node_id.hex(),
        "pid": actor.pid,
    }


def _group(group: Any) -> dict[str, Any]:
    strategies = group.DESCRIPTOR.fields_by_name["strategy"].enum_type.values_by_number
    return {
        "kind": "group",
        "bundles": [dict(bundle.unit_resources) for bundle in group.bundles],
        "is_placed": group.state == group.CREATED,
        "job_id": group.creator_job_id.hex(),
        "id": group.placement_group_id.hex(),
        "strategy": strategies[group.strategy].name,
    }


def _can_add(state: Any, nodes: list[dict[str, float]]) -> list[dict[str, float]]:
    """A cluster with no autoscaler lists the nodes that it has, each as a kind with no room for more."""
    config = state.get_cluster_config()
    kinds = []
    for group in config.node_group_configs if config else ():
        resources = {name: float(amount) for name, amount in group.resources.items()}
        counted = [name for name in ("CPU", "GPU") if resources.get(name)]
        running = sum(all(node.get(name) == resources[name] for name in counted) for node in nodes)
        if group.max_count < 0 or running < group.max_count:
            kinds.append(resources)
    return kinds


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # Ray's threads may hold up an ordinary exit.
