"""The regular files that a process has open, and which of them hold data."""

import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from grpo_trace_collectors import descriptors
from grpo_trace_collectors.descriptors import Cursor

_SYSTEM = re.compile(r"/(proc|sys|dev)/|/memfd:")
_CODE = re.compile(r"\.(so(\.\d+)*|pyc?|lock)$")
_LOG = re.compile(
    r"\.(log(\.[\w-]+)?|out|err|wandb)$|tfevents[^/]*$|/([^/]*[._-])?(logs?|logging|stdout|stderr)([._-]\d+)?(\.(txt|jsonl|csv))?$"
)
# Downloaders append to these, so that they can resume.
_DOWNLOAD = re.compile(r"\.(incomplete|part|partial|download)$|/\._____temp/")
# The run's private folder, which holds the probe's files.
_PROBE = re.compile(r"/grpo-trace-\w{8}/journals/")


class OpenFile(NamedTuple):
    path: str
    size: int
    cursor: Cursor
    log: bool

    @property
    def download(self) -> bool:
        return self.cursor.writes and bool(_DOWNLOAD.search(self.path))


def regular_files(pid: int, targets: Mapping[int, str]) -> list[OpenFile]:
    """Data files and logs among the descriptors' targets; not code, locks, devices or the probe's files."""
    console = {targets.get(1), targets.get(2)}
    found = []
    for fd, target in targets.items():
        path = target.removesuffix(" (deleted)")
        if fd == 0 or not path.startswith("/") or _SYSTEM.match(path) or _CODE.search(path) or _PROBE.search(path):
            continue
        with suppress(OSError):
            inode = descriptors.inode(pid, fd)
            if stat.S_ISREG(inode.mode):
                cursor = descriptors.cursor(pid, fd)
                appended = cursor.appends and not _DOWNLOAD.search(path)
                found.append(
                    OpenFile(path, inode.size, cursor, target in console or appended or bool(_LOG.search(path)))
                )
    return found
