"""Gathering evidence along the blocked chain. Children are read only where the chain leads to them."""

import contextlib
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from grpo_trace.diagnosis.chain import Chain, follow, peers
from grpo_trace.diagnosis.code import is_idle_actor, is_in_rollout_client, is_users
from grpo_trace.sources.runtime_daemons import without_daemons
from grpo_trace.sources.sidecar.stacks import StackReader, ask_probe
from grpo_trace.sources.sidecar.traced_process import TracedProcess, dead_child
from grpo_trace_collectors import process, tcp, waits
from grpo_trace_collectors.inspector import inspect
from grpo_trace_collectors.journal import read_state
from grpo_trace_collectors.waits.channels import Channels
from grpo_trace_model.base import Unavailable
from grpo_trace_model.clusters import ClusterAddress
from grpo_trace_model.evidence import DeadChild, OpenCall, PastException, PortAnswer, ProcessEvidence
from grpo_trace_model.inspection import Inspection, Task
from grpo_trace_model.journal import Call
from grpo_trace_model.stacks import Stacks, ThreadStack

_PROCESSES_READ = 10
_PROCESSES_FOLLOWED = 128
_CALLS_KEPT = 32
_INSPECTION_SECONDS = (0.7, 2.5)
# Nothing else tells which remote call a coroutine awaits.
_PATIENT_INSPECTION_SECONDS = (0.7, 8.0)
_CONNECT_SECONDS = 0.5
# A server's worker may fail a moment before its client reads the reply, which is the client's last progress.
_LEAD_SECONDS = 5.0
_UNWINDING_SECONDS = 1.0
# A worker that waits for work is blocked in one of these, so the others are read first.
_IDLE_WAITS = ("futex", "pipe", "poll")


