"""When a thread last made progress, as far as that shows from outside.

A stack that changes and data that moves are progress. So is waking from a wait that only its object can end, since
work between two such waits is often too brief to be seen. CPU use is not, nor is a loop that only polls.
"""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from grpo_trace.diagnosis.code import is_idle_actor, is_own, is_users
from grpo_trace.sources.attach.poll_loops import Poll, poll_at, spins_at
from grpo_trace.sources.attach.source_code import SourceCode
from grpo_trace.sources.library_waits import idles_in_a_loop, is_called_from_native_code, is_http
from grpo_trace.sources.stack_phases import polls_for_a_rollout
from grpo_trace_model.inspection import Task
from grpo_trace_model.observations import ProgressSign
from grpo_trace_model.stacks import Stack
from grpo_trace_model.watch import SampledProcess, ThreadSample

# A wait with a time limit is now and then seen between two of its rounds.
_STRAYS = 2
_MOSTLY = 0.7


@dataclass(frozen=True, order=True)
class Progress:
    time: float
    sign: ProgressSign


class ThreadHistory:
    """One thread over the watch."""

    def __init__(self, process: SampledProcess, tid: int, source: SourceCode) -> None:
        self.process, self.tid, self._source = process, tid, source
        self._seen = [(each.time, thread) for each in process.samples for thread in each.threads if thread.tid == tid]
        commonest, count = Counter(_place(thread) for _, thread in self._seen).most_common(1)[0]
        self._is_usual = count >= _MOSTLY * len(self._seen)
        # Its stack and its system call are read one after the other, and do not always belong together.
        there = [thread for _, thread in self._seen if _place(thread) == commonest]
        kind = Counter(map(_wait_kind, there)).most_common(1)[0][0]
        self._usual = next(thread for thread in reversed(there) if _wait_kind(thread) == kind)
        self.poll = self._poll()
        self.last_progress = max(self._progress(), default=None)

    @property
    def typical(self) -> ThreadSample:
        """Where it waits: the last sample may have caught it between two rounds."""
        return self._seen[-1][1] if self.last_progress else self._usual

    @property
    def holds_gil(self) -> bool:
        return all(thread.holds_gil for _, thread in self._seen)

    @property
    def is_called_from_native_code(self) -> bool:
        return any(is_called_from_native_code(thread.frames) for _, thread in self._seen)

    @property
    def may_receive(self) -> bool:
        """Its event loop wakes, and whether for a timer or for data does not show."""
        first, last = self._seen[0][1], self._seen[-1][1]
        return idles_in_a_loop(last.frames) and bool(_peers(last)) and last.sleeps > first.sleeps

    def _poll(self) -> Poll | None:
        asleep = self._usual
        if not _sleeps(asleep):
            return Poll() if self._spins() else None
        poll = poll_at(asleep.frames, self._source) if self._is_usual else None
        if poll is None:
            return None
        # All that it was seen to do must lie in that loop, and be no more than its check or its request.
        innermost, *callers = _own(asleep.frames)
        strays = 0
        for _, thread in self._seen:
            own = _own(thread.frames)
            if _place(thread) == _place(asleep):
                continue
            if not own or list(own[len(own) - len(callers) :]) != callers:
                return None
            is_in_the_loop = self._source.loop(own[0]) is self._source.loop(innermost)
            if not (poll.request and is_in_the_loop and is_http(thread.frames)):
                strays += 1
        return poll if strays <= _STRAYS else None

    def _spins(self) -> bool:
        stacks = [thread.frames for _, thread in self._seen]
        if not all(stack and is_users(stack[0]) and spins_at(stack[0], self._source) for stack in stacks):
            return False
        return len({(self._source.loop(stack[0]), stack[1:]) for stack in stacks}) == 1

    def _progress(self) -> Iterator[Progress]:
        yield from (Progress(time, "data") for time, thread in self._seen[1:] if thread.moved_data)
        if self.poll or self._is_periodic() or all(polls_for_a_rollout(thread.frames) for _, thread in self._seen):
            return
        if self._seen[0][0] > self.process.samples[0].time:  # it began during the watch
            yield Progress(self._seen[0][0], "stack")
        strays = sum(_place(thread) != _place(self._usual) for _, thread in self._seen)
        names = {task.name for task in self._seen[0][1].tasks}
        for (_, before), (time, after) in pairwise(self._seen):
            is_elsewhere = _lines(_own(before.frames)) != _lines(_own(after.frames)) and not self._usual.tasks
            if _place(before) != _place(after) and (is_elsewhere or strays > _STRAYS):
                yield Progress(time, "stack")
            if self._have_moved(before.tasks, after.tasks, names):
                yield Progress(time, "tasks")
            sign = self._woke_for(before, after) if after.sleeps > before.sleeps else None
            if sign:
                yield Progress(time, sign)
            names |= {task.name for task in after.tasks}

    def _is_periodic(self) -> bool:
        """A thread that wakes now and then for ever, to log or to look for work, shows nothing of the job."""
        own = _own(self._usual.frames)
        is_endless = bool(own) and isinstance(self._source.loop(own[0]), ast.While)
        return self.tid != self.process.pid and self._is_usual and _sleeps(self._usual) and is_endless

    def _have_moved(self, before: Sequence[Task], after: Sequence[Task], known: set[str]) -> bool:
        were = {task.name: _own(task.frames) for task in before}
        for task in after:
            own = _own(task.frames)
            if own and not self._is_in_a_poll(task) and (task.name not in known or were.get(task.name, own) != own):
                return True
        return False

    def _is_in_a_poll(self, task: Task) -> bool:
        loop = self._source.loop(_own(task.frames)[0])
        polls = (other for other in self._usual.tasks if other.name == task.name and task_poll(other, self._source))
        return any(self._source.loop(_own(other.frames)[0]) is loop for other in polls)

    def _woke_for(self, before: ThreadSample, after: ThreadSample) -> ProgressSign | None:
        if not (before.kernel and after.kernel):
            return None
        if is_idle_actor(after.frames):  # The runtime's own timers wake it a hundred times a second.
            return None
        if idles_in_a_loop(after.frames):
            timers = [task for task in (*before.tasks, *after.tasks) if _is_asleep(task)]
            if any(isinstance(self._source.loop(_own(t.frames)[0]), ast.For) for t in timers if _own(t.frames)):
                return "loop"
            return "woken" if not timers and _peers(after) else None
        if _sleeps(after):
            return "loop" if after.frames and is_users(after.frames[0]) else None
        has_reply = is_http(after.frames) and bool(after.kernel.connections)
        has_other_peers = bool(_peers(before) and _peers(after)) and _peers(before) != _peers(after)
        return "woken" if (before.kernel.untimed and after.kernel.untimed) or has_reply or has_other_peers else None


def _is_asleep(task: Task) -> bool:
    return task.frames[0].function == "sleep" and task.frames[0].file.endswith("/asyncio/tasks.py")


def task_poll(task: Task, source: SourceCode) -> Poll | None:
    return poll_at(task.frames, source) if _is_asleep(task) else None


def _wait_kind(thread: ThreadSample) -> str | None:
    return thread.kernel.kind if thread.kernel else None


def _sleeps(thread: ThreadSample) -> bool:
    return _wait_kind(thread) == "sleep"


def _peers(thread: ThreadSample) -> set[int]:
    kernel = thread.kernel
    return {*kernel.pids, *(connection.local_port for connection in kernel.connections)} if kernel else set()


def _own(stack: Stack) -> Stack:
    return tuple(filter(is_own, stack))


def _place(thread: ThreadSample) -> tuple[tuple[str, int], ...]:
    return _lines(thread.frames)


def _lines(stack: Stack) -> tuple[tuple[str, int], ...]:
    """A comprehension or a lambda is a frame of its own at the same line."""
    return tuple(place for place, _ in groupby((frame.file, frame.line) for frame in stack))
