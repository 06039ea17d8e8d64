"""What a checkpoint has on disk. Each call may hang on a dead mount, so it needs a thread or a deadline."""

import contextlib
import math
import os
from collections.abc import Iterator

from grpo_trace_model.checkpoints import Contents
from grpo_trace_probe.checkpoints import file_id


def contents(path: str, until: float = math.inf) -> Contents:
    """Of a file or a folder, without the files that were modified after `until`."""
    found = [each for each in _files(path) if each.st_mtime <= until]
    newest = max((each.st_mtime for each in found), default=0.0)
    return Contents(len(found), sum(each.st_size for each in found), newest)


def folders(path: str) -> tuple[str, ...]:
    inner = (os.path.join(path, name) for name in _names(path) if not _is_temporary(name))
    return tuple(filter(os.path.isdir, inner))


def is_gone(path: str) -> bool:
    """A mount that fails for a moment has lost nothing."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    return False


def renamed(path: str, wanted: int) -> str:
    """Where a file is whose name, or whose folder's name, has changed. Empty if it has not, or is gone."""
    if os.path.islink(path) or _is_file(path, wanted):
        return ""
    folder, name = os.path.split(path)
    candidates = [os.path.join(folder, each) for each in _names(folder)]
    if not candidates:
        parent = os.path.dirname(folder)
        candidates = [os.path.join(parent, each, name) for each in _names(parent)]
    return next((candidate for candidate in candidates if _is_file(candidate, wanted)), "")


def _is_file(path: str, wanted: int) -> bool:
    try:
        return file_id(path) == wanted and not os.path.islink(path)
    except OSError:
        return False


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_temporary(name: str) -> bool:
    """Another rank's temporary files come and go."""
    return name.startswith(".") or name.endswith(".tmp")


def _files(path: str) -> Iterator[os.stat_result]:
    with contextlib.suppress(FileNotFoundError):
        if not os.path.isdir(path):
            yield os.stat(path)
            return
        for name in os.listdir(path):
            inner = os.path.join(path, name)
            if not (_is_temporary(name) or os.path.islink(inner)):
                yield from _files(inner)
