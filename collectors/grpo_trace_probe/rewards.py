"""Records each call of a reward function, and its values."""

from __future__ import annotations

import sys
from collections import UserList
from math import isfinite

from grpo_trace_probe import calls, events, frames
from grpo_trace_probe.error_boundary import absorb, attempt
from grpo_trace_probe.hooks import leave_by_error
from grpo_trace_probe.integrations import FRAMEWORKS
from grpo_trace_probe.layout import REWARD
from grpo_trace_probe.proxies import FunctionType
from grpo_trace_probe.wrapping import Hook, function_behind, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from grpo_trace_probe.calls import Call
    from grpo_trace_probe.wrapping import Arguments, Keywords

_VALUES_PER_EVENT = 2048
_MOST_WITH_ONE_NAME = 64
_MOST_BODIES = 4096
_TARGET, _CHECKS = "reward functions", "checks of rewards"

SETUP_FUNCTIONS: dict[str, tuple[str, ...]] = {}
"""By package that passes the list of rewards on, its functions that read the list without scoring."""


class Score:
    """What one reward function has done since `begin_scoring`."""

    def __init__(self, definition: bytes) -> None:
        self.definition = definition
        self.values: list[float | None] = []
        self.non_finite = self.requests = self.failures = 0
        self.failure: dict[str, object] | None = None
        self.failed_at = b""
        self.bodies: list[tuple[object, bool]] = []
        """The hashes of its requests' bodies, each with whether it failed."""
        self.check: Any = None
        """Whatever `CHECKS` needs at the end of the call."""
        self.breaches: dict[str, Any] = {}
        self.crash: dict[str, Any] | None = None


class Checks:
    """Reads each call more closely. The learning signals put theirs in `CHECKS`."""

    is_evaluating = False

    def begin(
        self, score: Score, name: str, function: object, code: CodeType, args: Arguments, kwargs: Keywords
    ) -> None:
        pass

    def end(self, score: Score, result: object) -> None:
        pass

    def fail(self, score: Score, error: BaseException) -> None:
        pass

    def hash_body(self, body: object) -> int:
        return 0


CHECKS = Checks()
scores: dict[str, list[Score]] = {}
_running: dict[int, Score] = {}


def begin_scoring() -> None:
    scores.clear()


def is_scoring() -> bool:
    return bool(_running)


def running_score() -> Score | None:
    """A pool's thread has no enclosing call, so its work counts for the one function that is running."""
    call = calls.innermost()
    while call is not None and call.id not in _running:
        call = call.parent
    running = [_running.get(call.id)] if call else list(_running.values())
    return running[0] if len(running) == 1 else None


def count_request(request: Call, error: str = "", callers: bytes = b"") -> None:
    score = running_score()
    if score is None:
        return
    score.requests += 1
    if len(score.bodies) < _MOST_BODIES:
        score.bodies.append((request.subject, bool(error)))
    request.subject = None
    if error:
        score.failures += 1
        score.failure = {"endpoint": request.name.decode("utf-8", "replace"), "error": error}
        score.failed_at = callers


class Reward(Hook):
    """One reward function."""

    def __init__(self, name: str, function: object) -> None:
        self._name, self._function = name, function
        self._code = _code_of(function)
        self._definition = _packed(self._code)

    def stands_for(self, name: str, function: object) -> bool:
        return function is self._function and name == self._name and not self.off

    def begin(self, args: Arguments, kwargs: Keywords) -> Call | None:
        score = Score(self._definition)  # First, so that no fault leaves the call open.
        call = calls.begin(REWARD, self._name, callers=self._definition)
        if call:
            _running[call.id] = score
            scores[self._name] = [*scores.get(self._name, ())[-_MOST_WITH_ONE_NAME:], score]
            if self._code:
                attempt(_CHECKS, CHECKS.begin, score, self._name, self._function, self._code, args, kwargs)
        return call

    def end(self, state: Call, result: object) -> None:
        try:
            score = _running.pop(state.id)
            score.values = values = _values_of(result)
            attempt(_CHECKS, CHECKS.end, score, result)
            score.bodies.clear()
            score.non_finite = sum(value is not None and not isfinite(value) for value in values)
            for start in range(0, len(values), _VALUES_PER_EVENT):
                part = values[start : start + _VALUES_PER_EVENT]
                events.write("RewardValues", call=state.id, name=state.name.decode("utf-8", "replace"), values=part)
        finally:
            state.close(True)

    def fail(self, state: Call, error: BaseException) -> None:
        score = _running.pop(state.id, None)
        if score:
            attempt(_CHECKS, CHECKS.fail, score, error)
            score.bodies.clear()
        leave_by_error(state, error)


