"""A thread's phase, read off its stack with the tables that the probe hooks by."""

import importlib
from collections import defaultdict
from functools import cache
from types import ModuleType

from grpo_trace.diagnosis.code import is_framework
from grpo_trace_model.phases import enclosing
from grpo_trace_model.stacks import Frame, Stack
from grpo_trace_probe.hooks import Phase
from grpo_trace_probe.integrations import TABLES
from grpo_trace_probe.wrapping import Hook

# The probe learns of these from events, and not from a call that stays on the stack.
_UNHOOKED = {("/threading.py", "_shutdown"): "shutdown", ("/base.py", "_parse_args"): "startup"}


def phase_of(stack: Stack) -> str | None:
    return phase_and_within(stack)[0]


def phase_and_within(stack: Stack) -> tuple[str | None, str | None]:
    """The innermost phase, and the one that encloses it."""
    phases: list[str] = []
    for frame in reversed(stack):
        function = frame.function.rpartition(".")[2]
        phases += (name for (file, f), name in _UNHOOKED.items() if f == function and frame.file.endswith(file))
        # A row's condition needs the call's arguments. Most say that the call is a phase only outside any other.
        if (row := _row(frame)) and (row.when is None or phases[-1:] in ([], ["startup"])):
            phases.append(row.name)
    return phases[-1] if phases else None, enclosing(phases[:-1])


def polls_for_a_rollout(stack: Stack) -> bool:
    return any(row.polling for frame in stack if (row := _row(frame)))


def _row(frame: Frame) -> Phase | None:
    function = frame.function.rpartition(".")[2]
    module = frame.file.removesuffix(".py").removesuffix("/__init__")
    row = next((row for name, row in _rows().get(function, ()) if module.endswith(name)), None)
    is_a_trainers = is_framework(frame) and ("trainer" in module or module.endswith("mixin"))
    overridden = _overridden().get(function) if is_a_trainers else None
    return row or (overridden if isinstance(overridden, Phase) else None)


def _tables() -> list[ModuleType]:
    names = dict.fromkeys(TABLES.values())
    return [importlib.import_module(f"grpo_trace_probe.integrations.{name}") for name in names]


@cache
def table_rows() -> dict[str, Hook]:
    """Every table's, by `module:function`."""
    return {target: hook for table in _tables() for target, hook in table.ROWS.items()}


@cache
def _overridden() -> dict[str, Hook]:
    """By name, the methods that the probe hooks on whichever class trains."""
    return {name: hook for table in _tables() for name, hook in getattr(table, "OVERRIDDEN", {}).items()}


@cache
def _rows() -> dict[str, list[tuple[str, Phase]]]:
    """By function, with the end of the module's path."""
    rows = defaultdict(list)
    for target, hook in table_rows().items():
        module, _, function = target.partition(":")
        if isinstance(hook, Phase):
            rows[function.rpartition(".")[2]].append(("/" + module.replace(".", "/"), hook))
    return rows
