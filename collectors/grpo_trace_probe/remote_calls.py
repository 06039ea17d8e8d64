"""The caller's side of Ray's calls. It keeps ids and never a reference, so no object lives longer for it."""

from __future__ import annotations

from collections import OrderedDict
from time import monotonic, thread_time

from grpo_trace_probe import calls, unpatched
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

    __slots__ = ("began", "cpu", "since", "waited")

    def __init__(self) -> None:
        self.began = self.since = monotonic()
        self.cpu = thread_time()
        self.waited = 0.0


_getters: dict[int, _Getter] = {}


def seconds_in_get(ident: int) -> float | None:
    getter = _getters.get(ident)
    return monotonic() - getter.began if getter else None


class Get(Hook):
    """A result is progress, unless the thread only polls: it gets quick answers, and is idle in between."""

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
        state.waited += waited
        if waited < _LONG_WAIT_SECONDS and now - state.since < _WINDOW_SECONDS:
            return
        cpu = thread_time()
        is_busy = state.waited + cpu - state.cpu >= _BUSY_SHARE * (now - state.since)
        if is_busy or waited >= _LONG_WAIT_SECONDS:
            calls.progress()
        state.since, state.cpu, state.waited = now, cpu, 0.0
