"""Makes a call of each reward function, and reads its values."""

from __future__ import annotations

import sys
from math import isfinite

from grpo_trace_probe import calls, notes
from grpo_trace_probe.hooks import leave_by_error
from grpo_trace_probe.layout import REWARD
from grpo_trace_probe.wrapping import Hook, patch, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.calls import Call
    from grpo_trace_probe.wrapping import Arguments, Keywords

_VALUES_PER_NOTE = 2048
_MOST_NAMESAKES = 64


class Score:
    """What one reward function has done since `begin_scoring`."""

    def __init__(self, definition: bytes) -> None:
        self.definition = definition
        self.values: list[float | None] = []
        self.non_finite = self.requests = self.failures = 0
        self.failure: dict[str, str] | None = None
        self.failed_at = b""


scores: dict[str, list[Score]] = {}
_running: dict[int, Score] = {}


def begin_scoring() -> None:
    scores.clear()


def count_request(request: Call, error: str = "", callers: bytes = b"") -> None:
    """A pool's thread has no enclosing call, so its request counts for the one function that is running."""
    call = request.parent
    while call is not None and call.id not in _running:
        call = call.parent
    running = [_running.get(call.id)] if call else list(_running.values())
    if len(running) == 1 and (score := running[0]):
        score.requests += 1
        if error:
            score.failures += 1
            score.failure, score.failed_at = (
                {"endpoint": request.name.decode("utf-8", "replace"), "error": error},
                callers,
            )


class Reward(Hook):
    """One reward function."""

    def __init__(self, name: str, function: object) -> None:
        self._name = name
        self._definition = definition_of(function)

    def begin(self, args: Arguments, kwargs: Keywords) -> Call | None:
        score = Score(self._definition)  # First, so that no fault leaves the call open.
        call = calls.begin(REWARD, self._name, callers=self._definition)
        if call:
            _running[call.id] = score
            scores[self._name] = [*scores.get(self._name, ())[-_MOST_NAMESAKES:], score]
        return call

    def end(self, state: Call, result: object) -> None:
        try:
            score = _running.pop(state.id)
            score.values = values = _values_of(result)
            score.non_finite = sum(value is not None and not isfinite(value) for value in values)
            for start in range(0, len(values), _VALUES_PER_NOTE):
                part = values[start : start + _VALUES_PER_NOTE]
                notes.note("RewardValues", call=state.id, name=state.name.decode("utf-8", "replace"), values=part)
        finally:
            state.close(True)

    def fail(self, state: Call, error: BaseException) -> None:
        _running.pop(state.id, None)
        leave_by_error(state, error)


class _Instances(Reward):
    """The `__call__` of rewards' classes. The instances stay as they are, for the trainer names and awaits by them."""

    def __init__(self) -> None:
        self.known: dict[int, Reward] = {}

    def begin(self, args: Arguments, kwargs: Keywords) -> Call | None:
        reward = self.known.get(id(args[0])) if args else None
        parent = calls.innermost()
        if reward is None or (parent is not None and parent.subject is reward):  # By `super().__call__`.
            return None
        if call := reward.begin(args, kwargs):
            call.subject = reward
        return call


_INSTANCES = _Instances()
_watched: dict[int, object] = {}  # Holds them, so that their ids stay theirs.


def watch(trainer: Any) -> None:
    functions = getattr(trainer, "reward_funcs", None)
    if not isinstance(functions, list):
        return
    names = names_of(trainer)
    plugins = getattr(trainer, "reward_model_plugins", None) or ()
    traced = []
    for position, (function, name) in enumerate(zip(functions, names)):
        if isinstance(function, sys.modules["torch"].nn.Module):
            # Its class may be the policy's too, so only the plugin that calls it is hooked.
            if position < len(plugins) and plugins[position] is not None:
                _traced(plugins[position], name)
            traced.append(function)
        else:
            traced.append(_traced(function, name))
    if any(new is not old for new, old in zip(traced, functions)):
        trainer.reward_funcs = traced  # A new list: the old one also belongs to arguments that get pickled.
    notes.facts(rewards=names)


def names_of(trainer: Any) -> list[str]:
    """As the trainer's log names them."""
    names = [str(name) for name in getattr(trainer, "reward_func_names", ())]
    return names + [getattr(each, "__name__", type(each).__name__) for each in trainer.reward_funcs[len(names) :]]


def report(name: str, values: list[object]) -> None:
    """For a reward that no function computes."""
    reward = Reward(name, None)
    if call := reward.begin((), {}):
        reward.end(call, values)


def _traced(function: Any, name: str) -> Any:
    if id(function) in _watched or not callable(function):
        return function
    kind = type(function)
    method = next(vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base))
    if isinstance(method, type(_traced)):
        _INSTANCES.known[id(function)] = Reward(name, method)
        patch(kind, "__call__", _INSTANCES, f"reward {name}")
    elif isinstance(method, (staticmethod, classmethod)):
        patch(kind, "__call__", Reward(name, method.__func__), f"reward {name}")
    else:
        function = wrap(function, Reward(name, function), f"reward {name}")
    _watched[id(function)] = function
    return function


def definition_of(function: object) -> bytes:
    for _ in range(20):
        inner = getattr(function, "__wrapped__", None) or getattr(function, "func", None)
        if inner is None:
            break
        function = inner
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}\0{code.co_firstlineno}\0{code.co_name}\n".encode("utf-8", "replace") if code else b""


def _values_of(result: Any) -> list[float | None]:
    """Empty where reading them would wait for a GPU, or use up an iterator."""
    if _is_on_device(result):
        return []
    if type(result).__module__ in ("numpy", "torch") and hasattr(result, "tolist"):
        result = result.tolist()
    if not isinstance(result, (list, tuple)) or any(map(_is_on_device, result)):
        return []
    return [_number(value) for value in result]


def _is_on_device(value: object) -> bool:
    device = getattr(value, "device", "cpu")
    return bool(getattr(device, "type", device) != "cpu")


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, str) else float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
