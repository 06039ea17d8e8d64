"""Which processes of the job are ranks, launchers and servers.

`RANK` alone proves nothing: children inherit it, and schedulers set it for a whole node. A rank is a Python process
that a launcher gave `RANK` and `LOCAL_RANK` of its own, or one that has joined a process group or begun to train.
"""

import contextlib
import os
import re
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from os.path import basename
from pathlib import Path
from typing import Literal

import psutil

from grpo_trace import frameworks
from grpo_trace.sources.workers import Announcements, Numbers
from grpo_trace.sources.worlds import Claim, Worlds, claim_of, role_without_a_world
from grpo_trace_collectors import process
from grpo_trace_collectors.journal import read_facts, read_state
from grpo_trace_model.journal import JournalState
from grpo_trace_model.observation import DEFAULT_ROLE
from grpo_trace_model.workers import Worker
from grpo_trace_probe.cluster_files import INNER_SUPERVISOR_MARK

_TORCHRUN = re.compile(r"(^|/)torchrun$|^torch\.distributed\.(run|launch)$")
_PLACE = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID")

ProcessKind = Literal["rank", "launcher", "server", "other"]
Grounds = Literal["", "command", "trains", "group", "launcher"]
Announced = Callable[[Container[int]], Sequence[int]]
"""Gives the pids that have announced themselves, apart from those that are known."""
_STRENGTH: tuple[Grounds, ...] = ("", "command", "trains", "group", "launcher")


@dataclass(frozen=True)
class JobProcess:
    pid: int
    role: ProcessKind
    ancestors: tuple[int, ...]
    has_journal: bool
    environment: Mapping[str, str] = field(default_factory=dict, compare=False)
    rank: int | None = None
    world_size: int | None = None
    grounds: Grounds = ""
    """Why it is taken for a rank."""
    is_settled: bool = False
    """Nothing below it can be a rank."""
    rank_role: str = DEFAULT_ROLE
    program: str = ""
    is_announced: bool = False
    """It does not descend from the command or from its orphans, so it is watched but never ended."""
    worker: Worker | None = None
    has_rank: bool = True
    """False for a driver or a worker that is in no world. `rank` then only numbers it within its role."""


