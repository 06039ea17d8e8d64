"""The job's processes over time: who is a rank, in which attempt, and what the launchers know of their ends."""

import contextlib
import os
from collections.abc import Callable, Iterable

import msgspec

from grpo_trace.agent.supervisor.nesting import inner_run_dirs
from grpo_trace.agent.supervisor.process_trees import ProcessTrees
from grpo_trace.frameworks import RUNTIME_WORKER
from grpo_trace.sources.environment import settings_of
from grpo_trace.sources.process_roles import JobProcess, ProcessScanner, is_launcher, restarts_left
from grpo_trace.sources.run_settings import Runtime
from grpo_trace.sources.sidecar.events import EventReader
from grpo_trace.sources.sidecar.traced_process import TracedProcess
from grpo_trace.sources.workers import Numbers
from grpo_trace.sources.worlds import Worlds
from grpo_trace_collectors import process
from grpo_trace_collectors.journal import read_facts, read_state
from grpo_trace_model import observations as seen
from grpo_trace_model.journal import ChildExited, Facts
from grpo_trace_model.observation import DEFAULT_ROLE, Observation, RankId
from grpo_trace_probe.integrations.known_options import PROCESS_TITLE

_PROBE_GRACE_SECONDS = 3
_STARTING_SECONDS = 30
_STARTING_SCAN_SECONDS = 0.2
_SETTLED_SCAN_SECONDS = 1.0
_FULL_SCAN_SECONDS = 5.0
# A dead worker's files tell where it died, once its parent has noticed.
_SWEEP_SECONDS = 30


