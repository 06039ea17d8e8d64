"""Watches the workers that have no rank from inside the agent. A node may have hundreds, nearly all at rest."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from grpo_trace.open_files import allow_many_open_files
from grpo_trace.sources.run_settings import Runtime
from grpo_trace.sources.sidecar.exit_watch import ExitWatch
from grpo_trace.sources.sidecar.watcher import Watcher
from grpo_trace_collectors import process
from grpo_trace_collectors.journal import read_activity_mark
from grpo_trace_model.messages import Assignment, FollowSteps, Order, SampleOften
from grpo_trace_model.observation import Observation

_AWAKE_SECONDS = 0.5
_RESTING_SECONDS = 1.0
# The start of a request leaves the mark as it is.
_FULL_LOOK_SECONDS = 10.0
# A dead worker's last spans wait this long for the finding that explains its death.
_LINGER_SECONDS = 4.0


@dataclass
class _Watched:
    watcher: Watcher
    exit: ExitWatch
    next_look: float = 0.0
    next_full_look: float = 0.0
    mark: int = 0
    ended: float | None = None

    def close(self) -> None:
        self.exit.close()
        self.watcher.close()


class WorkerWatchers:
    def __init__(self, runtime: Runtime, emit: Callable[[Observation], None]) -> None:
        self._runtime, self._emit = runtime, emit
        self._watched: dict[int, _Watched] = {}

    def __contains__(self, pid: int) -> bool:
        return pid in self._watched

    def start(self, assignment: Assignment) -> None:
        allow_many_open_files()
        watcher = Watcher(self._runtime, assignment, self._emit)
        self._watched[assignment.pid] = _Watched(watcher, ExitWatch(assignment.pid))

    def tick(self, now: float, at_once: bool = False) -> None:
        for pid, watched in list(self._watched.items()):
            if watched.ended is None and (at_once or now >= watched.next_look):
                self._look(pid, watched, now)
            elif watched.ended is not None and now - watched.ended > _LINGER_SECONDS:
                self._watched.pop(pid).close()

    def send(self, order: Order, pids: Container[int]) -> None:
        for pid, watched in self._watched.items():
            if pid in pids and (
                isinstance(order, SampleOften | FollowSteps) or not watched.watcher.is_asleep or watched.ended
            ):
                watched.watcher.obey(order)

    def discard(self, pid: int) -> None:
        if watched := self._watched.pop(pid, None):
            watched.exit.close()
            watched.watcher.abandon()

    def stop_all(self) -> None:
        while self._watched:
            self._watched.popitem()[1].close()

    def _look(self, pid: int, watched: _Watched, now: float) -> None:
        watcher, state = watched.watcher, process.state(pid)
        watched.next_look = now + _RESTING_SECONDS
        if state == "dead":
            watched.ended = now
            watcher.process_ended(watched.exit.code if watched.exit.has_ended() else process.exit_code(pid))
            return
        mark = read_activity_mark(self._runtime.journals, pid)
        is_unchanged = mark == watched.mark and state != "stopped" and now < watched.next_full_look
        if watcher.is_asleep and is_unchanged:
            return
        watched.mark, watched.next_full_look = mark, now + _FULL_LOOK_SECONDS
        watcher.tick()
        if not watcher.is_asleep:
            watched.next_look = now + _AWAKE_SECONDS