class ProcessScanner:
    """Without `worlds` every rank is of one role, and a second process with a rank's number is no rank."""

    def __init__(
        self, journals: Path, command_pid: int | None, worlds: Worlds | None = None, numbers: Numbers | None = None
    ) -> None:
        self._worlds, self._numbers = worlds, numbers or Numbers({})
        self._announcements = Announcements(journals)
        self._claims: dict[Hashable, Claim] = {}
        self._journals = journals
        self._command_pid = command_pid
        self._demoted: set[int] = set()
        self._ranks: set[int] = set()

    def scan(self, tops: Iterable[int], announced: Announced = lambda known: ()) -> dict[int, JobProcess]:
        """Walks down from `tops`, and adds the ranks that have announced themselves from elsewhere."""
        members = {member.pid: member for top in tops for member in self._walk(top, (), None)}
        for member in filter(self._is_a_dead_ranks_child, list(members.values())):
            members[member.pid] = _unranked(member, "other")
        outside = announced(members)
        known = {*members, *outside}
        not_ranks = {pid for pid, member in members.items() if member.is_settled and member.role != "rank"}
        # What runs below a server or another grpo-trace is left alone. So is all below a rank but its workers.
        for top in outside:
            worker = self._announcements.facts_of(top).worker
            if top not in members and not _descends_from(
                top, not_ranks if worker and worker.kind != "driver" else known
            ):
                members |= {member.pid: replace(member, is_announced=True) for member in self._walk(top, (), None)}
        for pid in self._announcements.missed(members):
            dead = JobProcess(
                pid, "other", (), True, is_announced=True, worker=self._announcements.facts_of(pid).worker
            )
            members[pid] = self._as_worker(dead, read_state(self._journals, pid) or JournalState(started=0.0), None)
        self._demote_wrappers(members)
        if self._worlds:
            self._assign_roles(members, self._worlds)
        self._keep_one_holder_of_each_rank(members)
        self._number_the_rankless(members)
        self._ranks = {pid for pid, member in members.items() if member.role == "rank"}
        return members

    def _demote_wrappers(self, members: dict[int, JobProcess]) -> None:
        """A process that passed for a rank is a launcher once it has started one."""
        command = members.get(self._command_pid or 0)
        for member in members.values():
            is_part_of_a_job = member.role != "other" or is_inner_supervisor(self._journals, member.pid)
            for above in (members[pid] for pid in member.ancestors if members[pid].role == "rank"):
                is_its_rank = member.role == "rank" and not (member.worker or above.worker)
                if is_its_rank or (is_part_of_a_job and above.grounds == "command"):
                    self._demoted.add(above.pid)
            if member.is_announced and member.rank == 0 and command and command.grounds == "command":
                self._demoted.add(command.pid)
        self._demoted &= {pid for pid, member in members.items() if member.worker is None}
        for pid in self._demoted:
            members[pid] = _unranked(members[pid], "launcher")

    def _assign_roles(self, members: dict[int, JobProcess], worlds: Worlds) -> None:
        earlier, self._claims = self._claims, {}
        claims = {}
        for pid, member in members.items():
            if member.rank is None:
                continue
            announced = self._announcements.facts_of(pid)
            # Joining a process group shows its rendezvous.
            key = pid, member.rank, member.is_settled, announced.role, announced.master, member.worker
            claim = earlier.get(key)
            if claim is None:
                claim = claim_of(member.rank, read_facts(self._journals, pid), member.environment, member.program)
            self._claims[key] = claim
            if claim.role or (claim.has_rendezvous and member.world_size != 1):
                claims[pid] = claim
        for pid, role in worlds.assign(claims).items():
            members[pid] = replace(members[pid], rank_role=role)
        # A lone process that names no role is a rank only while no world has a rank 0.
        if any(claim.rank == 0 and members[pid].rank_role != DEFAULT_ROLE for pid, claim in claims.items()):
            for pid, member in members.items():
                if member.world_size == 1 and pid not in claims:
                    members[pid] = _unranked(member, "other")

    @staticmethod
    def _keep_one_holder_of_each_rank(members: dict[int, JobProcess]) -> None:
        """A lone program with a process group of its own, such as a scorer's model, has a rank 0 too."""
        taken = set()
        ranks = [member for member in members.values() if member.rank is not None]
        for member in sorted(ranks, key=lambda member: -_STRENGTH.index(member.grounds)):
            if (member.rank_role, member.rank) in taken:
                members[member.pid] = _unranked(member, "other")
            taken.add((member.rank_role, member.rank))

    def _number_the_rankless(self, members: dict[int, JobProcess]) -> None:
        """That includes an actor that has only inherited its creator's `RANK`."""
        worlds = {member.rank_role for member in members.values() if member.rank is not None}
        rankless = (pid for pid, member in members.items() if member.worker and member.rank is None)
        roles = {pid: role_without_a_world(self._announcements.facts_of(pid), worlds) for pid in rankless}
        for pid, (role, number) in self._numbers.assign(roles).items():
            members[pid] = replace(members[pid], role="rank", rank=number, rank_role=role, has_rank=False)

    def _is_a_dead_ranks_child(self, member: JobProcess) -> bool:
        """A worker has its rank's command and variables, and once it is orphaned no parent shows whose they are."""
        is_orphan = not member.ancestors and self._command_pid not in (None, member.pid)
        is_new_rank = member.role == "rank" and member.worker is None and member.pid not in self._ranks
        return is_orphan and is_new_rank and not member.is_settled

    def _walk(self, pid: int, ancestors: tuple[int, ...], rank_above: JobProcess | None) -> Iterator[JobProcess]:
        member = self._classify(pid, ancestors, rank_above)
        if member is None:
            return
        yield member
        if not member.is_settled:
            is_driver = member.worker is not None and member.worker.kind == "driver" and member.rank is None
            above = member if member.role == "rank" and member.grounds != "command" and not is_driver else rank_above
            for child in process.children(pid):
                yield from self._walk(child, (*ancestors, pid), above)

    def _classify(self, pid: int, ancestors: tuple[int, ...], above: JobProcess | None) -> JobProcess | None:
        try:
            found = psutil.Process(pid)
            words, environment = found.cmdline(), self._environment(found)
        except (psutil.Error, OSError):
            return None
        if not words:  # it is between two programs, or dead
            return None
        state = read_state(self._journals, pid)
        program = program_of(words)
        member = JobProcess(pid, "other", ancestors, state is not None, environment, program=program)
        if is_inner_supervisor(self._journals, pid):
            return replace(member, is_settled=True)
        if frameworks.SERVER_PROGRAM.search(program) or (state and state.serves):
            return replace(member, role="server", is_settled=True)
        if state and (worker := self._announcements.facts_of(pid).worker):
            return self._as_worker(replace(member, worker=worker), state, above)
        if state and state.rank is None and frameworks.RUNTIME_WORKER.search(program):
            return member  # It has run nothing of the job's yet.
        # With `--start-method fork`, a rank has torchrun's command line.
        if is_launcher(words) and not (state and state.rank is not None):
            return replace(member, role="launcher")
        if state is None and "python" not in basename(words[0]):
            return member
        return self._as_rank(member, state or JournalState(started=0.0), above)

    def _environment(self, found: psutil.Process) -> Mapping[str, str]:
        """A process that forbids ptrace hides its environment too, but its probe has noted the rank it was given."""
        try:
            return found.environ()
        except psutil.AccessDenied:
            rank = read_facts(self._journals, found.pid).given_rank
            return {} if rank is None else {"RANK": str(rank), "LOCAL_RANK": ""}

    def _as_worker(self, member: JobProcess, state: JournalState, above: JobProcess | None) -> JobProcess:
        """Without a rank, where it is in no world."""
        worker, member = member.worker, replace(member, role="rank")
        assert worker
        if state.rank is not None and (state.world_size != 1 or worker.rank is not None):
            return replace(member, rank=state.rank, world_size=state.world_size, grounds="launcher", is_settled=True)
        if worker.rank is not None:
            return replace(member, rank=worker.rank, world_size=worker.world_size, grounds="group")
        if worker.kind == "driver" and (given := self._as_rank(member, state, above)).grounds == "launcher":
            return given
        return member

    def _as_rank(self, member: JobProcess, state: JournalState, above: JobProcess | None) -> JobProcess:
        environment = member.environment
        given, world_size = _number(environment, "RANK"), _number(environment, "WORLD_SIZE")
        is_own = above is None or any(environment.get(name) != above.environment.get(name) for name in _PLACE)
        is_worker = given is not None and "LOCAL_RANK" in environment and is_own
        # A wrapper script may start the real worker, which alone joins the group that the wrapper was meant for.
        is_free = above is None or above.rank == state.rank or above.grounds == "trains"
        rank = replace(member, role="rank", rank=0, world_size=1)
        if state.rank is not None and (is_worker or is_free):
            grounds: Grounds = "launcher" if is_worker or above else "group"
            return replace(rank, rank=state.rank, world_size=state.world_size, grounds=grounds, is_settled=True)
        if is_worker:
            return replace(rank, rank=given, world_size=world_size, grounds="launcher", is_settled=state.trains)
        if above is None and (state.trains or frameworks.TRAINER_PROGRAM.search(member.program)):
            return replace(rank, grounds="trains", is_settled=bool(state.step))
        return replace(rank, grounds="command") if member.pid == self._command_pid else member


