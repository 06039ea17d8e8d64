"""What `RUN` stands for, in every command that takes one."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from grpo_trace.console import say
from grpo_trace.errors import BundleError, RunDirectoryError
from grpo_trace.i18n import tr
from grpo_trace.i18n.formats import listing
from grpo_trace.store import catalog, layout, overview
from grpo_trace.store.bundle import origin
from grpo_trace.store.parts import two_jobs_among

RUN = click.Path(path_type=Path, readable=False)
_OTHERS_NAMED = 5


def one_job(given: Sequence[Path | None]) -> list[Path]:
    """The directories of a job, whose nodes may each have their own."""
    run_dirs = list(dict.fromkeys(each for word in given or [None] for each in _latest(word, _choices(word))))
    if pair := two_jobs_among(run_dirs):
        one, other = (shlex.quote(str(origin(each))) for each in pair)
        raise RunDirectoryError(
            f"{one} and {other} are different jobs, and only the nodes of one job can be merged; "
            f"to compare them, run: grpo-trace diff {one} {other}"
        )
    return run_dirs


def one_directory(given: Path | None) -> Path:
    """Of several nodes' directories the hub's, which has the state of all."""
    run_dirs = _latest(given, _choices(given))
    chosen = max(run_dirs, key=lambda each: (each / overview.FILE).exists())
    if len(run_dirs) > 1:
        say(tr("runs.one_part", count=len(run_dirs), run=str(chosen)))
    return chosen


def two_runs(first: Path, second: Path) -> tuple[list[Path], list[Path]]:
    """One name given twice stands for its last two runs."""
    choices = _choices(first)
    if first == second and len(choices) > 1:
        return choices[1], choices[0]
    return _latest(first, choices), _latest(second, _choices(second))


def _choices(given: Path | None) -> list[list[Path]]:
    """The runs that it may mean, the latest first."""
    try:
        return [[layout.find(given)]]
    except (RunDirectoryError, BundleError) as error:  # a run may be named after its script
        if given is None or layout.runs_in(given):
            raise
        if found := catalog.matching(given):
            return [entry.directories for entry in found]
        if os.path.isfile(given) or isinstance(error.__cause__, OSError):
            raise
        known_as = "output folder" if os.path.isdir(given) else "name, id or output folder"
        raise RunDirectoryError(f"{error}, and no run in ./{layout.DEFAULT_PARENT} has that {known_as}") from None


def _latest(given: Path | None, choices: list[list[Path]]) -> list[Path]:
    if len(choices) > 1:
        latest, *others = (os.path.relpath(run_dirs[0]) for run_dirs in choices)
        named = listing(others[:_OTHERS_NAMED] + ["..."] * (len(others) > _OTHERS_NAMED))
        say(tr("runs.ambiguous", count=len(choices), given=str(given), latest=latest, others=named))
    return choices[0]
