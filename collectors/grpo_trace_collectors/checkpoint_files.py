"""What a checkpoint has on disk. Each call may hang on a dead mount, so it needs a thread or a deadline."""

import contextlib
import math
import os
from collections.abc import Iterator

from grpo_trace_model.checkpoints import Contents


def contents(path: str, until: float = math.inf) -> Contents:
    """Of a file or a folder, without the files that were modified after `until`."""
    found = [each for each in _files(path) if each.st_mtime <= until]
    newest = max((each.st_mtime for each in found), default=0.0)
    return Contents(len(found), sum(each.st_size for each in found), newest)


def is_gone(path: str) -> bool:
    """A mount that fails for a moment has lost nothing."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    return False


def renamed(path: str, inode: int) -> str:
    """Where a file is whose name, or whose folder's name, has changed. Empty if it is gone."""
    folder, name = os.path.split(path)
    candidates = [os.path.join(folder, each) for each in _names(folder)]
    if not candidates:
        parent = os.path.dirname(folder)
        candidates = [os.path.join(parent, each, name) for each in _names(parent)]
    for candidate in candidates:
        with contextlib.suppress(OSError):
            if os.lstat(candidate).st_ino % (1 << 63) == inode:
                return candidate
    return ""


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _files(path: str) -> Iterator[os.stat_result]:
    """Another rank's temporary files come and go."""
    with contextlib.suppress(FileNotFoundError):
        if not os.path.isdir(path):
            yield os.stat(path)
            return
        for name in os.listdir(path):
            inner = os.path.join(path, name)
            if not (name.startswith(".") or name.endswith(".tmp") or os.path.islink(inner)):
                yield from _files(inner)
