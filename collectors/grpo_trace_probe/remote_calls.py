"""The caller's side of Ray's calls. It keeps ids and never a reference, so no object lives longer for it."""

from __future__ import annotations

import sys
from collections import OrderedDict
from time import monotonic, thread_time

from grpo_trace_probe import calls, frames, unpatched
from grpo_trace_probe.hooks import argument
from grpo_trace_probe.wrapping import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Keywords

_TASK_ID_BYTES = 24
# An object's id is its task's id and an index. Ray numbers results below this, and what a task has `put` above.
_FIRST_PUT = 100_000_000
_CALLS_KEPT = 4096
_THREADS_KEPT = 256
_LONG_WAIT_SECONDS = 0.5
_WINDOW_SECONDS = 1.0
_BUSY_SHARE = 0.25
_PAUSE_SECONDS = 0.05
_QUICK_SECONDS = 0.1
_LATEST_ANSWER_SECONDS = 10.0
_LONGEST_STATUS = 64

INPUTS: OrderedDict[str, list[str]] = OrderedDict()
"""By task, the tasks whose results are its arguments. It begins only once those have ended."""


def tasks_of(values: Iterable[Any]) -> list[str]:
    """The tasks that make those of the values that are references or streams."""
    tasks = []
    for value in values:
        name = type(value).__name__
        if name == "ObjectRefGenerator":
            tasks += tasks_of([vars(value).get("_generator_ref")])
        elif name == "ObjectRef":
            key = value.binary()  # A copy of its own bytes. Ray is not asked.
            if int.from_bytes(key[_TASK_ID_BYTES:], "little") < _FIRST_PUT:
                tasks.append(key[:_TASK_ID_BYTES].hex())
    return tasks


class Submit(Hook):
    """For a function that takes a call's `args` at the given position, and then its `kwargs`."""

    def __init__(self, position: int) -> None:
        self._position = position

    def begin(self, args: Arguments, kwargs: Keywords) -> list[str] | None:
        given = argument(args, kwargs, self._position, "args")
        named = argument(args, kwargs, self._position + 1, "kwargs")
        inputs = tasks_of(given) if type(given) in (tuple, list) else []
        if named and type(named) is dict:
            inputs += tasks_of(named.values())
        return inputs or None

    def end(self, state: list[str], result: Any) -> None:
        for task in tasks_of(result[:1] if type(result) is list else [result]):
            INPUTS[task] = state
        if len(INPUTS) > _CALLS_KEPT:
            INPUTS.popitem(last=False)


class _Getter:
    """One thread's use of its time since `since`."""

    __slots__ = ("asked", "began", "cpu", "ended", "is_a_poll", "since", "waited")

    def __init__(self) -> None:
        self.began = self.ended = self.since = monotonic()
        self.cpu = thread_time()
        self.waited = 0.0
        self.asked: object = None
        self.is_a_poll = False

    def has_polled(self, values: list[Any], waited: float) -> bool:
        """The same line has the same answer as after its last pause: a no, or one that once came too fast for work."""
        status = status_of(values, 3) if waited < _LATEST_ANSWER_SECONDS else None
        earlier, self.asked = self.asked, (status, _callers())
        is_same = status is not None and self.asked == earlier
        self.is_a_poll = (is_same and self.is_a_poll) or waited < _QUICK_SECONDS or values[0] is False
        return is_same and self.is_a_poll


def _callers() -> list[tuple[int, int]]:
    return [(id(frame.f_code), frame.f_lineno) for frame in frames.walk(sys._getframe(1))]


def status_of(value: Any, depth: int, of_none: int | None = None) -> int | None:
    """A hash of a small answer, such as a count or a state. None of any other. No code of the job's runs for it."""
    if value is None:
        return of_none
    kind = type(value)
    if kind is bool or kind is int or kind is float or (kind is str and len(value) <= _LONGEST_STATUS):
        return hash(value)
    if not depth or not (kind is list or kind is tuple or kind is dict) or len(value) > _LONGEST_STATUS:
        return None
    items = list(value.values() if kind is dict else value)  # In one step, since another thread may change it.
    parts = tuple(status_of(each, depth - 1, of_none) for each in items)
    return None if None in parts else hash(parts)


_getters: dict[int, _Getter] = {}


def seconds_in_get(ident: int) -> float | None:
    getter = _getters.get(ident)
    return monotonic() - getter.began if getter else None


class Get(Hook):
    """A result is progress, unless the thread only polls: it is idle between quick or unchanging answers."""

    def begin(self, args: Arguments, kwargs: Keywords) -> _Getter:
        getter = _getters.get(unpatched.get_ident())
        if getter is None:
            if len(_getters) >= _THREADS_KEPT:
                _getters.clear()
            getter = _getters[unpatched.get_ident()] = _Getter()
        getter.began = monotonic()
        return getter

    def end(self, state: _Getter, result: Any) -> None:
        ready = result[0]
        if not ready or issubclass(type(ready[0]), BaseException):  # Such as a queue's `Empty`, after its timeout.
            return
        now = monotonic()
        waited = now - state.began
        if state.began - state.ended >= _PAUSE_SECONDS and state.has_polled(ready, waited):
            waited = 0.0  # On a busy machine the answer to a poll may take seconds.
        state.ended = now
        state.waited += waited
        if waited < _LONG_WAIT_SECONDS and now - state.since < _WINDOW_SECONDS:
            return
        cpu = thread_time()
        is_busy = state.waited + cpu - state.cpu >= _BUSY_SHARE * (now - state.since)
        if is_busy or waited >= _LONG_WAIT_SECONDS:
            calls.progress()
        state.since, state.cpu, state.waited = now, cpu, 0.0
