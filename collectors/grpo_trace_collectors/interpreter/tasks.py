"""Each task's chain of awaits."""

from collections.abc import Iterator
from contextlib import suppress

from grpo_trace_collectors import procfs
from grpo_trace_collectors.interpreter.lines import line_of
from grpo_trace_collectors.interpreter.objects import Heap, TornReadError
from grpo_trace_collectors.stacks.frames import stack, working_directory
from grpo_trace_collectors.text import shown
from grpo_trace_model.inspection import Task
from grpo_trace_model.stacks import Stack

_MOST_TASKS = 1000
_DEEPEST = 64
_TASK_WORDS = 20
_CYTHON_WORDS = 10
_SUSPENDABLE = ("coroutine", "generator", "async_generator")
_WRAPPERS = ("coroutine_wrapper", "async_generator_asend", "async_generator_athrow")
_TASK_WAITS = ("_asyncio.Task", "_GatheringFuture")
_TASK_WAITERS = ("/asyncio/tasks.py _wait", "/asyncio/tasks.py wait_for", "/asyncio/taskgroups.py __aexit__")


def suspended(heap: Heap, pid: int, tasks: int) -> Iterator[Task]:
    directory, threads = working_directory(pid), {}
    for reference in heap.members(tasks)[:_MOST_TASKS]:
        with suppress(OSError):  # It has ended meanwhile.
            task = heap.number(reference + 16)
            if found := _described(heap, task, directory):
                loop = heap.number(task + 16)
                if loop not in threads:
                    threads[loop] = _thread_of(heap, pid, loop)
                yield Task(threads[loop], *found)


def _thread_of(heap: Heap, pid: int, loop: int) -> int:
    """0 for a loop that does not run, or that is not asyncio's own."""
    pthread = heap.whole_number(heap.attribute(loop, "_thread_id"))
    return (pthread and procfs.kernel_id(pid, pthread)) or 0


def registry(heap: Heap, interpreter: int) -> int:
    """The set of weak references to all tasks; 0 until asyncio is imported."""
    module = heap.item(heap.number(interpreter + heap.layout.modules), "asyncio.tasks")
    tasks = module and heap.attribute(module, "_scheduled_tasks" if heap.layout.minor >= 12 else "_all_tasks")
    members = tasks and heap.attribute(tasks, "data")
    if members and heap.type_name(members) != "set":
        raise TornReadError("the tasks are not where this version of Python keeps them")
    return members


def _described(heap: Heap, task: int, directory: str) -> tuple[str, Stack] | None:
    """A task holds the future that it waits for, its coroutine and its name, in that order."""
    words = heap.words(task + 16, _TASK_WORDS)
    place = next((place for place, word in enumerate(words[:-1]) if _is_coroutine(heap, word)), 0)
    if not place or not heap.type_name(task).endswith("Task") or heap.type_name(words[place - 1]) in _TASK_WAITS:
        return None
    frames = stack(reversed(list(_awaits(heap, words[place]))), directory)
    if not frames or f"{frames[0].file} {frames[0].function}".endswith(_TASK_WAITERS):
        return None
    name = words[place + 1]
    return shown(heap.text(name) or f"Task-{heap.whole_number(name)}"), frames  # From 3.12 it is named on demand.


def _is_coroutine(heap: Heap, address: int) -> bool:
    return heap.type_name(address).rpartition(".")[2] == "coroutine"


def _below_cython(heap: Heap, awaited: int) -> int:
    """Ray runs a call in a coroutine of Cython, which has no frame. One of its first words is what it awaits."""
    for _ in range(_DEEPEST):
        if not (_is_coroutine(heap, awaited) and heap.type_name(awaited).startswith("_cython")):
            break
        words = heap.words(awaited + 16, _CYTHON_WORDS)
        awaited = next((word for word in words if _is_coroutine(heap, word) or heap.type_name(word) in _WRAPPERS), 0)
    return awaited


def _awaits(heap: Heap, awaited: int) -> Iterator[tuple[str, int, str]]:
    """Outermost first."""
    layout = heap.layout
    for _ in range(_DEEPEST):
        awaited = _below_cython(heap, awaited)
        if heap.type_name(awaited) in _WRAPPERS:
            awaited = heap.number(awaited + 16)
        if heap.type_name(awaited) not in _SUSPENDABLE or not (found := _frame(heap, awaited)):
            return
        code, instruction, awaited = found
        file, function = map(heap.text, heap.words(code + layout.file_name, 2))
        table, first_line = heap.data(heap.number(code + layout.line_table)), heap.number(code + layout.first_line, 4)
        yield file, line_of(layout.minor, table, first_line, instruction), function


def _frame(heap: Heap, coroutine: int) -> tuple[int, int, int] | None:
    """Its code, its instruction and the top of its stack, which is what it awaits. None unless it is suspended."""
    layout = heap.layout
    frame = coroutine + layout.coroutine_frame
    if layout.minor == 10:
        frame = heap.number(frame)
        if not frame or heap.number(frame + 108, 1) != -1:
            return None
        top = heap.number(frame + 64) + 8 * (heap.number(frame + 80, 4) - 1)
        return heap.number(frame + layout.frame_code), heap.number(frame + 96, 4), heap.number(top)
    if heap.number(frame - 5, 1) != -1:
        return None
    code = heap.number(frame + layout.frame_code)
    top = frame + layout.frame_variables + 8 * (heap.number(frame + 64, 4) - 1)
    return code, (heap.number(frame + 56) - code - layout.instructions) // 2, heap.number(top)
