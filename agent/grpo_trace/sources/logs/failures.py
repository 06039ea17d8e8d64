"""The endings of all logs, as the observations of a live run.

The lines of several processes reach a log in no sure order, and several logs have no common clock. So time here is only
the order of cause and effect: a process's own failure comes before the errors that it gives to its peers.
"""

import re
import signal
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Literal

from msgspec.structs import replace

from grpo_trace.diagnosis.code import locate
from grpo_trace.diagnosis.error_texts import is_about_peers, is_timeout_on_peers, missed_the_rendezvous
from grpo_trace.sources.logs.endings import Ending
from grpo_trace.sources.logs.launchers import Exit
from grpo_trace.sources.logs.tracebacks import Traceback
from grpo_trace.sources.stack_phases import phase_and_within, phase_of
from grpo_trace_collectors.text import shown
from grpo_trace_model.evidence import DeadChild
from grpo_trace_model.journal import Facts, Raised
from grpo_trace_model.logs import WaitTimedOut
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import (
    ExceptionSeen,
    ExitSnapshot,
    JobEnded,
    JobSignalled,
    ProcessEnded,
    ProcessFacts,
)
from grpo_trace_model.phases import is_after_its_step
from grpo_trace_model.stacks import Frame, Stack

ENDED_AT = 1.0
_TICK = 1e-6
_MESSAGES_COMPARED = 100
_WORKER = re.compile(r"DataLoader worker \(pid(?:\(s\))? (\d{1,9})")
_WAITED = re.compile(r"(\d{1,12}) ?(ms|seconds|s\b)")
_ABSENT = re.compile(r"Ranks? ([\d, ]{1,2000}) failed to pass monitoredBarrier")
_GLOO_SIZES = "op.preamble.length <= op.nbytes"
# A thousand ranks have the same frames.
_without_secrets = lru_cache(maxsize=4096)(shown)


class Failures:
    def __init__(self, endings: Sequence[Ending], pid_of: Callable[[int | None], int], last_step: int | None) -> None:
        self._endings = endings
        self._pid_of = pid_of
        self._last_step = last_step
        self._clock = (tick * _TICK for tick in count(1))
        self._fatal = [t for ending in endings for t in _before_its_timeout(ending) if not t.is_crash_dump]
        self._timeouts = [wait for ending in endings for wait in ending.timeouts]
        self._timeouts += [_timeout_of(t) for t in self._fatal if is_timeout_on_peers(t.text)]
        self._own = _origin_first([t for t in self._fatal if not is_about_peers(t.text)], endings)
        exits = [exit for ending in endings for exit in ending.exits]
        # The watchdog ends the ranks that it has timed out, and others that hear of it.
        victims = {wait.rank for wait in self._timeouts}
        if victims:
            exits = [exit for exit in exits if exit.code != -signal.SIGABRT and (exit.code < 0 or exit.is_first)]
        self._exits = [exit for exit in exits if exit.rank not in victims]
        self._signal = next((ending.signal for ending in endings if ending.signal), None)

    def during(self) -> Iterator[Observation]:
        """What happened while the job ran."""
        for ending in self._endings:
            yield from (self._exception(t, "thread" if t.is_in_thread else "handling") for t in ending.survived[-3:])
        if not self._own and not self._exits:
            for wait in self._timeouts:
                yield replace(wait, frames=redacted(wait.frames), phase=phase_of(wait.frames), text=shown(wait.text))
            yield from (counted for ending in self._endings for counted in ending.counts)

    def at_the_end(self) -> Iterator[Observation]:
        blamed = [ending.blamed for ending in self._endings if ending.blamed is not None]
        if len(blamed) == 1:
            yield ProcessFacts(time=0.0, pid=self._pid_of(None), facts=Facts(blamed=blamed[0]))
        victims = [t for t in self._fatal if is_about_peers(t.text)]
        if self._own or self._exits:
            yield from self._deaths(victims)
        elif self._signal and not self._timeouts:
            yield JobSignalled(time=next(self._clock), signal=self._signal.number, sender=shown(self._signal.sender))
        elif not self._timeouts:
            yield from map(self._exception, victims)
        has_failed = self._fatal or self._exits or self._timeouts or self._signal
        # A log does not give the command's exit code. The rules only ask whether it failed.
        yield JobEnded(time=ENDED_AT, code=1 if has_failed else None)

    def _deaths(self, victims: list[Traceback]) -> Iterator[Observation]:
        # A signal is logged only once the launcher has seen it, which is after the peers have.
        sudden = [exit for exit in self._exits if exit.code < 0 and (exit.is_first or not self._own)]
        later = [exit for exit in self._exits if exit not in sudden]
        for exit in sudden:
            yield from self._exited(exit)
        for traceback in self._own:
            if _GLOO_SIZES in traceback.message and traceback.rank is not None:
                yield ProcessFacts(time=0.0, pid=self._pid_of(traceback.rank), facts=Facts(backend="gloo"))
                yield from self._exited(Exit(0, -signal.SIGABRT, traceback.rank), in_collective=True)
            else:
                yield self._exception(traceback)
        if not self._own:
            for exit in later:
                yield from self._exited(exit)
        # Where the failure has no rank, a rank's error would be taken for the first.
        if any(t.rank is not None for t in self._own) or any(exit.rank is not None for exit in self._exits):
            yield from (self._exception(victim) for victim in victims if victim.rank is not None)

    def _exited(self, exit: Exit, in_collective: bool = False) -> Iterator[Observation]:
        dumps = (t for ending in self._endings for t in ending.fatal if t.is_crash_dump and t.rank in (exit.rank, None))
        frames = next((redacted(dump.frames) for dump in dumps), ())
        time, pid = next(self._clock), self._pid_of(exit.rank)
        phase, within = phase_and_within(frames)
        yield ExitSnapshot(
            time=time,
            pid=pid,
            step=self._step(phase, within),
            phase=phase,
            within=within,
            frames=frames,
            frames_from="crash" if frames else "nowhere",
            in_collective=in_collective,
        )
        yield ProcessEnded(time=time, pid=pid, code=exit.code)

    def _exception(self, traceback: Traceback, fate: Literal["fatal", "thread", "handling"] = "fatal") -> ExceptionSeen:
        time = next(self._clock)
        phase, within = phase_and_within(traceback.frames)
        place, worker = locate([traceback.frames]), _WORKER.search(traceback.message)
        raised = Raised(time, 0, fate, traceback.type, shown(traceback.message), redacted(traceback.frames))
        return ExceptionSeen(
            time=time,
            pid=self._pid_of(traceback.rank),
            raised=raised,
            step=self._step(phase, within),
            phase=phase,
            within=within,
            source=shown(traceback.sources.get(place, "")[:300]) if place else "",
            in_collective=is_about_peers(traceback.text),
            worker=DeadChild(int(worker[1]), None) if worker else None,
        )

    def _step(self, phase: str | None, within: str | None) -> int | None:
        if self._last_step is None:
            return None
        return self._last_step + (not is_after_its_step(phase, within))


