"""Watching a job: a thread for each rank and one for the GPUs, so that a read that hangs delays nothing else."""

import contextlib
import functools
import importlib.metadata
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from grpo_trace import __version__, frameworks
from grpo_trace.console import describe_error, say
from grpo_trace.diagnosis.code import is_in_rollout_client, is_own, is_users, waits_for_ranks
from grpo_trace.sources.attach.job import NO_JOURNALS, Job, backend_of
from grpo_trace.sources.attach.sampler import ProcessSampler
from grpo_trace.sources.environment import settings_of
from grpo_trace.sources.library_waits import runs_a_task
from grpo_trace.sources.process_roles import JobProcess, ProcessScanner
from grpo_trace.sources.runtime_daemons import own_descendants
from grpo_trace_collectors import accelerators, host, process, waits
from grpo_trace_collectors.deadline import within
from grpo_trace_collectors.source_files import read_source
from grpo_trace_collectors.stacks.frames import working_directory
from grpo_trace_collectors.waits.channels import Channels
from grpo_trace_model import observations as seen
from grpo_trace_model.base import Unavailable
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.journal import Facts
from grpo_trace_model.observation import DEFAULT_ROLE
from grpo_trace_model.watch import FEWEST_SAMPLES, Watch, WatchedRank

USUAL_SECONDS = 10.0
_SHORTEST_GAP_SECONDS = 0.3
_GAP_FOR_EACH_WORKER = 0.08
_MOST_SAMPLES = 200
_LATE_SECONDS = 1.5
_FILES_SECONDS = 1.0
_GPU_SECONDS = 2.0
_RELATIVES_A_ROUND = 4
_PACKAGES = ("torch", *frameworks.DISTRIBUTIONS)


class _Watcher:
    def __init__(self, member: JobProcess) -> None:
        self._member, self._own = member, ProcessSampler(member.pid)
        self._relatives: dict[int, ProcessSampler] = {}
        self._has_sought_server = False

    def run(self, seconds: float, watchers: int) -> None:
        gap = min(max(_SHORTEST_GAP_SECONDS, seconds / _MOST_SAMPLES), seconds / 10)
        if self._member.worker:  # A node may have a hundred, each of which wakes now and then.
            gap = min(max(gap, watchers * _GAP_FOR_EACH_WORKER), seconds / (FEWEST_SAMPLES + 1))
        self._own.sample(is_rank=True)
        end = time.monotonic() + seconds
        # Apart, since finding and reading them can take long, and the rank itself must be seen often.
        relatives = _start(lambda: self._watch_relatives(gap, end))
        began = time.monotonic()
        while not self._own.has_ended and (began < end or len(self._own.sampled.samples) < FEWEST_SAMPLES):
            due = min(began + gap, end) if began < end else began + gap
            time.sleep(max(due - time.monotonic(), 0))
            began = time.monotonic()
            self._own.sample(is_rank=True)
        relatives.join()

    def _watch_relatives(self, gap: float, end: float) -> None:
        while not self._own.has_ended and time.monotonic() + gap < end:
            time.sleep(gap)
            if self._own.is_still() and not waits_for_ranks(self._own.threads[0].frames):
                self._sample_relatives(end)

    def result(self, now: float) -> WatchedRank:
        member, own = self._member, self._own.sampled
        relatives = [sampler.sampled for sampler in list(self._relatives.values())]
        identity = seen.ProcessSeen(
            time=now,
            pid=member.pid,
            role=member.role,
            command=own.command,
            rank=member.rank,
            world_size=member.world_size,
            probed=False,
            presumed=member.grounds == "command",
            variables=settings_of(member.environment),
            rank_role=member.rank_role,
            worker=member.worker,
            has_rank=member.has_rank,
        )
        address = [member.environment.get(name) for name in ("MASTER_ADDR", "MASTER_PORT")]
        facts = Facts(backend=backend_of(member.pid), master="{}:{}".format(*address) if all(address) else "")
        return WatchedRank(identity, facts, (own, *(each for each in relatives if each.samples or each.exit_code)))

    def _sample_relatives(self, until: float) -> None:
        """A rank can have 64 workers. Those at work are read every time, and the others in turn."""
        holders = (holder.pid for thread in self._own.threads for holder in thread.lock_holders)
        new = {*own_descendants(self._own.pid), *holders} - {*self._relatives, self._own.pid, os.getpid()}
        for pid in sorted(new, key=_looks_idle):
            self._relatives[pid] = ProcessSampler(pid)
        self._seek_server()
        alive = [sampler for sampler in self._relatives.values() if not sampler.has_ended]
        alive.sort(key=lambda sampler: sampler.last_read)
        at_work = [sampler for sampler in alive if any(runs_a_task(thread) for thread in sampler.threads)]
        others = [sampler for sampler in alive if sampler not in at_work]
        for sampler in (*at_work[:_RELATIVES_A_ROUND], *others[:_RELATIVES_A_ROUND]):
            if time.monotonic() < until:
                sampler.sample()

    def _seek_server(self) -> None:
        calls_one = any(is_in_rollout_client(thread.frames) for thread in self._own.threads)
        if self._has_sought_server or not calls_one:
            return
        self._has_sought_server = True
        for pid in Channels(self._member.pid).local_peers():
            peer = ProcessScanner(NO_JOURNALS, None).scan([pid]).get(pid)
            if peer and peer.role == "server":
                for part in (pid, *process.descendants(pid)):
                    self._relatives[part] = ProcessSampler(part, of_server=True)


