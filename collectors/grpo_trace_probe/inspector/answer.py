"""Puts an inspection together. A part that fails is reported and left out."""

from __future__ import annotations

import sys

from grpo_trace_probe import failures, forward_passes, frames, kept_values, redact  # noqa: F401 - so that this thread never imports
from grpo_trace_probe.device import DEVICE
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.inspector import remote, threads
from grpo_trace_probe.inspector.waits import WaitFinder
from grpo_trace_probe.secret_values import mask_secrets


def answer(stacks_only: bool) -> dict[str, object]:
    fields: dict[str, object] = {}
    attempt("inspector", _fill, fields, stacks_only)
    return fields


def _fill(fields: dict[str, object], stacks_only: bool) -> None:
    all_threads = threads.snapshot()
    fields["threads"] = [
        {"tid": each.tid, "name": mask_secrets(each.name), "frames": frames.qualified(each.frames)}
        for each in all_threads
    ]
    if stacks_only:
        return
    attempt("forward", forward_passes.set_trap)
    fields["device"] = DEVICE.progress()
    fields["cluster"] = remote.cluster()
    fields["handling"] = errors = _handling(all_threads)
    finder = WaitFinder(all_threads)
    for thread in all_threads:
        attempt("inspector: waits", finder.explain, thread)
    attempt("inspector: tasks", finder.explain_loops)
    attempt("inspector: producers", finder.find_producers)
    fields["waits"] = [wait.fields() for wait in finder.waits]
    fields["deadlines"] = finder.deadlines
    fields["tasks"] = [{**task, "name": mask_secrets(str(task["name"]))} for task in finder.tasks]
    for loop in finder.loops():
        errors += [failures.describe(error, "task", loop.tid, frames.of_error(error)) for error in loop.failures()]


def _handling(all_threads: list[threads.Thread]) -> list[dict[str, object]]:
    current: dict[int, object] = threads.without_collection(getattr(sys, "_current_exceptions", dict))  # 3.10+
    found = []
    for thread in all_threads:
        error = current.get(thread.ident)
        error = error[1] if isinstance(error, tuple) else error
        if isinstance(error, BaseException) and failures.is_failure(error):
            found.append(failures.describe(error, "handling", thread.tid, frames.of_error(error)))
    return found
