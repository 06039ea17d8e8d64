"""The kinds of hook that a table in `integrations` can put on a function."""

from __future__ import annotations

import os
from time import monotonic

from grpo_trace_probe import calls, events, failures, journal
from grpo_trace_probe.calls import Call, innermost
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.layout import COLLECTIVE, LOCK, PHASE
from grpo_trace_probe.wrapping import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from grpo_trace_probe.device import Device
    from grpo_trace_probe.wrapping import Arguments, Keywords

    Before = Callable[[Arguments, Keywords], object]
    After = Callable[[Arguments, Keywords, Any], object]
    Rows = dict[str, Hook]

MEASURED_PHASES = frozenset(
    {"model_load", "resume", "rollout", "weight_sync", "offload", "reward", "logprobs", "forward", "backward"}
    | {"optimizer", "evaluate", "checkpoint"}
)
"""On the main thread, these get a memory mark."""


def argument(args: Arguments, kwargs: Keywords, position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


class Watch(Hook):
    """Reads a call's arguments before it, or its result after it."""

    def __init__(self, before: Before | None = None, after: After | None = None) -> None:
        self._before = before
        self._after = after

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords] | None:
        if self._before:
            self._before(args, kwargs)
        return (args, kwargs) if self._after else None

    def end(self, state: tuple[Arguments, Keywords], result: Any) -> None:
        if self._after:
            self._after(*state, result)


class Imported(Hook):
    """For a row that names only a module: reads that module once it has been imported."""

    def __init__(self, read: Callable[[Any], object]) -> None:
        self._read = read

    def end(self, state: object, result: Any) -> None:
        self._read(result)


DISTRIBUTIONS: dict[str, str] = {}
"""By imported package, the name under which it is installed."""


def version_of(distribution: str) -> Imported:
    """The row that records a framework's version."""

    def record(module: Any) -> None:
        DISTRIBUTIONS[module.__name__.partition(".")[0]] = distribution
        events.facts(versions=[(distribution, str(getattr(module, "__version__", "unknown")))])

    return Imported(record)


class Progress(Hook):
    """The call's return is progress."""

    def end(self, state: object, result: object) -> None:
        calls.progress()


class Phase(Hook):
    """The call is a phase, if `when` agrees. Readers run `before` it, first thing `inside` it, and `after` success."""

    def __init__(
        self,
        name: str,
        *,
        when: Before | None = None,
        before: Before | None = None,
        inside: Before | None = None,
        after: After | None = None,
        polling: bool = False,
        site: bytes = b"",
    ) -> None:
        self.name, self.polling, self.when = name, polling, when
        self._site = site
        self._encoded = name.encode()
        self._before = before
        self._inside = inside
        self._after = after
        self._device = _device()
        self._meter = None
        if name in MEASURED_PHASES and not polling:
            from grpo_trace_probe.phase_meter import METER

            self._meter = METER

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Call | None, Arguments, Keywords] | None:
        if self.when is not None and not self.when(args, kwargs):
            return None
        if self._before is not None:
            self._before(args, kwargs)
        writer = journal.opened or journal.wake()
        parent = innermost()
        # A phase directly inside itself, on the same thread, is one call.
        if writer is None or (
            parent is not None
            and parent.name == self._encoded
            and parent.kind == PHASE
            and parent.polling == self.polling
            and parent.tid == writer.this_thread()[0]
        ):
            return None, args, kwargs
        call = Call(writer, parent, PHASE, self._encoded, self.polling, -1.0, self._site)
        if call.tid == writer.main_tid:
            try:
                if self._meter is not None:
                    self._meter.begin(call)
                if self._device.backend is not None:
                    self._device.phase_changed()
            except Exception:
                calls.abandon(call)
                raise
        if self._inside is not None:
            attempt(f"a reader in {self.name}", self._inside, args, kwargs)
        return call, args, kwargs

    def end(self, state: tuple[Call | None, Arguments, Keywords], result: Any) -> None:
        call, args, kwargs = state
        if call is None:
            calls.progress()
        else:
            call.close(True)
            if call.tid == call.writer.main_tid:
                if self._device.backend is not None:
                    self._device.phase_changed()
                if self._meter is not None:
                    self._meter.end(call)
        if self._after is not None:
            self._after(args, kwargs, result)

    def fail(self, state: tuple[Call | None, Arguments, Keywords], error: BaseException) -> None:
        if state[0] is not None:
            leave_by_error(state[0], error)
            if self._device.backend is not None and state[0].tid == state[0].writer.main_tid:
                self._device.phase_changed()


class PhaseByArgument(Hook):
    """One of the call's arguments says which phase it is, if any."""

    def __init__(self, position: int, name: str, phases: dict[str, str]) -> None:
        self._position, self._name = position, name
        self._phases = {value: Phase(phase) for value, phase in phases.items()}

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Call | None, Phase, Any] | None:
        phase = self._phases.get(argument(args, kwargs, self._position, self._name))
        state = phase and phase.begin(args, kwargs)
        return (state[0], phase, state) if phase and state else None

    def end(self, state: tuple[Call | None, Phase, Any], result: Any) -> None:
        state[1].end(state[2], result)

    def fail(self, state: tuple[Call | None, Phase, Any], error: BaseException) -> None:
        state[1].fail(state[2], error)


def _device() -> Device:
    """Most processes never need it, and should not pay for its import."""
    from grpo_trace_probe.device import DEVICE

    return DEVICE


def leave_by_error(call: Call, error: BaseException) -> None:
    """Closes a phase or a reward, and records the exception unless an inner one has."""
    try:
        if call.recorded_error != id(error):
            failures.raised(error, "phase")
        if call.parent is not None:
            call.parent.recorded_error = id(error)
    finally:
        call.close(True, calls.name_of(error) if failures.is_failure(error) else b"")


class Collective(Hook):
    """The call waits for other ranks. The waits inside it are part of it."""

    def __init__(self, name: str, after: Callable[[], object] | None = None) -> None:
        self._name = name.encode()
        self._device = _device()
        self._after = after

    def begin(self, args: Arguments, kwargs: Keywords) -> Call | None:
        writer, parent = journal.opened or journal.wake(), innermost()
        if writer is None or (parent is not None and parent.kind == COLLECTIVE):
            return None
        call = Call(writer, parent, COLLECTIVE, self._name)
        if self._device.card is not None and call.tid == writer.main_tid:
            call.subject = self._device.wait_begins()
        return call

    def end(self, state: Call, result: object) -> None:
        state.close(True)
        if state.subject is not None:
            self._device.wait_ended(state.subject)
        if self._after is not None:
            self._after()

    def fail(self, state: Call, error: BaseException) -> None:
        state.close(False, calls.name_of(error))
        if state.subject is not None:
            self._device.wait_ended(state.subject)


class FileLock(Hook):
    """The method waits for the lock whose path is in the given attribute. Getting a free lock is no event."""

    CONTENDED = 0.04  # filelock tries again after 0.05 s

    def __init__(self, attribute: str) -> None:
        self._attribute = attribute

    def begin(self, args: Arguments, kwargs: Keywords) -> Call | None:
        return calls.begin(LOCK, os.path.abspath(os.fsdecode(getattr(args[0], self._attribute))))

    def end(self, state: Call, result: object) -> None:
        waited = monotonic() - state.start > self.CONTENDED
        state.close(waited, keep=waited)

    def fail(self, state: Call, error: BaseException) -> None:
        state.close(False, calls.name_of(error), keep=monotonic() - state.start > self.CONTENDED)
