"""An actor's calls, and its waits for others, as far as stacks and the source show them. No task's id shows."""

from collections.abc import Sequence

from msgspec.structs import replace

from grpo_trace.diagnosis import code
from grpo_trace.sources.attach.source_code import SourceCode
from grpo_trace_model.evidence import OpenCall, ProcessEvidence
from grpo_trace_model.inspection import PythonWait, RemoteWait, Task
from grpo_trace_model.stacks import Stack
from grpo_trace_model.watch import ThreadSample


def with_remote_calls(process: ProcessEvidence, source: SourceCode, age: float) -> ProcessEvidence:
    tasks = tuple(_task(task, source, age) for task in process.tasks)
    serving = {thread.tid for thread in process.threads if _serves(thread.frames, thread.tid == process.pid)}
    serving |= {task.tid for task in tasks if code.is_in_actor_call(task.frames)}
    waiting = {thread.tid for thread in process.threads if code.is_in_remote_wait(thread.frames)}
    waits = [wait for wait in process.waits if wait.tid not in waiting]
    return replace(
        process,
        tasks=tasks,
        calls=(*process.calls, *(OpenCall(tid, "remote", "", age) for tid in sorted(serving))),
        waits=(*waits, *(PythonWait(tid, "remote", remote=RemoteWait()) for tid in sorted(waiting))),
    )


def is_at_rest(threads: Sequence[ThreadSample]) -> bool:
    """In one sample, whose first thread is the main one."""
    is_idle = code.is_idle_actor(threads[0].frames)
    return is_idle and not any(code.is_in_actor_call(stack) for thread in threads for stack in thread.stacks)


def _serves(stack: Stack, is_main: bool) -> bool:
    is_above_main_loop = is_main and any(code.is_idle_actor((frame,)) for frame in stack[1:])
    return is_above_main_loop or code.is_in_actor_call(stack)


def _task(task: Task, source: SourceCode, age: float) -> Task:
    """`gather` and `wait` make a task of each reference, in which nothing else runs."""
    innermost = task.frames[0]
    awaits_a_reference = innermost.function.endswith("_wrap_awaitable") or ".remote(" in source.line(innermost)
    remote = RemoteWait() if awaits_a_reference else None
    return replace(task, remote=remote, awaited=code.is_in_actor_call(task.frames), age=age)
