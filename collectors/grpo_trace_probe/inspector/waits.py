"""Says what each blocked thread waits on, from the library frames at the top of its stack."""

from __future__ import annotations

import os

from grpo_trace_probe.inspector import deadlines, remote
from grpo_trace_probe.inspector.locks import wait_for_lock
from grpo_trace_probe.inspector.loops import Loop
from grpo_trace_probe.inspector.objects import attribute, is_a, local, named_globals, reachable
from grpo_trace_probe.inspector.pools import Pools
from grpo_trace_probe.inspector.source import Source, resolve
from grpo_trace_probe.inspector.threads import Wait, module_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from grpo_trace_probe.inspector.threads import Thread

_LIBRARIES = (
    *("threading.", "queue.", "concurrent.", "multiprocessing.", "selectors.", "subprocess.", "contextlib."),
    *("torch.utils.data.dataloader.", "datasets.utils.py_utils."),
)


class WaitFinder:
    def __init__(self, all_threads: list[Thread]) -> None:
        self.all_threads = [thread for thread in all_threads if thread.frames]
        self.waits: list[Wait] = []
        self.tasks: list[dict[str, object]] = []
        self.deadlines: list[dict[str, object]] = []
        self.pools = Pools(self.all_threads)
        self._source = Source()
        self._loops: list[Loop] | None = None

    def explain(self, thread: Thread) -> None:
        if not thread.frames:
            return
        if wait := remote.wait_of(thread) or self._in_library(thread) or self._in_builtin(thread):
            wait.tid = thread.tid
            self.waits.append(wait)
        self.deadlines += deadlines.of_thread(thread, wait, _library_depth(thread), self._source)

    def explain_loops(self) -> None:
        for loop in self.loops():
            self.tasks += loop.leaves()
            if loop.is_idle:
                helpers = [tid for item, tid in self.pools.running if loop.awaits(attribute(item, "future"))]
                pids = next((pids for future, pids in self.pools.in_processes[:100] if loop.awaits(future)), set())
                wait = Wait("event_loop", loop.loop, threads=helpers, pids=pids, certain=len(pids) < 2)
                wait.tid = loop.tid
                self.waits.append(wait)
                self.deadlines += deadlines.of_loop(loop)

    def find_producers(self) -> None:
        waits = [wait for wait in self.waits if wait.open_to_anyone]
        if not waits:
            return
        for thread in self.all_threads:
            within_reach = reachable(self._roots_of(thread), 5, by_globals=True, stop_at=_other_than(thread))
            for wait in waits:
                is_in_same_wait = any(
                    other.tid == thread.tid and other.subject is wait.subject and other.function == wait.function
                    for other in waits
                )
                if id(wait.subject) in within_reach and not is_in_same_wait:
                    wait.threads.add(thread.tid)

    def loops(self) -> list[Loop]:
        if self._loops is None:
            self._loops = list(filter(None, map(Loop.of, self.all_threads)))
        return self._loops

    def _roots_of(self, thread: Thread) -> list[object]:
        roots = [thread.owner, *(item for item, tid in self.pools.running if tid == thread.tid)]
        for frame in thread.frames:
            if not _is_library(frame):
                roots += named_globals(frame.f_code, frame.f_globals)
        return roots + [root for loop in self.loops() if loop.tid == thread.tid for root in loop.roots()]

    def _in_library(self, thread: Thread) -> Wait | None:
        """The outermost call that we know says most: `Future.result` rather than the `Condition.wait` in it."""
        depth = _library_depth(thread)
        for frame in reversed(thread.frames[:depth]):
            read = _READERS.get(f"{module_of(frame)}:{frame.f_code.co_name}")
            wait = read(self, frame) if read else None
            if wait:
                wait.function = frame.f_code.co_name
                for caller in thread.frames[depth : depth + 1]:
                    names = [name for name in self._source.receivers(caller) if resolve(name, caller) is wait.subject]
                    wait.name = names[0] if names else wait.name
                return wait
        return None

    def _in_builtin(self, thread: Thread) -> Wait | None:
        frame = thread.frames[0]
        if module_of(frame) == "threading" and frame.f_code.co_name == "_shutdown":
            others = [each for each in self.all_threads if each is not thread and each.owner is not None]
            holders = [each for each in others if not attribute(each.owner, "_daemonic")]
            return Wait("thread", holders[0].owner, threads=[each.tid for each in holders]) if holders else None
        receivers = [] if _is_library(frame) else self._source.receivers(frame, "get")
        for name in receivers:
            queue = resolve(name, frame)
            if type(queue).__module__ == "_queue" and queue.empty():
                wait = Wait("queue", queue, open_to_anyone=True)
                wait.name, wait.function = name, "get"
                return wait
        return wait_for_lock(thread, self.all_threads, self._source)


