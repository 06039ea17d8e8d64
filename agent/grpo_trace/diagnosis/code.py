"""Whose code a frame is, and which frame a finding should name."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import takewhile
from typing import TypeVar

from grpo_trace import frameworks
from grpo_trace_model.inspection import Task
from grpo_trace_model.stacks import Frame, Stack

_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3[^/]*/|/bin/[^/.]+$")
_DEBUGGER = re.compile(r"/(pdb|bdb)\.py$|/(ipdb|pudb|debugpy|_pydevd_bundle)/")
_COLLECTIVE = re.compile(r"/torch/distributed/(distributed_c10d|rendezvous|elastic/utils/store)\.py$")
_WAIT_FOR_RANKS = re.compile(
    r"/torch/(autograd/graph\.py _engine_run_backward|autograd/__init__\.py backward|nn/parallel/distributed\.py "
    r"|distributed/(?!elastic/|launcher/|run\.py))"
    rf"|{frameworks.COLLECTIVE_WRAPPER_FRAME.pattern}"
)
_HTTP_CLIENTS = ("/http/client.py", "/httpcore", "/aiohttp/")
_COMPILER = re.compile(r"/torch/_(dynamo|inductor|functorch)/|/triton/")
_LAUNCHER = re.compile(r"/torch/distributed/(run\.py|launch\.py|launcher/|elastic/)")
_BACKWARD = re.compile(r"/torch/autograd/(graph\.py _engine_run_backward|__init__\.py (backward|grad))$")
_SYNCHRONIZE = re.compile(r"/torch/\S+ (\w+\.)?synchronize$")
_STACKS_REMEMBERED = 32

_Answer = TypeVar("_Answer")


def cached_by_stack(read: Callable[[Stack], _Answer]) -> Callable[[Stack], _Answer]:
    """Thousands of ranks hang at a few stacks, which they share at the hub. Even to hash each would cost too much."""
    known: dict[int, tuple[Stack, _Answer]] = {}

    def cached(stack: Stack) -> _Answer:
        if (entry := known.get(id(stack))) is None:
            if len(known) >= _STACKS_REMEMBERED:
                known.clear()
            entry = known[id(stack)] = stack, read(stack)
        return entry[1]

    return cached


def has_source(frame: Frame) -> bool:
    return not frame.file.endswith(">") and bool(frame.file)


def is_framework(frame: Frame) -> bool:
    return _is_frameworks_file(frame.file)


def is_users(frame: Frame) -> bool:
    return has_source(frame) and _is_users_file(frame.file)


@lru_cache(maxsize=4096)
def is_own(frame: Frame) -> bool:
    """The user's or the trainer's, and not a library's."""
    return is_users(frame) or is_framework(frame)


@lru_cache(maxsize=512)
def _is_frameworks_file(file: str) -> bool:
    return bool(frameworks.FRAMEWORK_FILE.search(file))


@lru_cache(maxsize=512)
def _is_users_file(file: str) -> bool:
    return not (_INSTALLED.search(file) or frameworks.RUNTIME_FILE.search(file) or _is_frameworks_file(file))


@lru_cache(maxsize=4096)
def matches(pattern: re.Pattern[str], frame: Frame) -> bool:
    """With one of the `_FRAME` patterns in `frameworks`."""
    return bool(pattern.search(f"{frame.file} {frame.function}"))


def _has(pattern: re.Pattern[str], stack: Stack) -> bool:
    return any(matches(pattern, frame) for frame in stack)


def is_in_debugger(stack: Stack) -> bool:
    """A debugger that merely runs the program is at the bottom of the stack, below the user's frames."""
    above_user = []
    for frame in stack:
        if is_users(frame):
            break
        above_user.append(frame)
    return any(_DEBUGGER.search(frame.file) for frame in above_user)


def is_in_collective(stack: Stack) -> bool:
    """Of torch, or an engine's own, which it calls through torch's dispatcher."""
    # The other member of the group that carries the weights is the rollout server, not a rank.
    if not stack or is_in_rollout_client(stack):
        return False
    if _has(frameworks.COLLECTIVE_FRAME, stack[:2]) and not _has(frameworks.WORK_QUEUE_FRAME, stack[:2]):
        return True
    return bool(_COLLECTIVE.search(stack[0].file))


