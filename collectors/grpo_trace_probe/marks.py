"""Records the phases that the user's code marks. It is imported at the first of them."""

from __future__ import annotations

import re
from time import monotonic

from grpo_trace_probe import calls, failures, notes
from grpo_trace_probe.hooks import leave_by_error
from grpo_trace_probe.layout import PHASE
from grpo_trace_probe.redact import redact_text

MOST_NAMES = 32
_LONGEST_NAME = 40
_OVERFLOW = "other_marks"
_TARGET = "sys.grpo_trace_phase"
# A diagnosis draws conclusions from these, such as that training is over and the process may be ended.
_RESERVED = ("startup", "plugin_import", "rendezvous", "shutdown", "other")
_BRIEF_SECONDS = 0.05


class _BriefMarks(failures.Allowance):
    """A mark in a tight loop must not push the step's own spans out of the ring."""

    EACH = 100
    IN_ALL = 400


_brief = _BriefMarks()
_names: dict[str, str] = {}


def begin(name: object, mark: object) -> calls.Call | None:
    if call := calls.begin(PHASE, _phase_name(name)):
        call.subject = mark
    return call


def end(call: calls.Call, error: BaseException | None) -> None:
    keep = monotonic() - call.start >= _BRIEF_SECONDS or _brief.grants(call.name)
    if error is not None and keep:
        leave_by_error(call, error)
    else:
        call.close(True, keep=keep)


def _phase_name(given: object) -> str:
    """Each name becomes a row of the report and a series of each metric, so there are few and they are plain."""
    if not isinstance(given, str) or not given:
        notes.hook_off(f"{_TARGET} for names that are no strings", "such marks are called unnamed")
        given = "unnamed"
    if known := _names.get(given):
        return known
    if len(_names) >= MOST_NAMES:
        notes.hook_off(f"{_TARGET} for new names", f"there are {MOST_NAMES}, and further ones are called {_OVERFLOW}")
        return _OVERFLOW
    name = re.sub(r"[^\w.-]+", "_", redact_text(given[:200]))[:_LONGEST_NAME]
    return _names.setdefault(given, f"user_{name}" if name in _RESERVED else name)