def is_inner_supervisor(journals: Path, pid: int) -> bool:
    return os.path.islink(journals / f"{pid}{INNER_SUPERVISOR_MARK}")


def restarts_left(environment: Mapping[str, str]) -> int:
    most, used = (_number(environment, f"TORCHELASTIC_{name}") or 0 for name in ("MAX_RESTARTS", "RESTART_COUNT"))
    return max(most - used, 0)


def is_launcher(words: list[str]) -> bool:
    program = program_of(words)
    return bool(_TORCHRUN.search(program) or frameworks.LAUNCHER_PROGRAM.search(program))


def _unranked(member: JobProcess, role: ProcessKind) -> JobProcess:
    return replace(member, role=role, rank=None, world_size=None, grounds="", rank_role=DEFAULT_ROLE)


def _descends_from(pid: int, others: Container[int]) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(parent.pid in others for parent in psutil.Process(pid).parents())
    return False


def program_of(words: Sequence[str]) -> str:
    """The script or module that an interpreter runs, or else the executable."""
    if "python" not in basename(words[0]):
        return words[0]
    arguments = (word for before, word in pairwise(words) if before not in ("-W", "-X"))
    return next((word for word in arguments if not word.startswith("-") or word == "-c"), "")


def _number(environment: Mapping[str, str], name: str) -> int | None:
    value = environment.get(name, "")
    return int(value) if value.isdecimal() else None
