"""What a node's supervisor and the `grpo-trace` commands beside it read of each other."""

import contextlib
import os
from pathlib import Path

import msgspec

from grpo_trace.console import PREFIX, inert
from grpo_trace.sources.run_settings import Runtime
from grpo_trace_probe.cluster_files import NODE_FILE

_MOST_BYTES = 1 << 18


class ClusterNode(msgspec.Struct, frozen=True):
    """As the probe has described it."""

    runtime: str
    """The package of its framework."""
    cluster: str
    """The same on every node, and another after each start of the head."""
    address: str
    """The head's."""
    is_head: bool
    pid: int
    """Of the daemon that lives as long as the node."""
    logs: str


def read_node(runtime: Runtime) -> ClusterNode | None:
    """None until the node is up."""
    try:
        return msgspec.json.decode((runtime.path / NODE_FILE).read_bytes(), type=ClusterNode)
    except OSError:
        return None


def marks(journals: Path, suffix: str) -> dict[int, str]:
    """What each one holds, by pid."""
    found = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(journals):
            if name.endswith(suffix):
                with contextlib.suppress(OSError, ValueError):
                    found[int(name.removesuffix(suffix))] = os.readlink(journals / name)
    return found


def line_of(text: str) -> bytes:
    """As `say` prints it."""
    return f"{PREFIX}{inert(text)}\n".encode(errors="backslashreplace")


def append(path: Path, content: bytes) -> None:
    """The reader may be gone, and its folder with it."""
    with contextlib.suppress(OSError), path.open("ab", buffering=0) as file:
        file.write(content)


class Tail:
    """The whole lines that are added to a file, which need not exist."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def read(self) -> bytes:
        try:
            with self._path.open("rb", buffering=0) as file:
                added = os.pread(file.fileno(), _MOST_BYTES, self._offset)
        except OSError:
            return b""
        lines = added[: added.rfind(b"\n") + 1]
        self._offset += len(lines)
        return lines