class SampleReward(Hook):
    """For a function that calls its first argument, a reward for one sample. The values are read where they meet."""

    def begin(self, args: Arguments, kwargs: Keywords) -> Call | None:
        name = getattr(args[0], "__name__", type(args[0]).__name__)
        return calls.begin(REWARD, name, callers=definition_of(args[0]))

    def end(self, state: Call, result: object) -> None:
        state.close(True)

    def fail(self, state: Call, error: BaseException) -> None:
        leave_by_error(state, error)


class Proxies:
    """Making one takes a new class. They hold the job's functions, so they are kept only while its trainer trains."""

    def __init__(self) -> None:
        self._kept: dict[object, tuple[Reward, Any]] | None = None

    def keep(self) -> None:
        self._kept = {}

    def drop(self) -> None:
        self._kept = None

    def of(self, function: Any, name: str, place: object) -> Any:
        """A reward model goes to torch and to its plugin as it is. The plugin is timed."""
        kept = {} if self._kept is None else self._kept
        reward, proxy = kept.pop(place, (None, None))
        if reward is None or not reward.stands_for(name, function):
            if not callable(function) or isinstance(function, sys.modules["torch"].nn.Module):
                return function
            reward = Reward(name, function)
            proxy = wrap(function, reward, f"reward {name}")
        kept[place] = reward, proxy
        return proxy


PROXIES = Proxies()


class _TimedList(UserList):  # type: ignore[type-arg]
    """A view of the trainer's list. Its items are proxies that time their calls, and writes go to the list itself."""

    __class__ = list  # type: ignore[assignment]

    def __init__(self, functions: list[Any], names: list[str], attribute: str) -> None:
        self.data, self._names, self._attribute = functions, names, attribute

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        function = self.data[index]
        try:
            if index >= len(self._names):
                return function
            return PROXIES.of(function, self._names[index], (self._attribute, index))
        except Exception as error:  # noqa: BLE001
            absorb(_TARGET, error)
            return function

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (self.data,)


class _ListAttribute:
    """Shows the trainer's scoring loop a timed view of a list, and all other code the list itself.

    So the user's functions, objects and classes are never changed or replaced, and neither is the trainer's `__dict__`.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, trainer: object, owner: type | None = None) -> Any:
        if trainer is None or self._name not in vars(trainer):
            raise AttributeError(f"{type(trainer).__name__!r} object has no attribute {self._name!r}")
        functions = vars(trainer)[self._name]
        try:
            if type(functions) is list and _is_scoring_loop(sys._getframe().f_back, type(trainer)):
                return _TimedList(functions, names_of(trainer), self._name)
        except Exception as error:  # noqa: BLE001
            absorb(_TARGET, error)
        return functions

    def __set__(self, trainer: object, value: object) -> None:
        vars(trainer)[self._name] = value.data if type(value) is _TimedList else value

    def __delete__(self, trainer: object) -> None:
        del vars(trainer)[self._name]


def _is_scoring_loop(frame: FrameType | None, trainer_class: type) -> bool:
    """TRL's loop, and every copy of it, is a method with the variable `reward_func`."""
    if frame is None:
        return False
    code = frame.f_code
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in SETUP_FUNCTIONS:
        return code.co_name not in SETUP_FUNCTIONS[package]
    if "reward_func" not in code.co_varnames + code.co_cellvars:
        return False
    return code.co_name != "__init__" and any(code.co_name in vars(base) for base in trainer_class.__mro__)


def watch(trainer: Any) -> None:
    if not isinstance(vars(trainer).get("reward_funcs"), list):
        return
    classes = [base for base in type(trainer).__mro__ if base.__module__ not in ("builtins", "abc", "typing")]
    # A library's class where there is one: the user's own may be pickled whole.
    holder = next((base for base in classes if base.__module__.partition(".")[0] in FRAMEWORKS), classes[-1])
    for name in ("reward_funcs", "reward_model_plugins"):
        if name in vars(trainer) and not any(name in vars(base) for base in classes):
            setattr(holder, name, _ListAttribute(name))
    events.facts(rewards=names_of(trainer))


def names_of(trainer: Any) -> list[str]:
    """As the trainer's log names them."""
    names = [str(name) for name in getattr(trainer, "reward_func_names", ())]
    return names + [getattr(each, "__name__", type(each).__name__) for each in trainer.reward_funcs[len(names) :]]


def report(name: str, values: list[object]) -> None:
    """For a reward that no function computes."""
    reward = Reward(name, None)
    if call := reward.begin((), {}):
        reward.end(call, values)


def definition_of(function: object) -> bytes:
    return _packed(_code_of(function))


def _packed(code: CodeType | None) -> bytes:
    return frames.pack(code.co_filename, code.co_firstlineno, code.co_name) if code else b""


def _code_of(function: object) -> CodeType | None:
    for _ in range(20):
        function = function_behind(function)
        inner = getattr(function, "__wrapped__", None)
        if inner is None:
            break
        function = inner
    return function.__code__ if isinstance(function, FunctionType) else None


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
    if isinstance(value, str):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