def waits_for_ranks(stack: Stack) -> bool:
    """Also in DDP, whose gradients and buffers travel in collectives that no Python frame names."""
    return is_in_collective(stack) or _has(_WAIT_FOR_RANKS, stack[:1])


def is_in_backward(stack: Stack) -> bool:
    """On an accelerator this thread only waits, while a native thread of autograd does the work."""
    return _has(_BACKWARD, stack[:1])


def is_synchronizing(stack: Stack) -> bool:
    """It waits for a device, a stream or an event."""
    return _has(_SYNCHRONIZE, stack[:1])


def is_in_rollout_client(stack: Stack) -> bool:
    """In a trainer's client of its rollout server."""
    return _has(frameworks.ROLLOUT_CLIENT_FRAME, stack)


def is_in_http_client(stack: Stack) -> bool:
    return any(client in frame.file for frame in stack for client in _HTTP_CLIENTS)


def is_in_launcher(stack: Stack) -> bool:
    return _has(_LAUNCHER, stack) or _has(frameworks.LAUNCHER_FRAME, stack)


def is_idle_actor(stack: Stack) -> bool:
    return _has(frameworks.IDLE_ACTOR_FRAME, stack[:1])


def is_in_actor_call(stack: Stack) -> bool:
    return _has(frameworks.ACTOR_CALL_FRAME, stack)


def is_in_remote_wait(stack: Stack) -> bool:
    """Such as `ray.get`."""
    return _has(frameworks.REMOTE_WAIT_FRAME, stack[:1])


def is_background_work(task: Task) -> bool:
    """A remote call has started it, and may have returned since."""
    return task.age is not None and any(map(is_own, task.frames))


def is_in_async_queue(stack: Stack) -> bool:
    return any(frame.file.endswith("asyncio/queues.py") for frame in stack[:1])


def is_on_a_condition(stack: Stack) -> bool:
    """Of its own, and not the one inside an event or a future."""
    library = list(takewhile(lambda frame: not is_own(frame), stack))
    return bool(library) and library[-1].file.endswith("/threading.py") and "Condition." in library[-1].function


def is_asleep_in_a_coroutine(stack: Stack) -> bool:
    return any(frame.function == "sleep" and frame.file.endswith("asyncio/tasks.py") for frame in stack[:1])


def hides_its_wait(stack: Stack) -> bool:
    """An idle event loop, or a wait for a future. Under uvloop, the innermost frame is the one that runs the loop."""
    if not stack:
        return False
    file, function = stack[0].file, stack[0].function
    if file.endswith("/selectors.py"):
        return any(frame.file.endswith("asyncio/base_events.py") for frame in stack[1:2])
    if file.endswith("/threading.py"):
        return function == "Thread.run" or any(frame.file.endswith("futures/_base.py") for frame in stack[1:3])
    return file.endswith("asyncio/runners.py")


def is_joining_a_thread(stack: Stack) -> bool:
    return any(f.file.endswith("/threading.py") and f.function.endswith(("join", "_shutdown")) for f in stack[:2])


def is_in_timed_wait_for_child(stack: Stack) -> bool:
    """With a `timeout`, `subprocess` polls in this function. Without one, it blocks further in."""
    return any(
        frame.file.endswith("/subprocess.py") and frame.function.rpartition(".")[2] == "_wait" for frame in stack[:1]
    )


def is_compiling(stack: Stack) -> bool:
    """Compiled code runs under these packages too, but not under their `compile` functions."""
    return any(
        _COMPILER.search(frame.file) and frame.function.endswith(("compile_inner", "compile")) for frame in stack
    )


def own_frames(stack: Stack) -> Stack:
    """A forked worker still has its parent's frames below its own."""
    for depth, frame in enumerate(stack):
        if frame.function.endswith("_bootstrap") and frame.file.endswith("process.py"):
            return stack[: depth + 1]
    return stack


def locate(stacks: Iterable[Stack]) -> Frame | None:
    """The innermost frame of the user's code, else of the framework, in the first stack that has either."""
    stacks = list(stacks)
    for stack in stacks:
        if frame := _innermost_own(stack):
            return frame
    return next((frame for stack in stacks for frame in stack if has_source(frame)), None)


@cached_by_stack
def _innermost_own(stack: Stack) -> Frame | None:
    return next(filter(is_users, stack), None) or next(filter(is_framework, stack), None)
