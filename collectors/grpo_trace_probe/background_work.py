"""Notices that an actor's call has left a thread or a task behind, and tells the calls that only ask how it goes.

Those are no progress, or a controller that polls would hide the very hang that it waits for.
"""

from __future__ import annotations

import sys
from _thread import _count

from grpo_trace_probe import events

_BRIEF_SECONDS = 0.05
_TASKS = "_scheduled_tasks" if sys.version_info >= (3, 12) else "_all_tasks"


class _BackgroundWork:
    def __init__(self) -> None:
        self._exists = False
        self._workers_before = 0
        self._last_brief = b""
        self._last_end = 0.0
        self._repeats = False

    def may_be_a_poll(self, method: bytes, start: float) -> bool:
        """At the start of a call: it repeats a brief one, after a pause."""
        self._workers_before = _workers()
        self._repeats = self._exists and method == self._last_brief and start - self._last_end > _BRIEF_SECONDS
        return self._repeats

    def was_a_poll(self, method: bytes, start: float, end: float) -> bool:
        has_left_work = _workers() > self._workers_before
        if has_left_work and not self._exists:
            self._exists = True
            events.facts(has_background_work=True)
        is_brief = end - start < _BRIEF_SECONDS and not has_left_work
        self._last_brief, self._last_end = method if is_brief else b"", end
        return self._repeats and is_brief


def _workers() -> int:
    """Threads, and asyncio's tasks in the set that this version of Python keeps them in."""
    module = sys.modules.get("asyncio.tasks")
    tasks = getattr(module, _TASKS, None)
    return _count() + (0 if tasks is None else len(tasks.data))


BACKGROUND = _BackgroundWork()
