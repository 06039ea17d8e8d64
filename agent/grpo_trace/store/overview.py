"""The hub's latest state of every node, for `top` on a node that has no folder in common with the others."""

import contextlib
import math
import os
from collections.abc import Iterable
from pathlib import Path

import zstandard

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.scale_limits import overview_period
from grpo_trace.store.layout import OnDamage, replace_file
from grpo_trace.store.segments import SUFFIX, read_segment
from grpo_trace_model.messages import Report, encode
from grpo_trace_model.observation import Observation

FILE = f"overview{SUFFIX}"


def write_overview(run_dir: Path, reports: Iterable[Report]) -> None:
    with contextlib.suppress(FileNotFoundError):  # the directory is about to be made, or made again
        replace_file(run_dir / FILE, zstandard.compress(b"".join(map(encode, reports)), 1))


def read_overview(run_dir: Path, on_damage: OnDamage = lambda _: None) -> list[Report]:
    """A report for each node, in the job's terms. Empty unless a hub of several nodes keeps this directory."""
    return list(read_segment(run_dir / FILE, on_damage)) if os.path.exists(run_dir / FILE) else []


class Overview:
    """Gives the hub's job state as a report for each node, which `top` reads like any other."""

    def __init__(self, job: JobState) -> None:
        self._job = job
        self._made = -math.inf
        self._shows_the_end = False

    def is_due(self, now: float) -> bool:
        is_last = self._job.ended is not None and not self._shows_the_end
        return is_last or now - self._made >= overview_period(len(self._job.all_ranks))

    def reports(self, now: float) -> list[Report]:
        self._made, self._shows_the_end = now, self._job.ended is not None
        reports, restarts = [], self._job.restarts
        for name, node in self._job.nodes.items():
            known: list[Observation | None] = [
                node.start,
                node.placed,
                restarts.made.get(restarts.launches.get(name, 0)),
            ]
            for process in self._job.ranks_by_node.get(name, ()):
                known += (process.identity, process.heartbeat, process.sample, process.ended)
            known += (node.last_digest, *(gpu.recent[-1] for gpu in node.gpus.values()), node.ended)
            reports.append(Report(name, 0, node.heard, tuple(filter(None, known))))
        return reports