class EvidenceCollector:
    def __init__(self, rank: TracedProcess, stacks: StackReader, is_launcher: bool) -> None:
        self._rank, self._stacks, self._is_launcher = rank, stacks, is_launcher
        self.on_chain = {rank.pid: rank}
        """The processes on the last chain."""
        self.cluster: ClusterAddress | None = None
        self.has_answered = False
        """The rank's probe did, at the last look."""

    def gather(self, last_progress: float, asks_probe: bool = False) -> tuple[list[ProcessEvidence], Chain]:
        known, on_chain = self.on_chain, {self._rank.pid: self._rank}
        read = [self._examine(self._rank, last_progress, asks_probe)]
        # The journals of the processes that may be read: the rank's descendants, and a traced server's.
        allowed: dict[int, Path] = {}
        servers: set[int] = set()
        while True:
            chain = follow(read)
            if any(pid not in on_chain and pid not in allowed for pid, _ in chain.members):
                allowed = dict.fromkeys(process.descendants(self._rank.pid), self._rank.journals) | allowed
            wanted = [pid for pid, _ in sorted(chain.members) if pid in allowed and pid not in on_chain]
            if not wanted and not servers and (server := self._traced_server(chain)):
                wanted, servers = [server[0]], {server[0], *process.descendants(server[0])}
                allowed |= dict.fromkeys(servers, server[1])
            elif not wanted:
                wanted = sorted(servers - on_chain.keys())
            if not wanted or len(on_chain) >= _PROCESSES_FOLLOWED:
                self.on_chain = on_chain
                return read, chain
            for pid in sorted(wanted, key=_looks_idle):
                on_chain[pid] = traced = known.get(pid) or TracedProcess(allowed[pid], pid)
                if pid not in known:
                    traced.read()
                if len(read) < _PROCESSES_READ:
                    read.append(self._examine(traced, last_progress, asks_probe, is_server=pid in servers))

    def _examine(
        self, traced: TracedProcess, last_progress: float, asks_probe: bool, is_server: bool = False
    ) -> ProcessEvidence:
        pid, journal, now = traced.pid, traced.state, time.monotonic()
        run_state = process.state(pid)
        name = process.name(pid).command
        is_python = journal is not None or "python" in name.partition(" ")[0] or is_server
        answer = ask_probe(traced.journals, pid) if asks_probe and run_state != "stopped" else None
        stacks: Stacks | Unavailable = Unavailable("missing")
        if answer:
            stacks = Stacks("inspector", answer.threads)
        elif is_python:
            stacks = self._stacks.read(traced.journals, pid)
        threads = stacks.threads if isinstance(stacks, Stacks) else ()
        kernel = waits.kernel_waits(pid, {pid, *(thread.tid for thread in threads)})
        inside, is_gil_held = answer or Inspection(), False
        if not answer and run_state != "stopped":
            inside, is_gil_held = self._inspect(traced, threads)
        if traced is self._rank:
            self.cluster, self.has_answered = inside.cluster or self.cluster, bool(inside.threads)
        phases = traced.phases
        since = phases[-1].start if phases else last_progress
        children = process.children(pid)
        started = traced.start_times({*(thread.tid for thread in threads), *children})
        waits_for_all = is_server or self._is_launcher or bool(journal and journal.serves)
        waits_for_all = waits_for_all or any(map(_awaits_a_library, inside.tasks))
        helper_children = tuple(child for child in children if waits_for_all or started[child] >= since)
        if inside.cluster and traced.is_at_rest and _is_idle_actor(pid, threads):
            since = traced.progress_of(pid) - _LEAD_SECONDS  # The call that started a thread has returned since.
        generating = [tid for tid, last in (journal.generated if journal else ()) if last >= since]
        found = ProcessEvidence(
            pid,
            name,
            run_state,
            probed=journal is not None,
            serves=bool(journal and journal.serves),
            threads=threads,
            stacks_problem=(stacks.detail or stacks.reason) if is_python and isinstance(stacks, Unavailable) else "",
            gil_held=is_gil_held,
            kernel=kernel,
            waits=inside.waits,
            tasks=inside.tasks,
            calls=tuple(_open_call(call, pid, now) for call in _relevant_calls(traced.calls)),
            failing=traced.errors.failing(now, last_progress),
            helpers=tuple(sorted({*generating, *(t.tid for t in threads if started[t.tid] >= since)} - {pid})),
            helper_children=without_daemons(helper_children) if self.cluster else helper_children,
            exceptions=(
                *_relevant_exceptions(traced, now, last_progress - _LEAD_SECONDS if is_server else since),
                *(PastException(raised, 0.0) for raised in inside.handling),
            ),
            # A pool replaces a dead worker at once, and the new one's start is the last progress.
            dead_children=_dead_children(traced, children, now, min(since, last_progress - _LEAD_SECONDS)),
            rows=journal.rows if journal else (),
            files=process.open_files(pid)[:8],
            device=inside.device,
        )
        return traced.timers.add_to(found, inside.deadlines, last_progress, now)

    def _inspect(self, traced: TracedProcess, threads: tuple[ThreadStack, ...]) -> tuple[Inspection, bool]:
        """Also whether the GIL kept the probe's thread from answering."""
        is_gil_free = bool(threads) and not self._stacks.denied and not any(thread.holds_gil for thread in threads)
        # On a busy machine the inspector can be late though nothing keeps it from running.
        makes_remote_calls = self.cluster is not None or _is_idle_actor(traced.pid, threads)
        tries = _PATIENT_INSPECTION_SECONDS if makes_remote_calls else _INSPECTION_SECONDS
        for seconds in tries[: 2 if is_gil_free and traced is self._rank else 1]:
            answer = inspect(traced.journals, traced.pid, seconds)
            if not isinstance(answer, Unavailable):
                return answer, False
            if answer.reason != "timeout":
                return Inspection(), False
        return Inspection(), not is_gil_free

    def _traced_server(self, chain: Chain) -> tuple[int, Path] | None:
        """A rollout server on this host that its owner has put under grpo-trace too."""
        for pid in peers(chain.end) if chain.end.blocker == "request" else self._servers_called(chain):
            with contextlib.suppress(psutil.Error, OSError):
                journals = Path(psutil.Process(pid).environ().get("GRPO_TRACE_JOURNALS", "/nonexistent"))
                if (state := read_state(journals, pid)) and state.serves:
                    return pid, journals
        return None

    def _servers_called(self, chain: Chain) -> list[int]:
        """Weight sync waits on a group of its own, while the connection to the server lies idle."""
        if not any(is_in_rollout_client(link.frames) for link in chain.links):
            return []
        return list(Channels(self._rank.pid).local_peers())


