"""Reads which of Ray's tasks a thread or a coroutine waits for. It asks Ray nothing, and keeps no reference."""

from __future__ import annotations

import sys
from time import monotonic

from grpo_trace_probe import calls, remote_calls, served_calls
from grpo_trace_probe.inspector.objects import attribute, is_a, local
from grpo_trace_probe.inspector.threads import Wait, module_of
from grpo_trace_probe.integrations import REMOTE_CALLS_MODULE, REMOTE_WAITS
from grpo_trace_probe.layout import REMOTE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from grpo_trace_probe.calls import Call
    from grpo_trace_probe.inspector.threads import Thread

_MOST_TASKS = 256
_MOST_READ = 20_000
_DEEPEST_GATHER = 4
_NO_TIMEOUT = 10**6  # What `ray.wait` puts in the place of None.


def cluster() -> dict[str, str] | None:
    """What another process needs in order to ask the cluster."""
    address = attribute(sys.modules.get(REMOTE_CALLS_MODULE), "global_worker", "node", "_gcs_address")
    return {"python": sys.executable, "address": address} if type(address) is str else None


def wait_of(thread: Thread) -> Wait | None:
    frame = thread.frames[0]
    function = frame.f_code.co_name
    known = REMOTE_WAITS.get(f"{module_of(frame)}:{function}")
    if known is None:
        return None
    references = next((value for value in (local(frame, name) for name in known[0]) if type(value) is list), [])
    wait = Wait("remote", None)
    wait.name, wait.remote = function, describe(references)
    timeout = local(frame, known[1])
    if type(timeout) in (int, float) and 0 <= timeout < _NO_TIMEOUT:
        wait.remote["timeout"] = timeout
    if function == "get_objects":
        wait.remote["age"] = remote_calls.seconds_in_get(thread.ident)
    wait.remote["finished"] = [_task_id(name) for name in list(served_calls.FINISHED)]
    return wait


def describe(references: list[Any]) -> dict[str, object]:
    """As a `RemoteWait`."""
    tasks = _one_for_each_actor_first(remote_calls.tasks_of(references[:_MOST_READ]))
    inputs: dict[str, None] = {}
    pending = list(tasks)
    while pending and len(inputs) < _MOST_TASKS:
        new = [task for task in remote_calls.INPUTS.get(pending.pop(), ()) if task not in inputs]
        inputs.update(dict.fromkeys(new))
        pending += new
    return {"tasks": tasks, "inputs": list(inputs)[:_MOST_TASKS]}


def call_behind(task: object) -> Call | None:
    """The remote call that started a suspended task. The callback that will wake the task holds its context."""
    for callback, context in attribute(task, "_fut_waiter", "_callbacks") or ():
        if attribute(callback, "__self__") is task:
            return calls.enclosing_in(context, REMOTE)
    return None


def describe_calls(started_by: list[Call]) -> dict[str, object]:
    """As fields of a `Task`."""
    tasks = list(dict.fromkeys(_task_id(call.name) for call in started_by))
    return {"calls": tasks[:_MOST_TASKS], "age": round(monotonic() - max(call.start for call in started_by), 1)}


def _task_id(call_name: bytes) -> str:
    return call_name.rpartition(b"\0")[2].decode()


def references_of(futures: Iterable[Any]) -> list[Any]:
    """Behind the futures that are not done. `ObjectRef.future` leaves its reference on a future of `concurrent`."""
    return [reference for future in futures for reference in _references(future, _DEEPEST_GATHER)]


def _references(future: Any, depth: int) -> Iterator[Any]:
    if attribute(future, "_state") not in ("PENDING", "RUNNING") or is_a(future, "Task") or not depth:
        return
    if (reference := attribute(future, "object_ref")) is not None:
        yield reference
        return
    # A subclass of the native future shows its attributes to no descriptor.
    for child in list(future._children if type(future).__name__ == "_GatheringFuture" else ()):
        yield from _references(child, depth - 1)
    for source in _wrapped_by(future):
        yield from _references(source, 1)


def _wrapped_by(future: Any) -> Iterator[Any]:
    """`asyncio.wrap_future` keeps its source in the callback that passes a cancellation on."""
    for callback, _ in attribute(future, "_callbacks") or ():
        if attribute(callback, "__name__") == "_call_check_cancel":
            cells = dict(zip(callback.__code__.co_freevars, callback.__closure__))
            yield cells["source"].cell_contents


def _one_for_each_actor_first(tasks: list[str]) -> list[str]:
    """So that a long list that is cut still leads to every actor. A task's id ends in its actor's."""
    firsts = {task[-32:]: task for task in reversed(tasks)}
    return list(dict.fromkeys([*firsts.values(), *tasks]))[:_MOST_TASKS]
