"""The node's name, and with it its folder. Two agents may have one host name and one run directory."""

import contextlib
import fcntl
import os
import socket
from itertools import islice
from pathlib import Path

from grpo_trace.sources.run_settings import Runtime
from grpo_trace.store import layout

_MOST_OF_A_NAME = 4096


def claim_name(runtime: Runtime) -> str:
    host, kept = socket.gethostname().replace("/", "_").lstrip(".") or "node", runtime.node_name
    earlier = kept.read_text() if kept.exists() else ""  # of the agent before us
    names = islice(layout.candidate_names(host), _MOST_OF_A_NAME)
    run_dir = Path(runtime.settings.run_dir)
    name = next((each for each in ([earlier] if earlier else names) if _is_ours(run_dir, each)), earlier or host)
    with contextlib.suppress(OSError):
        kept.write_text(name)
    return name


def _is_ours(run_dir: Path, name: str) -> bool:
    """The lock lasts as long as this process. Where none can be had, the name is taken to be free."""
    folder = layout.node_folder(run_dir, name)
    try:
        layout.make_node_folder(folder)
        lock = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:
        return True
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(lock)
        return not isinstance(error, BlockingIOError)
    return True
