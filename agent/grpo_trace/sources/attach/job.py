"""From any process of a job to its ranks, and to no other job's."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from grpo_trace import frameworks
from grpo_trace.errors import GrpoTraceError
from grpo_trace.sources.process_roles import JobProcess, ProcessScanner, is_launcher
from grpo_trace_collectors import process, procfs
from grpo_trace_model.clusters import Shortage

NO_JOURNALS = Path(os.devnull)
_JOB = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "TORCHELASTIC_RUN_ID")
_BACKEND_THREAD = re.compile(r"(?:pt_)?(nccl|gloo)", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    top: int
    members: tuple[JobProcess, ...]
    """Its ranks on this node or, while it has none, its first process."""
    is_numbered_by_age: bool = False
    """The ranks got their numbers after they started, which does not show from outside."""
    shortages: tuple[Shortage, ...] = ()

    @property
    def exited(self) -> tuple[int, ...]:
        """torchrun says how many ranks a node has, and ends them all if one fails."""
        first = self.members[0]
        local, count = (first.environment.get(name, "") for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))
        if first.rank is None or first.worker or not (local.isdecimal() and count.isdecimal()):
            return ()
        expected = range(first.rank - int(local), first.rank - int(local) + int(count))
        return tuple(sorted(set(expected) - {member.rank for member in self.members}))


def find_job(pid: int) -> Job:
    pid = process_of(pid)
    ranks_below = {} if _rank_variables(pid) else _given_ranks(pid)
    if ranks_below:
        pid = _one_job(pid, ranks_below)
    variables = _rank_variables(pid)
    return _job_of_a_rank(pid, variables) if variables else _job_without_launcher(pid)


def backend_of(pid: int) -> str:
    """torch names the threads of a process group after its backend. Empty before the process has joined one."""
    names: set[str] = set()
    with contextlib.suppress(OSError):
        for tid in procfs.threads(pid):
            with contextlib.suppress(OSError):
                names.update(_BACKEND_THREAD.findall(procfs.stat(pid, tid).name.lower()))
    return max(names, default="")


def is_python(pid: int) -> bool:
    """By its executable, since vLLM and Ray rename their processes."""
    with contextlib.suppress(OSError):
        return "python" in os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return "python" in process.name(pid).command.partition(" ")[0]


def process_of(tid: int) -> int:
    """htop shows the ids of threads as it does those of processes."""
    try:
        pid = int(procfs.table(f"/proc/{tid}/status")["Tgid"])
        if procfs.stat(pid).state == "dead":
            raise GrpoTraceError(f"process {pid} has ended; for its log, try grpo-trace explain")
    except OSError:
        raise GrpoTraceError(
            f"there is no process {tid} here; in a container, use the pid that ps shows there, not the GPU tool's"
        ) from None
    return pid


def _job_of_a_rank(pid: int, variables: tuple[str, ...]) -> Job:
    """Ranks may hang under a wrapper each, as Slurm's do, so the search widens until it meets a launcher."""
    while (parent := parent_of(pid)) and _rank_variables(parent) == variables:
        pid = parent
    top, job = parent_of(pid) or pid, variables[1:]
    while True:
        given = [rank for rank, other in _given_ranks(top).items() if other[1:] == job] or [pid]
        members = ProcessScanner(NO_JOURNALS, None).scan([pid, *given])
        ranks = [_innermost(member) for member in members.values() if member.role == "rank"]
        is_whole = bool(ranks) and len(ranks) == ranks[0].world_size
        # Without an address, nothing but a common parent says that two ranks belong together.
        if is_whole or is_launcher(words_of(top)) or not variables[2] or not parent_of(top):
            break
        top = parent_of(top)
    return Job(top, tuple(sorted(ranks, key=lambda rank: rank.rank or 0))) if ranks else _job_without_launcher(pid)


def _innermost(rank: JobProcess) -> JobProcess:
    """A wrapper script may start the real worker, which alone joins the group."""
    joined = next((pid for pid in (rank.pid, *process.descendants(rank.pid)) if backend_of(pid)), rank.pid)
    return replace(rank, pid=joined)


def _job_without_launcher(pid: int) -> Job:
    while (parent := parent_of(pid)) and is_python(parent) and _is_worker_of(pid, parent):
        pid = parent
    family = [member for member in (pid, *process.descendants(pid)) if member != os.getpid() and is_python(member)]
    programs = [member for member in family if member == pid or not _descends_from(member, family)]
    if not programs:
        raise GrpoTraceError(f"process {pid} ({process.name(pid).command}) is not Python, and has started none")
    top = _one_job(pid, {program: ("", str(program)) for program in programs})
    members = ProcessScanner(NO_JOURNALS, top).scan([top])
    if top not in members:
        raise GrpoTraceError(f"process {top} has ended")
    joined = [member for member in members.values() if backend_of(member.pid)]
    if len(joined) > 1:
        numbered = (
            replace(m, role="rank", rank=n, world_size=len(joined), grounds="group") for n, m in enumerate(joined)
        )
        return Job(top, tuple(numbered), is_numbered_by_age=True)
    return Job(top, (next((member for member in members.values() if member.role == "rank"), members[top]),))


def _one_job(pid: int, by_pid: Mapping[int, tuple[str, ...]]) -> int:
    """A shell may have started several."""
    jobs: dict[object, int] = {}
    for member, variables in by_pid.items():
        launcher = parent_of(member) if is_launcher(words_of(parent_of(member))) else None
        jobs.setdefault((launcher, variables[1:]), member)
    if len(jobs) > 1:
        choices = "; ".join(f"{member} ({process.name(member).command})" for member in list(jobs.values())[:5])
        raise GrpoTraceError(f"process {pid} has started {len(jobs)} jobs; give a pid of one: {choices}")
    return next(iter(jobs.values()))


def _given_ranks(top: int) -> dict[int, tuple[str, ...]]:
    """The topmost processes below `top` that were given a rank."""
    found = {}
    for child in process.children(top):
        variables = _rank_variables(child)
        found.update({child: variables} if variables else _given_ranks(child))
    return found


def _rank_variables(pid: int) -> tuple[str, ...] | None:
    """Its rank, and then what tells its job from others. A launcher may inherit a scheduler's rank for the node."""
    with contextlib.suppress(psutil.Error, OSError):
        environment = psutil.Process(pid).environ()
        if "RANK" in environment and "LOCAL_RANK" in environment and not _launches(pid):
            return tuple(environment.get(name, "") for name in ("RANK", *_JOB))
    return None


def _launches(pid: int) -> bool:
    return is_launcher(words_of(pid)) or (not is_python(pid) and any(map(_launches, process.children(pid))))


def _is_worker_of(pid: int, parent: int) -> bool:
    words, above = words_of(pid), words_of(parent)
    is_part = "multiprocess" in " ".join(words) or bool(frameworks.WORKER_PROGRAM.search(words[0]))
    return is_part or words == above or is_launcher(above) or bool(backend_of(parent))


def _descends_from(pid: int, others: list[int]) -> bool:
    parent = parent_of(pid)
    return bool(parent) and (parent in others or _descends_from(parent, others))


def parent_of(pid: int) -> int:
    with contextlib.suppress(OSError):
        return procfs.stat(pid).parent
    return 0


def words_of(pid: int) -> list[str]:
    with contextlib.suppress(psutil.Error, OSError):
        return psutil.Process(pid).cmdline() or [""]
    return [""]
