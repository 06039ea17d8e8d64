"""The row that notes a framework's version."""

from __future__ import annotations

from grpo_trace_probe import notes
from grpo_trace_probe.hooks import Imported


def version_of(name: str) -> Imported:
    return Imported(lambda module: notes.facts(versions=[(name, str(getattr(module, "__version__", "unknown")))]))
