"""Starts the probe in this process, and puts it to sleep in each child that it forks."""

from __future__ import annotations

import os
import sys

from grpo_trace_probe import calls, events, exits, guards, imports, journal, stack_access, user_api
from grpo_trace_probe.checkpoints import HANDED_OVER
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.training import TRAINING


def start(journals: str, is_asleep: bool) -> None:
    """Where no journal can be made this raises OSError, with nothing hooked, unless a guard was asked for."""
    if is_asleep:
        journal.directory, journal.is_asleep = journals, True
    else:
        try:
            journal.begin(journals)
        except OSError:
            if not guards.ASKED:  # A guard must be on in every rank, or the others would wait for this one.
                raise
    journal.on_wake.append(_expose_stacks)
    os.register_at_fork(after_in_child=_forked)
    events.facts(versions=[("python", sys.version.split()[0])])
    if "LOCAL_RANK" in os.environ and os.environ.get("RANK", "").isdecimal():
        events.facts(given_rank=int(os.environ["RANK"]))
    attempt("faulthandler", stack_access.claim_crashes)
    if not is_asleep:
        _expose_stacks()
    attempt("sys:excepthook", exits.watch)
    attempt("sys", user_api.install)
    attempt("importlib", imports.watch)
    if not is_asleep and HANDED_OVER in os.environ:
        attempt("checkpoints of a user's own loop", _begin_own_loop)


def _begin_own_loop() -> None:
    from grpo_trace_probe.checkpoints import own_loops

    own_loops.process_begins()


def _forked() -> None:
    journal.reset_after_fork()
    journal.is_asleep = True
    calls.reset_after_fork()
    TRAINING.reset()
    attempt("faulthandler", stack_access.close_dump_file)
    attempt("prctl", stack_access.admit_ptracer)


def _expose_stacks() -> None:
    attempt("faulthandler", stack_access.open_dump_file)
    attempt("prctl", stack_access.admit_ptracer)
