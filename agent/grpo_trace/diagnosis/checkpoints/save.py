"""One checkpoint, as the processes that wrote it have told of it."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from grpo_trace_model.checkpoints import Checkpoint, Rotation, Written

SHARD = re.compile(r"rank|shard|(?<![0-9])0+(?![0-9])", re.IGNORECASE)
"""A file that is named for its rank is one shard of several."""


@dataclass(eq=False)
class Save:
    first: Written
    time: float
    stint: int
    trained_since: float = 0.0
    """When training last went on from it."""
    writers: set[tuple[str, int]] = field(default_factory=set)
    files: dict[str, Written] = field(default_factory=dict)
    """By path. A trainer's checkpoint has only its folder here."""
    usual_files: int = 0
    """How many the loop's last complete checkpoint had."""
    is_confirmed: bool = False
    """The loop has gone on to finish another step, so it has no more files to write."""
    is_finite: bool = True
    is_lost: bool = False
    is_unloadable: bool = False
    """A resume from it has failed, and it may be the cause."""

    @property
    def step(self) -> int | None:
        return self.first.checkpoint.step

    @property
    def training(self) -> str:
        return self.first.checkpoint.training

    @property
    def rotation(self) -> Rotation | None:
        return self.first.rotation

    @property
    def path(self) -> str:
        if whole := self.whole_files():
            return max(whole, key=lambda path: str(self.step) in posixpath.basename(path))
        return posixpath.commonpath(self.files) if self.files else self.first.checkpoint.path

    @property
    def checkpoint(self) -> Checkpoint:
        described = self.first.checkpoint
        if not self.first.writers and any(each.checkpoint.has_optimizer for each in self.files.values()):
            described = replace(described, has_optimizer=True)
        return replace(described, path=self.path, time=self.time)

    @property
    def is_complete(self) -> bool:
        if self.first.writers:
            return len(self.writers) >= self.first.writers
        if self.usual_files:
            return self.is_confirmed or len(self.files) >= self.usual_files
        return self.is_confirmed or any(not SHARD.search(posixpath.basename(path)) for path in self.whole_files())

    def add(self, writer: tuple[str, int], written: Written) -> None:
        self.writers.add(writer)
        self.files[written.checkpoint.path] = written
        self.is_finite = self.is_finite and written.is_finite

    def lose(self, path: str) -> None:
        """A loop may write one state to two files, such as `latest.pt` and `step-10.pt`."""
        if path not in self.files:
            return
        if set(self.whole_files()) - {path}:
            self.is_confirmed = self.is_complete
            del self.files[path]
        else:
            self.is_lost = True

    def whole_files(self) -> list[str]:
        if len(self.writers) > 1:
            return []
        return [path for path, written in self.files.items() if written.stands_alone]


def preferred(good: Sequence[Save], failed: Save | None = None) -> Save | None:
    """The newest comes first. If the one before it is as unloadable, the cause lies elsewhere.

    So a wrong setting never leads back by more than one checkpoint. `failed` counts as unloadable.
    """
    loadable = (save for save in good[:2] if not (save.is_unloadable or save is failed))
    return next(loadable, good[0] if good else None)
