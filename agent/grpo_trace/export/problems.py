"""Tells the user of a failing export once, however often it fails."""

import threading
from collections.abc import Callable

from grpo_trace.export.address import shown_host
from grpo_trace.export.endpoint import Target


class Problems:
    def __init__(self, on_problem: Callable[[str], None]) -> None:
        self._on_problem = on_problem
        self._told: set[str] = set()
        self._lock = threading.Lock()

    def failed(self, target: Target, reason: str) -> None:
        """Both signals failing alike is one problem. A back end that takes no metrics does not hide a later outage."""
        host = shown_host(target.url)
        self._tell(f"cannot send {target.signal} to {host}: {reason}", target.signal, f"{host} {reason}")

    def misconfigured(self, reason: str) -> None:
        self._tell(f"cannot send telemetry: {reason}", reason)

    def broke(self, error: Exception) -> None:
        self._tell(f"some telemetry was lost to an internal error: {type(error).__name__}", "internal")

    def _tell(self, text: str, *topics: str) -> None:
        with self._lock:
            new = self._told.isdisjoint(topics)
            self._told.update(topics)
        if new:
            self._on_problem(text)