def try_port(chain: Chain) -> PortAnswer | None:
    """A bare connect, and only to where the job's own connection goes, so that a proxy is not passed by."""
    end = chain.end
    if end.blocker not in ("request", "retrying"):
        return None
    if end.request:
        endpoint = end.request.name
    elif end.failing:
        endpoint = end.failing.endpoint
    else:
        return None
    url = urlsplit(endpoint.partition(" ")[2])
    port = url.port or (443 if url.scheme == "https" else 80)
    direct = [c for c in (end.kernel.connections if end.kernel else ()) if c.port == port]
    return tcp.accepts_connections(direct[0].address, port, _CONNECT_SECONDS) if direct else None


def _dead_children(traced: TracedProcess, children: tuple[int, ...], now: float, since: float) -> tuple[DeadChild, ...]:
    deaths = [death for death in list(traced.errors.deaths) if death.time >= since]
    found = [dead_child(traced.journals, death.pid, death.code, round(now - death.time, 1)) for death in deaths]
    # A parent that is blocked has not reaped it, and so has not heard of it.
    unreaped = ((pid, process.exit_code(pid)) for pid in children)
    return (*found, *(dead_child(traced.journals, pid, code) for pid, code in unreaped if code))


def _relevant_exceptions(traced: TracedProcess, now: float, since: float) -> list[PastException]:
    """Those since then, and that of a background rollout, which may fail long before anything polls for it."""
    everything = traced.errors.exceptions(now, 0.0)
    failed_for_good = {
        past.raised.tid: past.raised.time
        for past in everything
        if past.raised.fate == "phase" and traced.progress_of(past.raised.tid) < past.raised.time + _UNWINDING_SECONDS
    }
    is_polling = any(call.polling for call in traced.calls)
    starts = {tid: min(time, since) for tid, time in failed_for_good.items() if is_polling}
    return [past for past in everything if past.raised.time >= starts.get(past.raised.tid, since)]


def _is_idle_actor(pid: int, threads: tuple[ThreadStack, ...]) -> bool:
    return any(thread.tid == pid and is_idle_actor(thread.frames) for thread in threads)


def _awaits_a_library(task: Task) -> bool:
    """In an actor's call. An inference engine does the work in a process of its own, which it started long before."""
    awaiting = next((frame for frame in task.frames if "/asyncio/" not in frame.file), None)
    return bool(task.calls) and task.awaited and not task.remote and awaiting is not None and not is_users(awaiting)


def _relevant_calls(calls: tuple[Call, ...]) -> list[Call]:
    requests = [call for call in calls if call.kind == "request"]
    oldest = sorted(requests, key=lambda call: (not call.sent, call.start))[:_CALLS_KEPT]
    return [call for call in calls if call.kind != "request"] + oldest


def _open_call(call: Call, pid: int, now: float) -> OpenCall:
    lock = waits.file_lock(call.name, pid) if call.kind == "lock" else None
    callers = call.callers if call.kind == "request" else ()
    age = round(now - call.start, 1)
    return OpenCall(
        call.tid, call.kind, call.name, age, call.polling, call.timeout, call.sent, callers, lock, call.task
    )


def _looks_idle(pid: int) -> bool:
    return all(wait.kind in _IDLE_WAITS and wait.state != "stopped" for wait in waits.kernel_waits(pid, [pid]))
