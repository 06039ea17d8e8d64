"""Puts a hook around a function, so that the job cannot tell."""

from __future__ import annotations

import sys
from _weakref import ref

from grpo_trace_probe import calls, events, proxies
from grpo_trace_probe.error_boundary import absorb, attempt
from grpo_trace_probe.proxies import FunctionType, MethodType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Arguments = tuple[Any, ...]
    Keywords = dict[str, Any]
    Function = Callable[..., Any]

# `warnings` and `logging` do not count a frame towards `stacklevel` if its file is named like the import system's.
WRAPPER_FILE = "<grpo_trace_probe importlib._bootstrap>"
_COROUTINE = 0x80
_BINDINGS = ("staticmethod", "classmethod", "instancemethod")  # The last holds a method of pybind11.


class Hook:
    """What is done around a call. Where `begin` returns None, nothing is done after it.

    A call that `begin` opens is its result, or the first item of that.
    """

    off = False
    optional = False
    """Only some versions have the target, so its absence is not reported."""
    is_under_decorator = False
    rewrite: Callable[[Arguments], Arguments] | None = None

    def begin(self, args: Arguments, kwargs: Keywords) -> Any:
        return True

    def end(self, state: Any, result: Any) -> None:
        pass

    def fail(self, state: Any, error: BaseException) -> None:
        pass


class Gate:
    """Says when every wrapper must step aside. It holds torch's own functions, which its compiler understands."""

    def __init__(self) -> None:
        self.tracing: Callable[[], object] = bool
        self.in_compiled_code: Callable[[], object] = bool
        self._codes: list[ref[object]] = []
        self.hide: Callable[[object], object] = self._hide_later

    def _hide_later(self, code: object) -> None:
        self._codes.append(ref(code, self._codes.remove))  # Weakly: each call of a reward makes a wrapper.

    def compiler_imported(self, eval_frame: Any) -> None:
        proxies.adapt_compiler_guards()
        if self.in_compiled_code is not bool:  # Else only being compiled tells a wrapper to step aside.
            self.hide_from_compiler(eval_frame.skip_code)

    def hide_from_compiler(self, skip_code: Callable[[object], object]) -> None:
        """Past a graph break it would take each wrapper for a frame to compile, and meet the same break again."""
        self.hide = skip_code
        proxies.adapt_compiler_guards()
        for code in proxies.method_codes() + [each() for each in list(self._codes)]:
            if code is not None:
                skip_code(code)

    def close(self) -> None:
        """For the last moments of the interpreter, when our modules may be gone."""
        self.tracing = object


GATE = Gate()


def optional(hook: Hook) -> Hook:
    hook.optional = True
    return hook


def under_decorator(hook: Hook) -> Hook:
    """For a decorator that looks at its caller's frame. The hook goes between it and the function that it calls."""
    hook.is_under_decorator = True
    return hook


def patch(owner: Any, path: str, hook: Hook, target: str) -> None:
    """Hooks the function at a dotted path from a module or class. Doing so twice changes nothing.

    An inherited method is hooked in the class that defines it. A copy in the subclass would change that class's pickle,
    and hide the job's later changes to the base.
    """
    *steps, name = path.split(".")
    for step in steps:
        owner = getattr(owner, step, None)
    holders = owner.__mro__ if isinstance(owner, type) else (owner,)
    holder = next((each for each in holders if each is not None and name in vars(each)), None)
    found: Any = None if holder is None else vars(holder)[name]
    binding = type(found) if type(found).__name__ in _BINDINGS else None
    original = found.__func__ if binding else found
    if not callable(original):
        if not hook.optional:
            events.hook_off(target, "not found in this version")
    elif hook.is_under_decorator and hasattr(original, "__wrapped__"):
        for cell in original.__closure__:
            if cell.cell_contents is original.__wrapped__:
                cell.cell_contents = wrap(cell.cell_contents, hook, target)
    elif hook not in proxies.labels_of(original):
        hooked = wrap(original, hook, target)
        setattr(holder, name, binding(hooked) if binding else hooked)
        if not isinstance(holder, type):
            _replace_imported(name, original, hooked)


def _replace_imported(name: str, original: object, hooked: object) -> None:
    """Modules that imported the function earlier must hold the same object, or pickle would refuse theirs."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), type(sys)):
            members = object.__getattribute__(module, "__dict__")  # `vars` would make a lazy module load.
            if members.get(name) is original:
                members[name] = hooked


def wrap(original: Function, hook: Hook, target: str) -> Function:
    function = function_behind(original)
    is_coroutine = isinstance(function, FunctionType) and function.__code__.co_flags & _COROUTINE
    wrapper: Any = (_around_coroutine if is_coroutine else _around)(original, hook, target, GATE)
    # Each gets its own code, since torch's compiler warns when one is compiled for many different callees.
    wrapper.__code__ = wrapper.__code__.replace(co_filename=WRAPPER_FILE)
    GATE.hide(wrapper.__code__)
    if is_coroutine:  # A coroutine is named after the function that made it.
        wrapper.__name__, wrapper.__qualname__ = function.__name__, function.__qualname__
    return proxies.proxy_for(original, wrapper, hook)


def function_behind(function: Any) -> Any:
    """The Python function that a partial, a bound method or a callable object runs. Else the callable itself."""
    partial = getattr(sys.modules.get("functools"), "partial", ())
    for _ in range(20):
        if isinstance(function, FunctionType):
            break
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif callable(function) and isinstance(function.__call__, (FunctionType, MethodType)):
            function = function.__call__
        else:
            break
    return function


def _around(original: Function, hook: Hook, target: str, gate: Gate) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if gate.tracing() or gate.in_compiled_code():
            return original(*args, **kwargs)
        state = None
        if not hook.off:
            try:
                state = hook.begin(args, kwargs)
                if hook.rewrite:
                    args = hook.rewrite(args)
            except Exception as fault:  # noqa: BLE001
                hook.off = absorb(target, fault)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            _failed(hook, target, state, error)
            raise
        if state is not None:
            try:
                hook.end(state, result)
            except Exception as fault:  # noqa: BLE001
                _give_up(hook, target, state, fault)
        return result

    return wrapper


def _around_coroutine(original: Function, hook: Hook, target: str, gate: Gate) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        state = None
        if not (hook.off or gate.tracing()):
            try:
                state = hook.begin(args, kwargs)
            except Exception as fault:  # noqa: BLE001
                hook.off = absorb(target, fault)
        try:
            result = await original(*args, **kwargs)
        except BaseException as error:
            if not gate.tracing():
                _failed(hook, target, state, error)
            raise
        if state is not None:
            try:
                hook.end(state, result)
            except Exception as fault:  # noqa: BLE001
                _give_up(hook, target, state, fault)
        return result

    return wrapper


def _give_up(hook: Hook, target: str, state: object, fault: Exception) -> None:
    attempt(target, calls.abandon, state[0] if isinstance(state, tuple) and state else state)
    hook.off = absorb(target, fault)


def _failed(hook: Hook, target: str, state: object, error: BaseException) -> None:
    if state is not None:
        try:
            hook.fail(state, error)
        except Exception as fault:  # noqa: BLE001
            _give_up(hook, target, state, fault)
    # From Python 3.11 a bare `raise` goes on with this traceback, which lacks the wrapper. Frozen dataclasses can be
    # exceptions, and refuse plain assignment.
    if error.__traceback__ is not None and error.__traceback__.tb_frame.f_code.co_filename == WRAPPER_FILE:
        BaseException.with_traceback(error, error.__traceback__.tb_next)
