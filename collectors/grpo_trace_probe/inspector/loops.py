"""Follows an event loop's tasks to the ends of their chains of awaits."""

from __future__ import annotations

import gc
import sys

from grpo_trace_probe import frames
from grpo_trace_probe.inspector import remote
from grpo_trace_probe.inspector.objects import attribute, is_a, local, named_globals, reachable
from grpo_trace_probe.inspector.threads import module_of
from grpo_trace_probe.integrations import REMOTE_CALLS_MODULE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from grpo_trace_probe.inspector.threads import Thread

_MOST_TASKS = 200
_MOST_FAILURES = 3
# These show what they wrap only to the garbage collector.
_WRAPPERS = ("coroutine_wrapper", "async_generator_asend")
_ACTOR_LOOP_THREAD = "AsyncIO Thread"


class Loop:
    def __init__(self, loop: Any, thread: Thread, main_task: object) -> None:
        self.loop = loop
        self.tid = thread.tid
        # uvloop has no frames of its own.
        self.is_idle = module_of(thread.frames[0]) in ("selectors", "asyncio.runners", "threading")
        self._tasks: dict[int, Any] = {id(task): task for task in sys.modules["asyncio.tasks"].all_tasks(loop)}
        self._notified: dict[int, set[int]] = {}
        self._needed = {id(main_task)}
        if thread.name.startswith(_ACTOR_LOOP_THREAD):
            self._needed.update(key for key, task in self._tasks.items() if _is_from_another_thread(task))
        self._awaiters = self._find_awaiters()

    @classmethod
    def of(cls, thread: Thread) -> Loop | None:
        for frame in thread.frames_in("asyncio.base_events", "run_until_complete"):
            return cls(local(frame, "self"), thread, local(frame, "future"))
        for frame in thread.frames_in("asyncio.base_events", "run_forever"):
            return cls(local(frame, "self"), thread, None)
        for frame in thread.frames_in("asyncio.runners", "run"):
            if (loop := attribute(local(frame, "self"), "_loop") or local(frame, "loop")) is not None:
                return cls(loop, thread, local(frame, "task"))
        if thread.name.startswith(_ACTOR_LOOP_THREAD):  # uvloop, which only the closure that runs it holds.
            scopes = gc.get_referents(attribute(thread.owner, "_target"))
            held = gc.get_referents(*(scope for scope in scopes if type(scope) is not dict))
            return next((cls(each, thread, None) for each in held if is_a(each, "AbstractEventLoop")), None)
        return None

    def serves(self, future: object) -> bool:
        """Whether it owes a result to this future of `run_coroutine_threadsafe`. If so, that task counts as awaited."""
        tasks = [key for key, task in self._tasks.items() if id(future) in self._notified_by(task)]
        self._needed.update(tasks)
        not_begun = [attribute(handle, "_callback") for handle in list(attribute(self.loop, "_ready") or ())]
        return bool(tasks) or id(future) in reachable(not_begun, 1)

    def awaits(self, future: object) -> bool:
        """Whether a task that matters awaits this future of `run_in_executor`."""
        notified = reachable(attribute(future, "_done_callbacks") or (), 1)
        waiters = {id(waiter): task for task in self._tasks.values() for waiter in _waited_for(task)}
        return any(self._is_needed(waiters[key]) for key in notified & waiters.keys())

    def last_timer(self) -> float | None:
        """When the last timer fires that wakes or cancels a task that matters: a sleep, `wait_for` or `timeout`."""
        needed = [task for task in list(self._tasks.values())[:_MOST_TASKS] if self._is_needed(task)]
        woken = {id(each) for task in needed for each in (task, attribute(task, "_fut_waiter"))} - {id(None)}
        times = []
        for timer in list(attribute(self.loop, "_scheduled") or ())[: 2 * _MOST_TASKS]:
            roots = [attribute(timer, "_callback"), *(attribute(timer, "_args") or ())]
            if not attribute(timer, "_cancelled") and woken & reachable(roots, 2, stop_at=self._ends_search):
                times.append(float(attribute(timer, "_when")))
        return max(times, default=None)

    def leaves(self) -> list[dict[str, object]]:
        """Tasks at the same place are given once: a reward can have thousands."""
        parents = {id(parent) for awaiters in self._awaiters.values() for parent in awaiters}
        alike: dict[tuple[bool, tuple[frames.Frame, ...]], list[Any]] = {}
        for key, task in self._tasks.items():
            if key not in parents:
                stack = frames.shorten([frame for each in self._chain(task) for frame in _awaits_of(each)])
                alike.setdefault((self._is_needed(task), tuple(stack)), []).append(task)
        places = sorted(alike, key=lambda place: not place[0])[:_MOST_TASKS]
        return [self._describe(alike[place], *place) for place in places]

    def _describe(self, tasks: list[Any], awaited: bool, stack: tuple[frames.Frame, ...]) -> dict[str, object]:
        fields = {"tid": self.tid, "name": str(tasks[0].get_name()), "frames": list(stack), "awaited": awaited}
        if REMOTE_CALLS_MODULE in sys.modules:
            if references := remote.references_of(future for task in tasks for future in _futures_of(task)):
                fields["remote"] = remote.describe(references)
            if started_by := list(filter(None, map(remote.call_behind, tasks))):
                fields.update(remote.describe_calls(started_by))
            fields["on_condition"] = any(is_a(local(frame, "self"), "Condition") for frame in _frames_of(tasks[0])[:1])
        return fields

    def roots(self) -> list[object]:
        """What its suspended coroutines hold and mention, which is on no thread's stack."""
        found: list[object] = []
        for task in list(self._tasks.values())[:_MOST_TASKS]:
            for frame in _frames_of(task):
                if not module_of(frame).startswith("asyncio"):
                    found += named_globals(frame.f_code, frame.f_globals)
                    found += [local(frame, name) for name in (*frame.f_code.co_varnames, *frame.f_code.co_freevars)]
        return found

    def failures(self) -> list[BaseException]:
        """Of the tasks that a suspended coroutine holds, where they have raised and nothing has asked for that."""
        tasks = sys.modules["asyncio.tasks"]
        known = getattr(tasks, "_all_tasks", None) or getattr(tasks, "_scheduled_tasks", ())
        ours = [task for task in list(known) if attribute(task, "_loop") is self.loop]
        failed = [task for task in ours if attribute(task, "_log_traceback")]
        held = reachable(self.roots(), 2) if failed else set()
        return [attribute(task, "_exception") for task in failed if id(task) in held][:_MOST_FAILURES]

    def _find_awaiters(self) -> dict[int, list[Any]]:
        """However a task is awaited (gather, wait, a TaskGroup), its callbacks lead to what the awaiter sleeps on."""
        sleepers = {id(attribute(task, "_fut_waiter")): task for task in self._tasks.values()}
        sleepers.pop(id(None), None)
        awaiters = {}
        for key, task in self._tasks.items():
            woken = {each for each in self._notified_by(task) if each in sleepers and each not in self._tasks}
            awaiters[key] = [sleepers[each] for each in woken | {key} if sleepers.get(each, task) is not task]
        return awaiters

    def _notified_by(self, task: object) -> set[int]:
        """The futures, other than tasks, that the task's callbacks hold. Siblings share a callback."""
        found: set[int] = set()
        for callback, _ in attribute(task, "_callbacks") or ():
            key = id(attribute(callback, "__self__") or callback)
            if key not in self._notified:
                self._notified[key] = reachable([callback], 4, stop_at=self._ends_search) - self._tasks.keys()
            found |= self._notified[key]
        return found

    def _ends_search(self, value: object) -> bool:
        return value is self.loop or is_a(value, "Future")

    def _chain(self, task: object) -> list[object]:
        chain = [task]
        while awaiters := [each for each in self._awaiters[id(chain[-1])] if each not in chain]:
            chain.append(awaiters[0])
        return chain

    def _is_needed(self, task: object) -> bool:
        outermost = self._chain(task)
        # `run_until_complete(gather(...))` waits on a future that is no task.
        return any(id(each) in self._needed or self._needed & self._notified_by(each) for each in outermost)