def _is_library(frame: FrameType) -> bool:
    return f"{module_of(frame)}.".startswith(_LIBRARIES)


def _library_depth(thread: Thread) -> int:
    return next((at for at, frame in enumerate(thread.frames) if not _is_library(frame)), len(thread.frames))


def _other_than(thread: Thread) -> Callable[[object], bool]:
    """Holding another thread, in order to join it, is not holding what that thread works with."""
    return lambda value: value is not thread.owner and is_a(value, "Thread")


def _futures(finder: WaitFinder, frame: FrameType) -> Wait | None:
    one = local(frame, "self")
    futures = [one] if one is not None else list(local(frame, "pending") or local(frame, "fs") or ())
    if references := remote.references_of(futures):
        wait = Wait("remote", futures[0])
        wait.remote = remote.describe(references)
        return wait
    for loop in finder.loops():
        for future in futures[:100]:
            if loop.serves(future):
                finder.pools.add_runner(future, loop.tid)
    return finder.pools.wait_for_futures(futures)


def _thread(finder: WaitFinder, frame: FrameType) -> Wait:
    joined = local(frame, "self")
    return Wait("thread", joined, threads=[each.tid for each in finder.all_threads if each.owner is joined])


def _process(finder: WaitFinder, frame: FrameType) -> Wait | None:
    process = local(frame, "self")
    pid = attribute(process, "_popen", "pid") or attribute(process, "pid")
    return Wait("process", process, pids=[pid]) if pid else None


def _process_pool(finder: WaitFinder, frame: FrameType) -> Wait | None:
    owner = local(frame, "self")
    pids = list(attribute(owner, "processes") or ())
    return Wait("process", owner, pids=pids, certain=len(pids) == 1) if attribute(owner, "pending_work_items") else None


def _pool_result(finder: WaitFinder, frame: FrameType) -> Wait | None:
    return finder.pools.wait_for_pool(attribute(local(frame, "self"), "_pool"))


def _data_loader(finder: WaitFinder, frame: FrameType) -> Wait | None:
    loader = local(frame, "self")
    owed = (attribute(loader, "_task_info") or {}).get(attribute(loader, "_rcvd_idx"))
    if not owed:
        return None
    wait = Wait("process", loader, pids=[attribute(attribute(loader, "_workers")[owed[0]], "_popen", "pid")])
    wait.name = "DataLoader"
    return wait


def _between_processes(finder: WaitFinder, frame: FrameType) -> Wait:
    children = []
    for thread in finder.all_threads:
        try:
            with open(f"/proc/{os.getpid()}/task/{thread.tid}/children", encoding="ascii") as file:
                children += [int(pid) for pid in file.read().split()]
        except OSError:
            continue
    on = "queue" if module_of(frame).endswith("queues") else "event"
    return Wait(on, local(frame, "self"), pids=children, open_to_anyone=True)


def _anyone(on: str) -> Callable[[WaitFinder, FrameType], Wait]:
    return lambda finder, frame: Wait(on, local(frame, "self"), open_to_anyone=True)


_READERS: dict[str, Callable[[WaitFinder, FrameType], Wait | None]] = {
    **{f"concurrent.futures._base:{name}": _futures for name in ("result", "exception", "wait", "as_completed")},
    **{f"multiprocessing.pool:{name}": _pool_result for name in ("get", "wait", "next")},
    **{f"queue:{name}": _anyone("queue") for name in ("get", "put", "join")},
    "concurrent.futures.process:wait_result_broken_or_wakeup": _process_pool,
    "datasets.utils.py_utils:iflatmap_unordered": lambda finder, frame: finder.pools.wait_for_pool(
        local(frame, "pool")
    ),
    "multiprocessing.process:join": _process,
    "multiprocessing.queues:get": _between_processes,
    "multiprocessing.synchronize:wait": _between_processes,
    "subprocess:communicate": _process,
    "subprocess:wait": _process,
    "threading:acquire": _anyone("lock"),  # A semaphore.
    "threading:join": _thread,
    "threading:wait": _anyone("event"),
    "torch.utils.data.dataloader:_next_data": _data_loader,
}
