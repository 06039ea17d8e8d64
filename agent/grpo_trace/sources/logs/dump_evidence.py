"""Dumps of stacks and of the Flight Recorder, as the evidence that a sidecar sends of a quiet rank."""

import re
from collections.abc import Callable, Iterator, Sequence
from posixpath import basename

from msgspec.structs import replace

from grpo_trace.diagnosis.code import is_own, matches, waits_for_ranks
from grpo_trace.frameworks import LAUNCHER_FRAME
from grpo_trace.sources.library_waits import is_http
from grpo_trace.sources.logs.console_log import rank_in_name
from grpo_trace.sources.logs.load_limits import MOST_RANKS
from grpo_trace.sources.logs.recorder_dumps import RecorderDump
from grpo_trace.sources.logs.stack_dumps import StackDump
from grpo_trace.sources.stack_phases import phase_and_within
from grpo_trace_model.evidence import Evidence, OpenCall, ProcessEvidence
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import Heartbeat
from grpo_trace_model.stacks import ThreadStack

_NUMBER = re.compile(r"(?<!\d)(\d{1,5})\D*$")
_LOCAL_RANK = re.compile(r"--local[_-]rank[= ](\d{1,2})\b")
_TORCHRUN = re.compile(r"/torch/distributed/(elastic/agent/|run\.py)")
_WORKER = re.compile(
    r"/multiprocess(ing)?/(popen_fork|resource_tracker|forkserver)\.py|/_utils/worker\.py|/compile_worker/"
)
_HANDS_OFF = ("/threading.py", "/queue.py", "/queues.py", "/selectors.py", "/connection.py")


class DumpEvidence:
    def __init__(self, stacks: Sequence[StackDump], recorders: Sequence[RecorderDump]) -> None:
        self._workers = [dump for dump in stacks if _is_in(dump, _WORKER)]
        ranks = [dump for dump in stacks if not _is_in(dump, _WORKER) and not _is_launchers(dump)] or list(stacks)
        numbers = [_number_in_name(dump.source) for dump in recorders]
        if None in numbers:
            numbers = list(range(len(recorders)))
        self._recorders = {number or 0: dump for number, dump in zip(numbers, recorders, strict=True)}
        self._stacks: dict[int, list[StackDump]] = {}
        for rank, dump in zip(_numbered(ranks), ranks, strict=True):
            self._stacks.setdefault(rank, []).append(dump)
        self.are_ranks_guessed = any(rank_in_name(dump.source) is None for dump in ranks)
        self.ranks = sorted({*self._stacks, *self._recorders})
        pids = {rank: dumps[-1].pid for rank, dumps in self._stacks.items() if dumps[-1].pid}
        self.pids = pids if len(set(pids.values())) == len(pids) else {}
        """By rank. Dumps from several nodes may have one pid twice, and then none is used."""

    @property
    def world_size(self) -> int:
        groups = (group.ranks for dump in self._recorders.values() for group in dump.recorder.groups)
        highest = max((*self.ranks, *(max(ranks) for ranks in groups if ranks)), default=-1)
        needs_another = len(self.ranks) == 1 and not highest and self._may_wait(0)
        return min(highest + 1 + needs_another, MOST_RANKS)

    def observations(self, pid_of: Callable[[int], int], step: int | None) -> Iterator[Observation]:
        # With NCCL a rank that waits spins without the GIL, so one that is idle or holds it does not wait.
        has_culprit = any(not self._may_wait(rank) for rank in self._stacks)
        behind = self._behind()
        for rank in self.ranks:
            recorder = self._recorders[rank].recorder if rank in self._recorders else None
            waits = self._waits(rank) or (has_culprit and self._may_wait(rank) and recorder is None)
            processes = tuple(self._processes(rank, pid_of(rank), waits))
            collectives = recorder.progress if recorder else ()
            is_unclear = recorder is None and self._may_wait(rank) and not waits
            phase, within = phase_and_within(processes[0].threads[0].frames)
            yield Heartbeat(
                time=0.0,
                pid=pid_of(rank),
                silence=0.0,
                stands_still=not self._has_moved(rank) if rank in self._stacks else rank in behind,
                step=step,
                phase=phase,
                within=within,
                collectives=None if is_unclear else collectives,
            )
            yield Evidence(time=0.0, pid=pid_of(rank), processes=processes, recorder=recorder)

    def _behind(self) -> set[int]:
        """The ranks that have not finished a collective that some rank has begun."""
        progress = [(rank, one) for rank, dump in self._recorders.items() for one in dump.recorder.progress]
        furthest: dict[str, int] = {}
        for _, one in progress:
            if one.enqueued > one.completed:
                furthest[one.group] = max(furthest.get(one.group, 0), one.enqueued)
        unused = {rank for rank, dump in self._recorders.items() if furthest and not dump.recorder.progress}
        return unused | {rank for rank, one in progress if one.completed < furthest.get(one.group, 0)}

    def _waits(self, rank: int) -> bool:
        return any(dump.waits_for_device or waits_for_ranks(dump.main.frames) for dump in self._stacks.get(rank, ()))

    def _may_wait(self, rank: int) -> bool:
        mains = [dump.main for dump in self._stacks.get(rank, ())]
        spins = any(main.active and not main.holds_gil and not is_http(main.frames) for main in mains)
        return spins or self._waits(rank)

    def _has_moved(self, rank: int) -> bool:
        """Of a process that was dumped more than once."""
        places = (next(filter(is_own, dump.main.frames), None) for dump in self._stacks[rank])
        return len({(basename(frame.file), frame.line) for frame in places if frame}) > 1

    def _processes(self, rank: int, pid: int, waits: bool) -> Iterator[ProcessEvidence]:
        if rank not in self._stacks:
            yield ProcessEvidence(pid, threads=(ThreadStack(pid, self._recorders[rank].frames),))
            return
        # JSON has whole paths.
        dump = max(self._stacks[rank], key=lambda dump: any(frame.file[:1] == "/" for frame in dump.main.frames))
        children = [child for child in self._workers if child.pid and child.parent and child.parent == dump.pid]
        yield _evidence(dump, pid, waits, tuple(child.pid or 0 for child in children))
        yield from (_evidence(child, child.pid or 0, False, ()) for child in children)


