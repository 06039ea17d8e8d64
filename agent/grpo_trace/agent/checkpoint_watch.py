"""Tells of the checkpoints that leave the disk. It only reads, and on a thread, since a mount may hang."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from grpo_trace.store.writer import Writer
from grpo_trace_collectors import checkpoint_files
from grpo_trace_model.checkpoints import CheckpointLost, CheckpointWritten, Contents, ResumeBegan
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import ProcessEnded

_LOOK_SECONDS = 10.0
# A save is followed by a rename, or by the deletion of older ones.
_SETTLE_SECONDS = 1.0
_FLUSH_SECONDS = 1.0
_LOOKS_HELD = 256
_WATCHED = 64
# A folder of a large job has thousands of files, so only the newest are listed again, and only after a death.
_LISTED = 4


@dataclass
class _Watched:
    file_id: int
    contents: Contents | None = None
    folders: tuple[str, ...] = ()
    """Within it. A trainer's rotation may delete only those."""


class CheckpointWatch:
    def __init__(
        self, clock: Callable[[], float], emit: Callable[[Observation], None], keep: Callable[[str, Contents], None]
    ) -> None:
        """`emit` and `keep` are called on the thread."""
        self._clock, self._emit, self._keep = clock, emit, keep
        self._looks: Writer | None = None
        self._watched: dict[str, _Watched] = {}
        self._next_look = 0.0
        self._has_lost_a_process = False

    def note(self, observation: Observation) -> None:
        if isinstance(observation, CheckpointWritten):
            self._submit(partial(self._add, observation.written.checkpoint.path, observation.written.file_id))
        elif isinstance(observation, ResumeBegan) and observation.resuming.earlier:
            self._submit(partial(self._add, observation.resuming.earlier.path, 0))
        elif isinstance(observation, ProcessEnded):
            self._has_lost_a_process = True

    def tick(self, now: float) -> None:
        if self._looks and self._looks.is_idle and (self._has_lost_a_process or now >= self._next_look):
            self._looks.submit(partial(self._look, _LISTED if self._has_lost_a_process else 0))
            self._next_look, self._has_lost_a_process = now + _LOOK_SECONDS, False

    def flush(self) -> None:
        """A last look, once the job's processes are gone."""
        if self._looks:
            self._looks.submit(partial(self._look, _LISTED))
            deadline = time.monotonic() + _FLUSH_SECONDS
            while not self._looks.is_idle and time.monotonic() < deadline:
                time.sleep(0.01)

    def _submit(self, work: Callable[[], None]) -> None:
        self._looks = self._looks or Writer(_LOOKS_HELD, lambda _: None)
        self._looks.submit(work)
        self._next_look = time.monotonic() + _SETTLE_SECONDS

    def _add(self, path: str, file_id: int) -> None:
        self._watched.pop(path, None)
        self._watched[path] = _Watched(file_id)
        if len(self._watched) > _WATCHED:
            del self._watched[next(iter(self._watched))]
        self._look(0)

    def _look(self, listed: int) -> None:
        for place, (path, watched) in enumerate(list(self._watched.items()), -len(self._watched)):
            with contextlib.suppress(OSError):
                if self._watched.get(path) is watched:
                    self._check(path, watched, is_listed=place >= -listed)

    def _check(self, path: str, watched: _Watched, is_listed: bool) -> None:
        began, known = self._clock(), watched.contents
        moved_to = checkpoint_files.renamed(path, watched.file_id) if watched.file_id else ""
        if moved_to or checkpoint_files.is_gone(path):
            del self._watched[path]
            self._emit(CheckpointLost(time=began, path=path, moved_to=moved_to, file_id=watched.file_id))
            if moved_to:
                self._watched[moved_to] = _Watched(watched.file_id)
                self._check(moved_to, self._watched[moved_to], is_listed=True)
        elif known is None:
            watched.contents, watched.folders = checkpoint_files.contents(path), checkpoint_files.folders(path)
            self._keep(path, watched.contents)
        elif any(map(checkpoint_files.is_gone, watched.folders)) or (is_listed and _has_shrunk(path, known)):
            del self._watched[path]
            self._emit(CheckpointLost(time=began, path=path, file_id=watched.file_id))


def _has_shrunk(path: str, known: Contents) -> bool:
    return not checkpoint_files.contents(path).covers(known)
