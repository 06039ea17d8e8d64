"""Who a process of Ray is: the driver, an actor or a runner of tasks, with its ids and its rank."""

from __future__ import annotations

import os
import sys
from itertools import count

from grpo_trace_probe import events, frames, roles, served_calls, stack_access
from grpo_trace_probe.served_calls import Method
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.calls import Call
    from grpo_trace_probe.wrapping import Arguments, Keywords

# Actors and tasks from these modules serve Ray itself, or only hand over what others have made.
_RAYS_OWN = ("ray._private.", "ray.autoscaler.", "ray.dashboard.", "ray.util.placement_group", "ray.util.queue")
_OWN_NAMESPACES = "_ray_internal"
_PLACE = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")

_identity: dict[str, object] = {}
_place_at_creation: list[str | None] = []
_removals = count(1)


def _worker() -> Any:
    return sys.modules["ray._private.worker"].global_worker


def task_id() -> bytes:
    """In hex."""
    found: bytes = _worker().core_worker.get_current_task_id().hex().encode()
    return found


def _announce(**fields: object) -> None:
    from grpo_trace_probe.inspector import server

    worker = _worker()
    _identity.update(fields, job_id=worker.current_job_id.hex(), node_id=worker.current_node_id.hex())
    worker_id = worker.worker_id
    _identity["worker_id"] = worker_id.hex()
    events.facts(worker=_identity)
    if _identity["kind"] != "driver":
        stack_access.link_standard_error()
    roles.announce_worker()
    server.start()


def _end_start_up() -> None:
    if not TRAINING.has_trainer:
        TRAINING.end_start_up()


def connected(*_: object) -> None:
    worker = _worker()
    if worker.mode == sys.modules["ray"].SCRIPT_MODE and not str(worker.namespace).startswith(_OWN_NAMESPACES):
        _announce(kind="driver", file=str(getattr(sys.modules["__main__"], "__file__", "")))
        _end_start_up()


class ActorCreation(Hook):
    """Loading the class imports the job's libraries, and is the first part of the constructor's call."""

    def __init__(self) -> None:
        self._loading = Method("__init__", b"", task_id)
        self._is_created = False

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Call | None, Any] | None:
        manager, _job, descriptor = args
        worker = _worker()
        # Ray also loads the class of every handle that a process is given.
        if self._is_created or worker.actor_id.is_nil():
            return None
        self._is_created = True
        if descriptor.module_name.startswith(_RAYS_OWN):
            return None
        _place_at_creation[:] = map(os.environ.get, _PLACE)
        # A scheduler may have set RANK for the whole node.
        place = _place() if '"RANK"' in worker.runtime_env else {}
        class_name = descriptor.class_name.rpartition(".")[2]
        _announce(kind="actor", class_name=class_name, name=worker.actor_name, actor_id=worker.actor_id.hex(), **place)
        return self._loading.begin(), manager

    def end(self, state: tuple[Call | None, Any], result: Any) -> None:
        call, manager = state
        self._loading.end(call)
        _watch_functions(manager)
        concurrency = _worker().core_worker.current_actor_max_concurrency()
        _announce(file=_site_of(result.__init__)[0], concurrency=concurrency)

    def fail(self, state: tuple[Call | None, Any], error: BaseException) -> None:
        self._loading.end(state[0], error)


def _place() -> dict[str, int]:
    rank, size, address, port = (os.environ.get(name, "") for name in _PLACE)
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        return {}
    if port:
        events.facts(master=f"{address}:{port}")
    return {"rank": int(rank), "world_size": int(size)}


def read_own_rank(*_: object) -> None:
    """An actor may set `RANK` itself: in its constructor, or just before it joins its group."""
    place = list(map(os.environ.get, _PLACE))
    if _identity.get("kind") == "actor" and place != _place_at_creation:
        _place_at_creation[:] = place
        _announce(**_place())


def _constructed() -> None:
    read_own_rank()
    _end_start_up()


def group_removed(*_: object) -> None:
    events.facts(groups_removed=next(_removals))


def task_loaded(args: Arguments, kwargs: Keywords, result: object) -> None:
    if _watch_functions(args[0]) and not _identity:
        _announce(kind="tasks")
        _end_start_up()


def _watch_functions(manager: Any) -> bool:
    """Whether one was new. Only Ray's table of this process holds the wrappers, so nothing that is pickled does."""
    table, has_new = manager._function_execution_info, False
    for key, entry in list(table.items()):
        function = getattr(entry, "function", None)
        if function is None or served_calls.is_watched(function):
            continue
        is_method = getattr(function, "__name__", "") == "actor_method_executor"
        if not is_method and f"{getattr(function, '__module__', '')}".startswith(_RAYS_OWN):
            continue
        own = function.method if is_method else function
        name = entry.function_name.rpartition(".")[2]
        site = frames.pack(*_site_of(own)) if _site_of(own)[0] else b""
        method = Method(name, site, task_id, _constructed if is_method and name == "__init__" else None)
        is_coroutine = is_method and sys.modules["inspect"].iscoroutinefunction(own)
        table[key] = entry._replace(function=served_calls.watched(function, method, is_coroutine))
        has_new = True
    return has_new


def _site_of(function: Any) -> frames.Frame:
    """Its `def`, under any decorators."""
    for _ in range(20):
        function = getattr(function, "__wrapped__", function)
    code = getattr(function, "__code__", None)
    return (code.co_filename, code.co_firstlineno, code.co_name) if code else ("", 0, "")
