"""Lists each remote call that a worker runs in the journal while it lasts: an actor's method, or a task.

A worker may run thousands in a second, so a short one that has ended leaves no event.
"""

from __future__ import annotations

from collections import deque
from time import monotonic

from grpo_trace_probe import calls, failures, journal, layout, proxies
from grpo_trace_probe.background_work import BACKGROUND
from grpo_trace_probe.error_boundary import absorb, attempt
from grpo_trace_probe.layout import REMOTE
from grpo_trace_probe.remote_calls import status_of
from grpo_trace_probe.wrapping import GATE, WRAPPER_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Function, Keywords

_TARGET = "remote calls"
_MAIN_TIME = layout.PROGRESS_AT // 8 + 1
# Beside an older call, one of another method that is briefer or has no news is taken for a health check, which must
# not hide a hang.
_BRIEF_SECONDS = 0.5
_SHORT_SECONDS = 0.01
_QUICK_SECONDS = 0.1
_MARK_SECONDS = 1.0
_EXCHANGES_KEPT = 1024

_open: list[calls.Call] = []
"""Oldest first."""
FINISHED: deque[bytes] = deque(maxlen=32)
"""The names of the latest calls to end."""


class Method:
    """What is done around each call of one method or function."""

    def __init__(self, name: str, site: bytes, task_id: Callable[[], bytes], after: Callable[[], object] | None = None):
        self._name = name
        self._label = name.encode("utf-8", "replace")[:200] + b"\0"
        self._site, self._task_id, self._after = site, task_id, after
        self._is_off = False
        self._exchanges: set[int] = set()

    def begin(self) -> calls.Call | None:
        try:
            writer = journal.opened
            if writer is None or self._is_off:
                return None
            call = calls.Call(writer, None, REMOTE, self._label + self._task_id(), False, -1.0, self._site)
            _open.append(call)
            if writer.main_tid == writer.pid != call.tid:  # as an async actor's loop does
                writer.set_main_thread(call.tid)
            may_be_a_poll = BACKGROUND.may_be_a_poll(self._label, call.start)
            if self._is_the_main_work() and not may_be_a_poll:
                _progress(call, call.start)
            return call
        except Exception as fault:  # noqa: BLE001
            self._is_off = absorb(_TARGET, fault)
            return None

    def end(
        self,
        call: calls.Call | None,
        error: BaseException | None = None,
        result: object = False,
        args: Arguments = (),
        kwargs: Keywords | None = None,
    ) -> None:
        try:
            if error is not None:
                _unlink_wrapper(error)
            if call is not None and call.writer is journal.opened:
                self._close(call, error, result, args, kwargs)
        except Exception as fault:  # noqa: BLE001
            attempt(_TARGET, calls.abandon, call)
            self._is_off = absorb(_TARGET, fault)

    def _close(
        self, call: calls.Call, error: BaseException | None, result: object, args: Arguments, kwargs: Keywords | None
    ) -> None:
        now, words = monotonic(), call.writer.words
        is_main, is_long = self._is_the_main_work(), now - call.start > _BRIEF_SECONDS
        took_time = now - call.start > _QUICK_SECONDS
        is_due = took_time or now - words[layout.EXCHANGED_NS] / 1e9 > _MARK_SECONDS
        has_news = is_due and result is not False and self._is_new(args[1:], kwargs, result)  # The first is the actor.
        was_a_poll = BACKGROUND.was_a_poll(self._label, call.start, now)
        if (is_long and (is_main or has_news or error is not None)) or (is_main and not was_a_poll):
            _progress(call, now)
        if has_news or (is_long and result is not False):
            words[layout.EXCHANGED_NS] = int(now * 1e9)
            if took_time and (has_news or is_main):
                words[layout.WORKED_NS] = int(now * 1e9)
        _open.remove(call)
        FINISHED.append(call.name)
        if isinstance(error, Exception):
            failures.raised(error, "call", call=self._name)
        elif error is None and self._after is not None:
            self._after()
        call.close(False, keep=now - call.start > _SHORT_SECONDS)

    def _is_new(self, *exchange: object) -> bool:
        """A poll or a health check has small arguments and results, which it has had before."""
        status = status_of(exchange, 4, of_none=0)
        if status in self._exchanges:
            return False
        if len(self._exchanges) >= _EXCHANGES_KEPT:
            self._exchanges.clear()
        if status is not None:
            self._exchanges.add(status)
        return True

    def _is_the_main_work(self) -> bool:
        return _open[0].name.startswith(self._label)


