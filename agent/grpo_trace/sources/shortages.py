"""Which of the things that a Ray cluster has yet to place do more than wait their turn, and what each lacks."""

import re
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from grpo_trace_model.clusters import ClusterState, Demand, Resources, Shortage

# What a placement group reserves becomes a resource of its own, such as `GPU_group_0_ID`.
_OF_A_GROUP = re.compile(r"_group_(\d+_)?[0-9a-f]+$")
# Ray counts in ten thousandths.
_ROUNDING = 1e-6
_MOST_SHORTAGES = 64


def shortages(cluster: ClusterState, job_id: str) -> tuple[Shortage, ...]:
    own = [demand for demand in cluster.demands if demand.job_id == job_id]
    held = _sum([bundle for demand in own if demand.is_placed for bundle in demand.bundles])
    pending = [demand for demand in own if not demand.is_placed]
    groups = {demand.id: _shortage(demand, cluster, held) for demand in pending if demand.kind == "group"}
    found = list(groups.values())
    for actor in (demand for demand in pending if demand.kind == "actor"):
        shortage = groups[actor.group_id] if actor.group_id in groups else _shortage(actor, cluster, held)
        found.append(shortage and replace(shortage, actor_id=actor.id, class_name=actor.class_name))
    # The cluster does not say whose tasks these are. While some only wait their turn, those may be this job's.
    tasks = [_shortage(demand, cluster, held) for demand in cluster.demands if demand.kind == "task"]
    return tuple(filter(None, [*(tasks if all(tasks) else ()), *found]))[:_MOST_SHORTAGES]


def _shortage(demand: Demand, cluster: ClusterState, held: Resources) -> Shortage | None:
    found = min(_lacking(demand, cluster, held), key=lambda each: each.limit == "held", default=None)
    if found is None:
        return None
    resource = _OF_A_GROUP.sub("", found.resource)
    is_in_group = resource != found.resource
    # Its group is not placed, and that says more.
    if is_in_group and not found.total:
        return None
    may_grow = not is_in_group and any(kind.get(resource) for kind in cluster.can_add)
    return replace(found, resource=resource, is_in_group=is_in_group, may_grow=may_grow)


def _lacking(demand: Demand, cluster: ClusterState, held: Resources) -> Iterator[Shortage]:
    asked_in_all, totals = _sum(list(demand.bundles)), _sum(list(cluster.nodes))
    bundles = [asked_in_all] if demand.strategy == "STRICT_PACK" else demand.bundles
    for resource, asked in sorted(asked_in_all.items(), key=lambda each: each[0] != "GPU"):
        if not asked:
            continue
        total, amounts = totals.get(resource, 0.0), [node.get(resource, 0.0) for node in cluster.nodes]
        parts = [bundle[resource] for bundle in bundles if bundle.get(resource)]
        fitting = [int(amount / min(parts) + _ROUNDING) for amount in amounts]
        room = sum(map(bool, fitting)) if demand.strategy == "STRICT_SPREAD" else sum(fitting)
        if asked > total + _ROUNDING:
            yield Shortage(demand.kind, "cluster", resource, asked, total)
        elif max(parts) > max(amounts) + _ROUNDING:
            yield Shortage(demand.kind, "node", resource, max(parts), max(amounts))
        elif len(parts) > room:
            yield Shortage(demand.kind, "nodes", resource, len(parts), room)
        elif asked > total - held.get(resource, 0.0) + _ROUNDING:
            yield Shortage(demand.kind, "held", resource, asked, total, held[resource])


def _sum(bundles: list[Resources]) -> Resources:
    total: Counter[str] = Counter()
    for bundle in bundles:
        total.update(bundle)
    return dict(total)
