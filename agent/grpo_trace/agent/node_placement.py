"""Learning whether the job has other nodes, and where they meet."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Mapping, Sequence

import psutil
from msgspec.structs import replace

from grpo_trace.sources import placement
from grpo_trace.sources.run_settings import Settings
from grpo_trace_model.journal import Facts
from grpo_trace_model.nodes import NodePlaced, Placement
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import JobEnded, ProcessFacts, ProcessSeen
from grpo_trace_model.restarts import JobRestarted
from grpo_trace_probe.kept_values import kept_value

# A launcher that does not say how many ranks it starts has started them all by then.
_LAST_RANK_SECONDS = 4.0
_MASTER_SECONDS = 10.0


class PlacementDetector:
    def __init__(self, settings: Settings, emit: Callable[[Observation], None]) -> None:
        self._settings, self._emit = settings, emit
        self._by_launcher: Placement | None = None
        self._ranks: dict[int, ProcessSeen] = {}
        self._facts = Facts()
        self._told: Placement | None = None

    def note(self, observation: Observation) -> None:
        match observation:
            case ProcessSeen(role="launcher"):
                self._ranks.pop(observation.pid, None)
                with contextlib.suppress(psutil.Error, OSError):
                    launcher = psutil.Process(observation.pid)
                    self._note_launcher(launcher.cmdline(), launcher.environ())
            case JobEnded(may_restart=True) if self._by_launcher is None:
                # It may have ended before we saw it, and a node of several must not restart alone.
                self._ranks = {pid: rank for pid, rank in self._ranks.items() if rank.world_size or rank.command}
                self._note_launcher(self._settings.command, os.environ)
                self.tick(time.monotonic())
            case ProcessSeen(role="rank") if self._is_of_another_world(observation):
                self._ranks.pop(observation.pid, None)  # the nodes meet by the first world's rendezvous
            case ProcessSeen(role="rank", presumed=False):
                ranks = {pid: rank for pid, rank in self._ranks.items() if rank.attempt == observation.attempt}
                self._ranks = {**ranks, observation.pid: observation}
            case JobRestarted():
                self._settings, self._ranks = dataclasses.replace(self._settings, job_pid=observation.pid), {}
            case ProcessFacts() if observation.pid in self._ranks:
                self._facts = observation.facts

    def tick(self, now: float) -> None:
        found, by_ranks = self._by_launcher, self._by_ranks(self._settings.clock(now))
        if found and by_ranks and found.ranks_here is None:
            found = replace(found, ranks_here=by_ranks.ranks_here)
        found = found or by_ranks
        if self._settings.cluster_job:  # its nodes meet by the cluster, whatever worlds they form
            found = Placement(run_id=self._settings.cluster_run)
        # A job of several nodes stays one, whatever a script runs on a single node afterwards.
        if found and found != self._told and not (found.is_alone and self._told and not self._told.is_alone):
            self._told = found
            self._emit(NodePlaced(time=self._settings.clock(now), placement=found))

    def _note_launcher(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        if found := placement.of_launcher(words, environment):
            self._by_launcher = replace(found, run_id=kept_value("", found.run_id, exists=lambda _: False))

    def _is_of_another_world(self, rank: ProcessSeen) -> bool:
        return any(known.rank_role != rank.rank_role for known in self._ranks.values())

    def _by_ranks(self, now: float) -> Placement | None:
        if not self._ranks:
            return None
        last = max(self._ranks.values(), key=lambda rank: rank.time)
        variables, world_size, waited = dict(last.variables), last.world_size or 1, now - last.time
        if last.pid == self._settings.job_pid:  # as under srun, where each rank has an agent of its own
            variables["LOCAL_WORLD_SIZE"] = "1"
        has_all = len(self._ranks) >= world_size or waited > _LAST_RANK_SECONDS
        found = placement.of_rank(variables, world_size, self._facts.master, len(self._ranks) if has_all else None)
        may_yet_join = waited < _MASTER_SECONDS or ("torch" in dict(self._facts.versions) and not self._facts.backend)
        return None if found and may_yet_join and not (found.master or found.is_alone) else found
