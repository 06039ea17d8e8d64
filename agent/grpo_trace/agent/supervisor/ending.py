"""Ending a job. Ranks have sessions of their own, so it is found by its process tree."""

import contextlib
import signal
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import psutil

from grpo_trace.console import say
from grpo_trace.sources.process_roles import ProcessScanner, is_inner_supervisor
from grpo_trace.sources.run_settings import Options
from grpo_trace_collectors import process
from grpo_trace_collectors.journal import read_state

LEFTOVERS_GRACE_SECONDS = 2
_KILL_GRACE_SECONDS = 5
_RESTART_GRACE_SECONDS = 3
_ORPHAN_GRACE_SECONDS = 30
_LONGEST_CHECKPOINT_SECONDS = 1800
_POLL_SECONDS = 0.05


def grace_seconds(options: Options) -> float:
    """From SIGTERM to SIGKILL."""
    return _RESTART_GRACE_SECONDS if options.restarts else _KILL_GRACE_SECONDS


def end_job(tops: Collection[int], grace: float = _KILL_GRACE_SECONDS) -> None:
    """Ends these processes and all their descendants."""
    targets = _trees(tops)
    _send(targets, signal.SIGTERM, signal.SIGCONT)
    _wait_while(lambda: any(map(_is_alive, targets)), grace)
    _kill([*targets, *_trees(member.pid for member in targets if _is_alive(member))])


def end_orphans(tops: Collection[int], journals: Path, is_impatient: Callable[[], bool]) -> None:
    """Ends the ranks and launchers that a signal to the command left behind, once no checkpoint is under way."""
    found = ProcessScanner(journals, command_pid=None).scan(tops)
    orphans = _trees(member.pid for member in found.values() if member.role != "other")
    # Each ends its own job, with the same care.
    inner_supervisors = _processes(pid for pid in found if is_inner_supervisor(journals, pid))
    inner_jobs = _trees(supervisor.pid for supervisor in inner_supervisors)
    forced = False

    def is_patient() -> bool:
        nonlocal forced
        forced = forced or is_impatient()
        return not forced

    def is_saving() -> bool:
        return is_patient() and any(_is_alive(each) and _is_saving(journals, each) for each in (*orphans, *inner_jobs))

    if is_saving():
        say("waiting for the checkpoint to be written before ending the ranks; Ctrl-C ends them now")
        _wait_while(is_saving, _LONGEST_CHECKPOINT_SECONDS)
    orphans = [*orphans, *_trees(orphan.pid for orphan in orphans if _is_alive(orphan))]
    if ranks := sum(member.role == "rank" for member in found.values()):
        say(f"the command has ended and left {ranks} rank{'s' * (ranks > 1)} running; sending SIGTERM")
    _send({*orphans, *inner_supervisors}, signal.SIGTERM, signal.SIGCONT)
    _wait_while(lambda: is_patient() and any(map(_is_alive, (*orphans, *inner_supervisors))), _ORPHAN_GRACE_SECONDS)
    _wait_while(is_saving, _LONGEST_CHECKPOINT_SECONDS)
    _kill(orphans)


def _trees(pids: Iterable[int]) -> list[psutil.Process]:
    return _processes(dict.fromkeys(member for top in pids for member in (top, *process.descendants(top))))


def _processes(pids: Iterable[int]) -> list[psutil.Process]:
    """psutil remembers each one's start time, so a signal never reaches a later process with the same pid."""
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def _send(members: Collection[psutil.Process], *signals: int) -> None:
    for number in signals:
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.send_signal(number)


def _kill(members: Collection[psutil.Process]) -> None:
    _send(members, signal.SIGKILL)
    _wait_while(lambda: any(map(_is_alive, members)), _KILL_GRACE_SECONDS)


def _is_alive(member: psutil.Process) -> bool:
    try:
        return member.is_running() and member.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_saving(journals: Path, member: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error, KeyError):  # those of an inner supervisor lie elsewhere
        journals = Path(member.environ()["GRPO_TRACE_JOURNALS"])
    state = read_state(journals, member.pid)
    return state is not None and state.is_saving


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
