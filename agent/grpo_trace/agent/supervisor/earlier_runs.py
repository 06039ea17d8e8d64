"""The good checkpoints of earlier runs, for `--resume`.

Each node works them out from the same files, which no run changes any more, so all come to the same answer. A node
that cannot see every rank's records takes nothing.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from grpo_trace.diagnosis.checkpoints.save import Save, preferred
from grpo_trace.diagnosis.checkpoints.state import UNLOADABLE, CheckpointState
from grpo_trace.store import checkpoint_log, layout
from grpo_trace.store.checkpoint_log import Line, OnDisk, Owner
from grpo_trace_collectors import checkpoint_files

# A file system may settle a file's time a moment after it was closed.
_SETTLING_SECONDS = 2.0


@dataclass
class _Run:
    owner: Owner
    state: CheckpointState
    on_disk: list[OnDisk]
    failed_loads: list[tuple[float, str]]
    """When, and of which path."""

    @property
    def last_save(self) -> float:
        return max((save.time for save in self.state.saves), default=0.0)


@dataclass
class Found:
    points: list[dict[str, Any]]
    """One for each training: the latest run's first, and within a run in their order."""
    passed_over: list[tuple[str, str]]
    """Newer checkpoints that were not taken, each with the reason."""


def find(run_dir: Path, name: str, loop: str) -> Found:
    """Looks in the run directory, beside it, and in the default folder of runs."""
    runs = _runs(run_dir)
    run_of = {save: run for run in runs for save in run.state.saves}
    good, passed_over = _two_newest(runs, name, loop)
    points = {}
    for training, (newest, *before) in good.items():
        chosen = preferred([newest, *before]) or newest
        points[chosen] = {**msgspec.to_builtins(chosen.checkpoint), "from": "named_run" if name else "run"}
        points[chosen]["run"] = run_of[chosen].owner.job
        if chosen is not newest:
            passed_over[training] = newest.path, "the job has failed to start from it"
        elif before and not before[0].is_unloadable:
            points[chosen]["earlier"] = msgspec.to_builtins(before[0].checkpoint)
    in_order = sorted(points, key=lambda save: (-run_of[save].last_save, save.time))
    return Found([points[save] for save in in_order], list(passed_over.values()))


def _two_newest(runs: list[_Run], name: str, loop: str) -> tuple[dict[str, list[Save]], dict[str, tuple[str, str]]]:
    """By training: its good checkpoints, and the path and flaw of a newer one."""
    saves = sorted(((save, run) for run in runs for save in run.state.saves), key=lambda pair: -pair[0].time)
    # Whichever job wrote to a path last is the one whose checkpoint lies there.
    writers = {save.path: save for save, _ in reversed(saves) if not save.first.is_resumed}
    # A run that resumed from a checkpoint may have shown it to be unfit.
    unfit = {s.path: s.time for s, run in reversed(saves) if s.first.is_resumed and run.state.is_unfit(s)}
    loaded = {save.path: save.time for save, _ in reversed(saves) if save.first.is_resumed}
    unloadable = {path: time for time, path in sorted(failure for run in runs for failure in run.failed_loads)}
    good: defaultdict[str, list[Save]] = defaultdict(list)
    passed_over: dict[str, tuple[str, str]] = {}
    for save, run in saves:
        is_ours = run.owner.name == name and bool(save.training or run.owner.command == loop)
        is_current = writers.get(save.path, save) is save or save.path not in save.files  # or a folder of many
        newer = good[save.training]
        if not is_ours or not is_current or len(newer) > 1 or any(each.path == save.path for each in newer):
            continue
        if not (flaw := _flaw(save, run, unfit.get(save.path, 0.0) > save.time)):
            save.is_unloadable = unloadable.get(save.path, 0.0) > max(save.time, loaded.get(save.path, 0.0))
            newer.append(save)
        elif not newer:
            passed_over.setdefault(save.training, (save.path, flaw))
    return {training: pair for training, pair in good.items() if pair}, passed_over


def _flaw(save: Save, run: _Run, was_unfit_later: bool) -> str:
    if was_unfit_later or run.state.is_unfit(save):
        return "it is from after a NaN, drift or collapse"
    if not save.is_complete:
        return "not every rank is recorded to have written it (all nodes need their runs on one file system)"
    try:
        if not save.is_lost and all(_is_intact(path, save, run) for path in save.files):
            return ""
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    return "it has been deleted or changed"


def _is_intact(path: str, save: Save, run: _Run) -> bool:
    """Of the nodes' listings, the largest was made last. Files that were added later do no harm."""
    listings = [each.contents for each in run.on_disk if each.path == path and each.time >= save.time]
    if not listings:
        return not checkpoint_files.is_gone(path)
    modified = max(each.modified for each in listings)
    now = checkpoint_files.contents(path, until=modified + _SETTLING_SECONDS)
    return now.covers(max(listings, key=lambda each: each.size))


def _runs(run_dir: Path) -> list[_Run]:
    places = ((run_dir, ""), (run_dir.parent, "*/"), (layout.DEFAULT_PARENT, "*/"))
    lines: defaultdict[str, list[tuple[str, Line]]] = defaultdict(list)
    for log in sorted({log for folder, pattern in places for log in checkpoint_log.logs_in(folder, pattern)}):
        if read := list(checkpoint_log.read(log)):  # Its first lines may be from before the hub named the run.
            lines[read[-1].owner.job] += [(str(log), line) for line in read]
    return list(map(_run_of, lines.values()))


def _run_of(lines: list[tuple[str, Line]]) -> _Run:
    events = ((node, event) for node, line in lines if (event := line.observation or line.finding))
    on_disk = [line.on_disk for _, line in lines if line.on_disk]
    findings = (line.finding for _, line in lines if line.finding and line.finding.status == "open")
    failed_loads = [(each.time, str(each.evidence[UNLOADABLE])) for each in findings if UNLOADABLE in each.evidence]
    return _Run(lines[-1][1].owner, CheckpointState.replayed(events), on_disk, failed_loads)
