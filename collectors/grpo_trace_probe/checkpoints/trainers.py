"""The checkpoints of the training that this process runs. A hook table says what its trainer's options are."""

from __future__ import annotations

import os
import sys
from time import monotonic

from grpo_trace_probe import events
from grpo_trace_probe.checkpoints import choice, finite_weights
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.process_groups import C10D

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

    Changes = Callable[[str, bool], Mapping[str, object]]
    """From a checkpoint's path and whether it has optimizer state, the options to set. Empty where none would do."""

_CHECK = "the check of a checkpoint's weights"


class Plan:
    """One training: who it is, where it resumes, and how it would resume from a checkpoint of its own."""

    def __init__(
        self, identity: choice.Identity, way: str, changes: Changes, saves: bool = True, finds_its_own: bool = False
    ) -> None:
        self._identity, self._way, self._changes = identity, way, changes
        self.point = choice.choose(identity, finds_its_own) if saves else None
        self.training = self.point["training"] if self.point else choice.digest(identity)
        self.rotation: dict[str, int | None] | None = None
        self._has_begun = False
        self._last_written: tuple[str, int] | None = None
        self._weights = finite_weights.Check(())

    @property
    def is_finished(self) -> bool:
        """It ran to its end before, and only a later training of the command has work left."""
        return bool(self.point and self.point["is_final"] and choice.is_exact(self.point, self._identity))

    def resuming(self) -> Mapping[str, object]:
        """The options to set, so that the training resumes. Empty unless a checkpoint of its own was handed over."""
        point = self.point
        changes = self._changes(point["path"], point["has_optimizer"] is not False) if point else {}
        if point and changes:
            what = "this training was finished before; loading" if self.is_finished else "resuming from"
            _say(f"{what} {point['path']} (step {point['step']})")
            self._tell_of_the_resume(point)
        elif choice.handed_over():
            _say("no checkpoint is on disk that is known to be this training's, so it starts as given")
        return changes

    def _tell_of_the_resume(self, point: choice.Point) -> None:
        def described(each: choice.Point, is_final: bool) -> dict[str, object]:
            return self._described(each["path"], each["step"], each["has_optimizer"] is not False, is_final)

        earlier = point.get("earlier") and described(point["earlier"], False)
        events.write("Resuming", time=monotonic(), checkpoint=described(point, self.is_finished), earlier=earlier)

    def rotates(self, keeps: object, every: object) -> None:
        if isinstance(keeps, int) and keeps > 0:
            is_in_steps = isinstance(every, (int, float)) and every >= 1
            self.rotation = {"keeps": keeps, "every": int(every) if is_in_steps else None}  # type: ignore[call-overload]

    def step_begins(self, resumed: str | None, step: int, has_optimizer: bool, weights: Iterable[Any]) -> None:
        """`step` is the last that it has done. By now it has loaded the checkpoint, so that one is whole."""
        if self._has_begun:
            return
        self._has_begun = True
        events.write("Began", time=monotonic(), training=self.training)
        if resumed and step:
            if self.point and self.point["path"] == resumed:
                has_optimizer = self.point["has_optimizer"] is not False
            attempt(_CHECK, self._check, weights)
            self._write(self._described(resumed, step, has_optimizer, False), is_resumed=True)

    def save_begins(self, weights: Iterable[Any]) -> None:
        self._last_written = None
        self._note_newer_save()  # Before it, so that a death in the save leaves all nodes knowing the same.
        attempt(_CHECK, self._check, weights)

    def _note_newer_save(self) -> None:
        if self.point:
            choice.note_newer_save(self.point)

    def _check(self, weights: Iterable[Any]) -> None:
        self._weights = finite_weights.Check(weights)

    def written(self, path: str, step: int, total: int, has_optimizer: bool, writers: int) -> None:
        """Several hooks may tell of one save, and the first counts."""
        if self._last_written != (path, step):
            self._last_written = path, step
            self._note_newer_save()
            self._write(self._described(path, step, has_optimizer, 0 < total <= step), writers=writers)

    def _described(self, path: str, step: int, has_optimizer: bool, is_final: bool) -> dict[str, object]:
        path = os.path.abspath(path)
        return {
            "path": path,
            "step": step,
            "flags": _words(self._way, self._changes(path, has_optimizer)),
            "has_optimizer": has_optimizer,
            "training": self.training,
            "way": self._way,
            "identity": self._identity,
            "is_final": is_final,
        }

    def _write(self, checkpoint: dict[str, object], **more: object) -> None:
        fields = {"time": monotonic(), "checkpoint": checkpoint, "rotation": self.rotation, **more}
        self._weights.report(fields)


def _say(text: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"grpo-trace: {text}", file=sys.stderr, flush=True)


def _words(way: str, changes: Mapping[str, object]) -> list[str]:
    words = []
    for name, value in changes.items():
        if isinstance(value, list):
            (value,) = value
        text = str(value).lower() if isinstance(value, bool) else str(value)
        words += [f"--{name}", text] if way == "flags" else [f"{name}={text}"]
    return words


def world_size() -> int:
    c10d = sys.modules.get(C10D)
    return int(c10d.get_world_size()) if c10d and c10d.is_initialized() else 1