def _evidence(dump: StackDump, pid: int, waits: bool, children: tuple[int, ...]) -> ProcessEvidence:
    main = dump.main
    others = [thread for thread in dump.threads if thread is not main]
    threads = (replace(main, tid=pid), *(replace(t, tid=t.tid or index) for index, t in enumerate(others, 1)))
    requests = (OpenCall(thread.tid, "request", "", 0.0) for thread in threads if is_http(thread.frames))
    collective = (OpenCall(pid, "collective", "", 0.0),) if waits else ()
    hands_off = bool(main.frames) and main.frames[0].file.endswith(_HANDS_OFF)
    return ProcessEvidence(
        pid,
        "python",
        threads=threads,
        calls=(*requests, *collective),
        helpers=tuple(t.tid for t in threads[1:] if hands_off and any(map(is_own, t.frames))),
        helper_children=children if hands_off else (),
    )


def _is_launchers(dump: StackDump) -> bool:
    is_torchrun = _is_in(dump, _TORCHRUN)
    return is_torchrun or any(matches(LAUNCHER_FRAME, frame) for frame in dump.main.frames)


def _is_in(dump: StackDump, place: re.Pattern[str]) -> bool:
    return any(place.search(frame.file) for frame in dump.main.frames)


def _number_in_name(source: str) -> int | None:
    return _number(_NUMBER, basename(source).partition(".bz2")[0])


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[1]) if found else None


def _numbered(dumps: Sequence[StackDump]) -> list[int]:
    """By `rank` in the file's name, by the command, by a number in the name, or in the order in which they started."""
    ways = (
        [rank_in_name(dump.source) for dump in dumps],
        [_number(_LOCAL_RANK, dump.command) for dump in dumps],
        [_number_in_name(dump.source) for dump in dumps],
    )
    # A dump without a pid is a process of its own.
    processes = [(dump.pid or 0, 0 if dump.pid else index) for index, dump in enumerate(dumps)]
    for way in ways:
        numbers = [number for number in way if number is not None]
        is_whole = len(numbers) == len(dumps) and len(set(zip(numbers, processes, strict=True))) == len(set(numbers))
        # Other numbers in names are pids, or count from 1.
        if is_whole and (way is not ways[-1] or 0 in numbers or (len(set(numbers)) == 1 and numbers[0] < 8)):
            return numbers
    order = {process: rank for rank, process in enumerate(sorted(set(processes)))}
    return [order[process] for process in processes]
