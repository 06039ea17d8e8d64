"""Starting, restarting and ending the sidecars, and receiving their observations."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from grpo_trace.agent.supervisor import entry
from grpo_trace.agent.worker_watchers import WorkerWatchers
from grpo_trace.console import PREFIX, describe_error
from grpo_trace.lines import LineReader
from grpo_trace.sources.run_settings import Runtime
from grpo_trace_model import observations as seen
from grpo_trace_model.messages import UNREADABLE, Assignment, Order, Stop, decode_observation, encode
from grpo_trace_model.observation import Observation
from grpo_trace_model.traces import RankTrace

# A dead rank's last spans wait this long for the finding that explains its death.
_LINGER_SECONDS = 4.0
# One that has sent nothing for this long has been stopped, or is stuck.
_UNRESPONSIVE_SECONDS = 30.0
_STARTS_A_MINUTE = 6


@dataclass
class _Sidecar:
    process: subprocess.Popen[bytes]
    connection: socket.socket
    lines: LineReader
    last_heard: float
    rank_ended: float | None = None
    is_stopping: bool = False


class Sidecars:
    def __init__(self, runtime: Runtime, emit: Callable[[Observation], None]) -> None:
        self._runtime, self._emit = runtime, emit
        self._assignments: dict[int, Assignment] = {}
        self._running: dict[int, _Sidecar] = {}
        self._workers = WorkerWatchers(runtime, emit)
        self._starts: dict[int, list[float]] = {}
        self._done: set[int] = set()
        self._last_tick = 0.0
        self.restarts = 0

    @property
    def connections(self) -> list[socket.socket]:
        return [sidecar.connection for sidecar in self._running.values()]

    @property
    def watched(self) -> list[int]:
        """The ranks' pids whose end has not been reported."""
        return [pid for pid, sidecar in self._running.items() if sidecar.rank_ended is None]

    def note(self, observation: Observation) -> None:
        """Keeps what a sidecar needs to begin, or to carry on from a dead one."""
        match observation:
            case seen.ProcessSeen():
                self._assign(observation)
            case RankTrace() if observation.pid in self._assignments:
                self._amend(observation.pid, traced_until=observation.time)
            case seen.Heartbeat() if observation.pid in self._assignments:
                self._amend(observation.pid, last_beat=observation)
            case seen.ProcessFacts() if observation.pid in self._assignments:
                self._amend(observation.pid, facts=observation.facts)
            case seen.ExitSnapshot() if observation.pid not in self._running:
                self._done.add(observation.pid)

    def tick(self, now: float) -> None:
        was_frozen, self._last_tick = now - self._last_tick > _LINGER_SECONDS, now
        for pid, sidecar in list(self._running.items()):
            if was_frozen:
                sidecar.last_heard = now
            if sidecar.rank_ended is not None and now - sidecar.rank_ended > _LINGER_SECONDS:
                self._stop(sidecar)
            if now - sidecar.last_heard > _UNRESPONSIVE_SECONDS:
                self._lose(pid)
        for pid in self._assignments.keys() - self._running.keys() - self._done:
            assignment = self._assignments[pid]
            if assignment.has_rank or not assignment.is_worker:
                self._start(pid, now)
            elif pid not in self._workers:
                self._workers.start(assignment)
        self._workers.tick(now)

    def look_at_workers(self) -> None:
        """Before the job's end is judged."""
        self._workers.tick(time.monotonic(), at_once=True)

    def receive(self, ready: Iterable[socket.socket], now: float) -> None:
        for pid, sidecar in [pair for pair in self._running.items() if pair[1].connection in ready]:
            try:
                lines = sidecar.lines.read()
            except (EOFError, OSError):
                self._lose(pid)
                continue
            sidecar.last_heard = now
            for observation in map(self._decode, lines):
                if isinstance(observation, seen.ProcessEnded):
                    sidecar.rank_ended = now
                self._emit(observation)

    def send(self, order: Order, pids: Container[int]) -> None:
        self._workers.send(order, pids)
        for pid, sidecar in self._running.items():
            if pid in pids:
                _send(sidecar, order)

    def stop_all(self) -> None:
        self._workers.stop_all()
        for sidecar in self._running.values():
            self._stop(sidecar)

    def kill_all(self) -> None:
        for pid in list(self._running):
            self._discard(pid)

    def _decode(self, line: bytes) -> Observation:
        try:
            return decode_observation(line)
        except UNREADABLE as error:
            return seen.Notice(time=self._runtime.settings.clock(), topic="internal", detail=describe_error(error))

    def _assign(self, process: seen.ProcessSeen) -> None:
        old = self._assignments.get(process.pid)
        is_worker = process.worker is not None and process.worker.kind != "driver"
        place = process.rank_role, process.rank, process.attempt, is_worker, process.has_rank
        if old and (old.role, old.rank, old.attempt, old.is_worker, old.has_rank) == place:
            return
        self._workers.discard(process.pid)
        if process.pid in self._running:
            self._discard(process.pid)
        self._assignments.pop(process.pid, None)
        self._done.discard(process.pid)
        if process.rank is not None:
            self._assignments[process.pid] = Assignment(
                process.pid,
                process.rank,
                process.attempt,
                role=process.rank_role,
                is_worker=is_worker,
                has_rank=process.has_rank,
            )

    def _amend(self, pid: int, **changes: object) -> None:
        self._assignments[pid] = msgspec.structs.replace(self._assignments[pid], **changes)

    def _start(self, pid: int, now: float) -> None:
        assignment = self._assignments[pid]
        starts = self._starts[pid] = [start for start in self._starts.get(pid, []) if now - start < 60]
        if len(starts) >= _STARTS_A_MINUTE:
            self._notify("sidecar_lost", pid)
            return
        starts.append(now)
        ours, theirs = socket.socketpair()
        # A sidecar that keeps failing must not fill the job's log.
        errors = self._errors(pid).open("wb")
        label = f"rank-{assignment.rank}" if assignment.has_rank else assignment.role
        with theirs, errors:
            command = entry.command("sidecar", str(self._runtime.path), label)
            process = subprocess.Popen(command, stdin=theirs.fileno(), stderr=errors)
        ours.sendall(encode(assignment))
        self._running[pid] = _Sidecar(process, ours, LineReader(ours), now)

    def _stop(self, sidecar: _Sidecar) -> None:
        if not sidecar.is_stopping:
            sidecar.is_stopping = True
            _send(sidecar, Stop())

    def _lose(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            if detail := self._errors(pid).read_text(errors="replace").removeprefix(PREFIX):
                self._emit(seen.Notice(time=self._runtime.settings.clock(), topic="internal", detail=detail))
        if self._discard(pid).is_stopping:
            self._done.add(pid)
        else:
            self.restarts += 1
            self._notify("sidecar_died", pid)

    def _errors(self, pid: int) -> Path:
        return self._runtime.path / f"{pid}.errors"

    def _discard(self, pid: int) -> _Sidecar:
        sidecar = self._running.pop(pid)
        sidecar.connection.close()
        sidecar.process.kill()
        sidecar.process.wait()
        return sidecar

    def _notify(self, topic: str, pid: int) -> None:
        detail = f"rank {self._assignments[pid].rank}"
        self._emit(seen.Notice(time=self._runtime.settings.clock(), topic=topic, detail=detail))


def _send(sidecar: _Sidecar, order: Order) -> None:
    """A sidecar that does not read is about to be replaced, and must not block us."""
    with contextlib.suppress(OSError):
        sidecar.connection.send(encode(order), socket.MSG_DONTWAIT)