class RankDiscovery:
    def __init__(
        self, runtime: Runtime, emit: Callable[[Observation], None], known: Iterable[seen.ProcessSeen], attempt: int = 0
    ) -> None:
        """For one launch of the command, whose first attempt is `attempt`."""
        self._runtime, self._settings, self._emit = runtime, runtime.settings, emit
        self._trees = ProcessTrees(runtime, self._settings)
        self.seen = {process.pid: process for process in known if process.attempt >= attempt}
        self._attempt = max((process.attempt for process in self.seen.values()), default=attempt)
        ranks = sorted((each for each in self.seen.values() if each.rank is not None), key=lambda each: each.attempt)
        self._role_attempts = {each.rank_role: each.attempt for each in ranks}
        self._worlds = Worlds({each.pid: each.rank_role for each in ranks if each.has_rank})
        numbers = Numbers({each.pid: RankId(each.rank_role, each.rank or 0) for each in ranks if not each.has_rank})
        self._scanner = ProcessScanner(runtime.journals, self._settings.job_pid, self._worlds, numbers)
        self._roles_started: dict[int, str] = {}
        """By the pid of their launcher."""
        self._alive: dict[int, JobProcess] = {}
        self._first_seen: dict[int, float] = {}
        self._launchers: dict[int, tuple[TracedProcess, EventReader]] = {}
        self._next_scan = self._next_sweep = self._last_scan = self._last_change = 0.0
        self._folder_changed: int | None = None
        self._files_of_the_dead: set[str] = set()

    @property
    def live_ranks(self) -> list[seen.ProcessSeen]:
        return [self.seen[pid] for pid, member in self._alive.items() if member.role == "rank"]

    def tick(self, now: float, force: bool = False) -> None:
        if now < self._next_scan and not force:
            return
        if force or self._may_have_changed(now):
            self._scan(now)
        self._correct_a_presumed_rank()
        self._read_launchers(now)
        ranks = [member for member in self._alive.values() if member.role == "rank"]
        ages = (now - self._first_seen[member.pid] for member in ranks if not _announces_changes(member))
        starting = any(age <= _STARTING_SECONDS for age in ages)
        self._next_scan = now + (_STARTING_SCAN_SECONDS if starting or not ranks else _SETTLED_SCAN_SECONDS)
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._sweep()

    def _may_have_changed(self, now: float) -> bool:
        """Among ranks that train, a new process shows by its files. One without a probe waits for the full scan."""
        before, self._folder_changed = self._folder_changed, None
        with contextlib.suppress(OSError):
            self._folder_changed = self._runtime.journals.stat().st_mtime_ns
        if before != self._folder_changed:
            self._last_change = now
        ranks = [member for member in self._alive.values() if member.role == "rank"]
        if not ranks or not all(map(_announces_changes, ranks)):
            return True
        if now - self._last_change <= _PROBE_GRACE_SECONDS or now - self._last_scan >= _FULL_SCAN_SECONDS:
            return True
        return "dead" in map(process.state, self._alive)

    def _scan(self, now: float) -> None:
        settings, self._last_scan = self._settings, now
        self._alive = self._scanner.scan(self._trees.tops(), self._trees.announced)
        self._first_seen = {pid: self._first_seen.get(pid, now) for pid in self._alive}
        above_ranks = {pid for member in self._alive.values() if member.role == "rank" for pid in member.ancestors}
        # Demotions and changes of role first, so that a rank's number is free when its new holder is reported.
        for member in sorted(self._alive.values(), key=lambda each: (each.role == "rank", not self._has_moved(each))):
            pid = member.pid
            if member.role != "other" or pid in self.seen or pid in above_ranks or pid == settings.job_pid:
                self._report(member, probed=member.has_journal or now - self._first_seen[pid] < _PROBE_GRACE_SECONDS)
        if self._are_all_workers_unprobed():
            self._emit(seen.Notice(time=settings.clock(), topic="no_probe_in_worker", detail=""))
        if settings.job_pid not in self.seen and (self._runtime.journals / f"{settings.job_pid}.journal").exists():
            self._report_dead_process(settings.job_pid, None if is_launcher(settings.command) else 0, presumed=True)

    def _are_all_workers_unprobed(self) -> bool:
        """A worker sets its title long after the probe would have started. On a cluster its journal is the job's."""
        members = self._alive.values()
        if any(each.has_journal for each in members) or any(each.worker for each in self.seen.values()):
            return False
        has_workers = any(RUNTIME_WORKER.search(each.program) and PROCESS_TITLE.match(each.program) for each in members)
        return has_workers and not inner_run_dirs(self._runtime.journals)

    def _has_moved(self, member: JobProcess) -> bool:
        before = self.seen.get(member.pid)
        return before is not None and before.rank is not None and before.rank_role != member.rank_role

    def _correct_a_presumed_rank(self) -> None:
        """The command passed for rank 0, but had started ranks that came and went between two scans."""
        command, journals = self.seen.get(self._settings.job_pid), self._runtime.journals
        if command and command.presumed and command.pid not in self._alive:
            with contextlib.closing(TracedProcess(journals, command.pid)) as traced:
                children = [event.pid for event in traced.read() if isinstance(event, ChildExited)]
            if any(read_facts(journals, pid).given_rank is not None for pid in children):
                self._report_dead_process(command.pid, None)

    def _report(self, member: JobProcess, probed: bool) -> None:
        before = self.seen.get(member.pid)
        is_same = before is not None and _place_of(before) == _place_of(member)
        if before and is_same:
            command, attempt = before.command, before.attempt
        elif member.worker and not self._follows_another_actor(member):
            self._begin_attempt_at_a_new_driver(member)
            command, attempt = (
                process.name(member.pid).command,
                self._role_attempts.get(member.rank_role, self._attempt),
            )
            self._role_attempts[member.rank_role] = attempt
        else:
            command = process.name(member.pid).command
            attempt = self._attempt_of(member.pid, member.rank_role, member.rank, member.environment.get("LOCAL_RANK"))
        if member.role == "rank" and member.ancestors:
            self._roles_started[member.ancestors[-1]] = member.rank_role
        found = seen.ProcessSeen(
            time=before.time if before else 0.0,
            pid=member.pid,
            role=member.role,
            command=command,
            rank=member.rank,
            world_size=member.world_size,
            attempt=attempt,
            restarts_left=restarts_left(member.environment),
            probed=probed,
            presumed=member.grounds == "command",
            variables=settings_of(member.environment) if member.role == "rank" and member.has_rank else (),
            rank_role=member.rank_role,
            worker=member.worker,
            has_rank=member.has_rank,
        )
        if found != before:
            if not member.is_announced:
                self._trees.remember(member.pid)
            self._publish(found)
            if member.role == "rank" and not probed:
                self._emit(seen.Notice(time=self._settings.clock(), topic="no_probe", detail=f"rank {member.rank}"))

    def _begin_attempt_at_a_new_driver(self, member: JobProcess) -> None:
        """A script's next job has its own workers, and is not judged by the failure of the last."""
        if member.worker is None or member.worker.kind != "driver":
            return
        earlier = [each for each in self.seen.values() if each.worker and each.worker.kind == "driver"]
        are_gone = all(each.pid not in self._alive for each in earlier)
        if are_gone and any(each.attempt == self._attempt for each in earlier):
            self._attempt += 1
            self._role_attempts.clear()

    def _follows_another_actor(self, member: JobProcess) -> bool:
        """A restart of one actor begins no attempt, since its peers go on. A new group of ranks does."""
        if not (member.has_rank and member.worker):
            return False
        workers = (each.worker for each in self.seen.values() if each.worker and each.pid != member.pid)
        return not (member.worker.actor_id and any(each.actor_id == member.worker.actor_id for each in workers))

    def _report_dead_process(
        self, pid: int, rank: int | None, presumed: bool = False, rank_role: str = DEFAULT_ROLE
    ) -> None:
        """It came and went between two scans, and has left its journal."""
        found = seen.ProcessSeen(time=0.0, pid=pid, role="launcher" if rank is None else "rank", command="", rank=rank)
        attempt = self._attempt_of(pid, rank_role, rank)
        self._publish(msgspec.structs.replace(found, attempt=attempt, presumed=presumed, rank_role=rank_role))

    def _publish(self, found: seen.ProcessSeen) -> None:
        self.seen[found.pid] = found = msgspec.structs.replace(found, time=self._settings.clock())
        self._emit(found)
        if found.rank is None and found.pid not in self._launchers:
            traced = TracedProcess(self._runtime.journals, found.pid)
            self._launchers[found.pid] = traced, EventReader(traced, self._settings.clock, Facts(), 0.0)

    def _attempt_of(self, pid: int, role: str, rank: int | None, local_rank: str | None = None) -> int:
        """A number that is taken again begins the next attempt: an elastic restart, or a script's next job."""
        if rank is None:
            return self._attempt
        attempt = self._role_attempts.get(role, self._attempt)

        def had_it(other: seen.ProcessSeen) -> bool:
            # At a restart the nodes may swap their global ranks.
            had_its_place = other.pid not in self._alive and ("LOCAL_RANK", local_rank) in other.variables
            return other.pid != pid and other.has_rank and (other.rank == rank or had_its_place)

        if any(had_it(other) for other in self.seen.values() if (other.rank_role, other.attempt) == (role, attempt)):
            # Roles that restart together share the new number.
            attempt = self._attempt = max(self._attempt, attempt + 1)
        self._role_attempts[role] = attempt
        return attempt

    def _read_launchers(self, now: float) -> None:
        for pid, (traced, events) in list(self._launchers.items()):
            for event in traced.read():
                for observation in events.observations(event, now):
                    self._emit(observation)
                if isinstance(event, ChildExited):
                    self._child_exited(event, self.seen[pid])
            if pid not in self._alive and not os.path.exists(f"/proc/{pid}"):
                traced.close()
                del self._launchers[pid]

    def _child_exited(self, event: ChildExited, parent: seen.ProcessSeen) -> None:
        journals = self._runtime.journals
        if event.pid not in self.seen and event.code and parent.role == "launcher" and read_state(journals, event.pid):
            rank = read_facts(journals, event.pid).given_rank
            role = DEFAULT_ROLE if rank is None else self._roles_started.get(parent.pid) or self._worlds.free_role(rank)
            self._report_dead_process(event.pid, rank, rank_role=role)
        if event.pid in self.seen:
            self._emit(seen.ProcessEnded(time=self._settings.clock(event.time), pid=event.pid, code=event.code))

    def _sweep(self) -> None:
        """Deletes the files of processes that were gone at the last sweep too."""
        gone = self._runtime.files_of_the_dead()
        self._runtime.remove_files(gone & self._files_of_the_dead)
        self._files_of_the_dead = gone


def _announces_changes(member: JobProcess) -> bool:
    return member.is_settled or member.worker is not None


def _place_of(each: JobProcess | seen.ProcessSeen) -> tuple[str, str, int | None, bool]:
    return each.role, each.rank_role, each.rank, each.has_rank
