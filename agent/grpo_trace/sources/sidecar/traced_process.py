"""One process as the sidecar knows it: its journal, read up to now."""

import contextlib
import copy
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from grpo_trace.diagnosis.code import locate
from grpo_trace.sources.sidecar.recent_errors import RecentErrors
from grpo_trace.sources.sidecar.timers import Timers
from grpo_trace.sources.source_lines import source_of
from grpo_trace_collectors import procfs
from grpo_trace_collectors.activity import Activity
from grpo_trace_collectors.journal import JournalReader, read_state
from grpo_trace_collectors.stacks import read_crash, read_crash_signal
from grpo_trace_model.evidence import DeadChild
from grpo_trace_model.journal import Call, CallEnded, Event, JournalState, Raised, StepBegan
from grpo_trace_model.phases import enclosing
from grpo_trace_model.workers import ServedCall

_SERVED_CALLS_KEPT = 32
_PHASE_CHANGES_KEPT = 512
_LONGEST_POLL_SECONDS = 0.5


class TracedProcess:
    def __init__(self, journals: Path, pid: int) -> None:
        self.journals, self.pid = journals, pid
        self.state: JournalState | None = None
        """None while it has no journal."""
        self.errors = RecentErrors()
        self.timers = Timers(pid)
        self.activity = Activity(pid)
        self._reader: JournalReader | None = None
        self._start_times: dict[int, float] = {}
        self._phase_changes: deque[float] = deque(maxlen=_PHASE_CHANGES_KEPT)
        self._read_at = 0.0

    def read(self) -> list[Event]:
        try:
            self._reader = self._reader or JournalReader(self.journals, self.pid)
        except OSError:
            return []
        self._read_at = time.monotonic()
        state, events = self._reader.state(), self._reader.events()
        self.state = state
        for event in events:
            self.errors.take(event)
            if isinstance(event, StepBegan):
                self._phase_changes.append(event.time)
            elif isinstance(event, CallEnded) and event.call.kind == "phase" and self._is_main(event.call):
                self._phase_changes += event.call.start, event.end
        return events

    def may_have_changed_phase(self, start: float, end: float) -> bool:
        """Between those two times. A whole phase may have begun and ended in them."""
        if self.state is None:
            return False
        changes = (*self._phase_changes, *(call.start for call in self.phases))
        return self._read_at < end or any(start <= change <= end for change in changes)

    def _is_main(self, call: Call) -> bool:
        return call.tid in (self.pid, self.main_tid)

    def refreshed(self) -> "TracedProcess":
        """A copy with the present state, for another thread."""
        fresh = copy.copy(self)
        fresh.state = read_state(self.journals, self.pid)
        return fresh

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.state.calls if self.state else ()

    @property
    def main_tid(self) -> int:
        return (self.state and self.state.main_tid) or self.pid

    @property
    def main_calls(self) -> list[Call]:
        return [call for call in self.calls if self._is_main(call)]

    @property
    def phases(self) -> list[Call]:
        """The main thread's, outermost first."""
        return [call for call in self.main_calls if call.kind == "phase"]

    @property
    def phase(self) -> str | None:
        if phases := self.phases:
            return phases[-1].name
        return "startup" if self.is_starting else None

    @property
    def within(self) -> str | None:
        return enclosing(call.name for call in self.phases[:-1])

    @property
    def is_starting(self) -> bool:
        return self.state is not None and self.state.starting

    @property
    def step(self) -> int | None:
        return self.state.step if self.state else None

    @property
    def in_collective(self) -> bool:
        return any(call.kind == "collective" for call in self.main_calls)

    def progress_of(self, tid: int) -> float:
        if self.state is None:
            return 0.0
        progress = dict(self.state.progress)
        if tid != self.pid:
            return progress.get(tid, 0.0)
        last = max(progress.get(tid, self.state.started), progress.get(self.working_tid, 0.0))
        # The probe marks no start of a call that looks like a poll. One that lasts was none.
        began = next((call.start for call in self.calls if call.kind == "remote"), 0.0)
        return max(last, began) if time.monotonic() - began > _LONGEST_POLL_SECONDS else last

    @property
    def exchanged(self) -> float:
        return self.state.exchanged if self.state else 0.0

    @property
    def working_tid(self) -> int:
        """A threaded or async actor's main thread only hands out calls, so that of its oldest call stands for it."""
        return next((call.tid for call in self.calls if call.kind == "remote"), self.pid)

    @property
    def is_at_rest(self) -> bool:
        """Of a worker."""
        return self.state is not None and all(call.name == "shutdown" for call in self.calls)

    @property
    def crash_files(self) -> list[Path]:
        return [self.journals / f"{self.pid}.{name}" for name in ("stacks", "stderr")]

    def code_from_its_crash(self) -> int | None:
        """For a worker, whose runtime leaves no time to read its exit code."""
        return next((-number for number in map(read_crash_signal, self.crash_files) if number), None)

    def served_calls(self, now: float) -> tuple[ServedCall, ...]:
        oldest = [call for call in self.calls if call.kind == "remote"][:_SERVED_CALLS_KEPT]
        return tuple(ServedCall(call.task, call.name, round(now - call.start, 1), call.tid) for call in oldest)

    def start_times(self, tids: Iterable[int]) -> dict[int, float]:
        """Of its threads and children. A rank has hundreds, most of which stay."""
        self._start_times = {tid: self._start_times.get(tid) or _started(tid) for tid in tids}
        return self._start_times

    def close(self) -> None:
        if self._reader:
            self._reader.close()


def dead_child(journals: Path, pid: int, code: int | None, age: float = 0.0) -> DeadChild:
    child = TracedProcess(journals, pid)
    fatal = next((event for event in child.read() if isinstance(event, Raised) and event.fate == "fatal"), None)
    child.close()
    frames = read_crash(journals / f"{pid}.stacks") or (fatal.frames if fatal else ())
    error = f"{fatal.type}: {fatal.message}" if fatal else ""
    return DeadChild(
        pid, code, age, frames, child.state.rows if child.state else (), source_of(locate([frames])), error
    )


def _started(tid: int) -> float:
    """On the monotonic clock, rounded up to the kernel's next tick."""
    with contextlib.suppress(OSError):
        ticks = procfs.stat(tid, tid).started
        return (ticks + 1) / procfs.TICKS_PER_SECOND - time.clock_gettime(time.CLOCK_BOOTTIME) + time.monotonic()
    return 0.0
