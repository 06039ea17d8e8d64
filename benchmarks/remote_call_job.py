"""The job of `remote_call_cost`."""

import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import ray

from grpo_trace_probe import remote_calls, served_calls, wrapping
from grpo_trace_probe.integrations.ray_workers import task_id

CALLS = 20
LOOPS = 2000


def original_of(function: object) -> Any:
    held = vars(type(function)).get("_grpo_trace")
    return held[1] if held else None


def unhook_bare_method() -> None:
    table = ray._private.worker.global_worker.function_actor_manager._function_execution_info
    [key] = [key for key, entry in table.items() if getattr(entry, "function_name", "") == "bare"]
    table[key] = table[key]._replace(function=original_of(table[key].function))


class Plain:
    def __init__(self) -> None:
        unhook_bare_method()

    def bare(self) -> float:
        return time.thread_time()

    def hooked(self) -> float:
        return time.thread_time()


@ray.remote
def in_a_tight_loop() -> list[float]:
    """Microseconds for the three hooks of a call, around a function that does nothing."""

    def nothing(*args: object, **kwargs: object) -> tuple[list[int], bytes]:
        return [0], b""

    def timed(function: Any) -> float:
        began = time.thread_time()
        for _ in range(LOOPS):
            function(None, "method", args=(1,), kwargs={})
        return (time.thread_time() - began) / LOOPS * 1e6

    hooked = served_calls.watched(nothing, served_calls.Method("method", b"", task_id), False)
    for hook in (remote_calls.Submit(2), remote_calls.Get()):
        hooked = wrapping.wrap(hooked, hook, "benchmark")
    return [timed(hooked) - timed(nothing) for _ in range(30)]


class Async:
    def __init__(self) -> None:
        unhook_bare_method()

    async def bare(self) -> float:
        return time.thread_time()

    async def hooked(self) -> float:
        return time.thread_time()


def hooks_in_ray() -> Iterator[tuple[object, str, object]]:
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "ray"]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for holder in (*modules, *(each for each in classes if each.__module__.startswith("ray"))):
        yield from ((holder, name, value) for name, value in list(vars(holder).items()) if original_of(value))


def turn(actor: Any, hooks: list[tuple[object, str, object]], is_hooked: bool) -> tuple[float, float]:
    """Microseconds for a call, in the caller and in the actor."""
    for holder, name, hook in hooks:
        setattr(holder, name, hook if is_hooked else original_of(hook))
    method = actor.hooked if is_hooked else actor.bare
    first = last = ray.get(method.remote())
    began = time.thread_time()
    for _ in range(CALLS):
        last = ray.get(method.remote())
    return (time.thread_time() - began) / CALLS * 1e6, (last - first) / CALLS * 1e6


def summary(differences: list[float]) -> str:
    """The median, with its 95% interval."""
    ordered, reach = sorted(differences), round(0.98 * len(differences) ** 0.5)
    low, high = ordered[len(ordered) // 2 - reach], ordered[len(ordered) // 2 + reach]
    return f"{statistics.median(ordered):.1f} us ({low:.1f} to {high:.1f})"


ray.init()
hooks = list(hooks_in_ray())
for kind in (Plain, Async):
    actor = ray.remote(kind).remote()
    pairs = [{on: turn(actor, hooks, on) for on in (n % 2 == 0, n % 2 == 1)} for n in range(int(sys.argv[1]))]
    caller, callee = ([pair[True][side] - pair[False][side] for pair in pairs] for side in (0, 1))
    both = [one + other for one, other in zip(caller, callee, strict=True)]
    bare = statistics.median(sum(pair[False]) for pair in pairs)
    print(
        f"{kind.__name__}: caller {summary(caller)}, actor {summary(callee)}, both {summary(both)}; bare {bare:.0f} us"
    )
print(f"In a tight loop: {summary(ray.get(in_a_tight_loop.remote()))}")