def _progress(call: calls.Call | None, now: float) -> None:
    """The main thread's too, since it only hands calls to the others."""
    if call is not None:
        times = call.writer.times
        call.writer.words[call.progress_at] = call.tid
        times[call.progress_at + 1] = times[_MAIN_TIME] = now


def _unlink_wrapper(error: BaseException) -> None:
    """The runtime sends the traceback to the caller as text."""
    entry = error.__traceback__
    if entry is not None and entry.tb_frame.f_code.co_filename == WRAPPER_FILE:
        BaseException.with_traceback(error, entry.tb_next)


def watched(original: Function, method: Method, is_coroutine: bool) -> Function:
    wrapper = (_around_coroutine if is_coroutine else _around)(original, method)
    return proxies.proxy_for(original, _hidden(wrapper), Method)


def is_watched(function: Function) -> bool:
    return Method in proxies.labels_of(function)


def _hidden(function: Any) -> Any:
    function.__code__ = function.__code__.replace(co_filename=WRAPPER_FILE)
    GATE.hide(function.__code__)
    return function


def _around(original: Function, method: Method) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = method.begin()
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            method.end(call, error)
            raise
        method.end(call, None, result, args, kwargs)
        iterate = _ITERATORS.get(id(type(result)))
        if iterate is None:
            return result
        generator = iterate(result, method)
        generator.__name__, generator.__qualname__ = result.__name__, result.__qualname__
        return generator

    return wrapper


def _around_coroutine(original: Function, method: Method) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = method.begin()
        try:
            result = await original(*args, **kwargs)
        except BaseException as error:
            method.end(call, error)
            raise
        method.end(call, None, result, args, kwargs)
        return result

    return wrapper


def _iterate(generator: Generator[Any, Any, Any], method: Method) -> Generator[Any, Any, Any]:
    """Like `yield from`, with each item as progress. An item is freed as soon as its consumer lets go of it."""
    call = method.begin()
    step: Any = generator.send
    given = None
    while True:
        try:
            items = [step(given)]
        except StopIteration as stop:
            method.end(call, None, stop.value)
            return stop.value
        except BaseException as error:
            method.end(call, error)
            raise
        _progress(call, monotonic())
        try:
            step, given = generator.send, (yield items.pop())
        except BaseException as error:  # noqa: BLE001 - it is thrown into the generator
            _unlink_wrapper(error)
            step, given = generator.throw, error


async def _iterate_async(generator: AsyncGenerator[Any, Any], method: Method) -> AsyncGenerator[Any, Any]:
    call = method.begin()
    step: Any = generator.asend
    given = None
    while True:
        try:
            items = [await step(given)]
        except StopAsyncIteration:
            method.end(call, None, None)
            return
        except BaseException as error:
            method.end(call, error)
            raise
        _progress(call, monotonic())
        try:
            step, given = generator.asend, (yield items.pop())
        except BaseException as error:  # noqa: BLE001
            _unlink_wrapper(error)
            step, given = generator.athrow, error


def _type_made_by(function: Any) -> type:
    return type(function(None, None))


# By the type's id, since the job's own type need not be hashable.
_ITERATORS = {id(_type_made_by(each)): _hidden(each) for each in (_iterate, _iterate_async)}
