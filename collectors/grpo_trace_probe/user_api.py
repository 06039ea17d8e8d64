"""Gives the user's code three functions, as attributes of `sys`: finding them there needs no install and no import.

An audit hook would spare the user a `getattr`, but would run at every `open` and `import` of the job.
"""

from __future__ import annotations

import os
import sys
from time import monotonic

from grpo_trace_probe import calls, events, failures, journal
from grpo_trace_probe.error_boundary import absorb, attempt
from grpo_trace_probe.hooks import leave_by_error
from grpo_trace_probe.layout import PHASE
from grpo_trace_probe.wrapping import GATE

MOST_NAMES = 32
_LONGEST_NAME = 40
_OVERFLOW = "other_marks"
_DEVICE = "grpo_trace_probe.device"
_TARGET = "sys.grpo_trace_phase"
# A diagnosis draws conclusions from these, such as that training is over and the process may be ended.
_RESERVED = ("startup", "plugin_import", "rendezvous", "shutdown", "other")
_BRIEF_SECONDS = 0.05

# A mark in a tight loop must not push the step's own spans out of the ring.
_brief_marks = failures.RateLimit(each=100, in_all=400)
_timed_marks = failures.RateLimit(each=100, in_all=400)
_names: dict[str, str] = {}


class _Mark:
    """Like the `nullcontext` that stands in for it, it gives its argument and can be entered by many at once."""

    def __init__(self, name: object) -> None:
        self._name = name
        self._token: list[object] = []
        """Stands for it in its calls, which would otherwise keep it alive in a cycle."""
        self._latest: calls.Call | None = None
        self._is_timed = False

    def __reduce__(self) -> tuple[object, ...]:
        return _Phase(), (self._name,)

    def __enter__(self) -> object:
        if not (GATE.tracing() or GATE.in_compiled_code()):
            attempt(_Phase.name, self._begin)
        return self._name

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not (GATE.tracing() or GATE.in_compiled_code()):
            try:
                self._end(error)
            except Exception as fault:  # noqa: BLE001
                attempt(_Phase.name, lambda: calls.abandon(self._call() or self._latest))
                absorb(_Phase.name, fault)

    async def __aenter__(self) -> object:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _begin(self) -> None:
        self._latest = calls.begin(PHASE, _phase_name(self._name))
        if self._latest:
            self._latest.subject = self._token
            self._is_timed = _is_on_device(self._latest) and _timed_marks.grants(self._latest.name)
            if self._is_timed:
                sys.modules[_DEVICE].DEVICE.phase_changed()

    def _end(self, error: BaseException | None) -> None:
        # A generator can be finished by another thread or task than began it.
        call = self._call() or self._latest
        if call is None:
            return
        keep = monotonic() - call.start >= _BRIEF_SECONDS or _brief_marks.grants(call.name)
        if error is not None and keep:
            leave_by_error(call, error)
        else:
            call.close(True, keep=keep)
        if self._is_timed and _is_on_device(call) and call.tid == call.writer.this_thread()[0]:
            sys.modules[_DEVICE].DEVICE.phase_changed()

    def _call(self) -> calls.Call | None:
        call = calls.innermost()
        while call is not None and call.subject is not self._token:
            call = call.parent
        return call


def _is_on_device(call: calls.Call) -> bool:
    device = getattr(sys.modules.get(_DEVICE), "DEVICE", None)
    return device is not None and device.backend is not None and call.tid == call.writer.main_tid


def _phase_name(given: object) -> str:
    """Each name becomes a row of the report and a series of each metric, so there are few and they are plain."""
    if not isinstance(given, str) or not given:
        events.hook_off(f"{_TARGET} for names that are not strings", "such marks are called unnamed")
        given = "unnamed"
    if known := _names.get(given):
        return known
    if len(_names) >= MOST_NAMES:
        events.hook_off(f"{_TARGET} for new names", f"there are {MOST_NAMES}, and further ones are called {_OVERFLOW}")
        return _OVERFLOW
    # Not at the start of the probe: `re` takes longer to import than all the rest.
    import re

    from grpo_trace_probe.redact import redact_text

    name = re.sub(r"[^\w.-]+", "_", redact_text(given[:200]))[:_LONGEST_NAME]
    return _names.setdefault(given, f"user_{name}" if name in _RESERVED else name)


class _Sys:
    def __reduce__(self) -> tuple[object, ...]:
        return __import__, ("sys",)


class _SysFunction:
    """dill and cloudpickle send a function with its globals, perhaps to a process that is not traced."""

    name = ""

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (_Sys(), self.name, self.untraced())

    def untraced(self) -> object:
        return bool


class _Phase(_SysFunction):
    name = "grpo_trace_phase"

    def __call__(self, name: object = None, *_: object, **__: object) -> object:
        return _Mark(name)

    def untraced(self) -> object:
        from contextlib import nullcontext

        return nullcontext


class _Progress(_SysFunction):
    name = "grpo_trace_progress"

    def __call__(self, *_: object, **__: object) -> None:
        if not (GATE.tracing() or GATE.in_compiled_code()):
            attempt(self.name, _progress)


def _progress() -> None:
    if journal.opened or journal.wake():
        calls.progress()


class _Checkpoint(_SysFunction):
    name = "grpo_trace_checkpoint"

    def __call__(self, path: object = None, step: object = None, *_: object, **__: object) -> None:
        attempt(f"sys.{self.name}", _checkpoint, path, step)

    def untraced(self) -> object:
        return slice  # A builtin that takes one or two arguments of any kind, and does nothing with them.


def _checkpoint(path: object, step: object) -> None:
    from grpo_trace_probe.checkpoints import own_loops

    own_loops.named(os.fsdecode(path), step)  # type: ignore[arg-type]


def install() -> None:
    for function in (_Phase(), _Progress(), _Checkpoint()):
        setattr(sys, function.name, function)
