"""The runs in a folder, and those that a name, an id or an output folder stands for."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from grpo_trace.diagnosis.description import Describer, without_launch_folder
from grpo_trace.errors import RunDirectoryError
from grpo_trace.store import layout
from grpo_trace.store.glance import describer_of
from grpo_trace.store.run import open_run
from grpo_trace_probe.kept_values import kept_value


@dataclass
class Entry:
    """One run. It has several directories if its nodes each made their own."""

    directories: list[Path]
    names: set[str] = field(default_factory=set)
    """The ids of the job, and of its nodes' parts."""
    parts: set[str] = field(default_factory=set)
    """Those of the parts alone."""
    began: float = 0.0
    problem: str = ""
    """Why it cannot be read."""

    @property
    def id(self) -> str:
        return self.directories[0].absolute().name

    @cached_property
    def describer(self) -> Describer:
        return describer_of(open_run(self.directories))

    def has_id(self, word: str) -> bool:
        """A finding's id stands for its job."""
        job, _, number = word.partition("-")
        is_a_finding = job in self.names and number[:1].isalnum()
        return is_a_finding or word in self.names or any(word == each.name for each in self.directories)


def entries_in(folders: Iterable[Path]) -> list[Entry]:
    """The latest first."""
    entries: list[Entry] = []
    by_name: dict[str, Entry] = {}
    run_dirs = {os.path.realpath(each): each for folder in reversed(list(folders)) for each in layout.runs_in(folder)}
    for entry in map(_entry, sorted(run_dirs.values())):
        same = next((by_name[name] for name in entry.names if name in by_name), None)
        if same and same.parts.isdisjoint(entry.parts):  # and not a copy
            same.directories += entry.directories
            same.names |= entry.names
            same.parts |= entry.parts
        else:
            entries.append(entry)
            by_name.update(dict.fromkeys(entry.names, entry))
    return sorted(entries, key=lambda entry: (entry.began, entry.id), reverse=True)


def entries_below(folder: Path) -> list[Entry]:
    """Those in it, or else those up to two folders further down, as when each experiment has its own."""
    entries = entries_in([folder, folder / layout.DEFAULT_PARENT])
    return entries or entries_in([*folder.glob("*/"), *folder.glob("*/*/")])


def matching(given: Path) -> list[Entry]:
    """The latest first. `FOLDER/NAME` looks in that folder of runs."""
    entries = _readable(layout.DEFAULT_PARENT, *_beside(given))
    found = _named(entries, str(given)) or _writing_to(entries, given)
    if not found and given.parent != Path():
        found = _named(_readable(given.parent), given.name)
    return found


def _entry(run_dir: Path) -> Entry:
    try:
        layout.check(run_dir)
        run = open_run([run_dir])
    except (RunDirectoryError, OSError) as error:
        return Entry([run_dir], began=_modified(run_dir), problem=str(error))
    began = run.nodes[0].began if run.nodes else 0.0
    parts = {node.own_job for node in run.nodes}
    # A standalone hub's directory has no reports, and bears the job's name.
    return Entry([run_dir], run.names or {run_dir.name}, parts, began or _modified(run_dir))


def _modified(run_dir: Path) -> float:
    with contextlib.suppress(OSError):
        return run_dir.stat().st_mtime
    return 0.0


def _readable(*folders: Path) -> list[Entry]:
    return [entry for entry in entries_in(folders) if not entry.problem]


def _beside(given: Path) -> Iterator[Path]:
    """A job is mostly started from a folder above its output."""
    if os.path.isdir(given):
        folder = Path(os.path.abspath(given))
        yield from (each / layout.DEFAULT_PARENT for each in (folder, *folder.parents))


def _named(entries: list[Entry], word: str) -> list[Entry]:
    by_id = [entry for entry in entries if entry.has_id(word)]
    return by_id or [entry for entry in entries if entry.describer.description().name == word]


def _writing_to(entries: list[Entry], given: Path) -> list[Entry]:
    """`given` is a run's output folder; or else a checkpoint in one, or the folder as it was given to the trainer."""
    folder = os.path.realpath(given)
    outputs = [(entry, output) for entry in entries for output in _output_dirs(entry, given)]
    forms: tuple[Callable[[str], bool], ...] = (
        lambda output: output == folder,
        lambda output: without_launch_folder(output) == folder,
        lambda output: output == os.path.dirname(folder) and os.path.isdir(folder),
    )
    for is_meant in forms:
        if found := {id(entry): entry for entry, output in outputs if is_meant(output)}:
            return list(found.values())
    return []


def _output_dirs(entry: Entry, given: Path) -> list[str]:
    """A script's own folder that did not exist at its launch is stored as a hash, so only a guess can be checked."""
    start, folder = entry.describer.directory or os.curdir, os.path.abspath(given)
    guesses = {}
    for guess in (folder, os.path.dirname(folder)):
        relative = os.path.relpath(guess, start)
        for spelling in (guess, relative, f"./{relative}", f"{relative}/"):
            guesses[kept_value("", spelling, exists=lambda _: False)] = guess
    return [os.path.realpath(guesses.get(each, each)) for each in entry.describer.output_dirs()]