def _waited_for(task: object) -> list[object]:
    waiter = attribute(task, "_fut_waiter")
    return [waiter, *(attribute(waiter, "_children") or ())]


def _is_from_another_thread(task: object) -> bool:
    """By `run_coroutine_threadsafe`, which is how an async actor is given its calls."""
    callbacks = attribute(task, "_callbacks") or ()
    return any(attribute(callback, "__name__") == "_call_set_state" for callback, _ in callbacks)


def _futures_of(task: object) -> list[object]:
    """`wait` and `wait_for` sleep on a future of their own, and hold the real ones in a variable."""
    futures = [attribute(task, "_fut_waiter")]
    for frame in _frames_of(task)[:1]:
        if module_of(frame) == "asyncio.tasks":
            held = local(frame, "fs")
            futures += [local(frame, "fut"), *(list(held) if type(held) is set else ())]
    return futures


def _awaits_of(task: Any) -> list[frames.Frame]:
    return [frames.describe(frame) for frame in _frames_of(task)]


def _frames_of(task: Any) -> list[FrameType]:
    stack = []
    awaitable = task.get_coro()
    while awaitable is not None:
        if type(awaitable).__name__ in _WRAPPERS:
            awaitable = next(iter(gc.get_referents(awaitable)), None)
        frame = next(filter(None, (attribute(awaitable, name) for name in ("cr_frame", "gi_frame", "ag_frame"))), None)
        if frame is not None and not frames.is_ours(frame):
            stack.append(frame)
        inner = (attribute(awaitable, name) for name in ("cr_await", "gi_yieldfrom", "ag_await", "_coro"))
        awaitable = next((each for each in inner if each is not None), None)
    return stack[::-1]