def redacted(frames: Stack) -> Stack:
    return tuple(Frame(_without_secrets(frame.file), frame.line, _without_secrets(frame.function)) for frame in frames)


def _origin_first(own: list[Traceback], endings: Sequence[Ending]) -> list[Traceback]:
    """A rank may pass its error to the others, which quote it. Failing that, the launcher saw who ended first."""
    said = list(dict.fromkeys(traceback.message for traceback in own))[:_MESSAGES_COMPARED]
    quoting = {message for message in said if any(other and other != message and other in message for other in said)}
    blamed = {ending.blamed for ending in endings}
    return sorted(own, key=lambda t: (t.message in quoting, t.rank not in blamed, not t.frames))


def _before_its_timeout(ending: Ending) -> Iterator[Traceback]:
    """After the watchdog has aborted a rank's collective, the rank computes on garbage."""
    timed_out = {wait.rank: wait.time for wait in reversed(ending.timeouts)}
    first = min(timed_out.values(), default=float("inf"))
    for traceback in ending.fatal:
        if traceback.position < (first if traceback.rank is None else timed_out.get(traceback.rank, float("inf"))):
            yield traceback


def _timeout_of(traceback: Traceback) -> WaitTimedOut:
    waited, absent = _WAITED.search(traceback.message), _ABSENT.search(traceback.message)
    is_rendezvous = missed_the_rendezvous(traceback.text) or phase_of(traceback.frames) == "rendezvous"
    seconds = None
    if waited:
        seconds = int(waited[1]) / (1000 if waited[2] == "ms" else 1)
    return WaitTimedOut(
        time=traceback.position,
        rank=traceback.rank,
        wait="rendezvous" if is_rendezvous else "collective",
        seconds=seconds,
        frames=traceback.frames,
        text=traceback.text,
        missing=tuple(int(rank[:5]) for rank in re.findall(r"\d+", absent[1])) if absent else (),
    )
