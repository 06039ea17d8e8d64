"""Puts a hook around a function, so that the job cannot tell."""

from __future__ import annotations

from grpo_trace_probe import calls, notes
from grpo_trace_probe.shield import absorb, attempt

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


class Hook:
    """What is done around a call. Where `begin` returns None, nothing is done after it.

    A call that `begin` opens is its result, or the first item of that.
    """

    off = False
    optional = False
    """Only some versions have the target, so its absence is not reported."""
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
        self._codes: list[object] = []
        self.hide: Callable[[object], object] = self._codes.append

    def hide_from_compiler(self, skip_code: Callable[[object], object]) -> None:
        """Past a graph break it would take each wrapper for a frame to compile, and meet the same break again."""
        self.hide = skip_code
        while self._codes:
            skip_code(self._codes.pop())

    def close(self) -> None:
        """For the last moments of the interpreter, when our modules may be gone."""
        self.tracing = object


GATE = Gate()


def optional(hook: Hook) -> Hook:
    hook.optional = True
    return hook


def patch(owner: Any, path: str, hook: Hook, target: str) -> None:
    """Hooks the function at a dotted path from a module or class. Doing so twice changes nothing."""
    *steps, name = path.split(".")
    for step in steps:
        owner = getattr(owner, step, None)
    holders = owner.__mro__ if isinstance(owner, type) else () if owner is None else (owner,)
    found = next((vars(holder)[name] for holder in holders if name in vars(holder)), None)
    binding = type(found) if isinstance(found, (staticmethod, classmethod)) else None
    original = found.__func__ if found is not None and binding else found
    if not callable(original):
        if not hook.optional:
            notes.hook_off(target, "not found in this version")
    elif not is_wrapped(original, hook):
        wrapper = wrap(original, hook, target)
        if not isinstance(owner, type) and isinstance(original, type(len)):
            wrapper = _like_builtin(wrapper, original, owner.__name__, name)
        setattr(owner, name, binding(wrapper) if binding else wrapper)


def is_wrapped(function: object, hook: Hook) -> bool:
    return id(hook) in getattr(function, "_grpo_trace_hooks", ())


def wrap(original: Function, hook: Hook, target: str) -> Function:
    wrapper: Any = (_around_coroutine if _is_coroutine(original) else _around)(original, hook, target, GATE)
    # Each gets its own code, since torch's compiler warns when one is compiled for many different callees.
    wrapper.__code__ = wrapper.__code__.replace(co_filename=WRAPPER_FILE)
    GATE.hide(wrapper.__code__)
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__"):
        if (value := getattr(original, name, None)) is not None:
            setattr(wrapper, name, value)
    hooks = (*getattr(original, "_grpo_trace_hooks", ()), id(hook))
    vars(wrapper).update(getattr(original, "__dict__", {}), __wrapped__=original, _grpo_trace_hooks=hooks)
    return wrapper  # type: ignore[no-any-return]


def _is_coroutine(function: object) -> bool:
    while hasattr(function, "func") and hasattr(function, "keywords"):
        function = function.func
    return bool(getattr(getattr(function, "__code__", None), "co_flags", 0) & _COROUTINE)


def _like_builtin(wrapper: Function, original: Function, module: str, name: str) -> Function:
    """Unlike a Python function, a built-in one does not become a method when a class holds it."""
    members = {
        "__call__": staticmethod(wrapper),
        "__module__": module,
        "__doc__": original.__doc__,
        "__reduce__": lambda _: name,
        "__repr__": lambda _: repr(original),
    }
    stand_in = type("builtin_function_or_method", (), members)()
    vars(stand_in).update(vars(wrapper), __name__=original.__name__, __qualname__=original.__qualname__)
    return stand_in  # type: ignore[no-any-return]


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
