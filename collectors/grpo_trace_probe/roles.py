"""Which processes the probe records: the command, launchers, ranks, actors, engines and data workers.

Any other, such as a reward's sandbox, stays dormant. A child of `multiprocessing` may be either, so it gets the hooks
and sleeps: it has no journal, descriptor or thread until it does the job's work.
"""

from __future__ import annotations

import os
import sys

from grpo_trace_probe.integrations import ENGINES, WORKER_SCRIPTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_PLACE = ("RANK", "LOCAL_RANK", "TORCHELASTIC_RUN_ID")
_GIVEN, _WORKING = "g", "w"
# `multiprocessing` runs the functions of these modules as a worker of a pool or a DataLoader, a rank, or an engine.
_WORKER_MODULES = ("multiprocessing.pool", "multiprocess.pool", "concurrent.futures.process", "torch", *ENGINES)

_journals = ""
_name = ""
before_joining: list[Callable[[], None]] = []
"""Called as the process begins to join a process group."""


def start(reason: str, journals: str, rank_above: str, load_probe: Callable[[bool], None]) -> None:
    """`reason` is `launch`, `mark`, `pool`, or the framework that is being imported.

    `load_probe` is told whether the probe is to sleep.
    """
    global _journals
    has_rank = "RANK" in os.environ and "LOCAL_RANK" in os.environ
    if reason == "launch" and has_rank and not rank_above and _has_its_parents_rank():
        return
    is_helper = rank_above[:1] == _WORKING and (rank_above[1:] == _place() or not has_rank)
    is_needed = reason in ("launch", "mark", *ENGINES) or (reason != "pool" and not is_helper)
    is_needed = is_needed or runs_a_worker_script()
    if not _journals and (is_needed or _is_multiprocessing_child()):
        _journals = journals
        load_probe(not is_needed)
        if has_rank and not is_helper:
            announce(_GIVEN)
            _restore_bash_env()


def runs_a_worker_script() -> bool:
    return "".join(map(str, getattr(sys, "argv", [])[:1])).endswith(WORKER_SCRIPTS)


def is_worker(process: object) -> bool:
    """Of a `multiprocessing.Process` that is about to run."""
    modules = (getattr(getattr(process, "_target", None), "__module__", None), type(process).__module__)
    return any(f"{module}.".startswith(f"{known}.") for module in modules for known in _WORKER_MODULES)


def announce(state: str = _WORKING) -> None:
    """Tells the agent that this process is a rank, and its children that the rank in their environment is taken.

    A link needs no room on the disk.
    """
    if not _journals:
        return
    if role := os.environ.get("GRPO_TRACE_ROLE") or _name:
        from grpo_trace_probe import events

        events.facts(role=role)
    link = f"{_journals}/{os.getpid()}.rank"
    try:
        if os.path.islink(link):
            os.unlink(link)
        os.symlink(state + _place(), link)
    except OSError:  # They are then recorded too, and the agent still tells them from ranks.
        pass


def move_to(journals: str) -> None:
    """Another agent watches this process from here on."""
    global _journals
    _journals = journals


def announce_worker() -> None:
    """Tells the agent to read this process's facts again."""
    try:
        state = os.readlink(f"{_journals}/{os.getpid()}.rank")[:1]
    except OSError:
        state = _GIVEN
    announce(state)


def name(role: str) -> None:
    """For a table that knows a better name for this worker's role than its class."""
    global _name
    if role != _name:
        _name = role
        announce_worker()


def _has_its_parents_rank() -> bool:
    """A rank that has no probe, as under `python -I`, has announced nothing to its children."""
    parent = str(os.getppid())
    try:
        if parent == os.environ.get("GRPO_TRACE_PTRACER") or not os.path.samefile(
            f"/proc/{parent}/exe", "/proc/self/exe"
        ):
            return False
        with open(f"/proc/{parent}/environ", "rb", 0) as file:
            theirs = os.fsdecode(file.read()).split("\0")
    except OSError:
        return False
    return all(f"{name}={os.environ[name]}" in theirs for name in _PLACE if name in os.environ)


def _restore_bash_env() -> None:
    """Ours has done its work once a rank has the probe. The rank's own shells must not get it."""
    if os.environ.get("BASH_ENV") == f"{os.environ.get('GRPO_TRACE_BOOT')}/bash_env.sh":
        os.environ["BASH_ENV"] = os.environ.get("GRPO_TRACE_BASH_ENV", "")


def _place() -> str:
    return " ".join([os.environ.get(name, "") for name in _PLACE])


def _is_multiprocessing_child() -> bool:
    if "multiprocessing" not in sys.modules and "multiprocess" not in sys.modules:
        return False
    with open("/proc/self/cmdline", "rb", 0) as file:
        return b"from multiprocess" in file.read().partition(b"\0-c\0")[2][:40]