def _looks_idle(pid: int) -> bool:
    """A worker that waits for work waits for its queue's lock, or polls the queue with a time limit."""
    found = waits.kernel_waits(pid, [pid])
    return all(wait.kind == "futex" or (wait.kind == "pipe" and not wait.untimed) for wait in found)


def watch(job: Job, seconds: float) -> Watch:
    began, watchers = time.time(), [_Watcher(member) for member in job.members]
    readings: list[seen.GpusFound | seen.GpuSample] = []
    _start(lambda: _read_gpus(job, readings.append, time.monotonic() + seconds))
    threads = [_start(functools.partial(watcher.run, seconds, len(watchers))) for watcher in watchers]
    deadline = time.monotonic() + max(seconds, USUAL_SECONDS) + _LATE_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    ranks = [watcher.result(began) for watcher in watchers]
    sources: dict[str, str] = {}
    with contextlib.suppress(OSError):  # The job's files may lie on the very mount that hangs.
        within(_FILES_SECONDS, lambda: _read_files(ranks, sources))
    node = seen.NodeStarted(
        time=began,
        job="attach",
        host=host.describe(),
        command=(process.name(job.top).command,),
        directory=working_directory(job.top),
        version=__version__,
        pid=job.top,
    )
    driver = next((reading for reading in readings if isinstance(reading, seen.GpusFound)), None)
    gpus = tuple(reading for reading in list(readings) if isinstance(reading, seen.GpuSample))
    return Watch(
        seconds, node, tuple(ranks), dict(sources), driver, gpus, job.exited, job.is_numbered_by_age, job.shortages
    )


def _start(work: Callable[[], None]) -> threading.Thread:
    def shielded() -> None:
        try:
            work()
        except Exception as error:  # noqa: BLE001  # what the other threads see still counts
            say(f"an internal error was contained: {describe_error(error)}")

    thread = threading.Thread(target=shielded, daemon=True)
    thread.start()
    return thread


def _read_gpus(job: Job, emit: Callable[[seen.GpusFound | seen.GpuSample], None], end: float) -> None:
    accelerator, gpus = accelerators.find()
    if isinstance(gpus, Unavailable):
        emit(seen.GpusFound(time=time.time(), driver=None, problem=gpus.detail or gpus.reason))
        return
    emit(seen.GpusFound(time=time.time(), driver=gpus.driver))
    ranks = {member.rank: member for member in job.members if member.rank is not None and member.has_rank}
    role = next((member.rank_role for member in ranks.values()), DEFAULT_ROLE)
    while time.monotonic() < end:
        states = gpus.read()
        used = {rank: _gpus_of(member, states, accelerator.visible_devices) for rank, member in ranks.items()}
        for gpu in states:
            users = sorted(rank for rank in ranks if gpu in used[rank] and ranks[rank].rank_role == role)
            emit(seen.GpuSample(time=time.time(), gpu=gpu, ranks=tuple(users), rank_role=role))
        time.sleep(_GPU_SECONDS)


def _gpus_of(member: JobProcess, gpus: Sequence[GpuState], visible_devices: str) -> list[GpuState]:
    """The driver lists no pids for a lost card, and in a container it may list the host's.

    A rank that uses NCCL is then taken to have its only visible card, or else the one at its local rank.
    """
    listed = [gpu for gpu in gpus if any(user.pid == member.pid for user in gpu.processes)]
    if listed or backend_of(member.pid) != "nccl":
        return listed
    visible = member.environment.get(visible_devices, ",".join(str(gpu.index) for gpu in gpus)).split(",")
    position = "0" if len(visible) == 1 else member.environment.get("LOCAL_RANK", "")
    if not position.isdecimal() or int(position) >= len(visible):
        return []
    name = visible[int(position)].strip()
    return [gpu for gpu in gpus if name and (name == str(gpu.index) or gpu.uuid.startswith(name))]


def _read_files(ranks: list[WatchedRank], sources: dict[str, str]) -> None:
    """Through the process's own root, which may be a container's."""
    for number, rank in enumerate(ranks):
        root = f"/proc/{rank.identity.pid}/root"
        samples = [sample for each in rank.processes for sample in each.samples]
        stacks = {stack for sample in samples for thread in sample.threads for stack in thread.stacks}
        frames = {frame for stack in stacks for frame in stack}
        innermost = filter(None, (next(filter(is_own, stack), None) for stack in stacks))
        for file in {frame.file for frame in (*filter(is_users, frames), *innermost)} - sources.keys():
            if text := read_source(root + file, _FILES_SECONDS):
                sources[file] = text
        if number == 0:
            versions = tuple(_versions(root, {frame.file for frame in frames}))
            ranks[0] = replace(rank, facts=replace(rank.facts, versions=versions))


def _versions(root: str, files: set[str]) -> Iterator[tuple[str, str]]:
    """Of the packages that are installed beside these files."""
    prefixes = {file.rpartition("-packages/")[0] for file in files} - {""}
    folders = [f"{root}{prefix}-packages" for prefix in prefixes]
    for name in _PACKAGES:
        package = next(iter(importlib.metadata.distributions(name=name, path=folders)), None)
        if package:
            yield name, package.version
