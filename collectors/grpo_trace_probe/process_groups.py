"""Records this process's rank and its process groups, as torch.distributed makes them."""

from __future__ import annotations

import os
import sys

from grpo_trace_probe import events, flight_recorder, journal, launches, layout, roles
from grpo_trace_probe.device import DEVICE
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.hooks import argument
from grpo_trace_probe.inspector import server
from grpo_trace_probe.training import TRAINING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Keywords

C10D = "torch.distributed.distributed_c10d"
_recorded: set[str] = set()


def joining(args: Arguments, kwargs: Keywords) -> None:
    if writer := journal.get():
        writer.grow()
    attempt("Flight Recorder", flight_recorder.enable)
    for action in roles.before_joining:
        action()
    method = argument(args, kwargs, 1, "init_method") or "env://"
    if method.startswith("tcp://"):
        events.facts(master=method[len("tcp://") :].partition("?")[0].rpartition("@")[2])
    elif method.startswith("env://") and "MASTER_ADDR" in os.environ and "MASTER_PORT" in os.environ:
        events.facts(master=f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}")
    server.start_if_threaded()


def joined(args: Arguments, kwargs: Keywords, result: object) -> None:
    c10d = sys.modules[C10D]
    roles.announce()
    if not TRAINING.is_engine:
        journal.set_word(layout.WORLD_SIZE, c10d.get_world_size() + 1)
        journal.set_word(layout.RANK, c10d.get_rank() + 1)
    if not TRAINING.has_trainer:
        TRAINING.end_start_up()
    events.facts(backend=str(c10d.get_backend()))
    _recorded.clear()
    attempt(f"{C10D}:_world", record_new_groups)
    attempt("torch._C._distributed_c10d:_WorkerServer", flight_recorder.serve)
    server.start()
    if DEVICE.backend is not None and str(c10d.get_backend()) != "gloo":
        launches.watch(c10d)


def record_new_groups() -> None:
    world = sys.modules[C10D]._world
    launches.device_groups.clear()
    for group, (backend, _) in list(world.pg_map.items()):
        name = str(world.pg_names[group])
        if str(backend).endswith("ccl") and "gloo" not in str(backend):
            launches.device_groups[id(group)] = name
        if name not in _recorded and group in world.pg_group_ranks:
            _recorded.add(name)
            ranks = world.pg_group_ranks[group]
            fields = {"group": name, "ranks": sorted(ranks, key=ranks.get), "backend": str(backend)}
            events.facts(groups=[{**fields, "description": str(getattr(group, "group_desc", ""))}])
            _record_timeout(group)


def timeout_changed(args: Arguments, kwargs: Keywords, result: object) -> None:
    _record_timeout(argument(args, kwargs, 1, "group") or sys.modules[C10D]._world.default_pg)


def _record_timeout(group: Any) -> None:
    try:
        timeout = min(group._get_backend(device).options._timeout for device in group._device_types)
    except (AttributeError, RuntimeError, ValueError):  # A backend from outside torch need not have options.
        return
    events.facts(timeouts=[{"group": str(group.group_name), "seconds": timeout.total_seconds()}])
