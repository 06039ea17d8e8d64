"""Looks at the job's objects without running their code: no property, `__getattr__` or `__eq__` is called."""

from __future__ import annotations

import sys
from collections import deque
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType
    from typing import Any

_OPTIMIZED = 1
_RESUME = bytes([151])  # A frame's first instruction in Python 3.11 and 3.12.
_LARGEST_CONTAINER = 2000
_MOST_OBJECTS = 20000
_PLAIN = frozenset(map(id, (str, bytes, int, float, bool, type(None))))


def is_a(value: object, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(value).__mro__)


def variables_of(code: CodeType) -> tuple[str, ...]:
    return (*code.co_varnames, *code.co_cellvars, *code.co_freevars)


def local(frame: FrameType, name: str) -> Any:
    return locals_of(frame).get(name) if name in variables_of(frame.f_code) else None


def locals_of(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    variables, values = variables_of(code), frame.f_locals
    found = dict(zip(variables, map(values.get, variables)))
    # Before Python 3.13 that made a copy which stays with the frame, and would keep the job's tensors alive.
    is_only_ours = type(values) is dict and sys.getrefcount(values) <= 3
    if is_only_ours and code.co_flags & _OPTIMIZED and not _may_be_in_trace_function(frame):
        for variable in variables:
            values.pop(variable, None)
    return found


def _may_be_in_trace_function(frame: FrameType) -> bool:
    """When that returns, Python writes the copy back and unbinds what it lacks. A new frame has no `f_trace` yet."""
    place = frame.f_lasti
    instruction = frame.f_code.co_code[place : place + 1]  # A Cython coroutine's frame has none.
    return frame.f_trace is not None or place < 0 or instruction == _RESUME


def attribute(value: Any, *names: str) -> Any:
    """Follows stored attributes; None where one is missing or computed."""
    for name in names:
        value = _stored(value, name)
    return value


def _stored(value: Any, name: str) -> Any:
    own = _own_attributes(value)
    if name in own:
        return own[name]
    owner = value if issubclass(type(value), type) else type(value)
    for kind in owner.__mro__:
        if name in vars(kind):
            found = vars(kind)[name]
            if type(found) not in (MemberDescriptorType, GetSetDescriptorType):
                return None if hasattr(type(found), "__get__") else found
            try:
                return found.__get__(value)
            except (AttributeError, TypeError):
                return None
    return None


def _own_attributes(value: object) -> dict[str, Any]:
    for kind in type(value).__mro__:
        descriptor = vars(kind).get("__dict__")
        if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType):
            own = descriptor.__get__(value)  # type: ignore[union-attr]
            return own if type(own) is dict else {}
    return {}


def named_globals(code: CodeType, namespace: dict[str, Any]) -> list[object]:
    """The globals that the code mentions, also through a module, as in `shared.queue`."""
    found = [namespace[name] for name in code.co_names if name in namespace]
    modules = [vars(value) for value in found if type(value) is ModuleType]
    return found + [module[name] for module in modules for name in code.co_names if name in module]


def reachable(
    roots: Iterable[object], depth: int, *, by_globals: bool = False, stop_at: Callable[[object], bool] | None = None
) -> set[int]:
    """The ids of the objects within a few references of the roots."""
    seen: set[int] = set()
    level = list(roots)
    for _ in range(depth + 1):
        following: list[object] = []
        for value in level:
            if id(type(value)) not in _PLAIN and id(value) not in seen and len(seen) < _MOST_OBJECTS:
                seen.add(id(value))
                if not (stop_at and stop_at(value)):
                    following += _neighbours(value, by_globals)
        level = following
    return seen


def _neighbours(value: Any, by_globals: bool) -> list[object]:
    kind = type(value)
    for container in (list, tuple, set, frozenset, deque):
        if issubclass(kind, container):
            return list(container.__iter__(value)) if container.__len__(value) <= _LARGEST_CONTAINER else []
    if issubclass(kind, dict):
        return list(dict.values(value)) if dict.__len__(value) <= _LARGEST_CONTAINER else []
    if kind is FunctionType:
        found = [*map(_content, value.__closure__ or ()), *(value.__defaults__ or ())]
        return found + named_globals(value.__code__, value.__globals__) if by_globals else found
    if kind is MethodType:
        return [value.__self__, value.__func__]
    if kind is BuiltinMethodType or kind.__name__ == "TaskWakeupMethWrapper":
        return [attribute(value, "__self__")]
    if kind is partial:
        return [value.func, *value.args, *value.keywords.values()]
    if issubclass(kind, (type, ModuleType)):
        return []
    slots = [name for base in kind.__mro__ if "__slots__" in vars(base) for name in _slots_of(base)]
    return [*_own_attributes(value).values(), *(_stored(value, name) for name in slots)]


def _slots_of(kind: type) -> list[str]:
    return [name for name, member in list(vars(kind).items()) if type(member) is MemberDescriptorType]


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None
